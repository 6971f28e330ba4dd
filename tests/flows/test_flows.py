"""Experiments and job tasks against a real Prefect server."""

import json
import os
import runpy
import signal
import threading
import urllib.request
from pathlib import Path

import psutil
import pytest

from cavvy import results
from cavvy.engine.processes.workers import cores
from tests.cluster.gates import Gates, assert_same
from tests.flows.waiting import has_ended, until

pytestmark = pytest.mark.usefixtures("prefect_api")

SETTINGS = {"n_steps": 16, "batch_size": 16, "n_epochs": 1}
FILE = f"""\
env: corridor.py:Corridor
workers: 1
stages:
  learn: {{job: train, agent: ppo, steps: 32, seeds: 2, eval_every: 0, settings: {SETTINGS}}}
  score: {{job: evaluate, policy: stage:learn/best, episodes: 2}}
  floor: {{job: evaluate, policy: random, env: CartPole-v1, episodes: 2}}
"""
TRIPPING = ["env=corridor.py:Tripwire", "steps=480", "seeds=1", "checkpoint_every=16"]
TRIPPING = [part for change in TRIPPING for part in ("--set", f"learn.{change}")]


@pytest.fixture
def study(project):
    (project / "study.yaml").write_text(FILE)
    return project / "study.yaml"


def names(outcome):
    assert outcome.status == 0, outcome.err
    return [run["name"].removeprefix("study-") for run in outcome.json["stages"].values()]


def ask(api, path, query):
    headers = {"Content-Type": "application/json"}
    with urllib.request.urlopen(
        urllib.request.Request(f"{api}/{path}", json.dumps(query).encode(), headers)
    ) as answer:
        return json.load(answer)


def test_running_again_redoes_only_what_changed_and_keeps_old_runs(cavvy, study, project):
    def run(*flags):
        return names(cavvy("run", study, "--json", *flags))

    first = cavvy("run", study, "--json")
    assert names(first) == ["learn", "score", "floor"]
    study.write_text("# A comment, and a default spelt out.\nseed: 0\n" + FILE)
    assert cavvy("run", study, "--json").json == first.json
    assert run("--set", "score.episodes=3") == ["learn", "score-2", "floor"]
    assert run() == ["learn", "score", "floor"]
    assert run("--redo", "Learn") == ["learn-2", "score-3", "floor"]

    (project / "prizes.py").write_text("PRIZE = 5.0\n")
    source = (project / "corridor.py").read_text().replace("prize=1.0", "prize=PRIZE")
    (project / "corridor.py").write_text(f"from prizes import PRIZE\n{source}")
    assert run() == ["learn-3", "score-4", "floor"]
    assert [results.show(f"study-{name}").score.mean for name in ("score", "score-4")] == [3, 15]
    (project / "prizes.py").write_text("PRIZE = 6.0\n")
    assert run() == ["learn-4", "score-5", "floor"]

    cavvy("resume", "study-learn-4", "--steps", 48)
    assert run() == ["learn-4", "score-6", "floor"]
    assert "Did you mean 'learn'?" in cavvy("run", study, "--redo", "lern").err


def test_a_failed_stage_holds_back_only_its_dependants(cavvy, study, prefect_api):
    study.write_text("name: broken & <5%\n" + FILE.replace(":Corridor", ":Broken"))
    outcome = cavvy("run", study, "--json")
    assert (outcome.status, outcome.json["status"]) == (1, "failed")
    states = [run["status"] for run in outcome.json["stages"].values()]
    assert states == ["failed", "not run", "completed"]
    assert "tried again" not in outcome.err
    assert "Stage 'learn'" in outcome.err and "Traceback" not in outcome.err

    of_flow = {"flows": {"name": {"any_": ["broken _ _5_"]}}}
    assert [run["state_type"] for run in ask(prefect_api, "flow_runs/filter", of_flow)] == [
        "FAILED"
    ]

    def tasks():
        return {
            run["name"]: run["state_type"] for run in ask(prefect_api, "task_runs/filter", of_flow)
        }

    until(lambda: tasks() == {"learn": "FAILED", "floor": "COMPLETED"}, seconds=60)


def test_a_cell_in_which_every_member_failed_is_scored_and_compared(cavvy, project):
    (project / "lost.yaml").write_text(f"""\
workers: 1
stages:
  grid:
    job: train
    agent: ppo
    steps: 16
    seeds: 2
    settings: {SETTINGS}
    matrix: {{env: [corridor.py:Corridor, corridor.py:Cursed], variant: {{plain: {{}}}}}}
  score: {{job: evaluate, policy: stage:grid, episodes: 1}}
  report: {{job: compare, runs: stage:score}}
""")
    outcome = cavvy("run", project / "lost.yaml", "--json")
    assert outcome.status == 1 and "Every member failed" in outcome.err
    returns = outcome.json["stages"]["report"]["comparison"]["returns"]
    found = [(own["contender"], own["value"], own["members"], own["failed"]) for own in returns]
    assert found == [("ppo/plain", 3, 2, 0), ("ppo/plain", None, 2, 2)]


