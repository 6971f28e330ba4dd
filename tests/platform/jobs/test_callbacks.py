"""Callbacks read a run and steer it, and it still resumes exactly."""

from collections import defaultdict

import gymnasium
import numpy as np
import pytest

import cavvy
from cavvy import InputError, RunError, results
from cavvy.contracts import Callback
from cavvy.runs.driver import Driver
from tests.kills import run_and_kill
from tests.manual.pages import ROOT

SMALL = {"n_envs": 2, "n_steps": 5, "batch_size": 10, "n_epochs": 1, "network.hidden": [4]}
BRIEF = {"settings": SMALL, "seeds": 2, "steps": 80, "workers": 1, "quiet": True}
BRIEF |= {"eval_every": 40, "eval_episodes": 1}


class Dial(gymnasium.Env):
    """Seven steps, each of which pays the level and adds it to the observation."""

    observation_space = gymnasium.spaces.Box(-1e4, 1e4, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, level=1):
        self.level = level

    def turn(self, by=1):
        self.level += by
        return self.level

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.total = 0, self.level
        return np.float32([self.total]), {}

    def step(self, action):
        self.time, self.total = self.time + 1, self.total + self.level * int(action)
        return np.float32([self.total]), self.level, self.time == 7, False, {"level": self.level}


class Turning(Callback):
    """Member 1 goes up by one more at each update, and draws at random."""

    def __init__(self):
        self.updates = defaultdict(int)

    def on_update(self, run):
        for member in run.members:
            self.updates[member.index] += 1
            if member.index == 1:
                member.log("level", member.env_method("turn", by=self.updates[1])[0])
                member.retune({"learning_rate": np.random.uniform(1e-4, 1e-2)})


class Heavier(Callback):
    def on_update(self, run):
        for member in run.members:
            member.set_attr("gravity", member.get_attr("gravity")[0] + member.index + 1)


def logged(run, name, member):
    table = results.metrics(run.name)
    return table[(table["name"] == name) & (table["member"] == member)]["value"].tolist()


def test_it_changes_one_members_training_environments_and_no_others():
    run = cavvy.train("ppo", Dial, callbacks=[Turning], eval_env_args={"level": 3}, **BRIEF)
    assert logged(run, "level", 1) == [2, 4, 7, 11, 16, 22, 29, 37]
    # The first episode has five steps at level 1 and two at level 2.
    assert logged(run, "rollout/return", 1)[0] == 9
    assert set(logged(run, "rollout/return", 0)) == {7}
    assert [member.score for member in run.members] == [21, 21]
    assert cavvy.evaluate(run, quiet=True).score.iqm == 21
    unnamed = cavvy.train("ppo", Dial, callbacks=[Turning], **BRIEF)
    assert [member.score for member in unnamed.members] == [7, 7]


@pytest.mark.parametrize(("env", "callback"), [(Dial, Turning), ("CartPole-v1", Heavier)])
def test_a_resume_is_exact_in_the_middle_of_a_steered_episode(env, callback, capfd):
    options = BRIEF | {"callbacks": [callback], "checkpoint_every": 10}
    whole = cavvy.train("ppo", env, **options)
    run_and_kill(lambda: cavvy.train("ppo", env, name="cut", **options), (Driver, "checkpoint"), 6)
    assert cavvy.resume("cut", quiet=True).members == whole.members
    assert "not exact" not in capfd.readouterr().err


def test_workers_make_no_difference_to_what_it_does():
    one, two = (
        cavvy.train("ppo", Dial, callbacks=[Turning], **BRIEF | {"workers": n}) for n in (1, 2)
    )
    assert logged(one, "rollout/return", 1) == logged(two, "rollout/return", 1)
    assert [m.settings for m in one.members] == [m.settings for m in two.members]


