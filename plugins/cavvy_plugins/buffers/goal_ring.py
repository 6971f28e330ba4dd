"""A ring that knows where each episode ends, and can be read as if steps had had other goals."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cavvy.contracts import Steps
from cavvy.stacked import State, is_plain, pack, unpack
from cavvy_plugins.buffers.columns import LEAF, Columns, spread
from cavvy_plugins.buffers.goals import ACHIEVED, DESIRED, judge
from cavvy_plugins.buffers.stacked_ring import StackedRing

_JUDGED = {"reward", "terminated", "ended"}


class GoalRing(StackedRing):
    """It also keeps each step's info, and its `age`: how many steps its episode had before it."""

    def clear(self) -> None:
        super().clear()
        self._greatest_age = 0
        self._infos = np.empty((self._members, 0), object)
        self._new_goals: tuple[Tensor, Tensor] | None = None

    def add_infos(self, infos: Sequence[Sequence[dict[str, Any]]]) -> None:
        """Those of the newest rows. Only plain data is kept, since a checkpoint must hold it."""
        for row, own in enumerate(infos, start=self._written - len(infos)):
            plain = [{key: v for key, v in info.items() if is_plain([key, v])} for info in own]
            start = row % self._rows * self.width
            self._infos[:, start : start + self.width] = np.reshape(plain, (self._members, -1))  # type: ignore[arg-type]

    def state(self) -> State:
        return super().state() | {"infos": pack(self._infos[:, : self.used].tolist())}

    def restore(self, state: State) -> None:
        super().restore(state)
        if self._written:
            self._greatest_age = int(self._records["age"][:, : self.used].max())
            self._infos[:, : self.used] = unpack(state["infos"])

    def episode_around(self, ranks: Tensor) -> tuple[Tensor, Tensor]:
        """How many held steps of its episode come before each step, and how many after it."""
        (age,) = self.read(self.slots(ranks), "age")
        after = torch.zeros_like(ranks)
        for bit in reversed(range(self._greatest_age.bit_length())):  # A binary search.
            further = after + 2**bit
            there = ranks + further * self.width
            (then,) = self.read(self.slots(there.clamp(max=len(self) - 1)), "age")
            after = further.where((there < len(self)) & (then == age + further), after)
        return (ranks // self.width).minimum(age), after

    def achieved(self, slots: Tensor) -> Tensor:
        """The goal that each step reached."""
        return self.next_observation(slots)[LEAF + ACHIEVED]

    @contextmanager
    def pursuing(self, goal: Tensor, chosen: Tensor) -> Iterator[None]:
        """Inside, each `chosen` column of a batch, `[member, 1, batch]`, has had its `goal`."""
        self._new_goals = goal, chosen
        try:
            yield
        finally:
            self._new_goals = None

    def observation(self, slots: Tensor) -> Columns:
        return self._relabelled(super().observation(slots))

    def next_observation(self, slots: Tensor) -> Columns:
        return self._relabelled(super().next_observation(slots))

    def read(self, slots: Tensor, *names: str) -> list[Tensor]:
        if self._new_goals is None or _JUDGED.isdisjoint(names):
            return super().read(slots, *names)
        reward, terminated, ended, valid = super().read(
            slots, "reward", "terminated", "ended", "valid"
        )
        reward, terminated = self._judged(slots, self._new_goals[1] & valid, reward, terminated)
        new = {"reward": reward, "terminated": terminated, "ended": ended | terminated}
        return [new[name] if name in new else self.read_team(slots, name)[0] for name in names]

    def _judged(self, slots: Tensor, chosen: Tensor, *stored: Tensor) -> list[Tensor]:
        """The `stored` rewards and terminations, with the environment's where steps are chosen."""
        assert self._context.ask_env is not None
        seen = self.next_observation(slots)
        fields = slots, chosen, seen[LEAF + ACHIEVED], seen[LEAF + DESIRED], *stored
        places, asked, achieved, desired, *results = (own.cpu().numpy() for own in fields)
        for member, rows in enumerate(asked):
            if rows.any():
                infos = [dict(own or ()) for own in self._infos[member, places[member, rows]]]
                steps = achieved[member, rows], desired[member, rows], np.array(infos)
                answers = self._context.ask_env(member, partial(judge, *steps))
                for result, answer in zip(results, answers, strict=True):
                    if answer is not None:
                        result[member, rows] = answer
        return [torch.from_numpy(own).to(self._device) for own in results]

    def _relabelled(self, seen: Columns) -> Columns:
        if self._new_goals is None:
            return seen
        (goal, chosen), real = self._new_goals, seen[LEAF + DESIRED]
        return seen | {LEAF + DESIRED: goal.to(real.dtype).where(spread(chosen, goal), real)}

    def _append(self, steps: Steps, more: Columns | None = None) -> None:
        time = torch.arange(steps.valid.shape[1], device=self._device).view(1, -1, 1)
        began = torch.zeros_like(steps.valid[:, :1], dtype=torch.int64)
        if self._written:
            began = -1 - self._row(self._records["age"], self._written - 1).unsqueeze(1)
        age = time - time.where(steps.first | ~steps.valid, began).cummax(1).values
        self._greatest_age = max(self._greatest_age, int(age.max()))
        super()._append(steps, {"age": age})

    def _allocate(self, rows: int) -> None:
        super()._allocate(rows)
        earlier, self._infos = self._infos, np.empty((self._members, self._room), object)
        self._infos[:, : earlier.shape[1]] = earlier
