"""What the agents that learn from replay share: when to update, and on which batches."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import torch
from torch import Tensor

from cavvy.contracts import (
    Added,
    Agent,
    AgentSettings,
    Batch,
    ReplayBuffer,
    Schedule,
    part,
    per_member,
    structural,
)
from cavvy.stacked import Optimizer

Metrics = dict[str, Tensor]
Update = tuple[list[Tensor], Metrics]
"""Each batch's temporal-difference errors, and the metrics of an optimiser step."""


class OffPolicySettings(AgentSettings):
    learning_rate: Schedule = per_member(1e-3, "Every optimiser's step size.", ge=0)
    learning_starts: int = structural(100, "Steps that fill the buffer before learning.", ge=0)
    random_warm_up: Annotated[bool, Added(before=True)] = structural(
        True, "Take those steps at random, and not with the policy. With start_from it is false."
    )
    batch_size: int = structural(256, "Steps drawn from replay for each gradient.", ge=1)
    train_freq: int = structural(1, "Steps in each environment between rounds of updates.", ge=1)
    gradient_steps: int = structural(
        1, "Batches in a round. -1 is one for each step that the round collected.", ge=-1
    )
    accumulate_gradients: bool = structural(
        False, "Take one optimiser step a round, on the mean gradient of its batches."
    )
    max_grad_norm: float | None = per_member(
        None, "Longer gradients are scaled down to this.", gt=0
    )
    buffer: str = part("buffer", "replay", "Holds the steps to learn from.", needs=ReplayBuffer)

    def for_trained_start(self) -> dict[str, Any]:
        return {"random_warm_up": False}


@dataclass
class Lesson:
    """A batch with all else that its losses need, so that they draw no noise themselves."""

    batch: Batch
    share: Tensor
    """Each step's weight in the loss of one optimiser step. It is 0 where a step is not valid."""
    noise: tuple[Tensor, ...]

    def mean(self, values: Tensor) -> Tensor:
        """This batch's part of each member's mean: `[member, time, batch]` to `[member]`."""
        return (values * self.share).sum((1, 2))


class OffPolicy(Agent):
    """Subclasses supply `act` and `update`."""

    settings: OffPolicySettings

    @property
    def steps_per_update(self) -> int:
        return self.settings.train_freq

    @property
    def random_steps(self) -> int:
        return self.settings.learning_starts if self.settings.random_warm_up else 0

    def learn(self, buffer: ReplayBuffer) -> Metrics:
        settings = self.settings
        count = settings.gradient_steps
        if count == -1:
            count = settings.train_freq * settings.n_envs
        if self.progress.steps <= settings.learning_starts or not count:
            return {}
        group = count if settings.accumulate_gradients else 1
        batches, history = buffer.batches(settings.batch_size, count), defaultdict(list)
        for _ in range(count // group):
            lessons = [self.lesson(next(batches), group) for _ in range(group)]
            errors, metrics = self.update(lessons)
            for lesson, error in zip(lessons, errors, strict=True):
                buffer.prioritize(lesson.batch, error)
            for name, value in metrics.items():
                history[name].append(value)
        return {
            name: values[0] if len(values) == 1 else torch.stack(values).mean(0)
            for name, values in history.items()
        }

    def lesson(self, batch: Batch, batches: int = 1) -> Lesson:
        """Prepare one of `batches` that make an optimiser step together."""
        share = batch.valid / batch.valid.sum((1, 2), keepdim=True).clamp_(min=1)
        if batch.weight is not None:
            share *= batch.weight
        return Lesson(batch, share / batches if batches > 1 else share, self.noise(batch))

    def noise(self, batch: Batch) -> tuple[Tensor, ...]:
        """The noise that the losses will need for this batch."""
        return ()

    def update(self, lessons: list[Lesson]) -> Update:
        """Take one step with each optimiser."""
        raise NotImplementedError

    def descend(
        self,
        optimizer: Optimizer,
        loss: Callable[[Lesson], tuple[Tensor, Tensor]],
        lessons: Sequence[Lesson],
    ) -> tuple[Tensor, list[Tensor]]:
        """Step against the sum of the lessons' losses.

        `loss` gives each member's loss and a by-product. Returns their sum and the by-products.
        """
        losses, products = [], []
        for lesson in lessons:
            value, product = loss(lesson)
            optimizer.backward(value)
            losses.append(value.detach())
            products.append(product.detach())
        limit = None if self.settings.max_grad_norm is None else self.values.max_grad_norm
        optimizer.step(self.values.learning_rate, limit)
        return sum(losses[1:], losses[0]), products
