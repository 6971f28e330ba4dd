"""Steps from vector environments. They stay tensors, and the books are done once, afterwards."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cavvy.contracts import PolicyInput, Steps
from cavvy.engine.collecting.source import NO_LEGAL_ACTION, Rules, Source
from cavvy.engine.collection import Collection
from cavvy.engine.envs.vector.batch import Transition, Vectors
from cavvy.engine.envs.vector.conventions import LEGAL, Columns
from cavvy.engine.episodes import Ledger, SeedOf
from cavvy.spaces import Spaces
from cavvy.stacked import State, surely_none, tree_map
from cavvy.stacked.rows import nest, section
from cavvy.stacked.transfers import upload


class VectorEpisodes(Ledger):
    """A copy cannot be reset alone, so a row that needs a new episode is `waiting`.

    It waits until its whole instance does, or in training until its next episode comes by itself.
    So episodes that `are_assigned` are played in rounds, and a short one gives no row more turns.
    """

    def __init__(
        self,
        vectors: Vectors,
        spaces: Spaces,
        shape: tuple[int, int],
        seed_of: SeedOf,
        begins: bool,
        are_assigned: bool,
    ) -> None:
        super().__init__(spaces, shape, seed_of)
        self.vectors, self.are_assigned = vectors, are_assigned
        self.waiting = np.zeros(len(self.slots), bool)
        if begins:
            self.begin_next(range(len(self.slots)))

    def reset_waiting(self) -> None:
        if not (self.waiting & self.live).any() and self.vectors.seen:
            return
        seeds, is_new = {}, not self.vectors.seen
        for number, rows in enumerate(self.vectors.groups()):
            live = self.live[rows]
            if is_new or (live.any() and self.waiting[rows][live].all()):
                seeds[number] = [
                    self._seed_of(self.slots[r], int(self._numbers[r])) or 0 for r in rows
                ]
                self.waiting[rows] = False
        self.vectors.reset(seeds)

    def go_on(self, rows: list[int]) -> None:
        """After these have ended their episodes."""
        if self.are_assigned:
            self.begin_next(rows)
        else:
            self._numbers[rows] += 1
            self.returns[rows] = self.lengths[rows] = 0

    def move_to(self, environments: Any) -> None:
        self.vectors = environments
        self.vectors.keep(self.slots)

    def state(self) -> State:
        arrays = {"numbers": self._numbers, "returns": self.returns, "lengths": self.lengths}
        arrays |= {"live": self.live, "waiting": self.waiting}
        state = {name: torch.from_numpy(array) for name, array in arrays.items()}
        state |= nest("vectors.", self.vectors.state())
        return {name: own.cpu().unflatten(0, self.shape) for name, own in state.items()}

    def replay(self, state: State, may_step: bool = True) -> list[int]:
        """From the environments' saved state, if that is enough."""
        saved = {name: own.flatten(0, 1).clone() for name, own in state.items()}
        self._numbers = saved["numbers"].numpy()
        self._set_live(saved["live"].numpy())
        if not self.vectors.restore(section("vectors.", saved)):
            lost: list[int] = self.live.nonzero()[0].tolist()
            return lost
        self.returns, self.lengths = saved["returns"].numpy(), saved["lengths"].numpy()
        self.waiting = saved["waiting"].numpy()
        return []

    def _begin(self, rows: list[int], seeds: list[int]) -> None:
        self.waiting[rows] = True

    def _keep(self, rows: NDArray[Any]) -> None:
        self.waiting = self.waiting[rows]
        self.vectors.keep(rows.tolist())


