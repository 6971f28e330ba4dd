"""Where a replay buffer keeps its steps."""

from typing import Any

import torch
from torch import Tensor

from cavvy.contracts import Context, Steps
from cavvy.stacked import State, give_up, move, reserve, tree_map
from cavvy_plugins.buffers.columns import LEAF, Columns, choose, gather, join, split, spread, under
from cavvy_plugins.buffers.final_observations import FinalObservations
from cavvy_plugins.buffers.fit import require_fit

FLAGS = ("first", "valid", "terminated", "truncated")
_STORED = "sights."  # The prefix of the observations in a checkpoint.
_BOOKKEEPING_BYTES = 17  # A reward, five flags and the number of a final observation.


class Ring:
    """The latest raw steps of each member, with every observation stored once.

    The observation that followed a step is in the next row, unless the step ended an episode and
    so has one of the `FinalObservations`. So that the newest step has a next row too, one row is
    always spare.
    """

    def __init__(self, context: Context, capacity: int) -> None:
        self._context = context
        # Shared, it is one member's ring whose rows hold every member's environments.
        self._members = 1 if context.shared_buffer else len(context.members)
        self._device = context.members.device
        self.width = context.n_envs * len(context.members) // self._members
        """How many slots make a row."""
        self._rows = max(capacity * context.spaces.n_agents // self.width, 1) + 1
        self.size = self._rows * self.width
        """How many slots there are."""
        self.clear()
        leaves = context.spaces.observations.allocate(1, 1)
        self._final_bytes = sum(own.nbytes for own in leaves.values())
        observation = self._kept({LEAF + key: own for key, own in leaves.items()})
        action = context.spaces.actions.size * context.spaces.actions.dtype.itemsize
        step_bytes = sum(own.nbytes for own in observation.values()) + action + _BOOKKEEPING_BYTES
        self._check_fit(self._planned_rows(0), step_bytes)

    def clear(self) -> None:
        self._written = 0
        self._room = 0
        self._observations: Columns = {}
        self._records: Columns = {}
        self._final_observations = FinalObservations(self._members, self.size, self._device)
        self._member = torch.arange(self._members, device=self._device).view(-1, 1, 1)

    def __len__(self) -> int:
        return min(self._written, self._rows - 1) * self.width

    @property
    def oldest(self) -> int:
        """The slot of the oldest step."""
        return (self._written * self.width - len(self)) % self.size

    @property
    def used(self) -> int:
        """How many slots have ever held a step."""
        return min(self._written * self.width, self.size)

    @property
    def has_memory(self) -> bool:
        return "memory" in self._records

    def slots(self, ranks: Tensor) -> Tensor:
        """Where steps are, given their ranks by age. The oldest step has rank 0."""
        return (ranks + self.oldest) % self.size if self.oldest else ranks

    def interrupt(self) -> None:
        """End every episode here, because the next steps come from other environments."""
        self._truncate_newest(torch.tensor(True, device=self._device))

    def add(self, steps: Steps) -> None:
        length, start = steps.valid.shape[1], 0
        while start < length:
            count = min(length - start, self._rows - self._written % self._rows, self._rows - 1)
            self._append(steps if count == length else _times(steps, start, count))
            start += count

    def read(self, slots: Tensor, *names: str) -> list[Tensor]:
        """The named fields of the steps in `slots`, `[member, time, batch]`."""
        places = slots.add(self._member, alpha=self._room)
        return [gather(self._records[name], places) for name in names]

    read_team = read
    """The same, but where an environment has several agents the flags stay the episode's."""

    def observation(self, slots: Tensor) -> Columns:
        """What was seen before each step."""
        places = slots.add(self._member, alpha=self._room)
        return {name: gather(column, places) for name, column in self._observations.items()}

    def next_observation(self, slots: Tensor) -> Columns:
        """What was seen after each step."""
        ended, number = self.read_team(slots, "ended", "final")
        final = self._final_observations.read(number)
        return choose(ended, final, self.observation((slots + self.width) % self.size))

    def steps(self, slots: Tensor) -> Steps:
        """The whole raw record of each step."""
        names = ["action", "reward", *FLAGS, *["memory"] * self.has_memory]
        fields = split(self.observation(slots)) | dict(
            zip(names, self.read(slots, *names), strict=True)
        )
        following = split(self.next_observation(slots))
        whole: dict[str, Any] = fields | {f"next_{name}": own for name, own in following.items()}
        return Steps(**whole)

    def state(self) -> State:
        seen = min(self.used + self.width, self.size)
        return {
            "written": torch.full((self._members,), self._written),
            **{_STORED + name: column[:, :seen] for name, column in self._observations.items()},
            **{f"records.{name}": column[:, : self.used] for name, column in self._records.items()},
            **self._final_observations.state(),
        }

    def restore(self, state: State) -> None:
        self.clear()
        self._written = int(state["written"][0])
        if not self._written:
            return
        self._observations, self._records = under(_STORED, state), under("records.", state)
        self._final_observations.restore(state)
        self._allocate(self._planned_rows(self._written))

    def _append(self, steps: Steps, more: Columns | None = None) -> None:
        """Write steps that fit between the newest row and the end of the ring, and `more` flags."""
        count = steps.valid.shape[1]
        ended, truncated = steps.ended, steps.truncated
        eventful = bool((ended | steps.first | ~steps.valid).any())
        if eventful:
            steps = _blank_invalid(steps)
            broken = steps.first | ~steps.valid
            truncated = steps.truncated.clone()
            truncated[:, :-1] |= broken[:, 1:] & (steps.valid & ~steps.ended)[:, :-1]
            ended = steps.terminated | truncated
        observations = join(steps.observation, steps.mask, steps.critic_observation, steps.active)
        following = join(
            steps.next_observation,
            steps.next_mask,
            steps.next_critic_observation,
            steps.next_active,
        )
        records = {name: getattr(steps, name) for name in ("action", "reward", *FLAGS)}
        records |= {"truncated": truncated, "ended": ended, **(more or {})}
        if steps.memory is not None and steps.memory.shape[-1]:
            records["memory"] = steps.memory
        records = {name: column.flatten(1, 2) for name, column in records.items()}
        records["final"] = self._final_observations.count.expand(-1, count * self.width)

        self._make_room(observations, following, records)
        if eventful:
            self._truncate_newest(broken[:, 0])
            records["final"] = self._keep_final(records["ended"], following)
        start = self._written % self._rows * self.width
        stop = start + count * self.width
        for store, columns in (
            (self._observations, self._kept(observations)),
            (self._records, records),
        ):
            for name, column in columns.items():
                store[name][:, start:stop] = column
        self._written += count
        for name, column in following.items():
            self._newest(name).copy_(column[:, -self.width :])

    def _newest(self, name: str) -> Tensor:
        """What has been seen after the newest steps."""
        return self._row(self._observations[name], self._written)

    def _kept(self, observations: dict[str, Any]) -> dict[str, Any]:
        """The part of each column that a slot holds."""
        return observations

    def _row(self, column: Tensor, row: int) -> Tensor:
        return column.narrow(1, row % self._rows * self.width, self.width)

    def _truncate_newest(self, broken: Tensor) -> None:
        """End the episodes that the next steps do not go on with, as after a lossy resume."""
        if not self._written:
            return
        row = {name: self._row(column, self._written - 1) for name, column in self._records.items()}
        cut = broken & row["valid"] & ~row["ended"]
        if cut.any():
            seen = {name: self._newest(name) for name in self._observations}
            row["final"].copy_(self._keep_final(cut, seen).where(cut, row["final"]))
            row["truncated"] |= cut
            row["ended"] |= cut

    def _keep_final(self, ended: Tensor, observations: Columns) -> Tensor:
        first_needed = self._final_observations.count
        if self._written:
            oldest = self._row(self._records["final"], self.oldest // self.width)
            first_needed = oldest.amin(1, keepdim=True)
        return self._final_observations.keep(ended, observations, first_needed)

    def _make_room(self, observations: Columns, following: Columns, records: Columns) -> None:
        count = records["valid"].shape[1] // self.width
        if not self._written:
            self._observations = {
                name: column[:, :0] for name, column in self._kept(observations).items()
            }
            self._records = {name: column[:, :0] for name, column in records.items()}
            self._final_observations.begin(observations)
        if self._room < min(self._written + count + 1, self._rows) * self.width:
            self._allocate(self._planned_rows(self._written + self._written // 2 + count, count))

    def _planned_rows(self, at_least: int, overshoot: int = 0) -> int:
        """A run that is shorter than the ring needs only part of it, until it is extended."""
        total = None if self._context.shared_buffer else self._context.progress.total
        envs = self.width // self._context.spaces.n_agents
        planned = self._rows if total is None else -(-total // envs) + overshoot
        return min(max(planned, at_least) + 1, self._rows)

    def _allocate(self, rows: int) -> None:
        """Move into `rows` rows. Unused ones take no memory."""
        self._check_fit(rows, self._step_bytes())
        is_growing, self._room = bool(self._room), rows * self.width
        for store in (self._observations, self._records):
            for name, old in store.items():
                new = reserve((self._members, self._room, *old.shape[2:]), old.dtype, self._device)
                store[name] = move(give_up(old) if is_growing else old, new)

    def _step_bytes(self) -> int:
        columns = [*self._observations.values(), *self._records.values()]
        return sum(column.shape[2:].numel() * column.element_size() for column in columns)

    def _check_fit(self, rows: int, step_bytes: int) -> None:
        step_bytes += self._final_bytes // self._context.episode_steps
        steps = (rows - 1) * self.width
        require_fit(steps, step_bytes, self._members, self._context.neighbours, self._device)


def _times(steps: Steps, start: int, count: int) -> Steps:
    return tree_map(lambda tensor: tensor.narrow(1, start, count), steps)


def _blank_invalid(steps: Steps) -> Steps:
    """Zeros in place of invalid steps, whose NaNs would pass through any mask into a gradient."""
    if steps.valid.all():
        return steps
    return tree_map(lambda tensor: tensor.masked_fill(spread(~steps.valid, tensor), 0), steps)
