from pathlib import Path

from cavvy import feedback
from cavvy.experiments.planning import plan_experiment
from cavvy.experiments.saved import run_stage, save_experiment
from cavvy_flows import read_experiment
from tests.platform.rated import dials

DIAL = "tests.platform.rated:Dial"
SMALL = {"n_steps": 20, "batch_size": 20, "n_epochs": 1}


def test_answers_are_imported_listed_fitted_undone_and_exported(cavvy, tmp_path):
    dials()
    file = tmp_path / "answers.csv"
    rows = ["rater,kind,target_1,target_2,ranks,text", "scripted,comparison,dials/0,dials/1,1 2,"]
    file.write_text("\n".join([*rows, "ann,text,dials,,,[red]\x1b[2J"]))
    assert cavvy("feedback", "import", file, "--json").json == {"imported": 2, "scripted": 1}
    listed = cavvy("feedback", "list", "dials").out
    assert "[red]" in listed
    assert "\x1b" not in listed
    fit = cavvy("feedback", "fit", "dials", "--set", "reward.updates=2", "--json").json
    assert (fit["status"], fit["feedback"]["scripted"]) == ("completed", 1)
    assert cavvy("feedback", "undo", "--rater", "ann", "--json").json["kind"] == "text"
    assert cavvy("feedback", "export", tmp_path / "out.jsonl", "--json").json["exported"] == 1
    again = cavvy("feedback", "export", tmp_path / "out.jsonl")
    assert (again.status, "exists" in again.err) == (2, True)


def test_a_loop_with_people_exits_as_waiting(cavvy):
    words = ["ppo", DIAL, "--queries", 2, "--steps", 40, "--seeds", 1, "--workers", 1]
    outcome = cavvy("feedback", "loop", *words, "--no-video", "--json")
    assert (outcome.status, outcome.json["status"]) == (0, "waiting")
    assert "waiting, with 0 of 1" in cavvy("feedback").out


def test_a_stage_waits_for_people_and_a_fit_is_redone_when_the_feedback_changes(tmp_path):
    ask = {"job": "feedback_loop", "agent": "ppo", "env": DIAL, "queries": 2, "rounds": 1}
    ask |= {"steps": 20, "seeds": 1, "workers": 1, "video": False}
    stages = {
        "ask": ask | {"settings": SMALL | {"reward.updates": 2}},
        "fit": {"job": "feedback_fit", "datasets": "stage:ask", "settings": {"updates": 2}},
    }

    def run(*names):
        saved = save_experiment(plan_experiment({"name": "x", "stages": stages}, tmp_path))
        return [run_stage(saved, name, quiet=True) for name in names]

    [waiting] = run("ask")
    for query in feedback.open_queries("ann"):
        feedback.give("comparison", query.targets, rater="ann", ranks=[1, 2])
    done, fit = run("ask", "fit")
    assert (waiting.status, done.status, done.id) == ("waiting", "completed", waiting.id)
    assert run("ask", "fit")[1].id == fit.id
    feedback.undo(rater="ann")
    assert run("ask", "fit")[1].outcome["feedback"]["answers"] == 1


def test_the_example_is_a_valid_experiment():
    example = read_experiment(Path(__file__).parents[2] / "examples" / "feedback.yaml")
    assert [stage.job for stage in example.stages] == ["feedback_loop", "feedback_fit", "train"]
