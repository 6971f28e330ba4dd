"""PQN, DroQ, Rainbow's parts and CrossQ's statistics, against values worked out by hand."""

import pytest
import torch
from gymnasium import spaces

import cavvy
from cavvy.stacked import MLP, BatchRenorm, Members
from cavvy.stacked.layers import as_one, side_by_side
from cavvy.testing import check_agent
from cavvy_plugins.agents import quantile_huber_loss
from tests.plugins.off_policy import POINT, Fixed, inputs, random_batch, story, world
from tests.support import learner, same

SMALL = {"network.hidden": [8], "learning_starts": 0}


def test_the_quantile_loss_weighs_each_side_of_a_quantile():
    # Fractions 1/4 and 3/4. Errors 0.5 and -3 have Huber losses 0.125 and 2.5.
    loss = quantile_huber_loss(torch.zeros(2), torch.tensor([0.5, -3.0]))
    assert loss.tolist() == [(0.125 / 4 + 2.5 * 3 / 4) / 2, (0.125 * 3 / 4 + 2.5 / 4) / 2]


def test_pqn_learns_lambda_returns_that_bootstrap_time_limits():
    agent = learner("pqn", "CartPole-v1", {"gamma": 0.5, "q_lambda": 0.25}).agent
    next_value = torch.tensor([8.0, 16, 32, 64, 4]).view(1, 5, 1)
    target = agent.target(story(".T.t."), next_value)  # Rewards are 1 to 5.
    at_limit = 4 + 0.5 * 64
    first, third = 1 + 0.5 * (0.75 * 8 + 0.25 * 2), 3 + 0.5 * (0.75 * 32 + 0.25 * at_limit)
    assert target.flatten().tolist() == [first, 2, third, at_limit, 5 + 0.5 * 4]


def test_pqn_takes_the_step_that_plain_torch_does():
    settings = {"network.hidden": [8], "n_envs": 1, "n_steps": 5, "n_epochs": 1, "q_lambda": 0}
    made, steps = learner("pqn", "CartPole-v1", settings), story(".T.t.")
    nn = torch.nn
    plain = nn.Sequential(nn.Linear(4, 8), nn.LayerNorm(8), nn.ReLU(), nn.Linear(8, 2))
    layers = [*plain[0].parameters(), *plain[3].parameters()]
    nn.utils.vector_to_parameters(made.agent.network.layers.weights[0].detach().clone(), layers)
    before, after = (
        own["observation"][0, :, 0] for own in (steps.observation, steps.next_observation)
    )
    target = steps.reward.flatten() + 0.99 * plain(after).amax(1) * ~steps.terminated.flatten()
    q = plain(before).gather(1, steps.action[0, :, 0]).flatten()
    (loss := nn.functional.mse_loss(q, target.detach())).backward()
    nn.utils.clip_grad_norm_(plain.parameters(), 10)
    assert made.learn(steps)["train/loss"].item() == pytest.approx(loss.item(), rel=1e-5)
    gradient = torch.cat([own.grad.flatten() for own in layers])
    torch.testing.assert_close(made.agent.optimizer.mean_0[0], 0.1 * gradient)


def test_pqn_keeps_its_layer_norm_in_any_network_unless_told():
    for given, norm in (({}, "layer"), ({"network.norm": "none"}, None)):
        made = learner("pqn", "CartPole-v1", {"network": "gru"} | given)
        assert made.choices[0].flat()["network.norm"] == norm


def test_double_qrdqn_takes_the_targets_quantiles_of_the_online_networks_legal_choice():
    settings = {"network.hidden": [], "n_quantiles": 2, "double": True}
    agent = learner("qrdqn", world(POINT, spaces.Discrete(3)), settings).agent
    online, target = agent.network.layers, agent.target_network.network.layers
    with torch.no_grad():  # Each has six weights, and then the two quantiles' biases.
        online.weights[0] = torch.tensor([0.0] * 6 + [9, 0, 3] + [9, 8, 4])
        target.weights[0] = torch.tensor([0.0] * 6 + [1, 2, 30] + [4, 5, 60])
    mask = torch.tensor([False, True, True]).view(1, 1, 1, 3)
    assert agent.bootstrap(inputs(torch.zeros(1, 1, 1, 1), mask)).flatten().tolist() == [2, 5]


def test_droq_delays_the_actor_and_drops_units_in_its_targets():
    droq = {
        "policy_delay": 3,
        "critic.norm": "layer",
        "critic.dropout": 0.5,
        "target_dropout": True,
    }
    made, batch = learner("sac", "Pendulum-v1", SMALL | droq), random_batch(3, torch.zeros(8, 1), 0)
    made.progress.steps, agent = 1, made.agent
    agent.settings = agent.settings.model_copy(update={"gradient_steps": 7})
    agent.learn(Fixed(*[batch] * 7))
    optimizers = agent.critic_optimizer, agent.actor_optimizer, agent.ent_coef_optimizer
    assert [own.steps.item() for own in optimizers] == [7, 2, 2]
    plain = learner("sac", "Pendulum-v1", SMALL | droq | {"target_dropout": False}).agent
    for own, repeats in ((agent, False), (plain, True)):
        first, second = (own.target_critics(batch.current, batch.action) for _ in range(2))
        assert first.equal(second) == repeats


