"""Agents and explorers written for one learner, and the plain data that they keep."""

import collections

import numpy as np
import pytest
import torch
from torch import nn

from cavvy import RunError
from cavvy.contracts import SoloAgent, SoloExplorer, part
from cavvy.stacked import is_plain, pack, unpack
from cavvy.testing import Discounting, Recall, check_agent
from tests.support import learner, population, same


@pytest.mark.parametrize(
    "value",
    [
        None,
        {(1, (2.5, "a\0é")): [True, 10**30, -0.0, float("inf")], b"\0": {3, 4}},
        ["tuple", [1]],
        collections.Counter("aab"),
        collections.deque([1, 2], maxlen=2),
        [np.float32(0.1), np.float64(0.1), np.bool_(True), np.arange(6, dtype=np.int8)[::2]],
        (np.zeros((0, 2)), torch.tensor([[0.1]]), torch.tensor(3)),
    ],
    ids=range(7),
)
def test_plain_data_comes_back_with_its_types_however_it_is_padded(value):
    rows = torch.cat([pack([value, "x" * 999]), torch.zeros(2, 7, dtype=torch.uint8)], dim=1)
    assert repr(unpack(rows)[0]) == repr(value)


def test_a_nested_defaultdict_keeps_its_factories():
    def table():
        return collections.defaultdict(lambda: collections.defaultdict(float))

    filled = table()
    filled["a"][0] = 2.0
    [back] = unpack(pack([filled]), like=[table()])
    assert (back["a"][0], back["a"][1], back["b"][0]) == (2, 0, 0)


def test_objects_and_code_are_not_plain():
    loop = []
    loop.append(loop)
    assert not any(map(is_plain, [object(), [len], np.array([None]), loop]))


class Learner(SoloAgent):
    """Q-learning that keeps every kind of state, and has dropout."""

    class Settings(SoloAgent.Settings):
        buffer: str = part("buffer", "replay", "Where steps wait.")

    def __init__(self, settings, spaces):
        super().__init__(settings, spaces)
        sizes = spaces.observations.features, spaces.actions.logits
        self.heads = [nn.Sequential(nn.Linear(*sizes), nn.Dropout()) for _ in range(2)]
        self.scale = torch.ones((), requires_grad=True)
        weights = [self.scale, *nn.ModuleList(self.heads).parameters()]
        self.optimizer = torch.optim.NAdam(weights)
        self.updates = 0
        self.rewards = collections.defaultdict(float)

    @classmethod
    def refuses(cls, settings, spaces):
        return "needs discrete actions" if spaces.actions.is_continuous else None

    def q(self, observation):
        return self.scale * sum(head(observation) for head in self.heads)

    def act(self, observation, mask, greedy):
        assert not self.heads[0].training
        noise = 0 if greedy else torch.randn(len(observation), self.spaces.actions.logits)
        return self.spaces.actions.categorical(self.q(observation) + noise, mask).mode()

    def learn(self, experience):
        assert self.heads[0].training
        self.updates += 1
        for _ in range(2):
            batch = experience.sample(8)
            self.rewards[self.updates % 2, "sum"] += batch.reward.sum().item()
            self.baseline = getattr(self, "baseline", 0) / 2 + batch.reward.mean()
            target = batch.target(self.q(batch.following.observation["observation"]).amax(-1))
            q = self.q(batch.current.observation["observation"]).gather(-1, batch.action)
            self.optimizer.zero_grad()
            (q[..., 0] - target.detach() - self.baseline).square().mean().backward()
            self.optimizer.step()
        return {"rate": self.optimizer.param_groups[0]["lr"], "scale": self.scale}


def test_every_kind_of_solo_state_is_saved_and_copied():
    check_agent(Learner)


def test_a_snapshot_leaves_the_optimizer_out_and_a_reset_empties_it():
    with population(Learner, Recall, {"n_steps": 4}) as members:
        fresh = members.weights()[1]
        members.advance(8)
        assert not any("optimizer" in key for key in members.weights()[1])
        members.reset(1)
        weights = members.weights()[1]
        assert unpack(weights.pop("agent.<data>")) == unpack(fresh.pop("agent.<data>"))
        assert same(weights, fresh)


def test_optimizers_follow_each_members_schedule():
    settings = {"n_steps": 5, "learning_rate": "lin_0.001"}
    with population(Learner, Recall, settings, total=20) as members:
        members.retune(1, {"learning_rate": 0.5})
        points = members.advance(10)
    rates = {(p.member, p.step): p.value for p in points if p.name == "train/rate"}
    assert rates == pytest.approx({(0, 5): 75e-5, (0, 10): 5e-4, (1, 5): 0.5, (1, 10): 0.5})


def test_n_steps_is_the_agents_and_not_its_replay_buffers():
    policy = learner(Learner, Recall, {"n_steps": 5, "buffer.n_steps": 3, "buffer_size": 10})
    assert (policy.agent.steps_per_update, policy.buffer.settings.n_steps) == (5, 3)


class Fragile(Learner):
    def learn(self, experience):
        if self.settings.gamma == 0:
            self.scale.data /= 0
        torch.distributions.Normal(self.scale * 0, 1)


def test_a_member_that_diverges_stops_alone():
    with population(Fragile, Recall, {"n_steps": 4}) as members:
        members.retune(0, {"gamma": 0})
        members.advance(8)
        assert [(m.status, m.steps) for m in members.members] == [("failed", 4), ("running", 8)]


class Misshapen(Learner):
    def act(self, observation, mask, greedy):
        return self.q(observation)


@pytest.mark.parametrize(
    ("agent", "settings", "message"),
    [
        (Misshapen, {}, r"Misshapen.act returned shape \(1, 4\).* \(1, 1\) here"),
        (Learner, {"buffer": "rollout"}, "needs a replay buffer. Set buffer=replay"),
    ],
)
def test_a_solo_agents_mistake_is_named(agent, settings, message):
    with population(agent, Recall, settings) as members, pytest.raises(RunError, match=message):
        members.advance(1)


def test_a_solo_explorer_sees_steps_as_the_environment_gave_them():
    explored, observed = [], []

    class Witness(SoloExplorer):
        def explore(self, observation, action, mask, scores):
            explored.append((observation.tolist(), type(action), mask, scores.shape))
            return 1

        def observe(self, observation, action, reward, next_observation):
            observed.append((*observation, action, reward, *next_observation))

        def metrics(self):
            return {"seen": len(observed)}

    settings = {"explorer": Witness, "train_freq": 2, "normalize_observations": True}
    with population("dqn", Discounting, settings, seeds=[0], total=4) as members:
        points = members.advance(4)
    assert explored == [([-1], int, None, (2,)), ([1], int, None, (2,))] * 2
    assert observed == [(-1, 1, 0, 1), (1, 1, 1, 1)] * 2
    assert [point.value for point in points if point.name == "explorer/seen"] == [2, 4]


def test_solo_plugins_leave_the_callers_random_state_alone():
    before = torch.get_rng_state()
    learner(Learner, Recall)
    assert torch.get_rng_state().equal(before)
