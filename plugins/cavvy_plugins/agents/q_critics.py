"""What DDPG, TD3, SAC and their kin share: an actor that climbs the Q-values of its critics.

Inside these agents, actions are scaled to [-1, 1].
"""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from cavvy.contracts import (
    Context,
    Diagnostics,
    Outputs,
    PolicyInput,
    PolicyOutput,
    part,
    per_member,
    structural,
)
from cavvy.spaces import Distribution, Spaces
from cavvy.stacked import MLP, Adam, TargetNetwork, running_statistics, side_by_side
from cavvy_plugins.agents.off_policy import OffPolicy, OffPolicySettings, ReplayBufferSamples


class CriticsSettings(OffPolicySettings):
    search: ClassVar = {"learning_rate": "log:1e-5:1e-2", "gamma": "discount:0.9:0.999"}

    network: str = part("network", "mlp", "The actor's network.")
    critic: str | None = part("network", None, "Each critic's network.", like="network")
    n_critics: int = structural(2, "Critics. Trusting the lowest curbs overestimation.", ge=1)
    share_trunk: bool = structural(
        False, "Make actor and critics heads on one `network`, which the critics train."
    )
    head_hidden: tuple[PositiveInt, ...] = structural(
        (256,), "With share_trunk, the width of each hidden layer of a head.", min_length=1
    )


class QActorCriticSettings(CriticsSettings):
    search: ClassVar = CriticsSettings.search | {"tau": "log:0.001:0.05"}

    tau: float = per_member(0.005, "How far an update moves the target networks.", ge=0, le=1)


class Head(nn.Module):
    """Takes a network's place on top of a shared trunk."""

    memory_size = 0

    def __init__(self, context: Context, features: int, outputs: int | None) -> None:
        super().__init__()
        sizes = [features, *context.settings.head_hidden, *([] if outputs is None else [outputs])]
        self.layers = MLP(context.members, sizes, activate_output=outputs is None)
        self.size = sizes[-1]

    def forward(self, inputs: PolicyInput, extra: Tensor | None = None) -> tuple[Tensor, None]:
        features = inputs.observation["features"]
        return self.layers(features if extra is None else torch.cat([features, extra], -1)), None

    @classmethod
    def side_by_side(cls, twins: Sequence[Self], inputs: PolicyInput, extra: Tensor) -> Tensor:
        joined = torch.cat([inputs.observation["features"], extra], -1)
        return side_by_side([own.layers for own in twins], joined)

    def features(self, inputs: PolicyInput) -> Tensor:
        return self.layers.hidden(inputs.observation["features"])


class Critics(nn.Module):
    """The Q-networks, and the trunk under them if there is one. Each gives `outputs` numbers."""

    def __init__(self, context: Context, outputs: int = 1) -> None:
        super().__init__()
        settings, size = context.settings, context.spaces.actions.size
        self.trunk = context.network("network", Outputs(None)) if settings.share_trunk else None
        self.each = nn.ModuleList(
            context.network("critic", Outputs(outputs, extra=size))
            if self.trunk is None
            else Head(context, self.trunk.size + size, outputs)
            for _ in range(settings.n_critics)
        )

    def read(self, inputs: PolicyInput) -> tuple[PolicyInput, Tensor | None]:
        """The input as actor and critics take it, and the trunk's new memory."""
        if self.trunk is None:
            return inputs, None
        features, memory = self.trunk(inputs)
        return PolicyInput(observation={"features": features}, first=inputs.first), memory

    def forward(self, inputs: PolicyInput, action: Tensor) -> Tensor:
        """Each critic's Q-value, `[member, time, batch, critic]`."""
        return self.heads(self.read(inputs)[0], action)

    def heads(self, seen: PolicyInput, action: Tensor, count: int | None = None) -> Tensor:
        """The same for the first `count` critics, given what `read` made of the input."""
        critics: list[Any] = list(self.each)[:count]
        values: Tensor = critics[0].side_by_side(critics, seen, action)
        return values


