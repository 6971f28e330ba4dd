"""What the agents that learn from replay share: when to update, and on which batches."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import torch
from pydantic import PositiveInt, WrapValidator
from torch import Tensor

from cavvy import InputError
from cavvy.contracts import (
    Added,
    Agent,
    AgentSettings,
    Batch,
    Context,
    ReplayBuffer,
    Schedule,
    Steps,
    part,
    per_member,
    structural,
)
from cavvy.stacked import Counter, Optimizer, batch_statistics, graphed, weighted_sum

Metrics = dict[str, Tensor]
Update = tuple[Metrics, list[Tensor]]
"""The metrics of an optimiser step, and each batch's temporal-difference errors."""

TRAIN_FREQ = (
    "Steps in each environment between rounds of updates, or whole episodes: `[1,episode]`."
)


def _read_train_freq(value: Any, check: Callable[[Any], Any]) -> Any:
    if isinstance(value, list | tuple) and len(value) == 2 and value[1] == "step":
        value = value[0]
    try:
        return check(value)
    except ValueError:
        raise ValueError(
            f"should be a number of steps from 1 up, or episodes as in [1,episode], not {value!r}"
        ) from None


TrainFreq = Annotated[
    PositiveInt | tuple[PositiveInt, Literal["episode"]], WrapValidator(_read_train_freq)
]


class OffPolicySettings(AgentSettings):
    learning_rate: Schedule = per_member(1e-3, "Every optimiser's step size.", ge=0)
    learning_starts: int = structural(100, "Steps that fill the buffer before learning.", ge=0)
    random_warm_up: Annotated[bool, Added(before=True)] = structural(
        True, "Take those steps at random, and not with the policy. With start_from it is false."
    )
    batch_size: int = structural(256, "Steps drawn from replay for each gradient.", ge=1)
    train_freq: TrainFreq = structural(1, TRAIN_FREQ)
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


@dataclass(kw_only=True)
class ReplayBufferSamples(Batch):
    """A batch, as a loss gets it."""

    share: Tensor
    """Each step's weight in the mean of one optimiser step. It is 0 where a step is not valid."""
    noise: dict[str, Tensor]
    """What the agent's `noise` drew for it."""

    @property
    def weighted_share(self) -> Tensor:
        """`share` with importance weights, for a loss."""
        return self.share if self.weight is None else self.share * self.weight


