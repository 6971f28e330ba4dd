"""A stochastic policy with a state-value critic."""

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
from cavvy.spaces import Distribution, Gaussian
from cavvy.stacked import MLP, Activation, Counter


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


class ActorCritic(nn.Module):
    """Two networks, or one with two heads. Without hidden layers, those are its last outputs.

    A `centralized` critic sees what the environment offers a critic. `with_value_head` makes the
    value's last layer that of `value_head`, whatever the network.
    """

    def __init__(
        self,
        context: Context,
        steps_per_update: int,
        centralized: bool = False,
        with_value_head: bool = False,
    ) -> None:
        super().__init__()
        settings: ActorCriticSettings = context.settings
        self._context, self._actions = context, context.spaces.actions
        members, logits = context.members, self._actions.logits
        self._shared, self._scales = settings.share_trunk, settings.scale_actions
        self._gaussian = self._actions.gaussian if self._scales else Gaussian
        self._centralized = centralized and context.spaces.critic is not None

        def gains(*values: float) -> tuple[float, ...] | None:
            return values if settings.ortho_init else None

        forks = self._shared and bool(
            settings.actor_head or settings.critic_head or with_value_head
        )
        heads = [0.01] * logits + [1.0] * (self._shared and not forks)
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
                self.exploration = StateDependentNoise(context, width, steps_per_update)
                spread = [width, logits]
        else:
            self.actor = context.network("network", Outputs(len(heads), gains=gains(*heads)))
        self.critic = None
        if not self._shared:
            wanted = (
                Outputs(None, gains=gains()) if with_value_head else Outputs(1, gains=gains(1.0))
            )
            self.critic = context.network("critic", replace(wanted, for_critic=self._centralized))
            if with_value_head:
                self.value_head = MLP(members, [self.critic.size, 1], gains=gains(1.0))
        self._with_value_head = with_value_head
        if self._actions.is_continuous:
            self.log_std = nn.Parameter(torch.full((len(members), *spread), settings.log_std_init))

    def act(self, inputs: PolicyInput, greedy: bool) -> PolicyOutput:
        distribution, _, features, memory = self._policy(inputs)
        if inputs.memory is not None and self.critic is not None and self.critic.memory_size:
            if self._centralized and inputs.critic_observation is None:  # Outside training.
                memory = _joined(memory, self.critic.recall(inputs).unsqueeze(1))
            else:
                memory = _joined(memory, self._criticize(inputs)[1])
        if greedy:
            action = distribution.mode()
        elif features is not None:
            radius = self._actions.scale_on(features.device)[1] if self._scales else 1.0
            action = distribution.mode() + radius * self.exploration(features, self.log_std)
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
        return self.actor.features(inputs)

    def _criticize(self, inputs: PolicyInput) -> tuple[Tensor, Tensor | None]:
        critic: Any = self.critic
        output, memory = critic(inputs.for_critic() if self._centralized else inputs)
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
        log_std = self.log_std.unsqueeze(1)
        if features is None:
            return self._gaussian(output, log_std.unsqueeze(1)), value, None, memory
        variance = features.square() @ (2 * log_std).exp()
        return self._gaussian(output, 0.5 * (variance + 1e-6).log()), value, features, memory


class StateDependentNoise(nn.Module):
    """Raffin's gSDE: the features times a random matrix, which each environment keeps a while."""

    def __init__(self, context: Context, features: int, steps_per_update: int) -> None:
        super().__init__()
        self._members = context.members
        self._shape = (features, context.spaces.actions.size)
        self._rollout = steps_per_update
        frequency = context.settings.sde_sample_freq
        self._period = frequency if frequency > 0 else steps_per_update
        self.calls = Counter(context.members)
        # Drawn anew at the start of each rollout, so a checkpoint need not hold it.
        self._noise: Tensor | None = None

    def forward(self, features: Tensor, log_std: Tensor) -> Tensor:
        envs = features.shape[2]
        due = self.calls.value % self._rollout % self._period == 0
        if self._noise is None or due or self._noise.shape[2] != envs:
            self._noise = self._members.normal("sde", 1, envs, *self._shape)
        self.calls.value += 1
        matrices = self._noise * log_std.exp()[:, None, None]
        return (features.unsqueeze(-1) * matrices).sum(-2)


def _joined(first: Tensor | None, second: Tensor | None) -> Tensor | None:
    if first is None or second is None:
        return second if first is None else first
    return torch.cat([first, second], dim=-1)