def test_it_sees_metrics_episodes_and_the_policy_that_was_evaluated():
    class Watching(Callback):
        def __init__(self):
            self.moments, self.lengths, self.returns = [], [], []

        def on_start(self, run):
            self.moments.append(("start", run.steps))

        def on_update(self, run):
            assert "train/value_loss" in run.members[0].metrics
            self.lengths += [own.length for own in run.members[0].episodes]

        def on_evaluation(self, run):
            self.moments.append(("evaluation", run.steps))
            member = run.members[1]
            assert member.evaluate(1).mean == member.metrics["eval/return"]
            self.returns = member.policy().predict(points).tolist()

        def on_end(self, run):
            self.moments.append(("end", run.steps))

    points = np.random.default_rng(0).normal(size=(50, 4)).astype(np.float32)
    plain = cavvy.train("ppo", "CartPole-v1", **BRIEF)
    run = cavvy.train("ppo", "CartPole-v1", callbacks=[watching := Watching()], **BRIEF)
    assert run.members == plain.members
    assert watching.moments == [("start", 0), ("evaluation", 40), ("evaluation", 80), ("end", 80)]
    assert len(watching.lengths) == run.members[0].episodes > 0
    assert watching.returns == cavvy.load(f"run:{run.name}/1").predict(points).tolist()


class Stopping(Callback):
    def __init__(self, last=60):
        self.last = last

    def on_update(self, run):
        if run.steps == 20:
            run.members[0].stop("enough")
        if run.steps == self.last:
            run.stop()


def test_it_stops_a_member_and_the_run():
    run = cavvy.train("ppo", Dial, callbacks=[{Stopping: {"last": 50}}], **BRIEF)
    assert [(m.steps, m.reason, m.score) for m in run.members] == [
        (20, "stopped by Stopping: enough", 7),
        (50, "stopped by Stopping", 7),
    ]
    assert run.status == "completed"


def test_searches_take_callbacks_and_count_the_members_that_they_stop():
    options = BRIEF | {"callbacks": [Stopping], "search": {"gamma": "uniform:0.5:0.9"}, "seeds": 1}
    evolved = cavvy.pbt("ppo", Dial, population=3, interval=25, **options)
    assert [m.steps for m in evolved.members] == [20, 60, 60] and evolved.score.iqm == 7
    tuned = cavvy.tune("ppo", Dial, trials=4, batch=2, confirm=1, confirm_seeds=2, **options)
    assert tuned.outcome["trials"] == 2 and tuned.outcome["best"]["confirmed"] == 7


def test_mistakes_are_named():
    class Misspelt(Callback):
        def on_start(self, run):
            run.members[0].set_attr("levle", 2)

    with pytest.raises(RunError, match=r"has no 'levle'. Did you mean 'level'"):
        cavvy.train("ppo", Dial, callbacks=[Misspelt], **BRIEF)
    with pytest.raises(InputError, match=r"Could not make the callback.*first"):
        cavvy.train("ppo", Dial, callbacks=[{Stopping: {"first": 1}}], **BRIEF)
    with pytest.raises(InputError, match="is no callback"):
        cavvy.train("ppo", Dial, callbacks=[Dial], **BRIEF)


def test_the_manuals_curriculum_solves_what_plain_training_cannot(tmp_path):
    file = tmp_path / "curriculum.py"
    file.write_text(
        (ROOT / "docs/plugins/callback.md").read_text().split("```python\n")[1].split("```")[0]
    )
    options = {"settings": {"n_steps": 64}, "seeds": 2, "steps": 8192, "workers": 1, "quiet": True}
    env, callbacks = f"{file}:Corridor", [f"{file}:Curriculum"]
    run = cavvy.train("ppo", env, callbacks=callbacks, eval_env_args={"level": 12}, **options)
    assert run.metrics["success_rate"] == 1 and logged(run, "level", 0)[:3] == [2, 3, 4]
    plain = cavvy.train("ppo", env, env_args={"level": 12}, **options)
    assert set(logged(plain, "rollout/success_rate", 0)) == {0}
