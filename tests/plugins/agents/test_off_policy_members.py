"""What holds for every agent that learns from replay, whatever its buffer and networks."""

import pytest
import torch

from cavvy.contracts import PolicyInput
from cavvy.stacked import Members, tree_map
from tests.plugins.off_policy import story
from tests.support import learner, same

SMALL = {"network.hidden": [8], "batch_size": 8, "learning_starts": 0, "gradient_steps": 2}
GRU = {"network": "gru", "network.memory": 3, "network.branch": []}
PRIORITIZED = {"buffer": "prioritized", "n_steps": 2}
CASES = [
    ("dqn", {"double": True, "duelling": True, "q_penalty": 0.1}),
    ("vdqn", GRU | PRIORITIZED),
    ("td3", PRIORITIZED),
    ("sac", GRU | {"share_trunk": True, "head_hidden": [8]}),
    ("qrdqn", GRU | PRIORITIZED | {"n_quantiles": 3, "duelling": True, "explorer": "noisy"}),
    ("tqc", GRU | PRIORITIZED | {"n_quantiles": 3}),
    ("crossq", GRU | PRIORITIZED | {"critic": "gru", "critic.memory": 3, "policy_delay": 1}),
    ("crossq", {"critic.hidden": [8], "use_sde": True, "policy_delay": 2}),
]


def prepared(name, settings, device="cpu"):
    """Two members whose buffers hold the same made-up steps."""
    env = "CartPole-v1" if "dqn" in name else "MountainCarContinuous-v0"
    made = learner(name, env, SMALL | settings, seeds=(0, 1), total=100, device=device)
    made.progress.steps = 12
    made.agent.train()
    if device == "cpu":
        steps = story("...T....t...", members=2)
        if "dqn" not in name:
            steps.action = steps.action.float()
            for seen in (steps.observation, steps.next_observation):
                seen["observation"] = seen["observation"][..., 1:3]
        steps.memory = torch.zeros(2, 12, 1, made.memory_size) if made.memory_size else None
        made.buffer.add(steps)
    return made


@pytest.mark.parametrize(("name", "settings"), CASES)
def test_a_member_with_nan_weights_leaves_the_other_as_it_would_be(name, settings):
    healthy, struck = prepared(name, settings), prepared(name, settings)
    for weight in struck.agent.parameters():
        weight.data[0] = torch.nan
    for made in (healthy, struck):
        made.agent.learn(made.buffer)
    assert struck.diverged() == [0]
    assert same(*(tree_map(lambda tensor: tensor[1], made.state()) for made in (healthy, struck)))


@pytest.mark.parametrize(("name", "settings"), CASES)
def test_learning_stays_on_the_device_and_never_reads_from_it(name, settings, monkeypatch):
    """Torch's meta device refuses both a tensor from the CPU and any look at a value."""
    monkeypatch.setattr(Members, "each", lambda members, purpose: range(len(members)))
    # Parameters stay the same objects when they move to a GPU. On meta that has to be asked for.
    monkeypatch.setattr(torch.__future__, "get_swap_module_params_on_conversion", lambda: True)
    made = prepared(name, settings, device="meta")
    made.buffer.restore(prepared(name, settings).buffer.state())
    metrics = made.agent.learn(made.buffer)
    assert metrics and all(value.is_meta and value.shape == (2,) for value in metrics.values())


@pytest.mark.parametrize("name", ["td3", "sac"])
def test_actor_and_critics_each_get_their_own_memory_back(name):
    made = prepared(name, GRU | {"critic": "lstm", "critic.memory": 2})
    observations = torch.linspace(-1, 1, 16).view(2, 4, 1, 2)

    def over(times, memory):
        seen = observations[:, times]
        first = torch.zeros(seen.shape[:3], dtype=torch.bool)
        return PolicyInput(observation={"observation": seen}, first=first, memory=memory)

    memory = blank = torch.zeros(2, 1, 1, 3 + 2 * 4)
    for time in range(3):
        memory = made.agent.act(over([time], memory), greedy=True).memory
    action = torch.zeros(2, 4, 1, 1)
    networks = [(made.agent.actor, None), *[(critic, action) for critic in made.agent.critics.each]]
    for network, extra in networks:
        whole = network(over([0, 1, 2, 3], blank), extra)[0]
        resumed = network(over([3], memory), None if extra is None else extra[:, 3:])[0]
        torch.testing.assert_close(resumed, whole[:, 3:])
