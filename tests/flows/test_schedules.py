"""Firings and workers, against a real Prefect server."""

import functools
import os
import secrets
import signal
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from uuid import UUID

import psutil
import pytest

import cavvy
from cavvy import results
from cavvy.experiments.dispatch import Submission
from cavvy.experiments.planning import plan_experiment
from cavvy.experiments.saved import run_stage, save_experiment
from cavvy.experiments.stage_processes import StageOutcome
from tests.cluster.gates import Gates, assert_same
from tests.flows.waiting import until

BRIEF = {"job": "train", "agent": "random", "env": "CartPole-v1", "steps": 10, "seeds": 1}
BRIEF |= {"workers": 1, "eval_every": 0, "eval_episodes": 1}


class Pool:
    """A work pool of a test's own."""

    def __init__(self, client, command, gates):
        self.client, self.command, self.gates = client, command, gates
        self.name, self.workers = f"pool-{secrets.token_hex(4)}", []

    def deploy(self, stage, *flags):
        file = self.gates.write("nightly", learn=stage)
        outcome = self.command("deploy", file, "--pool", self.name, "--json", *flags)
        assert outcome.status == 0, outcome.err
        self.deployment = UUID(outcome.json["id"])
        return outcome.json

    def fire(self, hours_late=0.0, state=None):
        from prefect.states import Scheduled

        state = state or Scheduled(scheduled_time=datetime.now(UTC) - timedelta(hours=hours_late))
        return self.client.create_flow_run_from_deployment(self.deployment, state=state).id

    def state(self, flow_run):
        return self.client.read_flow_run(flow_run).state

    def wait_for(self, flow_run, *names):
        until(lambda: time.sleep(0.1) or self.state(flow_run).name in names, seconds=400)

    def start_worker(self, output):
        words = [sys.executable, "-m", "cavvy_flows", "worker", "--pool", self.name, "--cpus=1"]
        variables = os.environ | {"CAVVY_LEASE_SECONDS": "12"}
        streams = {"stdout": output, "stderr": output}
        self.workers.append(psutil.Popen(words, env=variables, **streams))
        return self.workers[-1]


@pytest.fixture
def pool(prefect_api, cavvy, tmp_path):
    from prefect import get_client

    with get_client(sync_client=True) as client:
        yield (own := Pool(client, cavvy, Gates(tmp_path)))
    for worker in own.workers:
        if worker.poll() is None:
            worker.kill()
        worker.wait()


def test_one_firing_runs_and_one_waits_through_clean_stops_and_a_closed_pipe(pool, tmp_path):
    from prefect.client.schemas.filters import LogFilter

    gates, log = pool.gates, tmp_path / "workers.log"
    stage = gates.stage("learn", seeds=1, workers=1, checkpoint_every=10**6, eval_every=64)
    gates.hold("learn")
    pool.deploy(stage)
    *late, first, second = [pool.fire(hours_late=hours) for hours in (5, 4, 3, 2, 1)]
    with log.open("w") as output:
        worker = pool.start_worker(output)
        pool.wait_for(first, "Pending", "Running")
        until(worker.children)
        worker.send_signal(signal.SIGHUP)  # While the firing's process starts.
        assert worker.wait(180) == 0

        worker = pool.start_worker(output)
        gates.waiting("learn")
        assert [pool.state(own).name for own in (*late, second)] == ["Skipped"] * 3 + ["Scheduled"]
        third = pool.fire()
        pool.wait_for(second, "Skipped")
        for process in [worker, *worker.children(recursive=True)]:  # As systemd does.
            process.terminate()
        gates.release("learn")
        assert worker.wait(180) == 0
    assert "Traceback" not in log.read_text()
    assert results.show("nightly-learn").status == "interrupted"

    worker = pool.start_worker(subprocess.PIPE)
    worker.stdout.close(), worker.stderr.close()
    pool.wait_for(first, "Completed", "Failed")
    pool.wait_for(third, "Pending", "Running")
    assert_same("nightly-learn", gates.undisturbed(stage))
    child = UUID(Submission.of_firing(str(first)).child("learn"))
    for flow_run, stops in ((first, 2), (child, 1)):
        history = [state.name for state in pool.client.read_flow_run_states(flow_run)]
        assert history.count("Requeued") == stops and "Crashed" not in history
        assert history[-1] == "Completed"
    ended, begun = pool.state(first), pool.client.read_flow_run_states(third)[1]
    assert ended.timestamp < begun.timestamp
    logs = pool.client.read_logs(LogFilter(flow_run_id={"any_": [first, child]}))
    assert logs and not [own.message for own in logs if "Traceback" in own.message]


