"""An experiment file is checked whole, and an error says where its fault was written."""

from pathlib import Path

import pytest

from cavvy import InputError
from cavvy_flows import read_experiment

FILE = """\
name: study
env: CartPole-v1
settings:
  gamma: 0.9
stages:
  score:
    job: evaluate
    policy: stage:learn/best
    episodes: 5
  learn:
    job: train
    agent: ppo
    steps: 1e3
    settings:
      n_steps: 64
      network:
        hidden: [8]
"""


@pytest.fixture
def read(project):
    def read(text=FILE, overrides=None):
        (project / "study.yaml").write_text(text)
        return read_experiment(project / "study.yaml", overrides)

    return read


def test_references_give_the_order_and_top_level_keys_are_defaults(read):
    learn, score = read().stages
    assert (learn.name, score.name, list(score.needs)) == ("learn", "score", ["learn"])
    assert (learn.spec["env"], learn.spec["steps"]) == ("CartPole-v1", 1000)
    assert learn.spec["settings"] == {"gamma": 0.9, "n_steps": 64, "network": {"hidden": [8]}}
    assert "env" not in score.spec  # It plays where its policy was trained.


def test_overrides_change_options_and_settings(read):
    overrides = {"learn.steps": 5, "learn.gamma": 0.5, "learn.settings.n_steps": 128}
    learn, _ = read(overrides=overrides).stages
    assert learn.spec["steps"] == 5
    assert (learn.spec["settings"]["gamma"], learn.spec["settings"]["n_steps"]) == (0.5, 128)


def test_quoted_numbers_and_a_job_in_capitals_are_understood(read):
    learn, _ = read(
        FILE.replace("0.9", "'0.9'").replace("1e3", '"1000"').replace("train", "Train")
    ).stages
    assert learn.job == "train"


def test_local_files_are_relative_to_where_they_were_named(read, project, monkeypatch):
    monkeypatch.chdir(project.parent)
    wanted = f"{project}/corridor.py:Corridor"
    assert read(FILE.replace("CartPole-v1", "corridor.py:Corridor")).stages[0].spec["env"] == wanted
    typed = {"learn.env": f"{project.name}/corridor.py:Corridor"}
    assert read(overrides=typed).stages[0].spec["env"] == wanted


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("n_steps: 64", "n_stpes: 64", "line 15: ppo has no setting 'n_stpes'. Did you mean"),
        ("hidden:", "hiden:", "line 17: .*Did you mean 'network.hidden'"),
        ("gamma: 0.9", "gamma: 2", "line 4: .*'gamma' should be less than"),
        ("CartPole-v1", "CartPol-v1", "line 2: .*Did you mean 'CartPole-v1'"),
        ("CartPole-v1", "corridr.py:Corridor", "line 2: .*Did you mean 'corridor.py'"),
        ("agent: ppo", "agent: pp0", "line 12: .*Did you mean 'ppo'"),
        ("    agent: ppo\n", "", "line 10: 'agent' is needed"),
        ("steps: 1e3", "stesp: 1e3", "line 13: .*Did you mean 'steps'"),
        ("steps: 1e3", "steps: 0", "line 13: 'steps' should be greater"),
        ("job: train", "job: trian", "line 11: .*Did you mean 'train'"),
        ("    job: train\n", "", "line 10: The stage 'learn' needs a 'job'"),
        ("stages:", "stage:", "line 5: .*Did you mean 'stages'"),
        ("name: study", "name: a/b", "line 1: 'name'"),
        ("  score:", "  my.score:", "line 6: A stage's name takes"),
        ("stage:learn/best", "stage:lern", "line 8: .*Did you mean 'learn'"),
        ("stage:learn/best", "stage:learn/bset", "line 8: .*should look like stage:NAME"),
        ("stage:learn/best", "stage:learn/4", "line 8: The members of 'learn' are 0 to 3"),
        ("episodes: 5", "metrics: [nothing]", "line 9: There is no metric 'nothing'"),
        ("episodes: 5", "settings: {gama: 1}", "line 9: .*Did you mean 'gamma'"),
        ("episodes: 5", "env: Pendulum-v1", "line 9: .*not fit"),
        ("steps: 1e3", "start_from: stage:score", "line 8: .*score -> learn -> score"),
        ("steps: 1e3", "start_from: stage:learn", "line 13: .*learn -> learn"),
    ],
)
def test_a_fault_is_reported_with_its_line(right, wrong, message, read):
    with pytest.raises(InputError, match=f"study.yaml, {message}"):
        read(FILE.replace(right, wrong))


@pytest.mark.parametrize("text", ["", "- a", "name: a", "stages: [a]", "stages: {a: }"])
def test_a_file_of_the_wrong_shape_is_refused(text, read):
    with pytest.raises(InputError, match=r"study\.yaml, line 1: .*(stages|job)"):
        read(text)


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("learn.gama", "--set learn.gama: .*Did you mean 'gamma'"),
        ("learn.steps", "--set learn.steps: 'steps' should be greater"),
        ("lern.steps", "--set: .*Did you mean 'learn'"),
        ("steps", "--set: Name the stage too"),
    ],
)
def test_a_fault_in_an_override_is_not_blamed_on_the_file(key, message, read):
    with pytest.raises(InputError, match=message):
        read(overrides={key: -1})


def test_a_fault_in_the_last_stage_stops_all_before_prefect_starts(start, project, workspace):
    (project / "study.yaml").write_text(FILE.replace("episodes: 5", "episodes: 0"))
    process = start("run", "study.yaml", cwd=project)
    _, err = process.communicate(timeout=120)
    assert process.returncode == 2
    assert err.startswith("Error: study.yaml, line 9: ")
    assert not workspace.exists()


def test_the_quickstart_is_sound(cavvy):
    quickstart = Path(__file__).parents[2] / "examples" / "quickstart.yaml"
    assert list(cavvy("run", quickstart, "--check", "--json").json["stages"]) == ["learn", "score"]
