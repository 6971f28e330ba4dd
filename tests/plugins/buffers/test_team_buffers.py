"""Returns, samplers and replay under random masks, against slow and obvious references."""

import itertools

import numpy as np
import pytest
import torch

from cavvy.contracts import Steps, StepSampler
from cavvy.engine.envs.config import EnvConfig
from cavvy.stacked import Members, tree_map
from tests.plugins.connectors.test_pettingzoo import collect
from tests.plugins.relay import ENV
from tests.support import learner

AGENTS = 3


def random_steps(seed, times=12, envs=2, start=0):
    """Agents that come and go, and episodes that end in either way.

    An observation is [time, row, 0, ...], and the critic's [time, row]. A final one's time ends
    in a half.
    """
    random, shape = np.random.default_rng(seed), (times, envs, AGENTS)
    names = ["first", "valid", "terminated", "truncated", "next_active", "episode_over"]
    flags = {name: np.zeros(shape, bool) for name in names}
    for env in range(envs):
        active, first = np.arange(AGENTS) <= random.integers(AGENTS), np.ones(AGENTS, bool)
        for time in range(times):
            terminated = active & (random.random(AGENTS) < 0.2)
            truncated = active & ~terminated & (random.random() < 0.15)
            staying = active & ~terminated & ~truncated
            joining = ~active & (random.random(AGENTS) < 0.3) & staying.any()
            over = not staying.any()
            row = first, active, terminated, truncated, staying | joining | truncated, over
            for name, value in zip(names, row, strict=True):
                flags[name][time, env] = value
            active, first = staying | joining, joining | over
            if over:
                active = np.arange(AGENTS) <= random.integers(AGENTS)
    fields = {name: torch.from_numpy(own).view(1, times, -1) for name, own in flags.items()}
    valid = fields["valid"]
    place = torch.cartesian_prod(torch.arange(times) + start, torch.arange(envs * AGENTS)).float()
    place = place.view(1, times, -1, 2)
    after = place.clone()
    after[..., 0] += torch.where(fields["episode_over"], 0.5, 1)
    critic, next_critic = (
        {"agent": own[..., 1].long() % 3, "state": own} for own in (place, after)
    )
    return Steps(
        observation={"observation": torch.nn.functional.pad(place, (0, 5))},
        next_observation={"observation": torch.nn.functional.pad(after, (0, 5))},
        critic_observation=critic,
        next_critic_observation=next_critic,
        active=valid,
        action=torch.zeros(*valid.shape, 1, dtype=torch.int64),
        reward=torch.from_numpy(random.normal(size=valid.shape)).float() * valid,
        **fields,
    )


def team_of(row):
    return slice(row - row % AGENTS, row - row % AGENTS + AGENTS)


def slow_return(steps, value, next_value, time, row, gae_lambda, as_team, gamma=0.9):
    """The lambda-return, from its recursive definition."""
    at = 0, time, team_of(row) if as_team else slice(row, row + 1)
    if as_team:
        reward, left = steps.reward[at].sum() / AGENTS, next_value[at][steps.next_active[at]]
        following, ends = left.mean() if len(left) else 0, steps.episode_over[0, time, row]
    else:
        reward, ends = steps.reward[at], steps.ended[at]
        following = 0 if steps.terminated[at] else next_value[at]
    if ends or time + 1 == steps.valid.shape[1]:
        return float(reward + gamma * following)
    later = slow_return(steps, value, next_value, time + 1, row, gae_lambda, as_team)
    return float(reward + gamma * ((1 - gae_lambda) * following + gae_lambda * later))