class OffPolicy(Agent):
    """Subclasses supply `act`, `q`, `target`, `critic_loss` and `gradient_step`.

    Each loss gives a value for each sample, `[member, time, batch]`.
    """

    settings: OffPolicySettings

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._update = graphed(self.members, self.gradient_step)
        if self.trains_alone(self.settings):
            self.round_steps, self.round_episodes = Counter(self.members), Counter(self.members)

    @classmethod
    def trains_alone(cls, settings: Any) -> bool:
        return isinstance(settings.train_freq, tuple)

    @classmethod
    def optimizer_steps(cls, settings: Any, steps: int) -> float:
        steps = max(0, steps - settings.learning_starts)
        if settings.gradient_steps == -1 or cls.trains_alone(settings):
            return steps
        return float(steps / (settings.train_freq * settings.n_envs) * settings.gradient_steps)

    @property
    def steps_per_update(self) -> int:
        return 1 if isinstance(self.settings.train_freq, tuple) else self.settings.train_freq

    @property
    def random_steps(self) -> int:
        return self.settings.learning_starts if self.settings.random_warm_up else 0

    def q(self, batch: ReplayBufferSamples) -> Tensor:
        """The Q-value of each step's action. Several critics add a last axis."""
        raise NotImplementedError

    def target(self, batch: ReplayBufferSamples) -> Tensor:
        """What each step's Q-value should be. It runs without gradients."""
        raise NotImplementedError

    def q_and_target(self, batch: ReplayBufferSamples) -> tuple[Tensor, Tensor]:
        """Override this where one pass should give both."""
        with torch.no_grad():
            target = self.target(batch)
        return self.q(batch), target

    def critic_loss(self, batch: ReplayBufferSamples, q: Tensor, target: Tensor) -> Tensor:
        raise NotImplementedError

    def td_error(self, q: Tensor, target: Tensor) -> Tensor:
        """How wrong each step's Q-value is, `[member, time, batch]`, for prioritised replay."""
        return q - target if q.dim() == target.dim() else (q - target.unsqueeze(-1)).abs().mean(-1)

    def noise(self, batch: Batch) -> dict[str, Tensor]:
        """The noise that the losses will need for this batch."""
        return {}

    def gradient_step(self, batches: list[ReplayBufferSamples], due: bool) -> Update:
        """Take one step with each optimiser. The delayed parts of an update run only if `due`."""
        raise NotImplementedError

    def count_update(self) -> bool:
        """Count a gradient step, and say whether its delayed parts are due."""
        return True

    def take_step(self, batches: list[ReplayBufferSamples]) -> Update:
        """Run `gradient_step`, which may be compiled. Whatever Python must decide, it does here."""
        return self._update(batches, self.count_update())

    def collected(self, steps: Steps) -> None:
        if not self.trains_alone(self.settings):
            return
        if len(self.members) > 1:
            message = "Stacked members update together, so they need train_freq in steps."
            raise InputError(message, "settings.train_freq")
        ended = steps.ended & steps.valid if steps.episode_over is None else steps.episode_over
        self.round_steps.value += self.settings.n_envs
        self.round_episodes.value += int(ended.sum()) // self.spaces.n_agents

    def end_round(self) -> int:
        """How many steps the round collected, or 0 if it still waits for episodes to end."""
        if isinstance(frequency := self.settings.train_freq, int):
            return frequency * self.settings.n_envs
        if self.round_episodes.value < frequency[0]:
            return 0
        steps, self.round_steps.value, self.round_episodes.value = self.round_steps.value, 0, 0
        return steps

    def learn(self, buffer: ReplayBuffer) -> Metrics:
        settings, collected = self.settings, self.end_round()
        count = collected if settings.gradient_steps == -1 else settings.gradient_steps
        if self.progress.steps <= settings.learning_starts or not (collected and count):
            return {}
        group = count if settings.accumulate_gradients else 1
        drawn, history = buffer.batches(settings.batch_size, count), defaultdict(list)
        for _ in range(count // group):
            batches = [self.samples(next(drawn), group) for _ in range(group)]
            metrics, errors = self.take_step(batches)
            for batch, error in zip(batches, errors, strict=True):
                buffer.prioritize(batch, error)
            for name, value in metrics.items():
                history[name].append(value)
        return {
            name: values[0] if len(values) == 1 else torch.stack(values).mean(0)
            for name, values in history.items()
        }

    def samples(self, batch: Batch, batches: int = 1) -> ReplayBufferSamples:
        """Prepare one of `batches` that make an optimiser step together."""
        share = batch.valid / batch.valid.sum((1, 2), keepdim=True).clamp_(min=1)
        share = share / batches if batches > 1 else share
        return ReplayBufferSamples(**vars(batch), share=share, noise=self.noise(batch))

    def update_critics(
        self, name: str, optimizer: Optimizer, batches: list[ReplayBufferSamples]
    ) -> Update:
        """Step against `critic_loss`, and log it under `name`."""

        def loss(batch: ReplayBufferSamples) -> tuple[Tensor, Tensor]:
            q, target = self.q_and_target(batch)
            error = self.td_error(q.detach(), target)
            return self.critic_loss(batch, q, target), error

        return self.descend(name, optimizer, loss, batches)

    def descend(
        self,
        name: str,
        optimizer: Optimizer,
        loss: Callable[[ReplayBufferSamples], tuple[Tensor, Tensor]],
        batches: list[ReplayBufferSamples],
    ) -> Update:
        """Step against the mean of a loss, which gives each sample's loss and a by-product.

        Returns the means of the loss, under `name`, and of what it logged, and the by-products.
        """
        metrics: Metrics = {}
        products = []
        for batch in batches:
            with self.logs() as terms, batch_statistics(batch.valid):
                each, product = loss(batch)
                self.log(name, each)
            optimizer.backward(total := weighted_sum(each, batch.weighted_share))
            for key, values in terms.items():
                mean = total.detach() if key == name else weighted_sum(values, batch.share)
                metrics[key] = metrics[key] + mean if key in metrics else mean
            products.append(product.detach())
        limit = None if self.settings.max_grad_norm is None else self.values.max_grad_norm
        optimizer.step(self.values.learning_rate, limit)
        return metrics, products