class QActorCritic(OffPolicy):
    """Subclasses supply `choose`, `target`, `actor_loss` and `gradient_step`."""

    settings: CriticsSettings
    has_target_critics: ClassVar[bool] = True
    adam_betas: ClassVar[tuple[float, float]] = (0.9, 0.999)

    def __init__(self, context: Context, outputs: int) -> None:
        super().__init__(context)
        self.critics = self.make_critics()
        self.actor = self.make_actor(outputs)
        if self.has_target_critics:
            self.target_critics = TargetNetwork(self.critics)
        self.critic_optimizer = Adam(self.critics.parameters(), betas=self.adam_betas)
        self.actor_optimizer = Adam(self.actor.parameters(), betas=self.adam_betas)

    @classmethod
    def refuses(cls, settings: Any, spaces: Spaces) -> str | None:
        if not spaces.actions.is_continuous:
            return "needs Box actions"
        if not spaces.actions.is_bounded:
            return "needs finite bounds on its actions, to scale a tanh to"
        return None

    @classmethod
    def optimizer_steps(cls, settings: Any, steps: int) -> float:
        return 3 * super().optimizer_steps(settings, steps)  # An update is worth three of DQN's.

    def make_critics(self) -> Critics:
        return Critics(self.context)

    def make_actor(self, outputs: int | None) -> nn.Module:
        """A network, or a head on the critics' trunk. None asks for its last hidden layer."""
        if self.critics.trunk is None:
            network: nn.Module = self.context.network("network", Outputs(outputs))
            return network
        return Head(self.context, self.critics.trunk.size, outputs)

    def choose(self, output: Tensor, greedy: bool) -> tuple[Tensor, Distribution | None]:
        """The action for the actor's output, and the distribution behind it if there is one."""
        raise NotImplementedError

    def trusted(self, q: Tensor) -> Tensor:
        """One value from all that the critics output, along the last axis: the lowest."""
        return q.amin(-1)

    def act(self, inputs: PolicyInput, greedy: bool) -> PolicyOutput:
        seen, trunk_memory = self.critics.read(inputs)
        output, actor_memory = self.actor(seen)
        action, distribution = self.choose(output, greedy)
        memory = None
        if inputs.memory is not None:
            of_critics = [c(seen, action)[1] for c in self.critics.each if c.memory_size]
            in_order = (trunk_memory, *of_critics, actor_memory)
            memory = torch.cat([own for own in in_order if own is not None], dim=-1)
        return PolicyOutput(
            self.spaces.actions.from_unit(action), memory, distribution=distribution
        )

    def explain(self, inputs: PolicyInput, output: PolicyOutput) -> Diagnostics:
        diagnostics, seen = super().explain(inputs, output), self.seen(inputs)
        action = self.spaces.actions.to_unit(output.action)
        diagnostics.value = self.trusted(self.critics.heads(seen, action))
        actor: Any = self.actor
        diagnostics.features = actor.features(seen)
        return diagnostics

    @torch.no_grad()
    def seen(self, inputs: PolicyInput) -> PolicyInput:
        """The actor's input. No gradient of the actor's reaches a shared trunk."""
        return self.critics.read(inputs)[0]

    def q(self, batch: ReplayBufferSamples) -> Tensor:
        q: Tensor = self.critics(batch.current, self.spaces.actions.to_unit(batch.action))
        return q

    def critic_loss(self, batch: ReplayBufferSamples, q: Tensor, target: Tensor) -> Tensor:
        """The sum of the critics' squared errors. `q` is `[member, time, batch, critic]`."""
        return (q - target.unsqueeze(-1)).square().sum(-1)

    def q_for_actor(self, seen: PolicyInput, action: Tensor, count: int | None = None) -> Tensor:
        """The critics' values of the actor's actions.

        A batch's own statistics would hide from the actor whatever all its actions have in common.
        """
        with running_statistics():
            return self.critics.heads(seen, action, count)
