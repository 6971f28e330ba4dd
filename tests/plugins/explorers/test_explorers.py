import numpy as np
import pytest
import torch
from gymnasium import spaces

from cavvy.contracts import PolicyOutput
from tests.plugins.off_policy import POINT, inputs, world
from tests.support import learner

WIDE = world(POINT, spaces.Box(2, 10, (1,), np.float64))


@pytest.mark.parametrize(
    ("settings", "rates"),
    [
        ({}, {0: 1, 50: 0.525, 100: 0.05, 1000: 0.05}),
        ({"exploration_fraction": 0.0}, {0: 0.05, 10: 0.05}),
        ({"explorer.decay_steps": 20, "exploration_final_eps": 0}, {5: 0.75, 20: 0, 99: 0}),
        (
            {"explorer.decay": "geometric", "exploration_final_eps": 0.01},
            {0: 1, 50: 0.1, 100: 0.01, 500: 0.01},
        ),
        ({"explorer.decay": "geometric", "exploration_final_eps": 0}, {0: 1, 100: 0}),
    ],
)
def test_epsilon_follows_its_schedule(settings, rates):
    made = learner("dqn", "CartPole-v1", settings, total=1000)
    for made.progress.steps, rate in rates.items():
        assert made.explorer.rate().item() == pytest.approx(rate, rel=1e-5)


def test_only_a_decay_given_as_a_fraction_needs_a_budget_in_steps():
    assert learner("dqn", "CartPole-v1").choices[0].needs_steps() == ["exploration_fraction"]
    assert not learner("dqn", "CartPole-v1", {"explorer.decay_steps": 9}).choices[0].needs_steps()


def test_each_environment_explores_on_its_own_at_its_members_rate_and_legally():
    mask = torch.tensor([True, False, True, True]).expand(2, 1, 6000, 4)
    settings = [{"exploration_initial_eps": rate} for rate in (0.3, 0.9)]
    env = world(POINT, spaces.Discrete(4), [1, 0, 1, 1])
    explorer = learner("dqn", env, settings, seeds=(0, 1), total=100).explorer
    greedy = PolicyOutput(torch.zeros(2, 1, 6000, 1, dtype=torch.int64))
    actions = explorer.explore(inputs(torch.zeros(2, 1, 6000, 1), mask), greedy)
    shares = [(own.flatten().bincount() / 6000).tolist() for own in actions]
    assert shares[0] == pytest.approx([0.8, 0, 0.1, 0.1], abs=0.025)
    assert shares[1] == pytest.approx([0.4, 0, 0.3, 0.3], abs=0.025)
    assert not (actions == 1).any()


def test_gaussian_noise_is_scaled_to_the_box_and_stays_inside_it():
    settings = [{"explorer.sigma": sigma} for sigma in (0.1, 5.0)]
    explorer = learner("td3", WIDE, settings, seeds=(0, 1)).explorer
    centre = torch.full((2, 1, 5000, 1), 6.0)
    calm, wild = explorer.explore(inputs(centre), PolicyOutput(centre))
    assert (calm.mean().item(), calm.std().item()) == pytest.approx((6, 0.4), abs=0.02)
    assert (wild.min(), wild.max()) == (2, 10)


def test_ornstein_uhlenbeck_noise_persists_within_an_episode_only():
    settings = {"explorer": "ornstein-uhlenbeck", "n_envs": 8000, "explorer.dt": 0.25}
    explorer = learner("ddpg", WIDE, settings | {"explorer.theta": 0.8}).explorer
    centre = torch.full((1, 1, 8000, 1), 6.0)
    now = inputs(centre)
    before = explorer.explore(now, PolicyOutput(centre)).flatten() - 6
    now.first[..., 4000:] = True
    after = explorer.explore(now, PolicyOutput(centre)).flatten() - 6
    assert before.std().item() == pytest.approx(4 * 0.1 * 0.25**0.5, rel=0.04)
    slopes = [np.polyfit(x, y, 1)[0] for x, y in zip(before.chunk(2), after.chunk(2), strict=True)]
    assert slopes == pytest.approx([1 - 0.8 * 0.25, 0], abs=0.06)


@pytest.mark.parametrize("name", ["gaussian", "ornstein-uhlenbeck"])
def test_action_noise_is_refused_for_discrete_actions(name):
    made = learner("dqn", "CartPole-v1", {"explorer": name})
    assert made.choices[0].refusal(made.spaces) == f"{name} needs Box actions with finite bounds"
