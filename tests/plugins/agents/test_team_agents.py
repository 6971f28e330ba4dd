"""Agents and jobs on a cooperative game whose optimum is known."""

from types import SimpleNamespace

import pytest
import torch

import cavvy
from cavvy.contracts import decode_video
from cavvy.engine.envs.config import EnvConfig
from cavvy.testing import check_agent
from tests.plugins import games, relay
from tests.plugins.connectors.test_pettingzoo import collect
from tests.plugins.relay import BEST, ENV, Relay
from tests.support import learner

QUIET = {"workers": 1, "quiet": True}
BRIEF = QUIET | {"eval_episodes": 8, "eval_every": 0}
ON_POLICY = {"n_envs": 16, "n_steps": 8, "batch_size": 384, "n_epochs": 4, "learning_rate": 1e-2}
ON_POLICY |= {"network.hidden": [32], "gamma": 0.5, "ent_coef": 0.1}
OFF_POLICY = {"n_envs": 16, "train_freq": 1, "learning_starts": 200, "learning_rate": 1e-2}
OFF_POLICY |= {"network.hidden": [32], "gamma": 0.5, "target_update_interval": 200}
OFF_POLICY |= {"batch_size": 192, "exploration_fraction": 0.5}
SMALL = {"n_envs": 2, "n_steps": 7, "n_epochs": 1, "network.hidden": [8]}
GRU = {"network": "gru", "network.memory": 16, "network.branch": []}
EXPERT = f"heuristic:{relay.__file__}:expert"


