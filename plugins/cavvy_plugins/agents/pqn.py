"""PQN (Gallici et al., 2025): Q(lambda) on fresh rollouts, with no replay and no target network."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import torch
from torch import Tensor

from cavvy.contracts import (
    Context,
    PolicyInput,
    RolloutBuffer,
    Schedule,
    Steps,
    StepSampler,
    part,
    per_member,
    structural,
)
from cavvy.stacked import batch_statistics, graphed, masked_mean, tree_map
from cavvy_plugins.agents.on_policy import Metrics, generalized_advantage
from cavvy_plugins.agents.q_network import QLearning, QLearningSettings


class PQNSettings(QLearningSettings):
    search: ClassVar = QLearningSettings.search | {"q_lambda": "uniform:0.3:0.95"}

    n_envs: int = structural(4, "Environments that each member steps side by side.", ge=1)
    n_steps: int = structural(128, "Steps in each environment between updates.", ge=1)
    batch_size: int = structural(128, "Steps in a minibatch.", ge=1)
    n_epochs: int = structural(4, "Passes over each rollout.", ge=1)
    learning_rate: Schedule = per_member(2.5e-4, "Adam's step size.", ge=0)
    q_lambda: float = per_member(
        0.65, "Trades one-step targets (0) against the returns that followed (1).", ge=0, le=1
    )
    max_grad_norm: float = per_member(10.0, "Longer gradients are scaled down to this.", gt=0)
    sequence_length: int | None = structural(
        16,
        "With a recurrent network, how many steps back a gradient reaches. null is all of n_steps.",
        ge=1,
    )
    network: str = part(
        "network",
        "mlp",
        "The Q-network. Its layer normalisation does the work of a target network.",
        settings={"hidden": (120, 84)},
        for_any={"activation": "relu", "norm": "layer"},
    )
    explorer: str | None = part(
        "explorer",
        "epsilon",
        "Changes the actions taken in training.",
        settings={"exploration_fraction": 0.5},
    )
    buffer: str = part("buffer", "rollout", "Holds the latest collection.", needs=RolloutBuffer)


@dataclass
class QSamples:
    """Steps `[member, time, batch]`, with what their Q-values should be."""

    inputs: PolicyInput
    action: Tensor
    target: Tensor


class PQN(QLearning):
    """Q-learning from many environments' latest steps, kept stable by layer normalisation."""

    Settings = PQNSettings
    settings: PQNSettings
    explores_in_rollouts = True

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._update = graphed(self.members, self.gradient_step)

    @classmethod
    def optimizer_steps(cls, settings: Any, steps: int) -> float:
        rollout = settings.n_steps * settings.n_envs
        return float(steps * settings.n_epochs / min(rollout, settings.batch_size))

    @property
    def steps_per_update(self) -> int:
        return self.settings.n_steps

    def target(self, steps: Steps, next_value: Tensor) -> Tensor:
        """Peng's Q(lambda): the lambda-return, with each state's best Q as its value."""
        value = next_value.roll(1, 1)  # It is wrong only where no step leads on, and cancels there.
        gamma, q_lambda = self.values.gamma, self.values.q_lambda
        return value + generalized_advantage(steps, value, next_value, gamma, q_lambda)

    def loss(self, batch: QSamples) -> Tensor:
        """Each sample's squared error."""
        q = self.q_values(self.network(batch.inputs)[0]).gather(-1, batch.action).squeeze(-1)
        self.log("q", q)
        return (q - batch.target).square()

    def gradient_step(self, batch: QSamples, valid: Tensor) -> Metrics:
        with self.logs() as terms, batch_statistics(valid):
            self.log("loss", loss := self.loss(batch))
        self.optimizer.backward(masked_mean(loss, valid))
        self.optimizer.step(self.values.learning_rate, self.values.max_grad_norm)
        return {name: masked_mean(own, valid).flatten() for name, own in terms.items()}

    def learn(self, buffer: RolloutBuffer) -> Metrics:
        """Observations stay raw until a batch needs them, since pictures grow when encoded."""
        settings, steps = self.settings, buffer.rollout(raw_observations=True)
        target = self.target(steps, self._next_values(steps))
        length = 1 if steps.memory is None else settings.sequence_length
        samples = QSamples(steps.policy_input(), steps.action, target)
        sampler = StepSampler(size=settings.batch_size, length=length)
        history = [
            self._update(replace(batch, inputs=self._encoded(batch.inputs)), valid)
            for epoch in buffer.epochs(samples, steps.valid, settings.n_epochs, sampler)
            for batch, valid in epoch
        ]
        return {name: torch.stack([own[name] for own in history]).mean(0) for name in history[0]}

    @torch.no_grad()
    def _next_values(self, steps: Steps) -> Tensor:
        """Each step carries its memory, so all can be valued side by side, a batch at a time."""
        self.eval()
        flat, values = tree_map(lambda field: field.flatten(1, 2).unsqueeze(1), steps), []
        for start in range(0, flat.valid.shape[2], size := self.settings.batch_size):
            some = tree_map(lambda field, start=start: field[:, :, start : start + size], flat)
            memory = None
            if some.memory is not None:
                memory = self.network(self._encoded(some.policy_input()))[1]
            following = replace(some.next_input(memory), mask=some.next_mask)
            values.append(self.bootstrap(self._encoded(following)))
        self.train()
        return torch.cat(values, dim=2).view_as(steps.reward).where(steps.valid, 0.0)

    def _encoded(self, inputs: PolicyInput) -> PolicyInput:
        seen = self.context.view.observation(inputs.observation)
        return replace(inputs, observation=seen, critic_observation=None)
