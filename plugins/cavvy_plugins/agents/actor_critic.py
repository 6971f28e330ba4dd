"""A stochastic policy with a state-value critic."""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from cavvy.contracts import (
    Added,
    AgentSettings,
    Context,
    Outputs,
    PolicyInput,
    PolicyOutput,
    part,
    structural,
)
from cavvy.spaces import Distribution, Gaussian, Spaces, SquashedGaussian
from cavvy.stacked import MLP, Activation
from cavvy_plugins.agents.sde import StateDependentNoise

_LOG_STD_RANGE = (-20.0, 2.0)


class GaussianSettings(AgentSettings):
    log_std_init: float = structural(0.0, "The first log deviation of continuous actions.")
    scale_actions: Annotated[bool, Added(before=False)] = structural(
        True, "Learn continuous actions in units in which their bounds are -1 and 1."
    )


class ActorCriticSettings(GaussianSettings):
    network: str = part("network", "mlp", "The actor's network.")
    critic: str | None = part("network", None, "The critic's network.", like="network")
    share_trunk: bool = structural(False, "Give actor and critic one network with two heads.")
    actor_head: tuple[PositiveInt, ...] = structural(
        (), "With share_trunk, the width of each hidden layer that only the actor has."
    )
    critic_head: tuple[PositiveInt, ...] = structural(
        (), "With share_trunk, the width of each hidden layer that only the critic has."
    )
    head_activation: Activation = structural("tanh", "What follows each of those layers.")
    ortho_init: bool = structural(True, "Start from orthogonal weights and a near-uniform policy.")
    use_sde: bool = structural(
        False, "Explore with noise that is a function of the state, which moves more smoothly."
    )
    sde_sample_freq: int = structural(
        -1, "Steps between draws of that function. -1 draws once for each rollout.", ge=-1
    )
    state_dependent_std: bool = structural(
        False, "Let the actor's network give the deviation of continuous actions, beside the mean."
    )
    squash_output: bool = structural(
        False, "Press continuous actions into their bounds with a tanh, and do not clip them."
    )

    def refusal(self, spaces: Spaces) -> str | None:
        """Why these settings cannot work in `spaces`."""
        for name in ("use_sde", "state_dependent_std", "squash_output"):
            if getattr(self, name) and not spaces.actions.is_continuous:
                return f"needs continuous actions for {name}"
        if self.squash_output and not spaces.actions.is_bounded:
            return "needs finite bounds on its actions for squash_output"
        if self.use_sde and self.state_dependent_std:
            return "takes use_sde or state_dependent_std, since each sets the deviation"
        return None


