"""Every built-in and every example passes the checks that third parties are given."""

from pathlib import Path

import pytest

from cavvy.registry.catalog import Catalog
from cavvy.testing import check_agent, check_buffer, check_explorer, check_network

EXAMPLES = Path(__file__).parents[2] / "examples"
CATALOG = Catalog()


def built_in(kind):
    """Without those that need a user's function, a saved model or a BabyAI level."""
    special = ("heuristic", "sb3", "babyai-bot", "babyai")
    return [name for name in CATALOG.names(kind) if name not in special]


def pendulum_rule(state, observation):
    count = (state or 0) + 1
    return count, [count % 5 / 4 * observation[0]]


@pytest.mark.parametrize("agent", built_in("agent"))
def test_agents_keep_the_contract(agent):
    has_network = "network" in CATALOG.load("agent", agent).Settings.model_fields
    narrow = {"critic.hidden": [16], "renorm_warmup_steps": 1} if agent == "crossq" else {}
    narrow |= {"n_quantiles": 5} if agent in ("tqc", "qrdqn") else {}
    check_agent(agent, {"network.hidden": [16]} | narrow if has_network else {})


@pytest.mark.parametrize("explorer", built_in("explorer"))
def test_explorers_keep_the_contract(explorer):
    check_explorer(explorer)


@pytest.mark.parametrize("check", [check_agent, check_explorer])
def test_heuristics_keep_the_contract(check):
    check("heuristic", {"function": pendulum_rule}, env="Pendulum-v1")


@pytest.mark.parametrize("buffer", built_in("buffer"))
def test_buffers_keep_the_contract(buffer):
    check_buffer(buffer)


@pytest.mark.parametrize("network", built_in("network"))
def test_networks_keep_the_contract(network):
    check_network(network, {"hidden": [16]})


@pytest.mark.parametrize("agent", ["dqn", "td3"])
def test_recurrent_agents_keep_the_contract(agent):
    check_agent(agent, {"network": "gru", "network.memory": 8}, steps=36)


def test_the_examples_keep_the_contracts():
    check_agent(f"{EXAMPLES}/plugin/cavvy_example/reinforce.py:Reinforce")
    check_explorer(f"{EXAMPLES}/ideas.py:Counts")
    check_network(f"{EXAMPLES}/ideas.py:Residual")