@pytest.mark.parametrize(
    ("agent", "settings"),
    [
        ("ppo", ON_POLICY),
        ("mappo", ON_POLICY),
        ("mappo", ON_POLICY | GRU | {"joint_ratio": True, "sequence_length": 3, "batch_size": 192}),
        ("mat", ON_POLICY | {"width": 16, "learning_rate": 5e-3}),
        ("vdn", OFF_POLICY),
    ],
)
def test_each_agent_finds_the_optimum(agent, settings):
    run = cavvy.train(agent, ENV, steps=1280, seeds=2, settings=settings, **BRIEF)
    assert [member.agent_returns for member in run.members] == [BEST] * 2
    assert run.to_json()["agent_returns"] == BEST
    assert run.score.mean == pytest.approx(7 / 3)
    assert "each agent: scout 2" in repr(run)
    assert [member.episodes for member in run.members] == [m.steps // 64 * 16 for m in run.members]

    policy = cavvy.load(run)
    env, earned = policy.make_env(), dict.fromkeys(BEST, 0.0)
    observations, infos = env.reset(seed=1)
    while env.agents:
        actions = policy.predict({name: observations[name] for name in env.agents}, info=infos)
        observations, rewards, _, _, infos = env.step(actions)
        earned = {name: own + rewards.get(name, 0) for name, own in earned.items()}
    assert earned == BEST


@pytest.mark.parametrize(
    ("agent", "settings"),
    [
        ("mappo", GRU | {"sequence_length": None, "normalize_values": "popart", "team_reward": 1}),
        ("mat", {"width": 8, "n_heads": 2, "n_minibatches": 2}),
        ("vdn", GRU | {"buffer": "prioritized", "n_steps": 2}),
    ],
)
def test_members_never_mix_and_resume_exactly_in_mid_episode(agent, settings):
    check_agent(agent, settings | {"network.hidden": [8]}, env=ENV, steps=28)


def test_a_joint_ratio_is_the_product_of_the_active_agents():
    agent = learner("mappo", ENV, SMALL | {"joint_ratio": True}).agent
    own = torch.tensor([[[0.1, 0.2, 9.0, 0.4, 0.5, 0.6]]], requires_grad=True)
    active = torch.tensor([[[True, True, False, True, True, True]]])
    batch = SimpleNamespace(action=None, old_log_prob=0, valid=active)
    joint = agent.log_ratio(batch, SimpleNamespace(log_prob=lambda action: own))
    assert joint[active].tolist() == pytest.approx([0.3, 0.3, 1.5, 1.5, 1.5])
    assert torch.autograd.grad(joint[active].sum(), own)[0].equal(active.float())


def test_the_transformers_agents_know_only_the_earlier_choices():
    one = learner("mat", ENV, SMALL | {"width": 8})
    inputs = one.view.steps(collect(EnvConfig(ENV), 1).steps).policy_input()
    inputs.active, inputs.mask = torch.ones_like(inputs.first), None
    with torch.no_grad():
        output = one.agent.act(inputs, greedy=False)
        logits = one.agent.policy(inputs, output.action)[0].logits
        assert logits.allclose(output.distribution.logits)
        output.action[:, :, 1] = (output.action[:, :, 1] + 1) % 4
        changed = one.agent.policy(inputs, output.action)[0].logits
    assert (changed != logits).flatten(3).any(-1).tolist() == [[[False, False, True]]]


@pytest.mark.parametrize(("agent", "least", "most"), [("ppo", 0, 0.6), ("mappo", 0.9, 1)])
def test_only_a_centralised_critic_predicts_what_the_other_agents_see(agent, least, most):
    """An agent's own luck is a third of the return's variance."""
    settings = ON_POLICY | {"normalize_values": "moments", "gae_lambda": 1}
    options = {"steps": 1920, "seeds": 1, "env_args": {"spread": 10}, "settings": settings}
    run = cavvy.train(agent, games.named("Windfall"), **options, **BRIEF)
    explained = cavvy.results.metrics(run.name, "train/explained_variance")["value"]
    assert least < explained[-5:].mean() < most


def test_a_centralised_critic_cannot_share_the_actors_trunk():
    with pytest.raises(cavvy.InputError, match="cannot take share_trunk"):
        cavvy.train("mappo", ENV, settings={"share_trunk": True}, **QUIET)


def test_a_file_resumes_exactly_from_another_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(relay.__file__.removesuffix("relay.py"))
    options = BRIEF | {"seeds": 2, "settings": SMALL | GRU}
    whole, half = (
        cavvy.train("mappo", "pettingzoo:relay.py", steps=n, **options) for n in (42, 14)
    )
    assert relay.__file__ in half.provenance["files"]
    monkeypatch.chdir(tmp_path)
    resumed = cavvy.resume(half, steps=42, quiet=True)
    assert [m.weights_sha256 for m in resumed.members] == [m.weights_sha256 for m in whole.members]


def test_pbt_shares_a_buffer_and_scores_each_agent():
    settings = {"n_envs": 2, "learning_starts": 8, "batch_size": 8, "network.hidden": [8]}
    search = {"population": 3, "interval": 20, "search": {"learning_rate": "log:1e-4:1e-2"}}
    run = cavvy.pbt("vdn", ENV, steps=60, settings=settings, shared_buffer=True, **search, **QUIET)
    assert run.outcome["lineage"]
    assert run.outcome["shared_buffer_size"] == 3 * 60
    assert list(run.agent_returns) == list(BEST)


def test_tuning_takes_a_class():
    budget = {"steps": 28, "trials": 2, "seeds": 1, "confirm": 1, "confirm_seeds": 2}
    run = cavvy.tune("mappo", Relay, settings=SMALL, **budget, **QUIET)
    assert run.status == "completed"
    assert run.score.mean == pytest.approx(sum(run.agent_returns.values()) / 3)


@pytest.mark.parametrize("same_start", [False, True])
def test_collect_records_an_episode_for_each_agent(same_start):
    options = {"env_args": {"cut": True}, "same_start": same_start, "video": True}
    run = cavvy.collect(EXPERT, env=ENV, episodes=2, name="shown", **options, **QUIET)
    assert run.members[0].returns == pytest.approx([7 / 3] * 2)
    assert run.agent_returns == BEST
    episodes = list(cavvy.dataset("dataset:shown"))
    facts = [(e.agent, len(e), e.total_reward, e.terminated, e.truncated) for e in episodes]
    once = [("scout", 2, 2, True, False), ("anchor", 4, 4, False, True)]
    assert facts == [*once, ("closer", 1, 1, False, True)] * 2
    times = [e.observations["observation"][:, 3].tolist() for e in episodes[:3]]
    assert times == [[0, 1, 2], [0, 1, 2, 3, 4], [3, 4]]
    assert [e.critic_observations["state"][:, 1].tolist() for e in episodes[:3]] == times
    assert [{info["me"] for info in e.infos} for e in episodes[:3]] == [{name} for name in BEST]
    assert len(list(decode_video(episodes[1].video))) == 5


@pytest.mark.parametrize("agent", ["mappo", "mat", "vdn"])
def test_recordings_hold_each_agents_values_and_features(agent):
    settings = {"network.hidden": [8]} | ({"width": 8} if agent == "mat" else {})
    run = cavvy.train(agent, ENV, steps=1, seeds=1, settings=settings | {"n_envs": 1}, **BRIEF)
    cavvy.collect(run, episodes=1, name="own", **QUIET)
    scout = cavvy.dataset("dataset:own")[0]
    assert (scout.values.shape, scout.features.shape) == ((2,), (2, 8))
    # A team's value does not predict one agent's return.
    assert scout.gamma == (0.95 if agent == "mappo" else None)


@pytest.mark.parametrize(
    ("method", "agent", "steps", "settings"),
    [
        ("dagger", "mappo", 512, {"network.hidden": [32], "learning_rate": 3e-2}),
        ("gail", "mappo", 1536, ON_POLICY | {"centralized": True, "disc_every": 128}),
    ],
)
def test_a_team_learns_by_imitation(method, agent, steps, settings):
    settings = settings | ({"disc_learning_rate": 1e-2} if method == "gail" else {})
    options = {"expert": EXPERT, "agent": agent, "steps": steps, "settings": settings}
    run = cavvy.imitate(method, ENV, seeds=1, **options, **BRIEF)
    assert run.agent_returns == BEST