def test_more_firings_run_with_the_flag_and_prefect_holds_the_limit(pool):
    from prefect.states import Pending

    from cavvy_flows.orchestration.firings import admit

    pool.deploy(BRIEF, "--concurrency", 2)
    tomorrow = pool.fire(hours_late=-24)
    skipped, *running, waiting = [pool.fire(hours_late=hours) for hours in (4, 3, 2, 1)]
    assert admit(pool.deployment) == set(running)
    for flow_run in (*running, waiting):
        pool.client.set_flow_run_state(flow_run, Pending())
    assert admit(pool.deployment) == set()
    names = [pool.state(own).name for own in (skipped, *running, waiting, tomorrow)]
    assert names == ["Skipped", "Pending", "Pending", "AwaitingConcurrencySlot", "Scheduled"]
    assert "A newer firing waits" in pool.state(skipped).message
    refusal = pool.command("deploy", pool.gates.project / "nightly.yaml", "--concurrency", 0)
    assert refusal.status == 2 and "--concurrency must be from 1" in refusal.err


def test_deploying_again_skips_the_firings_that_were_late(pool):
    from prefect.states import Running

    pool.deploy(BRIEF)
    running, late = pool.fire(state=Running()), pool.fire(hours_late=1)
    assert pool.deploy(BRIEF | {"steps": 20})["skipped"] == 1
    assert [pool.state(own).name for own in (running, late)] == ["Running", "Skipped"]


def test_flow_runs_beyond_the_first_page_are_seen(pool, monkeypatch):
    from prefect.states import Crashed

    from cavvy_flows.orchestration.firings import admit
    from cavvy_flows.orchestration.revival import revive

    pool.deploy(BRIEF)
    short_pages = functools.partialmethod(type(pool.client).read_flow_runs, limit=2)
    monkeypatch.setattr(type(pool.client), "read_flow_runs", short_pages)
    late = [pool.fire(hours_late=hours) for hours in range(5, 0, -1)]
    dead = [pool.fire(state=Crashed()) for _ in range(5)]
    assert admit(pool.deployment) == set()
    revive(pool.name, "worker", ())
    assert [pool.state(own).name for own in late] == ["Skipped"] * 4 + ["Scheduled"]
    assert [pool.state(own).name for own in dead] == ["Requeued"] * 5


def test_a_firing_fails_only_after_six_deaths_with_no_progress_between(pool):
    from prefect.states import Crashed

    from cavvy_flows.orchestration.revival import revive

    def die(times):
        for _ in range(times):
            pool.client.set_flow_run_state(firing, Crashed(), force=True)
            revive(pool.name, "worker", ())
        return pool.state(firing)

    pool.deploy(BRIEF)
    firing = pool.fire()
    pattern = Submission(pool.client.read_flow_run(firing).parameters["experiment_id"])
    assert die(5).name == "Requeued"
    run_stage(pattern.fire(str(firing)).id, "learn", quiet=True)
    assert die(5).name == "Requeued"
    assert "died 6 times with no progress" in die(1).message and pool.state(firing).is_failed()


def test_a_stage_fails_only_after_six_deaths_with_no_progress_between(prefect_api, tmp_path):
    from prefect import flow

    from cavvy_flows.orchestration.attempts import stage_task

    experiment = plan_experiment({"name": "x", "stages": {"s": BRIEF}}, tmp_path)
    experiment_id, pauses = save_experiment(experiment), []
    run = run_stage(experiment_id, "s", quiet=True)

    def attempt(pause):
        pauses.append(pause)
        if len(pauses) == 6:
            cavvy.resume(run, steps=run.steps + 1, quiet=True)
        return StageOutcome("outage", "It died.")

    with pytest.raises(cavvy.RunError, match="Gave up after 6 attempts with no progress"):
        flow(lambda: stage_task(attempt)(experiment_id, "s"), name="dying")()
    assert pauses == [0, 0, 5, 20, 80, 320, 0, 5, 20, 80, 320]


def test_the_worker_overrides_nothing_private_to_prefect(prefect_api):
    from prefect.workers.process import ProcessWorker

    from cavvy_flows.orchestration.worker import StageWorker

    overridden = {name for name in vars(StageWorker) if callable(getattr(ProcessWorker, name, 0))}
    public = {"get_and_submit_flow_runs", "is_worker_still_polling"}
    assert {name for name in overridden if not name.endswith("__")} == public
