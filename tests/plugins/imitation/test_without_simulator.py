"""Behaviour cloning from data alone."""

import gymnasium
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces

import cavvy
import cavvy.jobs
from cavvy import InputError, results
from cavvy.runs.driver import Driver
from tests.plugins.imitation.aim import Aim

HERE = {"workers": 1, "quiet": True}
BRIEF = {"validate_every": 256, "learning_rate": 0.02, "network.hidden": [8]}


class Sign(gymnasium.Env):
    """Pays for saying whether what it shows is positive."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = self.np_random.choice([-0.8, 0.8], 1).astype(np.float32)
        return self.shown, {}

    def step(self, action):
        return self.shown, float(action == (self.shown[0] > 0)), True, False, {}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def store(expert, **options):
    """Ten like episodes. Each shows -0.8 and then 0.8, four times over."""
    seen = np.resize(np.float32([-0.8, 0.8]), (9, 1))
    episode = {"observations": {"observation": seen}, "actions": expert(seen[:-1])}
    return cavvy.import_dataset([episode] * 10, "shown", **options)


def by_sign(seen):
    return (seen[:, 0] > 0).astype(int)


def clone(env=None, **options):
    options = {"demos": "shown", "steps": 2048, "seeds": 2, "settings": BRIEF} | HERE | options
    return cavvy.imitate("bc", env, **options)


def test_it_reports_held_out_measures_and_no_return():
    # The expert goes against the sign once in four times, which no policy can foresee.
    store(lambda seen: by_sign(seen) ^ (np.arange(8) < 2))
    run = clone(steps=8192)
    least = -(0.75 * np.log(0.75) + 0.25 * np.log(0.25))
    for member in run.members:
        assert (member.status, member.returns) == ("completed", [])
        assert member.metrics["validation_accuracy"] == 0.75
        assert member.metrics["validation_loss"] == pytest.approx(least, abs=0.01)
    assert run.metric_estimates["validation_accuracy"].iqm == 0.75
    assert run.to_json()["return"]["iqm"] is None and "has no return" in repr(run)
    assert not [name for name in results.metric_names(run.name) if name.endswith("return")]


def test_its_policy_plays_loads_exports_and_starts_a_run():
    store(by_sign)
    run, env = clone(), Sign
    seen = np.float32([[-0.8], [0.8]])
    assert cavvy.load(run).predict(seen).tolist() == [0, 1]
    cavvy.export(run, "onnx:policy.onnx")
    [action, *_] = onnxruntime.InferenceSession("policy.onnx").run(None, {"observation": seen})
    assert action.ravel().tolist() == [0, 1]
    cavvy.export(run, "cavvy:policy.cavvy")
    assert cavvy.evaluate("policy.cavvy", env=env, **HERE).score.iqm == 1
    with pytest.raises(InputError, match="no environment of its own"):
        cavvy.evaluate(run, **HERE)
    still = {"learning_rate": 0, "n_steps": 4}
    heir = cavvy.train("ppo", env, start_from=run, steps=4, seeds=1, settings=still, **HERE)
    assert heir.score.iqm == 1


def test_actions_whose_bounds_the_data_lacks_keep_their_units():
    store(lambda seen: 4 + seen)
    run = clone(steps=16_384, seeds=1, settings=BRIEF | {"network.hidden": [], "batch_size": 32})
    assert run.metrics["validation_mse"] < 0.01
    assert cavvy.evaluate(run, env=Aim, **HERE).score.iqm > -0.1


def test_it_goes_on_where_the_datas_own_environment_is_missing(monkeypatch):
    installed = gymnasium.envs.registration.EnvSpec("Sign-v0", Sign)
    with monkeypatch.context() as patch:
        patch.setitem(gymnasium.registry, "Sign-v0", installed)
        store(by_sign, env="Sign-v0")
    run = clone("Sign-v0", seeds=1)
    assert (run.env, run.metrics["validation_accuracy"]) == ("", 1)
    with pytest.raises(InputError, match="Sine"):
        clone("Sine-v0")
    monkeypatch.setitem(gymnasium.registry, "Sign-v0", installed)
    assert cavvy.evaluate(run, **HERE).score.iqm == 1


def test_resume_is_exact_without_the_data(monkeypatch):
    store(by_sign)
    options = {"settings": BRIEF | {"normalize_observations": True}, "eval_every": 512}
    whole = clone(**options)
    with monkeypatch.context() as patch:
        patch.setattr(Driver, "pause_reason", lambda own: "paused" if own.steps > 900 else None)
        with pytest.raises(cavvy.RunError, match="paused"):
            clone(name="half", **options)
    cavvy.jobs.delete_dataset("shown")
    resumed = cavvy.resume("half", quiet=True)
    for ours, theirs in zip(resumed.members, whole.members, strict=True):
        assert (ours.weights_sha256, ours.metrics) == (theirs.weights_sha256, theirs.metrics)


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("gail", {}, "gail plays episodes as it learns"),
        ("bc", {"demos": None, "expert": "random"}, "needs 'demos'"),
        ("bc", {"eval_env": "CartPole-v1"}, "'eval_env' needs an environment"),
        ("bc", {"settings": {"frame_stack": 2}}, "no stacks of 2 frames"),
        ("bc", {"agent": "sac"}, "does not fit the data"),
    ],
)
def test_what_needs_an_environment_is_refused(method, options, message):
    store(by_sign)
    with pytest.raises(InputError, match=message):
        cavvy.imitate(method, **{"demos": "shown"} | options, **HERE)
