import signal
import subprocess
import sys
import time

import psutil
import pytest

import cavvy
from cavvy import results
from cavvy.runs.driver import Driver
from tests.cluster.gates import Gates
from tests.platform.environments import Fragile, Unrepeatable

SETTINGS = {
    "n_envs": 2,
    "n_steps": 10,
    "batch_size": 8,
    "n_epochs": 2,
    "normalize_observations": True,
    "scale_rewards": "deviation",
}


def train(env="CartPole-v1", **options):
    options = {"seeds": 2, "workers": 1, "settings": SETTINGS, "quiet": True} | options
    return cavvy.train("ppo", env, **{"eval_episodes": 1} | options)


def weights(run):
    return [member.weights_sha256 for member in run.members]


def curves(run):
    table = results.metrics(run.name).query("name != 'time/steps_per_second'")
    return table.drop(columns="seconds").to_numpy().tolist()


@pytest.mark.parametrize(
    ("env", "extra"),
    [
        ("CartPole-v1", {}),
        ("Pendulum-v1", {"use_sde": True, "sde_sample_freq": 3, "frame_stack": 2}),
        ("Taxi-v4", {"network": "gru"}),
    ],
)
def test_100_steps_and_100_more_equal_200(env, extra):
    options = {"settings": SETTINGS | extra, "eval_every": 0, "checkpoint_every": 100}
    whole, half = (train(env, steps=steps, **options) for steps in (200, 100))
    assert weights(half) != weights(whole)
    assert weights(cavvy.resume(half, steps=200)) == weights(whole)


def test_extending_says_what_becomes_of_a_schedule(capsys):
    run = train(steps=100, settings=SETTINGS | {"learning_rate": "lin_0.001"})
    cavvy.resume(run, steps=400)
    assert "go on from 25% of the way" in capsys.readouterr().err
    rates = results.metrics(run.name, "train/learning_rate").query("member == 0")
    assert rates.set_index("step").value[[100, 200]].tolist() == pytest.approx([0, 5e-4])
    with pytest.raises(cavvy.InputError, match="above the 400 already taken"):
        cavvy.resume(run, steps=300)


@pytest.mark.parametrize("file", ["cohort-0.safetensors", "manifest.json"])
@pytest.mark.parametrize("damage", ["cut", "altered"])
def test_a_damaged_checkpoint_falls_back_on_the_one_before(file, damage, workspace, capsys):
    options = {"checkpoint_every": 40, "eval_every": 0}
    whole, half = (train(steps=steps, **options) for steps in (200, 100))
    folders = (workspace / "artifacts" / "runs" / half.id / "checkpoints").iterdir()
    target = max(folders, key=lambda folder: int(folder.name)) / file
    data = target.read_bytes()
    target.write_bytes(
        data[:-9] if damage == "cut" else data.replace(b"1", b"2")[:99] + data[99:-1] + b" "
    )
    assert weights(cavvy.resume(half, steps=200)) == weights(whole)
    assert (
        "cut short or altered. Falling back on the checkpoint at step 80" in capsys.readouterr().err
    )


def test_with_no_sound_checkpoint_nothing_is_overwritten(workspace):
    run = train(steps=40)
    for file in workspace.rglob("*.safetensors"):
        file.write_bytes(file.read_bytes()[:-4] + b"junk")
    with pytest.raises(cavvy.RunError, match="No other is left"):
        cavvy.resume(run, steps=80)
    with pytest.raises(cavvy.RunError, match=r"policy file .* altered"):
        cavvy.load(run)
    assert results.show(run.name).to_json() == run.to_json()


def test_an_environment_that_cannot_be_replayed_starts_afresh_and_says_so(capsys):
    run = cavvy.resume(train(Unrepeatable, steps=20), steps=40)
    assert (run.status, run.steps) == ("completed", 40)
    assert "4 environments did not repeat their episodes" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("workers", "cause"), [(1, "OSError: the simulator lost its licence"), (2, "killed by SIGKILL")]
)
def test_a_run_whose_environment_breaks_can_be_resumed(workers, cause, tmp_path):
    flag = tmp_path / "broken"
    arguments = {"flag": flag, "at": 75, "fatal": workers > 1}
    options = {"steps": 200, "env_args": arguments, "eval_every": 0, "checkpoint_every": 60}
    options |= {"workers": workers}
    whole = train(Fragile, **options)
    flag.touch()
    with pytest.raises(cavvy.RunError, match=cause):
        train(Fragile, name="broken", **options)
    assert results.show("broken").status == "failed"
    flag.unlink()
    resumed = cavvy.resume("broken", workers=1)
    assert (weights(resumed), curves(resumed)) == (weights(whole), curves(whole))


def test_signals_and_sigkill_change_nothing_in_the_end(tmp_path):
    gates, settings = Gates(tmp_path), SETTINGS | {"learning_rate": "lin_0.001"}
    env = f"{gates.project}/gated.py:Gated"
    options = {"steps": 1000, "seeds": 3, "workers": 2, "eval_episodes": 1, "quiet": True}
    options |= {"settings": settings, "env_args": gates.stage("run")["env_args"]}
    whole, reached = train(env, **options), 0
    call = f"cavvy.train('ppo', {env!r}, name='hurt', **{options!r})"
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
        script = f"import cavvy\ntry: {call}\nexcept cavvy.Interrupted as stop: print(stop)"
        gates.hold("run")
        process = psutil.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True)
        gates.waiting("run", 2)
        workers = process.children(recursive=True)
        assert len(workers) == 2 and results.show("hurt").status == "running"
        process.send_signal(number)
        if number != signal.SIGKILL:  # Then the workers must end in the middle of a step.
            gates.release("run")
        said = process.communicate()[0]
        deadline = time.monotonic() + 30
        while any(map(is_alive, workers)):
            assert time.monotonic() < deadline
            time.sleep(0.02)
        stopped = results.show("hurt")
        assert stopped.status == "interrupted" and reached < stopped.steps < 1000
        reached = stopped.steps
        if number != signal.SIGKILL:
            assert f"stopped at step {stopped.steps:,}, with a checkpoint" in said
        call = "cavvy.resume('hurt', quiet=True)"
    gates.release("run")
    resumed = cavvy.resume("hurt", workers=1, quiet=True)
    assert weights(resumed) == weights(whole)
    assert not results.metrics("hurt").duplicated(["name", "member", "step"]).any()
    assert [m.returns for m in resumed.members] == [m.returns for m in whole.members]
    assert cavvy.resume("hurt").to_json() == resumed.to_json()


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_run_has_one_writer():
    refusals = []

    class Intruder:
        @cavvy.hookimpl
        def cavvy_run_started(self, run):
            with pytest.raises(cavvy.InputError, match="still running") as refusal:
                cavvy.resume(run.name)
            refusals.append(refusal)

    train(steps=20, plugins=[Intruder])
    assert len(refusals) == 1


@pytest.mark.parametrize("step", [20, 180])
def test_a_pause_between_snapshots_leaves_none_of_its_own(step, monkeypatch):
    def kept(name):
        return results.checkpoints(name)[["member", "step"]].to_numpy().tolist()

    options = {"steps": 200, "eval_every": 40, "checkpoint_every": 40, "keep_snapshots": 3}
    with monkeypatch.context() as patch, pytest.raises(cavvy.RunError, match="asked"):
        patch.setattr(Driver, "stops", lambda own: [own.steps + 1])
        patch.setattr(Driver, "pause_reason", lambda own: "asked" if own.steps == step else None)
        train(name="paused", **options)
    assert kept("paused")[-1][1] == step
    assert kept(cavvy.resume("paused").name) == kept(train(**options).name)
