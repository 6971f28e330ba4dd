import subprocess
import sys
import textwrap

import pytest

import cavvy
from cavvy.registry import catalog
from cavvy.registry.listing import list_plugins
from tests.platform.environments import Counting


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lay a package out as an installer would."""
    monkeypatch.syspath_prepend(tmp_path)

    def lay_out(package, source):
        module = f"{package}_{tmp_path.name}".replace("-", "_")
        (tmp_path / f"{module}.py").write_text("import cavvy\n" + textwrap.dedent(source))
        record = tmp_path / f"{package.replace('-', '_')}-1.2.dist-info"
        record.mkdir()
        (record / "METADATA").write_text(f"Name: {package}\nVersion: 1.2\n")
        (record / "entry_points.txt").write_text(f"[cavvy]\nmain = {module}\n")
        catalog._entry_points.cache_clear()

    yield lay_out
    catalog._entry_points.cache_clear()


def registering(plugin):
    return f"@cavvy.hookimpl\ndef cavvy_agents():\n    return [cavvy.Plugin({plugin})]"


def test_each_plugin_is_listed_with_its_package_and_settings(install):
    install("drifter", registering("'drift', 'cavvy_plugins.agents.random:Random'"))
    listed = {(info.kind, info.name): info for info in list_plugins().plugins}
    assert (listed["agent", "drift"].package, listed["agent", "drift"].version) == (
        "drifter",
        "1.2",
    )
    settings = {setting.name: setting for setting in listed["agent", "ppo"].settings}
    assert (settings["clip_range"].default, settings["clip_range"].per_member) == (0.2, True)
    assert not settings["n_epochs"].per_member
    assert all(s.description and info.summary for info in listed.values() for s in info.settings)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import absent_library", "No module named 'absent_library'"),
        ("@cavvy.hookimpl\ndef cavvy_agent(): ...", "unknown hook 'cavvy_agent'"),
    ],
)
def test_a_broken_package_is_reported_and_skipped(install, source, cause, capsys):
    install("rusty", source)
    assert cavvy.evaluate("random", env=Counting).score.mean == 3
    assert cause in capsys.readouterr().err
    assert "Skipped the plugins of rusty" in list_plugins().problems[0]


def test_two_plugins_with_one_name_name_both_packages(install):
    install("one-lab", registering("'twin', 'a:B'"))
    install("other-lab", registering("'twin', 'c:D'"))
    with pytest.raises(cavvy.InputError, match="Both one-lab and other-lab register the agent"):
        list_plugins()


def test_a_missing_extra_says_what_to_install(install):
    install("heavy", registering("'big', 'a:B', requires='absent_library', install='heavy[big]'"))
    with pytest.raises(cavvy.InputError, match=r"pip install 'heavy\[big\]'"):
        cavvy.train("big", Counting, workers=1)


def test_listing_imports_no_optional_library():
    script = "import sys, cavvy.registry.listing as own; own.list_plugins(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "cavvy_plugins.trackers.tensorboard" in loaded
    assert not {"envpool", "tensorboard", "mlflow", "wandb", "numba"} & set(loaded)


def test_local_files_work_in_workers_and_from_another_directory(tmp_path, monkeypatch, capsys):
    home = tmp_path / "my project"
    home.mkdir()
    (home / "lengths_of_mazes.py").write_text("LENGTH = 4")
    (home / "maze.py").write_text(
        "from lengths_of_mazes import LENGTH\nfrom tests.platform.environments import Counting\n"
        "def make(): return Counting(LENGTH)"
    )
    (home / "idea.py").write_text(
        "import cavvy\nfrom cavvy_plugins.agents.a2c import A2C\nclass Mine(A2C): ...\n"
        + registering("'mine', Mine")
    )
    monkeypatch.chdir(home)
    run = cavvy.train("mine", "maze.py:make", plugins=["idea.py"], steps=10, seeds=2, workers=2)
    own = {str(home / name) for name in ("maze.py", "idea.py", "lengths_of_mazes.py")}
    assert set(run.provenance["files"]) >= own
    monkeypatch.chdir(tmp_path)
    assert cavvy.resume(run.name, steps=20).score.mean == 4
    with (home / "maze.py").open("a") as file:
        file.write("\n# A note.")
    assert cavvy.evaluate(run, workers=1).score.mean == 4
    assert "maze.py has changed" in capsys.readouterr().err


def test_an_id_registered_by_a_script_reaches_the_workers(monkeypatch):
    import gymnasium

    spec = gymnasium.envs.registration.EnvSpec("Mine-v0", lambda: Counting(6))
    monkeypatch.setitem(gymnasium.registry, "Mine-v0", spec)
    assert cavvy.train("a2c", "Mine-v0", steps=5, seeds=2, workers=2).score.mean == 6


def test_lifecycle_hooks_follow_a_run_and_cannot_break_it(capsys):
    calls = []

    class Diary:
        @cavvy.hookimpl
        def cavvy_run_started(self, run):
            calls.append(run.name)

        @cavvy.hookimpl
        def cavvy_checkpoint_saved(self, step):
            calls.append(step)

        @cavvy.hookimpl
        def cavvy_run_ended(self, status):
            calls.append(status)

    class Offline:
        @cavvy.hookimpl
        def cavvy_metrics_logged(self):
            raise ConnectionError("no route")

    cavvy.train("a2c", Counting, steps=10, seeds=1, name="watched", plugins=[Diary, Offline])
    assert calls == ["watched", 0, 5, 10, "completed"]
    assert capsys.readouterr().err.count("no route") == 1
