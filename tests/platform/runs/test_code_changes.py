"""A run is one experiment: it goes on with other code only by leave, and is then kept apart."""

import hashlib
import importlib
import shutil
import sys
from pathlib import Path

import gymnasium
import pytest

import cavvy
from cavvy import InputError, RunError, results
from cavvy.experiments.planning import Experiment
from cavvy.experiments.saved import run_stage, save_experiment
from cavvy.experiments.stage import Stage
from cavvy.references import objects
from cavvy.registry.catalog import Catalog
from cavvy.results.comparisons import contenders
from cavvy.runs import provenance
from cavvy.store.workspace import Workspace

QUICK = {"workers": 1, "quiet": True}
TRAIN = {"seeds": 1, "eval_every": 0, "eval_episodes": 1, "checkpoint_every": 10, **QUICK}
TOLL = """
import gymnasium, numpy as np
import tariff

class Toll(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(1, "f"), {}

    def step(self, action):
        self.time += 1
        return np.zeros(1, "f"), tariff.price(), self.time == 2, False, {}
"""
# It works until a run has been stored, so that the probe does not meet the fault.
FAULTY = """
import cavvy, json
def price():
    return {} if cavvy.results.runs() else 1.0
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a file of a project. The process stays, as a notebook's does."""
    (home := tmp_path / "project").mkdir()
    monkeypatch.chdir(home)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(objects, "_folders", [])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(name, text):
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
        importlib.invalidate_caches()

    write("toll.py", TOLL)
    write("tariff.py", price(1))
    yield write
    objects.unload({str(home / name) for name in ("toll.py", "tariff.py", "rates.py")})
    sys.modules.pop("tariff", None)


def price(value):
    return f"def price():\n    return {value}\n"


def train(name, seed=0, env="toll.py:Toll"):
    return cavvy.train("a2c", env, steps=10, name=name, seed=seed, **TRAIN)


def pools(*names):
    entries = contenders.group([results.show(name) for name in names])
    return sorted(sorted(run.name for run in entry.runs) for entry in entries)


@pytest.mark.parametrize("env", ["toll.py:Toll", "toll:Toll"])
def test_a_changed_import_is_refused_and_by_leave_is_recorded_and_never_pooled(write, env):
    for seed, name in enumerate(["mixed", "old", "older"]):
        train(name, seed, env)
    write("plots.py", "# No part of the run.")
    for name in ("old", "older"):
        assert "changes" not in cavvy.resume(name, steps=20, **QUICK).provenance
    write("tariff.py", price(100))
    with pytest.raises(InputError, match=r"/tariff\.py has changed.*--allow-changes"):
        cavvy.resume("mixed", steps=20, **QUICK)
    assert results.show("mixed").spec["steps"] == 10
    mixed = cavvy.resume("mixed", steps=20, allow_changes=True, **QUICK)
    path, [change] = str(Path("tariff.py").absolute()), mixed.provenance["changes"]
    assert (mixed.score.mean, change["step"], change["changed"]) == (200, 10, [path])
    versions = [hashlib.sha256(price(value).encode()).hexdigest() for value in (1, 100)]
    assert [change["files"][path], mixed.provenance["files"][path]] == versions
    kept = (Workspace.current().home / "artifacts/runs" / mixed.id).glob("files/*-tariff.py")
    assert {file.read_text() for file in kept} == {price(1), price(100)}
    assert "tariff.py changed at step 10" in repr(mixed).replace("\n", "")
    cavvy.train("a2c", env, steps=20, name="new", seed=3, **TRAIN)
    assert pools("old", "older", "mixed", "new") == [["mixed"], ["new"], ["old", "older"]]
    notes = " ".join(results.compare(["old", "mixed"]).notes)
    assert "'mixed' is of mixed code" in notes and "different versions of" in notes
    assert len(cavvy.resume("mixed", steps=30, **QUICK).provenance["changes"]) == 1


