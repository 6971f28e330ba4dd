"""Hindsight replay gives steps goals from their own episodes, and the environment's rewards."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import cavvy
from cavvy.contracts import Steps
from cavvy.stacked import tree_map
from cavvy.testing import Reach
from cavvy_plugins.agents import DQN
from tests.plugins.off_policy import between, story
from tests.support import learner, population

REAL = -1
BRIEF = {"seeds": 2, "steps": 12, "workers": 1, "eval_every": 0, "eval_episodes": 1, "quiet": True}
SMALL = {"buffer": "her", "network.hidden": [8], "learning_starts": 4, "batch_size": 8}


class Marks(Reach):
    """A goal is `[environment, episode, step, member]`. A reward says how far ahead it lies."""

    def __init__(self):
        super().__init__()
        goal = spaces.Box(-99, 99, (4,))
        self.observation_space = spaces.Dict(achieved_goal=goal, desired_goal=goal)

    def _show(self):
        return dict.fromkeys(self.observation_space, np.zeros(4, np.float32))

    def compute_reward(self, achieved, desired, info):
        return 100 * (desired - achieved)[..., 2] + [own.get("time", 0) for own in info]


class EndsThere(Marks):
    def compute_terminated(self, achieved, desired, info):
        return bool((achieved == desired).all())


class OneAtATime(Marks):
    def compute_reward(self, achieved, desired, info):
        return 100 * (desired[2] - achieved[2]) + info["time"]


def filled(*stories, env=Marks, piece=2, **settings):
    """Two members' buffer. Each step's info holds its time, which is its real reward less 1."""
    settings = {"buffer": "her", "n_envs": len(stories), "gamma": 0.5} | settings
    made = learner("dqn", env, settings, seeds=(0, 1))
    made.ask_env = lambda member, function: function(env())
    steps: Steps = story(*stories, members=2)
    if made.memory_size:
        steps.memory = torch.zeros(*steps.valid.shape, made.memory_size)
    for seen in (steps.observation, steps.next_observation):
        seen["achieved_goal"] = seen.pop("observation")
        seen["desired_goal"] = torch.full_like(seen["achieved_goal"], REAL)
    for start in range(0, len(stories[0]), piece):
        made.buffer.add(between(steps, start, start + piece))
        times = range(start, min(start + piece, len(stories[0])))
        made.buffer.add_infos([[{"time": t, "x": object()}] * 2 * len(stories) for t in times])
    made.buffer._is_checked = True
    return made.buffer


def drawn(buffer, count=2000):
    """A batch, each step's place, its goal, and whether that is new."""
    batch = buffer.sample(count)
    place, goal = (batch.current.observation[key] for key in ("achieved_goal", "desired_goal"))
    assert goal.equal(batch.following.observation["desired_goal"][:, : goal.shape[1]])
    return batch, place, goal, goal[..., 0] != REAL


@pytest.mark.parametrize("piece", [1, 5, 12])
@pytest.mark.parametrize("strategy", ["future", "final", "episode"])
def test_goals_are_all_that_the_strategy_allows_of_what_is_held_of_the_episode(strategy, piece):
    """The ring has wrapped, and holds times 4 to 11. Both newest episodes are under way."""
    buffer = filled(
        "......T.t...",
        "t...t.......",
        piece=piece,
        buffer_size=16,
        goal_selection_strategy=strategy,
    )
    held = {(0, 0): (4, 6), (0, 1): (0, 1), (0, 2): (0, 2), (1, 1): (3, 3), (1, 2): (0, 6)}
    expected = {
        (*episode, step, other + 1)
        for episode, (first, last) in held.items()
        for step in range(first, last + 1)
        for other in range({"future": step, "final": last, "episode": first}[strategy], last + 1)
    }
    _, place, goal, is_new = drawn(buffer)
    assert place[is_new][:, [0, 1, 3]].equal(goal[is_new][:, [0, 1, 3]])
    pairs = torch.cat([place[is_new][:, :3], goal[is_new][:, 2:3]], dim=1)
    assert set(map(tuple, pairs.long().tolist())) == expected


@pytest.mark.parametrize("env", [Marks, OneAtATime])
@pytest.mark.parametrize("count", [4, 5, 500])
def test_rewards_are_the_environments_for_the_next_state_and_the_steps_own_info(env, count):
    buffer = filled("." * 11 + "T", env=env, buffer_size=8)
    for _ in range(5):
        batch, place, goal, is_new = drawn(buffer, count)
        time = place[..., 2]
        assert batch.reward.equal((100 * (goal[..., 2] - time - 1) + time).where(is_new, time + 1))
        assert batch.discount.equal(0.5 * (time < 11))


@pytest.mark.parametrize(("n", "share"), [(0, 0), (1, 0.5), (4, 0.8)])
def test_n_sampled_goal_sets_the_share_of_new_goals(n, share):
    is_new = drawn(filled("....T", n_sampled_goal=n))[3]
    assert is_new.float().mean().item() == pytest.approx(share, abs=0.03)


