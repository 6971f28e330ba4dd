"""Buffers keep raw steps, and hand them to an agent as it should see them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from torch import Tensor

from cavvy.contracts.component import Component
from cavvy.contracts.records.step_sampler import StepSampler
from cavvy.contracts.records.steps import PolicyInput, Steps

Tree = TypeVar("Tree")


class Buffer(Component):
    """Implement `RolloutBuffer` or `ReplayBuffer`. `self.context.view` converts what is read."""

    asks_envs: ClassVar[bool] = False
    """Whether it calls `context.ask_env`, and so cannot do without environments."""
    wants_infos: bool = False

    def add(self, steps: Steps) -> None:
        """Take in one collection of raw steps."""
        raise NotImplementedError

    def add_infos(self, infos: Sequence[Sequence[dict[str, Any]]]) -> None:
        """If it `wants_infos`: those of the steps just added, by time and then by environment.

        Environments are numbered across members.
        """

    def clear(self) -> None:
        """Forget every step."""
        raise NotImplementedError

    def latest_episodes(self, member: int, count: int) -> list[Steps]:
        """Up to `count` whole episodes, oldest first, raw and with time as their only axis."""
        raise NotImplementedError


class RolloutBuffer(Buffer):
    """For on-policy agents: only steps that the present policy took."""

    def rollout(self, *, raw_observations: bool = False) -> Steps:
        """The latest collection, `[member, time, environment]`.

        An agent asks for `raw_observations` of pictures, which encoding makes four times as large.
        """
        raise NotImplementedError

    def epochs(
        self, data: Tree, valid: Tensor, count: int, sampler: StepSampler
    ) -> Iterator[list[tuple[Tree, Tensor]]]:
        """Shuffle tensors `[member, time, environment, ...]` into minibatches, `count` times."""
        return sampler.epochs(self.members, data, valid, count)


@dataclass(kw_only=True)
class Batch:
    """Sequences drawn from replay, `[member, time, batch]`. Without memory, time has length 1."""

    current: PolicyInput
    action: Tensor
    valid: Tensor
    """False for padding, burn-in and inactive agents. In a batch of whole teams it is the team's,
    as `discount` is, and `current.active` and `following.active` say who is there."""
    reward: Tensor
    """The discounted sum of up to n rewards."""
    discount: Tensor
    """What the bootstrap is worth: gamma to the power of the steps summed, or 0 on termination."""
    following: PolicyInput
    """The next states to bootstrap from. Evaluate all of them, and hand the values to `target`."""
    ahead: Tensor | None = None
    """For each step, the time in `following` that it bootstraps from, if not its own."""
    weight: Tensor | None = None
    """Importance weights, where sampling is not uniform."""
    index: Tensor | None = None
    """Where the buffer keeps each sequence, for `prioritize`."""

    def target(self, following_value: Tensor) -> Tensor:
        """The n-step target of each step, given the value of each state in `following`.

        The values may have a last axis, of quantiles for example, which the target then has too.
        """

        def spread(own: Tensor) -> Tensor:
            return own if own.dim() == following_value.dim() else own.unsqueeze(-1)

        if self.ahead is not None:
            ahead = spread(self.ahead).expand(*self.ahead.shape, *following_value.shape[3:])
            following_value = following_value.gather(1, ahead)
        return spread(self.reward) + spread(self.discount) * following_value


class ReplayBuffer(Buffer):
    """For off-policy agents: steps from any earlier policy."""

    can_be_shared: ClassVar[bool] = False
    """Whether it honours `context.shared_buffer`, and implements `newest` and `absorb`."""
    keeps_teams: ClassVar[bool] = False
    """Whether it honours `context.whole_teams`."""

    def __len__(self) -> int:
        """How many steps each member holds."""
        raise NotImplementedError

    def sample(self, batch_size: int) -> Batch:
        """Draw about `batch_size` steps for each member, as sequences if they carry memory."""
        raise NotImplementedError

    def batches(self, batch_size: int, count: int) -> Iterator[Batch]:
        """A round's samples in turn. Override this where drawing several at once is cheaper."""
        return (self.sample(batch_size) for _ in range(count))

    def newest(self, times: int) -> Steps:
        """A shared buffer's latest raw steps, `[1, time, member * environment]`."""
        raise NotImplementedError

    def absorb(self, foreign: Sequence[Steps]) -> None:
        """Add what other cohorts' buffers gave as their `newest`."""
        raise NotImplementedError

    def prioritize(self, batch: Batch, error: Tensor) -> None:
        """Take note of each step's temporal-difference error."""
