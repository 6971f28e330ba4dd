"""Jobs score a member that stopped by its last good policy, and searches outlast a rare NaN."""

import gymnasium
import numpy as np
import pytest
import torch

import cavvy
from cavvy import results
from cavvy.engine.learners.cohort import Cohort
from tests.kills import run_and_kill
from tests.platform.dials import Dial, Echo

QUIET = {"workers": 1, "quiet": True}


class Doomed(Dial):
    """The score rises by the gain with each update. Seed N diverges in update N, up to seed 3."""

    def learn(self, buffer):
        update = self.progress.steps // self.settings.pace
        self.score.data[torch.tensor(self.members.seeds) == min(update, 3)] = torch.nan
        return super().learn(buffer)


class Fuse(Echo):
    """Blows up on an action above the limit, and on any other with the chance given."""

    def __init__(self, limit=1000.0, chance=0.0, length=1, field="reward"):
        self.limit, self.chance, self.length, self.field = limit, chance, length, field

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return super().reset(seed=seed)

    def step(self, action):
        self.time += 1
        observation, reward = super().step(action)[:2]
        if action[0] > self.limit or self.np_random.random() < self.chance:
            observation, reward = (
                (observation, np.inf) if self.field == "reward" else (observation * np.nan, reward)
            )
        return observation, reward, self.time == self.length, False, {}


def train(agent=Doomed, env=Echo, **options):
    return cavvy.train(agent, env, **QUIET | {"steps": 100, "eval_episodes": 1} | options)


def standings(run):
    return [(member.failed, member.score) for member in run.members]


def test_a_member_that_diverged_is_scored_by_its_last_good_policy_everywhere(tmp_path):
    run = train(seeds=5, name="doomed")
    expected = [(False, 10), (True, 0), (True, 1), (True, 2), (False, 10)]
    assert standings(run) == expected and str(run.score).endswith("(3 of 5 failed)")
    assert run.score.iqm == pytest.approx(13 / 3)

    cavvy.export(run, to=f"cavvy:{tmp_path}/doomed.cavvy")
    playing = QUIET | {"episodes": 1, "allow_import": ["tests"]}
    for policy in ("run:doomed", "run:doomed@best", "run:doomed@100", f"{tmp_path}/doomed.cavvy"):
        again = cavvy.evaluate(policy, **playing)
        assert (standings(again), again.score) == (expected, run.score)
        assert again.members[2].reason == run.members[2].reason
    table = results.compare(again).returns
    assert table[["members", "failed"]].to_numpy().tolist() == [[5, 3]]

    assert results.curve("doomed", "eval/return")["mean"].iloc[-1] == pytest.approx(23 / 5)
    assert results.compare(run).curves["value"].iloc[-1] == pytest.approx(13 / 3)
    for policy in ("run:doomed", f"{tmp_path}/doomed.cavvy"):
        assert len(cavvy.collect(policy, **playing).members) == 2


def test_a_policy_that_cannot_be_scored_is_no_good_policy():
    """The policy of step 40 is saved, and only then does its action of 4 blow the fuse."""
    with pytest.raises(cavvy.RunError, match="Every member failed"):
        train(Dial, Fuse, env_args={"limit": 3.5}, seeds=2, name="blown")
    assert standings(results.show("blown")) == [(True, 3), (True, 3)]
    again = cavvy.evaluate("run:blown", **QUIET)
    assert (again.status, standings(again)) == ("completed", [(True, 3), (True, 3)])
    assert results.compare("blown").returns["failed"].tolist() == [2]


def test_a_member_that_cannot_be_scored_ranks_last():
    train(seeds=5, name="doomed")
    again = cavvy.evaluate("run:doomed", env=Fuse, env_args={"limit": 5}, **QUIET)
    assert standings(again) == [(True, None), (True, 0), (True, 1), (True, 2), (True, None)]
    assert (again.score.iqm, again.score.members, again.score.failed) == (None, 5, 5)


def search(job, agent=Dial, **options):
    usual = {"steps": 50, "search": {"gain": "choice:1,2,3"}, "eval_episodes": 2, "seeds": 2}
    if job is cavvy.tune:
        usual |= {"sampler": "grid", "confirm": 2, "confirm_seeds": 2}
    else:
        usual |= {"population": 2, "interval": 10}
    return job(agent, Fuse, **QUIET | usual | options)