@pytest.mark.parametrize("fault", ["1 / 0", "json.loads('{')"])
def test_only_the_file_in_which_a_run_failed_is_mended_without_leave(write, fault):
    write("tariff.py", FAULTY.format(fault))
    with pytest.raises(RunError, match=r"tariff\.py, line 4"):
        train("mine")
    write("tariff.py", "def price(:")
    with pytest.raises(InputError, match="SyntaxError"):
        cavvy.resume("mine", **QUICK)
    assert "changes" not in results.show("mine").provenance
    write("rates.py", price(3))
    write("tariff.py", "from rates import price")
    write("toll.py", TOLL.replace("== 2", "== 3"))
    with pytest.raises(InputError, match=r"^\S*/toll\.py has changed since"):
        cavvy.resume("mine", **QUICK)
    write("toll.py", TOLL)
    mended = cavvy.resume("mine", **QUICK)
    [change] = mended.provenance["changes"]
    assert mended.score.mean == 6
    assert [Path(path).name for path in change["changed"]] == ["rates.py", "tariff.py"]
    write("tariff.py", price(4))
    with pytest.raises(InputError, match=r"tariff\.py has changed"):
        cavvy.resume("mine", steps=20, **QUICK)


def test_an_environment_that_gave_a_nan_is_mended_without_leave(write):
    write("tariff.py", FAULTY.format("float('nan')"))
    with pytest.raises(RunError, match="NaN"):
        train("mine")
    write("toll.py", TOLL.replace("tariff.price()", "np.nan_to_num(tariff.price(), nan=2)"))
    assert cavvy.resume("mine", **QUICK).score.mean == 4


def test_moving_the_files_is_no_change_and_hides_none(write, tmp_path, monkeypatch):
    train("mine")
    monkeypatch.chdir(tmp_path)
    shutil.move(tmp_path / "project", moved := tmp_path / "moved")
    del sys.modules["tariff"]
    with pytest.raises(InputError, match=r"no file .*toll\.py.*--env"):
        cavvy.resume("mine", steps=20, **QUICK)
    (moved / "tariff.py").write_text(price(100))
    with pytest.raises(InputError, match=r"moved/tariff\.py has changed"):
        cavvy.resume("mine", steps=20, env=f"{moved}/toll.py:Toll", **QUICK)
    (moved / "tariff.py").write_text(price(1))
    found = cavvy.resume("mine", steps=20, env=f"{moved}/toll.py:Toll", **QUICK).provenance
    assert "changes" not in found and all(path.startswith(str(moved)) for path in found["files"])


def test_a_stage_takes_over_no_run_of_other_code(write, tmp_path):
    def stage():
        spec = {"agent": "a2c", "env": f"{Path.cwd()}/toll.py:Toll", "steps": 10, **TRAIN}
        del spec["quiet"]
        experiment = Experiment("mine", Path.cwd(), (Stage("learn", "train", spec),))
        return run_stage(save_experiment(experiment), "learn", quiet=True)

    first = stage()
    assert stage().id == first.id
    write("tariff.py", price(100))
    cavvy.resume(first, steps=20, allow_changes=True, **QUICK)
    write("tariff.py", price(1))
    assert stage().score.mean == 2
    Path("tariff.py").unlink()
    objects.unload({str(Path(name).absolute()) for name in ("toll.py", "tariff.py")})
    write("../library/tariff.py", price(3))
    sys.path.insert(0, str(tmp_path / "library"))
    assert stage().score.mean == 6
    write("../library/tariff.py", price(4))
    assert stage().score.mean == 8


GAME = {
    "game/__init__.py": "import gymnasium\nKIND = 'game.board:Board'",
    "game/board.py": "from . import pieces\nfrom .rules.basic import *\ndef Board(): import late",
    "game/pieces.py": "if __name__ == '__main__':\n    import demo",
    "game/rules/basic.py": "from ..dice import roll",
    "game/dice.py": "import importlib\nimportlib.import_module(f'levels.{1}')",
    "levels/one.py": "",
    "late.py": "",
}


@pytest.mark.parametrize(
    ("data", "wanted"),
    [
        ({"env": "game:Board-v0"}, GAME),
        ({"env": "pettingzoo:game.board"}, GAME),
        ({"plugins": ["game.dice"]}, GAME),
        ({"env": "Toll-v0"}, ["toll.py", "tariff.py"]),
        ({"wrappers": [{"wrapper": "toll.Toll"}]}, ["toll.py", "tariff.py"]),
        ({"agent": "late", "policy": "run:a", "tags": ["demo:a"], "env": "CartPole-v1"}, []),
    ],
)
def test_a_run_has_the_files_that_it_imports_and_no_others(write, monkeypatch, data, wanted):
    for name, text in (GAME | dict.fromkeys(["game/plots.py", "demo.py", "run.py"], "")).items():
        write(name, text)
    spec = gymnasium.envs.registration.EnvSpec("Toll-v0", "toll:Toll")
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    files = provenance.record(Catalog(), data)["files"]
    assert set(files) == {str(Path(name).absolute()) for name in wanted}