@pytest.mark.parametrize("normalize_values", [None, "moments", "popart"])
@pytest.mark.parametrize("team_reward", [False, True])
@pytest.mark.parametrize("gae_lambda", [0.7, 1.0])
def test_returns_equal_a_slow_reference(gae_lambda, team_reward, normalize_values):
    settings = {"gamma": 0.9, "gae_lambda": gae_lambda, "team_reward": team_reward}
    settings |= {"normalize_values": normalize_values, "normalize_observations": False}
    one = learner("mappo", ENV, settings | {"network.hidden": [8]})
    agent, scale = one.agent, one.agent.value_scale
    in_true_units = scale.true if scale else lambda values: values
    for seed in range(4):
        steps = one.view.steps(random_steps(seed))
        after = steps.policy_input()
        after.critic_observation = steps.next_critic_observation
        with torch.no_grad():
            value, next_value = (in_true_units(agent.policy.value(s)) for s in (steps, after))
            returns = in_true_units(agent.samples(steps).returns)
            moved = in_true_units(agent.policy.value(steps))
        expected = [
            slow_return(steps, value, next_value, time, row, gae_lambda, team_reward)
            for time, row in steps.valid[0].nonzero().tolist()
        ]
        assert returns[steps.valid].tolist() == pytest.approx(expected, abs=1e-3)
        assert moved.allclose(value, atol=1e-3) == (normalize_values != "moments")
        if scale and not seed:
            assert scale.moments.mean.item() == pytest.approx(np.mean(expected), abs=1e-3)


FORMS = list(itertools.product([1, 4, None], [1, AGENTS]))