class TensorSource(Source):
    """It looks at the device once for each collection, and then only at rewards and flags."""

    def __init__(self, episodes: VectorEpisodes, device: torch.device, rules: Rules) -> None:
        super().__init__(episodes, device, rules)
        self._episodes = episodes

    def begin(self, collection: Collection) -> None:
        episodes, self.collection = self._episodes, collection
        self._rows: list[tuple[Transition, Tensor]] = []
        episodes.reset_waiting()
        self._playing = torch.from_numpy(episodes.live & ~episodes.waiting)

    def inputs(self) -> PolicyInput:
        vectors, (members, envs) = self._episodes.vectors, self._episodes.shape
        seen = {
            key: own.view(members, 1, envs, *own.shape[1:]) for key, own in vectors.seen.items()
        }
        mask = seen.pop(LEGAL, None)
        return PolicyInput(
            **self._fields(seen),
            first=vectors.first.view(members, 1, envs),
            mask=None if mask is None else mask | self._stuck(mask).unsqueeze(-1),
            infos=vectors.infos,
            idle=self._episodes.idle | vectors.resetting(),
        )

    def step(self, time: int, action: Tensor) -> None:
        action = action.flatten(0, 2).clone()
        self._rows.append((self._episodes.vectors.step(action), action))

    def is_idle(self) -> bool:
        latest = self._rows[-1][0]
        if not latest.terminated.is_cpu:
            return False
        self._playing &= ~(latest.terminated | latest.truncated)
        return surely_none(self._playing)

    def record(self, memory: Tensor | None) -> Steps:
        (transitions, actions), self._rows = zip(*self._rows, strict=True), []
        *fields, infos = zip(*transitions, strict=True)
        whole: Any = [
            tree_map(lambda *each: self._over_time(each), *own) for own in (*fields, actions)
        ]
        seen, first, is_reset, reward, score, terminated, truncated, following, action = whole
        problems = dict(self._problems(seen, action, reward, following, terminated | truncated))
        flags = [first, is_reset, terminated | truncated, *problems.values()]
        looked = torch.stack([score.double(), *flags]).transpose(1, 2).flatten(2).cpu().numpy()
        valid, capped = self._do_books(looked[0], looked[1:] != 0, list(problems), infos)
        if looked[4:].any():
            seen, following, action, memory = tree_map(_finite, (seen, following, action, memory))
        valid_here = self._uploaded(valid)
        reward = reward.where(valid_here, 0.0)
        if self._rules.keeps_infos:
            self.collection.rewards = reward.double()
        truncated = truncated | self._uploaded(capped) if capped.any() else truncated
        masks = [own.pop(LEGAL, None) for own in (seen, following)]
        masks = [None if own is None else own | self._stuck(own).unsqueeze(-1) for own in masks]
        return Steps(
            **self._fields(seen),
            **self._fields(following, "next_"),
            first=first,
            mask=masks[0],
            next_mask=masks[1],
            memory=memory,
            action=action,
            reward=reward.float(),
            terminated=terminated & valid_here,
            truncated=truncated & valid_here,
            valid=valid_here,
        )

    def _do_books(
        self, scores: NDArray[Any], flags: NDArray[Any], problems: list[str], infos: Sequence[Any]
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """Go through arrays `[time, row]`. Returns which were steps, and which were capped."""
        episodes, cap, (first, is_reset, ended, *faults) = self._episodes, self._rules.cap, flags
        valid, capped, has_faults = np.zeros_like(first), np.zeros_like(first), flags[3:].any()
        for time, info in enumerate(infos):
            if not episodes.are_assigned:
                episodes.waiting &= ~first[time]
            counts = ~(episodes.waiting | is_reset[time])
            for problem, bad in zip(problems, faults, strict=True) if has_faults else ():
                self._fail(time, bad[time] & counts, problem)
            valid[time] = counts = counts & episodes.live
            np.add(episodes.returns, scores[time], out=episodes.returns, where=counts)
            episodes.lengths += counts
            info.ended = ended[time]
            if cap:
                capped[time] = counts & ~ended[time] & (episodes.lengths >= cap)
            if self._notes_infos:
                self._note([info[row] if own else {} for row, own in enumerate(counts.tolist())])
            if rows := (counts & (ended[time] | capped[time])).nonzero()[0].tolist():
                self._note_endings(time, rows, capped[time], info)
                episodes.go_on(rows)
        return valid, capped

    def _problems(
        self, seen: Columns, action: Tensor, reward: Tensor, following: Columns, ended: Tensor
    ) -> Iterator[tuple[str, Tensor]]:
        """Each with the steps that have it. A cause comes before what it leads to."""
        named = [(name, [seen[key], following[key]]) for key, name in self._floats.items()]
        named += [
            ("the reward", [reward]),
            *[("the action", [action])] * action.is_floating_point(),
        ]
        for name, tensors in named:
            if not (reward.is_cpu and math.isfinite(sum(own.sum() for own in tensors))):
                finite = [own.isfinite().view(*ended.shape, -1).all(-1) for own in tensors]
                yield f"{name} was NaN or infinite", ~(finite[0] & finite[-1])
        if LEGAL in seen:
            yield NO_LEGAL_ACTION, self._stuck(seen[LEGAL])

    def _stuck(self, mask: Tensor) -> Tensor:
        each = [own.any(-1) for own in mask.split(self._actions.choices, dim=-1)]
        return ~torch.stack(each).all(0)

    def _over_time(self, tensors: Sequence[Tensor]) -> Tensor:
        """A sequence of `[member * env, ...]` as `[member, time, env, ...]`."""
        stacked = torch.unflatten(torch.stack(list(tensors)), 1, self._episodes.shape)
        return stacked.transpose(0, 1).contiguous()

    def _uploaded(self, flags: NDArray[Any]) -> Tensor:
        own = flags.reshape(len(flags), *self._episodes.shape).swapaxes(0, 1)
        return upload(torch.from_numpy(np.ascontiguousarray(own)), self._device)


def _finite(tensor: Tensor) -> Tensor:
    return tensor.nan_to_num(0, 0, 0) if tensor.is_floating_point() else tensor
