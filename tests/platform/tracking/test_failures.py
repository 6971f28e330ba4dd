"""Nothing that a tracker does costs a run anything, or loses a point."""

import psutil
import pytest
from filelock import FileLock

import cavvy as api
from cavvy import results
from cavvy.contracts import Callback
from cavvy.tracking.redaction import redacted
from tests.flows.waiting import has_ended, until
from tests.platform.environments import Counting
from tests.platform.stored_runs import store_run
from tests.platform.tracking import unreliable

SMALL = {"steps": 20, "seeds": 2, "workers": 1, "quiet": True, "eval_episodes": 1}


def kept(workspace, file="points"):
    [found] = workspace.glob(f"*/*/{file}")
    return found.read_text().splitlines()


def test_a_run_completes_while_its_tracker_hangs_and_a_sync_sends_it_all(
    workspace, monkeypatch, capfd
):
    class Waiting(Callback):
        def on_start(self, run):
            until(lambda: (workspace / "pid").exists() and (workspace / "pid").read_text())
            hanging.append(psutil.Process(int((workspace / "pid").read_text())))

    hanging = []
    monkeypatch.setenv("CAVVY_TRACKER_SECONDS", "0")
    options = {"plugins": [unreliable.Hanging], "track": "hanging", "callbacks": [Waiting]} | SMALL
    run = api.train("a2c", Counting, **options)
    assert run.status == "completed" and has_ended(hanging[0])
    command = f"cavvy sync {run.name} --to hanging --plugin {unreliable.__name__}:Hanging"
    assert f"Send the rest with: {command}" in capfd.readouterr().err
    with pytest.raises(api.RunError, match="no progress for 0 s"):
        api.sync(run, to=unreliable.Hanging)

    monkeypatch.delenv("CAVVY_TRACKER_SECONDS")
    [synced] = api.sync(run, to=unreliable.Keeping)
    stored = {f"{own.name} {own.step}" for own in results.metrics(run.name).itertuples()}
    assert sorted(kept(workspace)) == sorted(stored) and synced.points == len(stored)


def test_a_crash_or_an_error_is_a_warning_with_no_secret_in_it(monkeypatch, capfd):
    monkeypatch.setenv("LAB_TOKEN", "tok-123456")
    monkeypatch.setenv("LAB_URI", "https://ada:pass%40word@127.0.0.1/lab")
    run = api.train("a2c", Counting, track=[unreliable.Crashing, unreliable.Indiscreet], **SMALL)
    said = "".join(capfd.readouterr())
    assert run.status == "completed" and "Its process ended with status 7" in said
    assert "PermissionError: https://***@127.0.0.1/lab refused ***." in said
    assert "tok-123456" not in said and "word" not in said


def test_secrets_are_masked_however_they_are_repeated(monkeypatch):
    monkeypatch.setenv("LAB_URI", "https://ada:pass%40word@127.0.0.1")
    monkeypatch.setenv("LAB_USES_KEY", "1")
    said = "401 for pass@word,\n with Basic YWRhOnBhc3NAd29yZA=="
    assert redacted(said) == "401 for ***, with Basic ***"


def test_a_batch_that_half_arrived_is_neither_repeated_nor_lost(workspace):
    store_run("long", "ppo", "E", [1], curves=[dict.fromkeys(range(1, 1401), 1)], steps=1400)
    api.sync("long", to=unreliable.Forgetful)
    assert kept(workspace) == [f"eval/return {step}" for step in range(1, 1401)]
    assert kept(workspace, "status") == ["completed"]


def test_a_class_from_a_notebook_gets_several_runs_but_none_that_is_being_copied(workspace):
    class Mine(unreliable.Light):
        address = "here"

    for name in "ab":
        store_run(name, "ppo", "E", [1], curves=[{10: 1}])
    folder = workspace / "Mine" / f"b-{results.show('b').id[:6]}"
    refusal = r"copy 'b' to Mine. Another process is copying.* before it were copied"
    with FileLock(folder / "lock"), pytest.raises(api.RunError, match=refusal):
        api.sync("a", "b", to=Mine)
    assert [(own.run, own.points, own.address) for own in api.sync("a", "b", "a", to=Mine)] == [
        ("a", 0, "here"),
        ("b", 1, "here"),
    ]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("a --to tensorbord", "Did you mean 'tensorboard'"),
        ("b --to tests.platform.tracking.unreliable:Keeping", "no run"),
        ("a --to pathlib:Path", "can only follow a run as it trains"),
        ("a", "--to"),
    ],
)
def test_sync_refuses_what_it_cannot_do(words, message, cavvy):
    store_run("a", "ppo", "E", [1])
    done = cavvy("sync", *words.split())
    assert done.status == 2 and message in done.err


def test_a_wrong_time_limit_is_refused_before_there_is_a_run(monkeypatch):
    monkeypatch.setenv("CAVVY_TRACKER_SECONDS", "soon")
    with pytest.raises(api.InputError, match="CAVVY_TRACKER_SECONDS should be a number"):
        api.train("a2c", Counting, track=[unreliable.Keeping], **SMALL)
    assert results.runs() == []