def test_noisy_layers_explore_and_learn_their_noise_but_stay_out_of_the_policy():
    settings = SMALL | {"explorer": "noisy", "explorer.sigma": 0.2, "train_freq": 5}
    made = learner("dqn", "CartPole-v1", settings)
    quiet = learner("dqn", "CartPole-v1", settings, training=False)
    assert same(made.weights(), quiet.weights())
    seen = inputs(torch.ones(1, 1, 1, 4))
    assert not made.act(seen).q_values.equal(made.act(seen).q_values)
    assert quiet.act(seen).q_values.equal(quiet.act(seen).q_values)
    layers = made.agent.network.layers
    before = layers.perturbation.sigma.detach().clone()
    assert before[0].tolist() == pytest.approx([0.2 / 4**0.5] * 40 + [0.2 / 8**0.5] * 18)
    # Factorised: a layer's noise is a column times a row, and its bias gets that column.
    (matrix, bias), _ = layers._split(layers.perturbation(torch.zeros_like(before)))
    assert torch.linalg.matrix_rank(torch.cat([matrix[0], bias.T], dim=1), rtol=1e-4) == 1
    metrics = made.learn(story("..T.."))
    assert metrics["explorer/sigma"].item() == pytest.approx(before.mean().item())
    assert not layers.perturbation.sigma.equal(before)


def test_rainbow_keeps_the_contract():
    rainbow = {"double": True, "duelling": True, "n_steps": 3, "buffer": "prioritized"}
    check_agent("qrdqn", rainbow | {"explorer": "noisy", "n_quantiles": 3, "network.hidden": [8]})


class Plain(torch.nn.Module):
    def __init__(self, shape, size):
        super().__init__()
        self.layer = torch.nn.Linear(*shape, size)

    def forward(self, seen):
        return self.layer(seen)


@pytest.mark.parametrize(
    ("agent", "env", "settings", "problem"),
    [
        ("dqn", "CartPole-v1", {"explorer": "noisy", "network": Plain}, "noisy explorer needs"),
        ("crossq", "Pendulum-v1", {"network": Plain}, "its network has none"),
        ("crossq", "Pendulum-v1", {"tau": 0.1}, "no setting 'tau'"),
        ("tqc", "Pendulum-v1", {"n_quantiles": 2}, "should be below n_quantiles"),
    ],
)
def test_what_cannot_work_is_refused(agent, env, settings, problem):
    with pytest.raises(cavvy.InputError, match=problem):
        learner(agent, env, settings)


def test_renormalising_a_unit_that_is_off_gives_finite_gradients():
    norm, values = BatchRenorm(Members([0]), 2, 0.1, 1e-3, 0), torch.zeros(1, 1, 4, 2)
    for _ in range(3):
        (gradient,) = torch.autograd.grad(norm(values.requires_grad_()).square().sum(), values)
        assert gradient.isfinite().all()


@pytest.mark.parametrize("kind", ["plain", "layer", "batch", "renorm"])
def test_twins_in_one_pass_give_the_values_and_gradients_that_they_give_in_turn(kind):
    def outcome(run):
        members = Members([0, 1])
        norm = kind if kind in ("layer", "batch") else None
        twins = torch.nn.ModuleList(MLP(members, [3, 8, 8, 2], norm=norm) for _ in range(3))
        for own in twins if kind == "renorm" else ():
            own.normalize_inputs(lambda width: BatchRenorm(members, width, 0.1, 1e-3, 0))
        seen = members.normal("seen", 2, 5, 3).requires_grad_()
        values = run(list(twins), seen)
        loss = (values * members.normal("weights", 2, 5, 6)).sum()
        return values, torch.autograd.grad(loss, [seen, *twins.parameters()]), twins.state_dict()

    torch.testing.assert_close(outcome(as_one), outcome(side_by_side), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("settings", [{}, {"share_trunk": True, "head_hidden": [8]}])
def test_off_the_cpu_more_critics_launch_no_more_products(settings, monkeypatch):
    monkeypatch.setattr(Members, "each", lambda members, purpose: range(len(members)))
    products, baddbmm = [], torch.baddbmm
    monkeypatch.setattr(torch, "baddbmm", lambda *own: products.append(1) or baddbmm(*own))
    for count in (2, 5):
        made = learner("sac", "Pendulum-v1", SMALL | settings | {"n_critics": count}, seeds=(0, 1))
        seen, action = (torch.zeros(2, 1, 4, width, device="meta") for width in (3, 1))
        q = made.agent.critics.to("meta")(inputs(seen), action)
        assert q.shape == (2, 1, 4, count) and len(products) == 2 + bool(settings)
        products.clear()


JOBS = [
    ("crossq", "Pendulum-v1", SMALL | {"critic.hidden": [8]}),
    ("qrdqn", "CartPole-v1", SMALL | {"n_quantiles": 3}),
    ("pqn", "CartPole-v1", {"network.hidden": [8], "n_envs": 2, "n_steps": 2}),
    ("tqc", "cavvy.testing:Reach", SMALL | {"n_quantiles": 3, "buffer": "her"}),
]


@pytest.mark.parametrize(("agent", "env", "settings"), JOBS)
def test_pbt_and_tuning_search_the_default_ranges(agent, env, settings):
    settings = settings | {"batch_size": 8, "max_episode_steps": 6}
    common = {"settings": settings, "steps": 8, "workers": 1, "eval_episodes": 1, "quiet": True}
    common["env_args"] = {"continuous": True} if "Reach" in env else {}
    for run in (
        cavvy.pbt(agent, env, population=2, interval=4, **common),
        cavvy.tune(agent, env, trials=2, seeds=1, confirm=1, confirm_seeds=1, **common),
    ):
        assert run.status == "completed" and all(m.status != "failed" for m in run.members)
        assert len({member.settings["learning_rate"] for member in run.members}) > 1