class ActorCritic(nn.Module):
    """Two networks, or one with two heads. Without hidden layers, those are its last outputs.

    A `centralized` critic sees what the environment offers a critic. For PopArt, the value's last
    layer is that of `value_head`, whatever the network.
    """

    def __init__(self, context: Context, centralized: bool = False) -> None:
        super().__init__()
        settings, with_value_head = context.settings, context.settings.normalize_values == "popart"
        self._context, self._actions = context, context.spaces.actions
        members, logits = context.members, self._actions.logits
        self._shared, self._scales = settings.share_trunk, settings.scale_actions
        self._gaussian: Callable[[Tensor, Tensor], Distribution] = Gaussian
        if settings.squash_output:
            self._gaussian = self._actions.squashed
        elif self._scales:
            self._gaussian = self._actions.gaussian
        self._gives_std = settings.state_dependent_std
        self.is_centralized = centralized and context.spaces.critic is not None

        def gains(*values: float) -> tuple[float, ...] | None:
            return values if settings.ortho_init else None

        forks = self._shared and bool(
            settings.actor_head or settings.critic_head or with_value_head
        )
        heads = [0.01] * logits * (1 + self._gives_std) + [1.0] * (self._shared and not forks)
        self.head = self.neck = self.value_head = None
        self._uses_sde = settings.use_sde
        spread = [logits]
        if settings.use_sde or forks:
            self.actor = context.network("network", Outputs(None, gains=gains()))
            width, activation = self.actor.size, settings.head_activation
            if forks:
                sizes = [width, *settings.critic_head, 1]
                self.value_head = MLP(members, sizes, activation, gains=gains(1.0))
            if forks and settings.actor_head:
                sizes, width = [width, *settings.actor_head], settings.actor_head[-1]
                hidden = gains(*[2**0.5] * width)
                self.neck = MLP(members, sizes, activation, gains=hidden, activate_output=True)
            self.head = MLP(members, [width, len(heads)], gains=gains(*heads))
            if settings.use_sde:
                self.exploration = StateDependentNoise(context, width, settings.n_steps)
                spread = [width, logits]
        else:
            self.actor = context.network("network", Outputs(len(heads), gains=gains(*heads)))
        self.critic = None
        if not self._shared:
            wanted = (
                Outputs(None, gains=gains()) if with_value_head else Outputs(1, gains=gains(1.0))
            )
            self.critic = context.network("critic", replace(wanted, for_critic=self.is_centralized))
            if with_value_head:
                self.value_head = MLP(members, [self.critic.size, 1], gains=gains(1.0))
        self._with_value_head = with_value_head
        if self._actions.is_continuous and not self._gives_std:
            self.log_std = nn.Parameter(torch.full((len(members), *spread), settings.log_std_init))

    def act(self, inputs: PolicyInput, greedy: bool) -> PolicyOutput:
        distribution, _, features, memory = self._policy(inputs)
        if inputs.memory is not None and self.critic is not None and self.critic.memory_size:
            if self.is_centralized and inputs.critic_observation is None:  # Outside training.
                memory = _joined(memory, self.critic.recall(inputs).unsqueeze(1))
            else:
                memory = _joined(memory, self._criticize(inputs)[1])
        if greedy:
            action = distribution.mode()
        elif features is not None:
            offset = self.exploration(features, self.log_std)
            if isinstance(distribution, SquashedGaussian):
                action = distribution.squash(distribution.normal.mean + offset)
            else:
                radius = self._actions.scale_on(features.device)[1] if self._scales else 1.0
                action = distribution.mode() + radius * offset
        else:
            batch = inputs.first.shape[1:]
            action = distribution.sample(self._actions.noise(self._context.members, "act", *batch))
        return PolicyOutput(action, memory, distribution=distribution)

    def forward(
        self, inputs: PolicyInput, action: Tensor | None = None
    ) -> tuple[Distribution, Tensor, Tensor | None]:
        """The policy, the value `[member, time, batch]`, and the memory after the last time."""
        distribution, value, _, memory = self._policy(inputs)
        if self.critic is not None:
            value, critic_memory = self._criticize(inputs)
            memory = _joined(memory, critic_memory)
        assert value is not None
        return distribution, value, memory

    def value(self, inputs: PolicyInput) -> Tensor:
        return self.forward(inputs)[1] if self._shared else self._criticize(inputs)[0]

    def features(self, inputs: PolicyInput) -> Tensor | None:
        features: Tensor | None = self.actor.features(inputs)
        return features

    def _criticize(self, inputs: PolicyInput) -> tuple[Tensor, Tensor | None]:
        critic: Any = self.critic
        output, memory = critic(inputs.for_critic() if self.is_centralized else inputs)
        if self._with_value_head and self.value_head is not None:
            output = self.value_head(output)
        return output.squeeze(-1), memory

    def _policy(
        self, inputs: PolicyInput
    ) -> tuple[Distribution, Tensor | None, Tensor | None, Tensor | None]:
        output, memory = self.actor(inputs)
        features = value = None
        if self.head is not None:
            if self._shared and self.value_head is not None:
                value = self.value_head(output).squeeze(-1)
            if self.neck is not None:
                output = self.neck(output)
            features, output = output.detach() if self._uses_sde else None, self.head(output)
        if self._shared and value is None:
            output, value = output[..., :-1], output[..., -1]
        if not self._actions.is_continuous:
            return self._actions.categorical(output, inputs.mask), value, None, memory
        if self._gives_std:
            mean, change = output.chunk(2, dim=-1)
            log_std = self._context.settings.log_std_init + change.clamp(*_LOG_STD_RANGE)
            return self._gaussian(mean, log_std), value, None, memory
        log_std = self.log_std.unsqueeze(1)
        if features is None:
            return self._gaussian(output, log_std.unsqueeze(1)), value, None, memory
        variance = features.square() @ (2 * log_std).exp()
        return self._gaussian(output, 0.5 * (variance + 1e-6).log()), value, features, memory


def _joined(first: Tensor | None, second: Tensor | None) -> Tensor | None:
    if first is None or second is None:
        return second if first is None else first
    return torch.cat([first, second], dim=-1)
