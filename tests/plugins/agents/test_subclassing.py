"""A user changes one term of a built-in agent, and is stopped if that couples the seeds."""

import subprocess
import sys
from functools import partial

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import cavvy
from cavvy import InputError, results
from cavvy.contracts import per_member
from cavvy.engine.learners.isolation import require_isolation
from cavvy.registry.catalog import Catalog
from cavvy.stacked import standardize
from cavvy.stacked.graphs import NoiseAsInput
from cavvy.testing import Recall
from cavvy_plugins.agents import DQN, MAPPO, PPO, SAC, TD3, VDN
from tests.platform.engine.test_collector import collect
from tests.plugins.off_policy import Fixed, random_batch
from tests.plugins.relay import ENV
from tests.support import env_config, learner, same

QUICK = {"workers": 1, "quiet": True, "eval_episodes": 1, "eval_every": 0}
SMALL = {"network.hidden": [8]}


class Penalised(PPO):
    class Settings(PPO.Settings):
        kl_coef: float = per_member(1.0, "The weight of the penalty.", ge=0)

    def policy_loss(self, batch, policy, ratio):
        self.log("weight", self.values.kl_coef)
        self.log("seen", batch.inputs.observation["observation"])
        penalty = self.values.kl_coef * (ratio - 1 - ratio.log())
        return penalty - ratio * standardize(batch.advantage, batch.valid)

    def advantages(self, steps, value, next_value):
        self.log("ended", steps.ended)
        return super().advantages(steps, value, next_value)


class Careless(PPO):
    def policy_loss(self, batch, policy, ratio):
        return -ratio * (batch.advantage - batch.advantage.mean())


class CarelessTarget:
    def target(self, batch):
        target = super().target(batch)
        return target / target.std()


class CarelessValue:
    def value_loss(self, batch, value):
        return super().value_loss(batch, value) / batch.returns.var()


def check(agent, env, settings=None):
    made = learner(agent, env, SMALL | (settings or {}))
    require_isolation(Catalog(), made.choices[0], made.spaces)


def test_the_packages_load_no_torch_until_a_name_is_used():
    script = "import sys, cavvy_plugins.agents, cavvy_plugins.buffers; exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_subclass_has_its_own_setting_and_logs_the_mean_of_valid_samples():
    steps = collect(env_config("CartPole-v1"), envs=1, length=32).steps
    steps.valid[:, 20:] = False
    made = learner(Penalised, "CartPole-v1", {"n_steps": 32, "n_epochs": 1, "kl_coef": 0.25})
    metrics = made.learn(steps)
    assert metrics["train/weight"].item() == pytest.approx(0.25)
    seen = steps.observation["observation"][:, :20].mean().item()
    assert metrics["train/seen"].item() == pytest.approx(seen, abs=1e-6)
    assert metrics["train/ended"].item() == steps.ended.sum().item() / 32


@pytest.mark.parametrize("base", [SAC, TD3])
def test_target_and_losses_can_each_be_replaced(base):
    class Changed(base):
        def target(self, batch):
            return batch.reward + 1

        def critic_loss(self, batch, q, target):
            self.log("target", target)
            return 0 * q.sum(-1) + 2 * target

        def actor_loss(self, batch, action, *values):
            return 0 * action.sum(-1) + 7

    agent = learner(Changed, "Pendulum-v1", SMALL | {"gradient_steps": 2}).agent
    agent.progress.steps = 101
    batch = random_batch(3, torch.zeros(8, 1), 0)
    metrics, target = agent.learn(Fixed(batch, batch)), batch.reward.mean().item() + 1
    found = [metrics[key].item() for key in ("target", "critic_loss", "actor_loss")]
    assert found == pytest.approx([target, 2 * target, 7])


def test_a_loss_that_takes_its_own_mean_is_told_not_to():
    class Averaged(PPO):
        def value_loss(self, batch, value):
            return super().value_loss(batch, value).mean()

    with pytest.raises(InputError, match=r"'value_loss' has shape \(\). Give a value for each"):
        check(Averaged, "CartPole-v1")


def test_a_mean_across_seeds_is_refused_with_its_line_before_a_run_is_made():
    line = Careless.policy_loss.__code__.co_firstlineno + 1
    message = rf"Careless mixes members.* A mean\(\) .*subclassing.py, line {line}\).*masked_mean"
    with pytest.raises(InputError, match=message):
        cavvy.train(Careless, "CartPole-v1", steps=16, seeds=2, **QUICK)
    assert not results.runs()


@pytest.mark.parametrize(
    ("base", "fault", "env", "settings"),
    [
        (DQN, CarelessTarget, "Blackjack-v1", {"network": "gru", "buffer": "prioritized"}),
        (SAC, CarelessTarget, "Pendulum-v1", {"network.norm": "batch", "network.dropout": 0.1}),
        (VDN, CarelessTarget, ENV, {}),
        (MAPPO, CarelessValue, ENV, {"team_reward": True}),
        (PPO, CarelessValue, partial(Recall, picture=True), {"network": "cnn"}),
    ],
)
@pytest.mark.filterwarnings("error:Could not check")
def test_the_check_tells_careful_from_careless_in_any_spaces(base, fault, env, settings):
    check(type("Careful", (base,), {"__module__": __name__}), env, settings)
    with pytest.raises(InputError, match="mixes members"):
        check(type("Faulty", (fault, base), {"__module__": __name__}), env, settings)


def test_the_check_leaves_no_mark_on_a_run():
    class Same(PPO):
        pass

    options = QUICK | {"steps": 16, "seeds": 2, "settings": SMALL | {"n_steps": 8, "n_epochs": 1}}
    ours, built_in = (cavvy.train(agent, "CartPole-v1", **options) for agent in (Same, "ppo"))
    assert [m.weights_sha256 for m in ours.members] == [m.weights_sha256 for m in built_in.members]


def test_an_agent_that_needs_its_real_environment_trains_with_a_warning():
    class Informed(PPO):
        def act(self, inputs, greedy):
            return super().act(inputs, inputs.infos[0]["greedy"])

    with pytest.warns(UserWarning, match="Could not check that .*Informed.* KeyError"):
        check(Informed, "CartPole-v1")


def test_a_traced_gradient_step_gets_fresh_dropout_noise_and_returns_its_logs():
    settings = SMALL | {"network.norm": "batch", "network.dropout": 0.3}
    eager, traced = (learner("sac", "Pendulum-v1", settings).agent.train() for _ in range(2))
    batch = [eager.samples(random_batch(3, torch.zeros(8, 1), 0))]
    step = NoiseAsInput(traced.members, traced.gradient_step)
    step(step.draw(), batch, True)
    graph = make_fx(lambda noise: step(noise, batch, True))(step.draw())  # Tracing runs it too.
    replay = torch.no_grad()(graph)
    found = replay(step.draw())[0]
    expected = [eager.gradient_step(batch, True)[0] for _ in range(3)][-1]
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(traced.state(), eager.state(), atol=1e-3, rtol=0)
    assert not same(found, replay(step.draw())[0])
