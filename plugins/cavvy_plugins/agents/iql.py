"""Implicit Q-learning (Kostrikov et al., 2022). It values only actions that were really taken."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from cavvy.contracts import (
    Context,
    Diagnostics,
    Outputs,
    PolicyInput,
    PolicyOutput,
    Schedule,
    part,
    per_member,
    structural,
)
from cavvy.spaces import Distribution, Spaces
from cavvy.stacked import Adam, TargetNetwork
from cavvy_plugins.agents.action_bounds import ActionBoundsSettings, with_action_bounds
from cavvy_plugins.agents.off_policy import (
    OffPolicy,
    OffPolicySettings,
    ReplayBufferSamples,
    Update,
)

_LOG_STD_RANGE = (-5.0, 2.0)
_RELU_256 = {"hidden": (256, 256), "activation": "relu"}


class IQLSettings(ActionBoundsSettings, OffPolicySettings):
    search: ClassVar = {
        "learning_rate": "log:3e-5:3e-3",
        "expectile": "uniform:0.5:0.95",
        "beta": "log:0.3:30",
    }

    learning_rate: Schedule = per_member(3e-4, "Every optimiser's step size.", ge=0)
    tau: float = per_member(0.005, "How far an update moves the target networks.", ge=0, le=1)
    expectile: float = per_member(
        0.7, "0.5 values the data's own policy, and near 1 the best actions in it.", gt=0, lt=1
    )
    beta: float = per_member(
        3.0, "How strongly the actor prefers actions with an advantage. 0 only clones.", ge=0
    )
    max_weight: float = per_member(100.0, "The most that one action weighs for the actor.", gt=0)
    network: str = part("network", "mlp", "The actor's network.", settings=_RELU_256)
    critic: str | None = part("network", None, "Each critic's network, and V's.", like="network")
    n_critics: int = structural(2, "Critics. Trusting the lowest curbs overestimation.", ge=1)
    explorer: str | None = part("explorer", None, "Changes the actions taken in training.")


class IQL(OffPolicy):
    """For recorded data: V is an upper expectile of Q, and the actor clones the better actions."""

    Settings = IQLSettings
    settings: IQLSettings

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        actions, count = self.spaces.actions, self.settings.n_critics
        self.critics = nn.ModuleList(
            context.network("critic", Outputs(1, extra=actions.features)) for _ in range(count)
        )
        self.value = context.network("critic", Outputs(1))
        self.actor = context.network("network", Outputs(actions.logits))
        of_actor = list(self.actor.parameters())
        if actions.is_continuous:
            self.log_std = nn.Parameter(torch.zeros(len(self.members), 1, 1, actions.size))
            of_actor.append(self.log_std)
        self.target_critics = TargetNetwork(self.critics)
        self.critic_optimizer = Adam(self.critics.parameters())
        self.value_optimizer = Adam(self.value.parameters())
        self.actor_optimizer = Adam(of_actor)

    @classmethod
    def own_spaces(cls, settings: Any, spaces: Spaces) -> Spaces:
        return with_action_bounds(settings, spaces)

    @classmethod
    def refuses(cls, settings: Any, spaces: Spaces) -> str | None:
        return None if spaces.actions.is_bounded else "needs action_bounds, or bounded actions"

    @classmethod
    def optimizer_steps(cls, settings: Any, steps: int) -> float:
        return 3 * super().optimizer_steps(settings, steps)

    def policy(self, output: Tensor, mask: Tensor | None) -> Distribution:
        """The distribution that the actor's output stands for."""
        if not self.spaces.actions.is_continuous:
            return self.spaces.actions.categorical(output, mask)
        return self.spaces.actions.gaussian(output.tanh(), self.log_std.clamp(*_LOG_STD_RANGE))

    def act(self, inputs: PolicyInput, greedy: bool) -> PolicyOutput:
        actions, (output, memory) = self.spaces.actions, self.actor(inputs)
        policy = self.policy(output, inputs.mask)
        noise = None if greedy else actions.noise(self.members, "act", *output.shape[1:3])
        action = policy.mode() if noise is None else policy.sample(noise)
        if self.value.memory_size:
            of_critics = [critic(inputs, actions.encode(action))[1] for critic in self.critics]
            in_order = (*of_critics, self.value(inputs)[1], memory)
            memory = torch.cat([own for own in in_order if own is not None], dim=-1)
        return PolicyOutput(action, memory, distribution=policy)

    def explain(self, inputs: PolicyInput, output: PolicyOutput) -> Diagnostics:
        diagnostics = super().explain(inputs, output)
        diagnostics.value, diagnostics.features = self.v(inputs), self.actor.features(inputs)
        return diagnostics

    def v(self, inputs: PolicyInput) -> Tensor:
        value: Tensor = self.value(inputs)[0]
        return value.squeeze(-1)

    def q(self, batch: ReplayBufferSamples) -> Tensor:
        return self._q_of(self.critics, batch)

    def target(self, batch: ReplayBufferSamples) -> Tensor:
        return batch.target(self.v(batch.following))

    def critic_loss(self, batch: ReplayBufferSamples, q: Tensor, target: Tensor) -> Tensor:
        return (q - target.unsqueeze(-1)).square().sum(-1)

    def value_loss(self, batch: ReplayBufferSamples, advantage: Tensor) -> Tensor:
        """Expectile regression. `advantage` is the lowest target critic's Q minus V."""
        return (self.values.expectile - (advantage < 0).float()).abs() * advantage.square()

    def actor_loss(self, batch: ReplayBufferSamples, log_prob: Tensor, advantage: Tensor) -> Tensor:
        """Advantage-weighted regression on the actions that were taken."""
        return -(self.values.beta * advantage).exp().minimum(self.values.max_weight) * log_prob

    def gradient_step(self, batches: list[ReplayBufferSamples], due: bool) -> Update:
        metrics, advantages = self.descend("value_loss", self.value_optimizer, self._fit_v, batches)

        def clone(batch: ReplayBufferSamples) -> tuple[Tensor, Tensor]:
            policy = self.policy(self.actor(batch.current)[0], batch.current.mask)
            log_prob = policy.log_prob(batch.action)
            return self.actor_loss(batch, log_prob, advantages.pop(0)), log_prob

        metrics |= self.descend("actor_loss", self.actor_optimizer, clone, batches)[0]
        of_critics, errors = self.update_critics("critic_loss", self.critic_optimizer, batches)
        self.target_critics.update(self.values.tau)
        return metrics | of_critics, errors

    def _fit_v(self, batch: ReplayBufferSamples) -> tuple[Tensor, Tensor]:
        advantage = self._q_of(self.target_critics.network, batch).amin(-1) - self.v(batch.current)
        return self.value_loss(batch, advantage), advantage

    def _q_of(self, critics: nn.ModuleList, batch: ReplayBufferSamples) -> Tensor:
        action, each = self.spaces.actions.encode(batch.action), list[Any](critics)
        q: Tensor = each[0].side_by_side(each, batch.current, action)
        return q