@pytest.mark.parametrize("field", ["reward", "observation"])
@pytest.mark.parametrize("job", [cavvy.tune, cavvy.pbt])
def test_a_rare_nan_changes_nothing_that_a_search_finds(job, field):
    """Dial learns the same whatever it sees, so a calm environment gives the right answers."""
    calm = search(job, env_args={"length": 3})
    shaken = search(job, env_args={"length": 3, "chance": 0.05, "field": field})
    assert standings(shaken) == standings(calm) and shaken.outcome["winner"] == calm.winner.index
    assert (shaken.score, shaken.score.failed) == (calm.score, 0)
    assert results.metrics(shaken.name, "rollout/lost_episodes")["member"].nunique() > 1
    assert "rollout/lost_episodes" not in results.metric_names(calm.name)


def test_a_lost_episode_is_replaced_and_leaves_no_steps_behind():
    """Episodes are longer than the evaluator's collections, so a lost one may lie in pieces."""
    arguments = {"length": 150, "chance": 0.002}
    run = search(cavvy.pbt, env_args=arguments, steps=10, eval_episodes=8, objective="avg_length")
    assert {own["objective"] for own in run.outcome["generations"][0]["members"]} == {150}
    assert {len(member.returns) for member in run.members} == {8}
    lost = sum(member.lost for member in run.reported)
    assert lost and f"replaced by others: {lost}" in repr(run)
    assert any(f"{lost} in all" in note for note in results.compare(run).notes)


def test_a_setting_that_always_blows_up_ranks_worst():
    run = search(cavvy.tune, env_args={"limit": 11})
    assert results.trials(run.name).value.tolist() == [5, 10, -np.inf]
    assert run.outcome["best"]["confirmed"] == 10


def test_a_search_that_measures_nothing_says_why():
    with pytest.raises(cavvy.RunError, match=r"No member has a value.*reward was NaN"):
        search(cavvy.tune, env_args={"limit": 0.5})


def test_a_seed_that_stops_in_the_confirmation_counts_by_its_last_good_policy():
    run = search(cavvy.tune, Doomed, seeds=1, confirm=1, confirm_seeds=4)
    assert [member.score for member in run.reported] == [0, 3, 6, 15]
    assert (run.outcome["best"]["confirmed"], run.outcome["best"]["return"]["failed"]) == (6, 3)


class Blind(Dial):
    """Cannot act on the seeds that confirm."""

    def __init__(self, context):
        super().__init__(context)
        self.score.data[torch.tensor(self.members.seeds) > 1] = torch.nan


@pytest.mark.parametrize(
    ("job", "options"),
    [
        (cavvy.tune, {"agent": Blind}),
        (cavvy.pbt, {"env_args": {"limit": 4.5}, "search": {"gain": "choice:1"}}),
    ],
)
def test_a_search_without_evidence_completes_and_names_no_winner(job, options):
    run = search(job, **options)
    assert run.status == "completed" and not {"winner", "best"} & run.outcome.keys()
    assert "There is no winner" in repr(run) and str(run.score) == "- (2 of 2 failed)"
    with pytest.raises(cavvy.InputError, match="without a winner"):
        train(options.get("agent", Dial), preset=run)
    with pytest.raises(cavvy.InputError, match="without a winner"):
        cavvy.load(run)


@pytest.mark.parametrize("agent", ["ppo", "dqn"])
def test_a_search_that_lost_episodes_resumes_exactly(agent):
    class Shaky(Fuse):
        action_space = gymnasium.spaces.Discrete(2)

        def step(self, action):
            return super().step([action])

    settings = {"n_envs": 2, "batch_size": 8, "network.hidden": [4]}
    settings |= {"n_steps": 8, "n_epochs": 1} if agent == "ppo" else {"learning_starts": 8}

    def pbt(name):
        arguments = {"length": 4, "chance": 0.08, "field": "observation"}
        options = {"steps": 96, "interval": 32, "population": 2, "eval_every": 0, "name": name}
        options |= {"env_args": arguments, "settings": settings, "eval_episodes": 2}
        return cavvy.pbt(agent, Shaky, search={"gamma": "uniform:0.5:0.9"}, **QUIET | options)

    whole = pbt("whole")
    run_and_kill(lambda: pbt("hurt"), (Cohort, "save"), 4)
    assert cavvy.resume("hurt", env=Shaky, quiet=True).members == whole.members
    lost = [results.metrics(name, "rollout/lost_episodes").value for name in ("whole", "hurt")]
    assert lost[0].tolist() == lost[1].tolist() and not any(own.failed for own in whole.members)