@pytest.mark.parametrize(("length", "agents"), FORMS)
@pytest.mark.parametrize("by", ["size", "minibatches"])
def test_each_valid_sample_comes_once_an_epoch_and_no_sequence_crosses(length, agents, by):
    random, members = np.random.default_rng(0), Members([1, 2])
    for times, envs, number in random.integers(1, [12, 5, 30], (25, 3)).tolist():
        rows = envs * AGENTS
        labels = torch.arange(2 * times * rows).view(2, times, rows)
        valid = torch.from_numpy(random.random(labels.shape) < 0.7)
        sampler = StepSampler(length=length, agents=agents, **{by: number})
        span = min(length or times, times)
        units = -(-times // span) * rows // agents
        for epoch in sampler.epochs(members, {"label": labels + 1}, valid, 2):
            for member in range(2):
                seen = torch.cat([own["label"][member][ok[member]] - 1 for own, ok in epoch])
                assert seen.sort().values.equal(labels[member][valid[member]])
            for own, _ in epoch:
                label = own["label"]
                assert label.shape[1] == span
                assert ((label.diff(dim=1) == rows) | (label[:, 1:] == 0)).all()
                teams = label[:, 0].unflatten(1, (-1, agents)) - 1
                assert (teams % agents == torch.arange(agents)).all()
                assert (teams.diff(dim=2) == 1).all()
            sizes = [ok.shape[2] // agents for _, ok in epoch]
            if by == "size":
                assert set(sizes[:-1]) <= {max(1, number // (span * agents))}
            else:
                assert (len(sizes), max(sizes) - min(sizes) <= 1) == (min(number, units), True)


def test_pairs_hold_only_what_the_critic_saw_and_the_action():
    steps, sampler = random_steps(0), StepSampler(minibatches=5)
    seen, action = steps.pairs()
    assert (seen, action) == (steps.critic_observation, steps.action)
    joined = steps.pairs(lambda seen, action: torch.cat([seen["state"], action], dim=-1))
    [epoch] = sampler.epochs(Members([0]), joined, steps.valid, 1)
    rows = torch.cat([own[valid] for own, valid in epoch])
    assert sorted(rows.tolist()) == joined[steps.valid].tolist()


@pytest.mark.parametrize("agent", ["ppo", "mappo", "mat", "vdn", "dqn"])
def test_inactive_agents_change_no_weight_and_no_statistic(agent):
    settings = {"n_envs": 2, "normalize_observations": True, "scale_rewards": "deviation"}
    replays = agent in ("vdn", "dqn")
    settings |= {"learning_starts": 0, "train_freq": 8} if replays else {"n_steps": 8}
    steps = collect(EnvConfig(ENV), 8, envs=2).steps

    def scrambled(tree, present):
        def scramble(field):
            absent = ~present.view(*present.shape, *[1] * (field.dim() - 3))
            return torch.where(absent, (field + 1) % 3, field)

        return tree_map(scramble, tree)

    other = tree_map(torch.clone, steps)
    for name in ("observation", "critic_observation", "action"):
        setattr(other, name, scrambled(getattr(steps, name), steps.valid))
    if replays:  # It finds an agent's final observation in the next row.
        kept = steps.terminated.roll(1, 1)[..., None]
        own, theirs = (s.observation["observation"] for s in (steps, other))
        other.observation["observation"] = own.where(kept, theirs)
    states = []
    for own in (steps, other):
        one = learner(agent, ENV, settings | {"network.hidden": [8]}, total=100)
        before = tree_map(torch.clone, one.agent.weights())
        one.learn(own)
        assert any(not before[key].equal(value) for key, value in one.agent.weights().items())
        states.append(one.state(transferable=True))
    torch.testing.assert_close(*states, atol=1e-6, rtol=0)


@pytest.mark.parametrize("agent", ["dqn", "vdn"])
@pytest.mark.parametrize("buffer", ["replay", "prioritized"])
@pytest.mark.parametrize("remembers", [False, True])
@pytest.mark.parametrize("n_steps", [1, 3])
def test_replay_follows_an_agent_or_its_whole_team(agent, buffer, remembers, n_steps):
    settings = {"n_envs": 2, "gamma": 0.5, "n_steps": n_steps, "buffer": buffer, "buffer_size": 40}
    replay = learner(agent, ENV, settings | {"network.hidden": [4]}, total=100).buffer
    steps, as_team = random_steps(n_steps, times=36), agent == "vdn"
    steps.memory = steps.critic_observation["state"] if remembers else None
    for start in range(0, 36, 4):
        replay.add(tree_map(lambda field, start=start: field[:, start : start + 4], steps))
    assert len(replay) == 40
    batch = replay.sample(120)
    current, following = batch.current, batch.following
    place = current.observation["observation"][0, ..., :2]
    assert batch.valid.sum() > 20
    if as_team:
        teams = place.unflatten(1, (-1, AGENTS))
        assert (teams.diff(dim=2) == torch.tensor([0, 1])).all()
    for step, column in batch.valid[0].nonzero().tolist():
        time, row = place[step, column].long().tolist()
        assert time >= 16
        assert current.critic_observation["state"][0, step, column].tolist() == [time, row]
        assert current.active[0, step, column] == steps.valid[0, time, row]
        assert as_team or steps.valid[0, time, row]
        ends = (steps.episode_over if as_team else steps.ended)[0, :, row]
        last = next(t for t in range(time, 36) if ends[t] or t in (time + n_steps - 1, 35))
        rewards = steps.reward[0, time : last + 1, row]
        reward = (rewards * 0.5 ** torch.arange(len(rewards))).sum()
        assert batch.reward[0, step, column].item() == pytest.approx(reward.item(), abs=1e-5)
        goes_on = steps.next_active[0, last, team_of(row) if as_team else row].any()
        assert batch.discount[0, step, column] == goes_on * 0.5 ** len(rewards)
        ahead = 0, step if batch.ahead is None else batch.ahead[0, step, column], column
        expected = steps.next_critic_observation["state"][0, last, row]
        assert following.critic_observation["state"][ahead].equal(expected)
        assert following.observation["observation"][ahead][:2].equal(expected)
        assert following.active[ahead] == steps.next_active[0, last, row]


def test_replay_gives_back_the_record_that_it_was_given():
    replay = learner("vdn", ENV, {"n_envs": 2, "network.hidden": [4]}, total=100).buffer
    steps = random_steps(0)
    replay.add(steps)
    tree_map(lambda a, b: torch.testing.assert_close(a, b), steps, replay.newest(12))
    for episode in replay.latest_episodes(0, 5):
        assert episode.valid.all()
        assert episode.ended.tolist() == [False] * (len(episode.ended) - 1) + [True]