def test_a_stage_never_takes_over_a_run_that_is_not_its_own(cavvy, study):
    cavvy("evaluate", "random", "--env", "CartPole-v1", "--name", "study-floor")
    rows = [line.split() for line in cavvy("run", study).out.splitlines()]
    assert ["learn", "study-learn", "completed", "2", "32", "3"] in rows
    assert ["floor", "study-floor-2", "completed"] in [row[:3] for row in rows]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_stage_resumes_to_the_same_weights(number, cavvy, start, study, monkeypatch):
    monkeypatch.chdir(study.parent)
    monkeypatch.setenv("TRIPWIRE", str(marker := study.parent / "tripped"))
    environment = dict(os.environ)
    if number == signal.SIGKILL:  # With no server configured, it starts one of its own.
        del environment["PREFECT_API_URL"]
    process = start("run", study, *TRIPPING, env=environment, start_new_session=True)
    until(lambda: marker.exists() or process.poll() is not None)
    children = psutil.Process(process.pid).children(recursive=True)
    os.killpg(process.pid, number)
    _, err = process.communicate(timeout=120)
    if number == signal.SIGKILL:
        assert children
        until(lambda: all(map(has_ended, children)), seconds=60)
    else:
        assert process.returncode == 128 + number
        assert "with a checkpoint" in err and "Traceback" not in err
    assert results.show("study-learn").status == "interrupted"

    resumed = cavvy("run", study, *TRIPPING, "--json")
    assert names(resumed) == ["learn", "score", "floor"]
    assert "Resuming 'study-learn'" in resumed.err
    assert names(cavvy("run", study, *TRIPPING, "--json", "--redo", "learn"))[0] == "learn-2"
    [stopped], [alone] = (results.show(name).members for name in ("study-learn", "study-learn-2"))
    assert stopped.weights_sha256 == alone.weights_sha256


def test_stages_run_side_by_side_on_their_own_gpus_and_a_killed_one_is_retried(
    start, tmp_path, monkeypatch
):
    if cores() < 2:
        pytest.skip("needs two cores")
    gates = Gates(tmp_path)
    stages = {
        "left": gates.stage("left", seeds=1, resources={"gpus": 1}),
        "right": gates.stage("right", seeds=1, resources={"gpus": 1}, device="cpu"),
        "plain": gates.stage("plain", seeds=2),
    }
    gates.hold("left", "right")
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "13,15"}
    process = start("run", gates.write("trio", **stages), env=environment)
    gates.waiting("right")
    gates.kill("left")
    gates.release("left")
    until(lambda: ("trio-plain", "completed") in [(r.name, r.status) for r in results.runs()])
    gates.release("right")
    _, err = process.communicate(timeout=180)
    assert process.returncode == 0, err
    assert "'left' will be tried again from its checkpoint. Its process was killed" in err
    assert "Resuming 'trio-left' from step 96" in err
    assert [gates.places(stage, "gpus") for stage in stages] == [{("13",)}, {("15",)}, {("",)}]
    for name in ("left", "plain"):
        assert_same(f"trio-{name}", gates.undisturbed(stages[name]))


def test_cancelling_a_flow_run_that_has_no_worker_stops_it(
    cavvy, tmp_path, prefect_api, monkeypatch
):
    def cancel():
        until((gates.folder / "places").exists)
        [run] = ask(prefect_api, "flow_runs/filter", {"flows": {"name": {"any_": ["endless"]}}})
        ask(prefect_api, f"flow_runs/{run['id']}/set_state", {"state": {"type": "CANCELLING"}})

    monkeypatch.setenv("CAVVY_LEASE_SECONDS", "6")
    gates = Gates(tmp_path)
    endless = gates.stage("endless", seeds=1, steps=10**9, checkpoint_every=10**9)
    threading.Thread(target=cancel, daemon=True).start()
    outcome = cavvy("run", gates.write("endless", learn=endless), "--json")
    assert (outcome.status, outcome.json["status"]) == (1, "cancelled")
    assert outcome.json["stages"]["learn"]["status"] == "interrupted"
    assert "with a checkpoint" in outcome.err


def test_a_stage_that_needs_a_person_makes_the_experiment_wait(cavvy, study):
    study.write_text("""\
env: corridor.py:Corridor
stages:
  demos: {job: collect, policy: random, episodes: 2}
  fit: {job: feedback_fit, datasets: stage:demos}
  learn: {job: train, agent: ppo, reward_from: stage:fit}
""")
    outcome = cavvy("run", study, "--json")
    assert (outcome.status, outcome.json["status"]) == (0, "waiting"), outcome.err
    states = [run["status"] for run in outcome.json["stages"].values()]
    assert states == ["completed", "waiting", "not run"] and "tried again" not in outcome.err


def test_a_retried_task_or_flow_goes_on_with_its_run(project, monkeypatch, capfd):
    from prefect import flow

    from cavvy_flows import train_task

    monkeypatch.setenv("TRIPWIRE", str(project / "tripped"))
    options = {"steps": 320, "seeds": 1, "workers": 1, "settings": SETTINGS}
    attempts = []

    @flow(retries=1)
    def mine():
        env = f"{project}/corridor.py:Tripwire"
        run = train_task.with_options(retries=1)("ppo", env, env_args={"raises": True}, **options)
        attempts.append(run.id)
        assert len(attempts) > 1
        return run

    assert mine().status == "completed"
    assert "Resuming 'mine-train' from step 288" in capfd.readouterr().err
    assert [run.id for run in results.runs()] * 2 == attempts
    assert mine().name == "mine-train-2"


def test_the_example_flow_scores_both_discounts():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "own_flow.py"))
    scores = example["compare_discounts"](steps=256, seeds=1)
    played = [run.score.mean for run in results.runs() if run.job == "evaluate"]
    assert scores == {0.9: played[1], 0.99: played[0]}