def test_n_step_returns_keep_one_goal_and_end_where_it_is_reached():
    batch, place, goal, is_new = drawn(filled("......t", env=EndsThere, n_steps=2))
    time, ahead = place[..., 2], goal[..., 2] - place[..., 2] - 1
    expected = 100 * ahead + time + 0.5 * (100 * (ahead - 1) + time + 1) * (ahead > 0)
    assert batch.reward[is_new].equal(expected[is_new])
    assert batch.discount[is_new].equal(0.25 * (ahead > 1)[is_new])


def test_a_sequence_has_one_goal_throughout():
    buffer = filled("......t...", network="gru", **{"buffer.sequence_length": 3})
    batch, place, goal, is_new = drawn(buffer, 300)
    assert goal.equal(goal[:, :1].expand_as(goal))
    counted = batch.valid & is_new
    assert (batch.reward // 100)[counted].equal((goal - place)[..., 2][counted] - 1)


def test_infos_and_episodes_come_back_from_a_checkpoint():
    buffer, again = filled("...T......t.", buffer_size=9), filled(".", buffer_size=9)
    again.restore(tree_map(torch.clone, buffer.state()))
    torch.testing.assert_close(*(vars(drawn(own, 99)[0])["reward"] for own in (buffer, again)))


def test_it_learns_to_reach_goals_that_plain_replay_never_sees():
    def scores(buffer):
        settings = {"buffer": buffer, "n_envs": 8, "train_freq": 1, "learning_rate": 0.005}
        settings |= {"gamma": 0.8, "target_update_interval": 80, "batch_size": 64}
        with population("dqn", Bits, settings, total=3000) as members:
            members.advance(3000)
            return [score.mean for score in members.evaluate(30).values()]

    assert min(scores("her")) > -6 and max(scores("replay")) < -7


class Bits(gymnasium.Env):
    """Eight flips to turn random bits into eight others. The best return is about -3."""

    observation_space = spaces.Dict(
        {k: spaces.MultiBinary(8) for k in ("achieved_goal", "desired_goal")}
    )
    action_space = spaces.Discrete(8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.bits, self.goal), self.time = self.np_random.integers(2, size=(2, 8)), 0
        return {"achieved_goal": self.bits, "desired_goal": self.goal}, {}

    def step(self, action):
        self.bits[action] ^= 1
        self.time += 1
        reward = self.compute_reward(self.bits, self.goal, {})
        seen = {"achieved_goal": self.bits, "desired_goal": self.goal}
        return seen, reward, reward == 0, self.time == 8, {}

    def compute_reward(self, achieved, desired, info):
        return -1.0 * (achieved != desired).any(-1)


class Subclass(DQN):
    """Before it trains, it is tried on made-up steps, with no environment to ask."""


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("agent", ["vdqn", Subclass, "qrdqn", "ddpg", "td3", "sac", "crossq"])
def test_every_off_policy_agent_takes_it(agent):
    is_continuous = agent in ("ddpg", "td3", "sac", "crossq")
    settings = SMALL | ({"critic.hidden": [8]} if is_continuous else {})
    run = cavvy.train(
        agent, Reach, env_args={"continuous": is_continuous}, settings=settings, **BRIEF
    )
    assert any("loss" in name for name in cavvy.results.metric_names(run.name))


def test_environments_in_other_processes_give_the_same_weights():
    here, apart = (
        cavvy.train("dqn", "cavvy.testing:Reach", settings=SMALL, env_workers=count, **BRIEF)
        for count in (1, 2)
    )
    assert [m.weights_sha256 for m in here.members] == [m.weights_sha256 for m in apart.members]


class Unrewarding(gymnasium.Env):
    observation_space, action_space = Bits.observation_space, Bits.action_space

    def reset(self, *, seed=None, options=None):
        return dict.fromkeys(self.observation_space, np.zeros(8, np.int8)), {}

    def step(self, action):
        return self.reset()[0], 0.0, False, True, {}


@pytest.mark.parametrize(
    ("env", "settings", "problem"),
    [
        ("CartPole-v1", {}, "needs a Dict observation with 'achieved_goal'"),
        (Unrewarding, {}, "needs the environment to have a method compute_reward"),
        (Reach, {"copy_info_dict": False}, "tolerance.*only with copy_info_dict"),
        (Reach, {"frame_stack": 2}, "cannot use stacked goals"),
    ],
)
def test_what_cannot_work_is_refused(env, settings, problem):
    with pytest.raises((cavvy.InputError, cavvy.RunError), match=problem):
        cavvy.train("dqn", env, settings=SMALL | settings, **BRIEF)


def test_a_wrapper_that_changes_rewards_is_pointed_out():
    wrappers = [{"wrapper": "ClipReward", "arguments": {"min_reward": -0.5}}]
    with pytest.warns(UserWarning, match="gives -1 for a step that earned -0.5"):
        cavvy.train("dqn", Reach, settings=SMALL, wrappers=wrappers, **BRIEF)
