"""Agents find the right values and actions where those are known, and memory where it is needed."""

from functools import partial

import pytest
import torch

from cavvy.contracts import PolicyInput
from cavvy.stacked.rows import join
from cavvy.testing import PROBES, BestAction, Recall
from tests.support import learner, population

GAMMA = 0.5
SMALL = {"gamma": GAMMA, "n_envs": 8, "network.hidden": [16], "learning_rate": "lin_0.02"}
REPLAY = SMALL | {"train_freq": 1, "batch_size": 64, "learning_starts": 128}
# A critic's value is the sampling policy's, which is near the best only if it has little noise.
ON_POLICY = SMALL | {"log_std_init": -1.5}
# A strong critic and a slow actor, or else the actor's tanh saturates on the critic's first guess.
CRITICS = REPLAY | {"network.hidden": [], "critic.hidden": [32, 32], "critic.activation": "elu"}
CRITICS |= {"n_envs": 16, "learning_starts": 512, "learning_rate": 0.005, "tau": 0.2}
SETTINGS = {
    "ppo": (ON_POLICY | {"n_steps": 4, "n_epochs": 2}, 1600),
    "a2c": (ON_POLICY | {"n_steps": 2, "use_rms_prop": False, "learning_rate": "lin_0.01"}, 1600),
    "vdqn": (REPLAY, 1000),
    "dqn": (REPLAY | {"target_update_interval": 64}, 1000),
    "qrdqn": (REPLAY | {"target_update_interval": 64, "n_quantiles": 5}, 1000),
    "pqn": (SMALL | {"n_steps": 4, "batch_size": 32, "n_epochs": 2}, 1600),
    "ddpg": (CRITICS, 1800),
    "td3": (CRITICS | {"target_policy_noise": 0.05}, 1800),
    # With so small an entropy bonus, soft values are within 0.01 of the ordinary ones.
    "sac": (CRITICS | {"ent_coef": 0.01}, 1800),
}
# Finding a peak takes more updates than fitting a constant. These probes never bootstrap, so
# sac's bonus changes no value in them.
PEAK = {"learning_starts": 1024, "gradient_steps": 8, "learning_rate": "lin_0.012"}
PEAK_SETTINGS = {
    "ddpg": (CRITICS | PEAK, 2000),
    "td3": (CRITICS | PEAK, 2560),
    "sac": (CRITICS | PEAK | {"ent_coef": 0.02}, 2560),
}
CASES = [(agent, False) for agent in ("ppo", "a2c", "vdqn", "dqn", "qrdqn", "pqn")]
CASES += [(agent, True) for agent in ("ppo", "a2c", "ddpg", "td3", "sac")]


@torch.no_grad()
def answers(trained, observation):
    """Each member's greedy action and its critics' estimates of the observation's value."""
    first = torch.ones(2, 1, 1, dtype=torch.bool)
    seen = {"observation": torch.full((2, 1, 1, 1), float(observation))}
    inputs, agent = PolicyInput(observation=seen, first=first), trained.agent
    output = trained.act(inputs, greedy=True)
    if hasattr(agent, "critics"):
        value = agent.critics(inputs, output.action)
    elif hasattr(agent, "policy"):
        value = agent.policy.value(inputs)
    else:
        value = output.q_values.amax(-1)
    return output.action.flatten().tolist(), value.flatten().tolist()


@pytest.mark.parametrize("probe", PROBES, ids=lambda probe: probe.__name__)
@pytest.mark.parametrize(("agent", "continuous"), CASES)
def test_every_agent_finds_the_known_answers(agent, continuous, probe):
    (settings, steps), env = SETTINGS[agent], partial(probe, continuous)
    if agent in PEAK_SETTINGS and issubclass(probe, BestAction):
        settings, steps = PEAK_SETTINGS[agent]
    with population(agent, env, settings, total=steps) as members:
        members.advance(steps)
        trained = learner(agent, env, settings, seeds=(0, 1))
        trained.load_weights(join(list(members.weights().values())))
    for known in env().known(GAMMA):
        actions, values = answers(trained, known.observation)
        assert values == pytest.approx([known.value] * len(values), abs=0.1)
        if known.action is not None:
            assert actions == pytest.approx([known.action] * 2, abs=0.15)


RECALL = {"n_envs": 16, "learning_rate": 0.01, "gamma": 0.9, "network.hidden": [16]}
RECALL_REPLAY = RECALL | {"train_freq": 1, "batch_size": 64, "learning_starts": 256}
RECALL_REPLAY |= {"buffer.sequence_length": 4, "buffer.burn_in": 1}
RECALL_CRITICS = RECALL_REPLAY | {"network.hidden": [], "critic.hidden": [64], "tau": 0.1}
RECALL_CRITICS |= {"critic.activation": "relu", "learning_starts": 2048}
NOISY = {"explorer": "gaussian", "explorer.sigma": 0.5, "policy_delay": 4}
RECALL_SETTINGS = {
    "ppo": (RECALL | {"n_steps": 8, "n_epochs": 4, "batch_size": 128}, 2000),
    "dqn": (RECALL_REPLAY | {"target_update_interval": 64}, 2000),
    "pqn": (RECALL | {"n_steps": 8, "n_epochs": 4, "batch_size": 128}, 3000),
    "ddpg": (RECALL_CRITICS | NOISY, 5500),
    "td3": (RECALL_CRITICS | NOISY, 5500),
    "sac": (RECALL_CRITICS | {"ent_coef": 0.05}, 4500),
}


def recall_scores(agent, network, continuous=False):
    """Recall raises on an action that its mask forbids, so these runs also hold to the mask."""
    (settings, steps), env = RECALL_SETTINGS[agent], partial(Recall, continuous=continuous)
    settings = settings | {"network": network}
    if network != "mlp":
        settings |= {"network.branch": [], "network.memory": 16}
    with population(agent, env, settings, total=steps) as members:
        members.advance(steps)
        return [score.mean for score in members.evaluate(100).values()]


@pytest.mark.parametrize("agent", ["ppo", "dqn", "pqn"])
def test_an_lstm_recalls_what_an_mlp_cannot(agent):
    assert recall_scores(agent, "lstm") == [1, 1]
    # Guessing has mean 0 and, over 100 episodes, a standard error of 0.1.
    assert recall_scores(agent, "mlp") == pytest.approx([0, 0], abs=0.35)


@pytest.mark.parametrize(("agent", "network"), [("ddpg", "gru"), ("td3", "lstm"), ("sac", "gru")])
def test_actors_with_q_critics_recall(agent, network):
    # Without memory the best answer is 0, which earns 0.
    assert min(recall_scores(agent, network, continuous=True)) > 0.5
