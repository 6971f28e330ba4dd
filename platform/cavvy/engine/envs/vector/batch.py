"""Vector environments side by side, as one batch of tensors on the learner's device."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cavvy.contracts.agent import Padding
from cavvy.engine.envs.answers import require_categories
from cavvy.engine.envs.vector.arrays import Infos, as_tensor, kept, where
from cavvy.engine.envs.vector.casts import Acted, Observed
from cavvy.engine.envs.vector.conventions import Answer, Columns
from cavvy.engine.envs.vector.stacks import Stacks
from cavvy.engine.processes.watchdog import guarded
from cavvy.spaces import Observations, Spaces
from cavvy.stacked import State
from cavvy.stacked.rows import nest, section
from cavvy.stacked.transfers import upload


class Transition(NamedTuple):
    """One step of every row. The tensors are the caller's to keep."""

    seen: Columns
    first: Tensor
    is_reset: Tensor
    """Where the environment only began its next episode. Such a row is no step."""
    reward: Tensor
    score: Tensor
    terminated: Tensor
    truncated: Tensor
    following: Columns
    infos: Infos


class Vectors:
    """`instances` are of one size, and stand in for `Vector`s. The first `count` copies are used.

    `seen`, `first` and `infos` say what each row is about to act on.
    """

    def __init__(
        self,
        instances: Sequence[Any],
        spaces: Spaces,
        count: int,
        device: torch.device,
        frames: int = 1,
        padding: Padding | None = None,
        saves_episodes: bool = False,
    ) -> None:
        self._saves_episodes = saves_episodes
        self._instances, self._device = list(instances), device
        self._all, one = list(instances), instances[0]
        self._size, self._resets_late = one.count, one.resets_late
        self._takes_seeds: bool = one.has_independent_copies
        self.has_copies = False
        """Whether each member has an instance to itself."""
        self._observed, self._to_env = Observed(spaces), Acted(spaces, device)
        self._stacks = Stacks(one.observation_space, frames, padding, device)
        leaves = Observations(one.observation_space).leaves
        self._categories = [leaf for leaf in leaves if not (leaf.is_measurement or leaf.is_pixels)]
        self._use(range(count))
        self.seen: Columns = {}
        self.first = torch.ones(count, dtype=torch.bool, device=device)
        self._is_reset = ~self.first
        self._infos: list[Any] = [{}] * len(instances)

    @property
    def infos(self) -> Infos:
        return Infos(self._infos, self._size, self._rows)

    def resetting(self) -> frozenset[int]:
        """The rows whose next action will be ignored, as far as that is known without a wait."""
        is_known = self._resets_late and self._is_reset.is_cpu
        return frozenset(self._is_reset.numpy().nonzero()[0].tolist() if is_known else ())

    def groups(self) -> list[list[int]]:
        """The rows of each instance."""
        found: list[list[int]] = [[] for _ in self._instances]
        for row, copy in enumerate(self._rows):
            found[copy // self._size].append(row)
        return found

    def reset(self, seeds: dict[int, list[int]]) -> None:
        """Begin new episodes in some instances, given the seeds of their rows."""
        groups, infos = self.groups(), self._infos.copy()
        self.seen = {key: own.clone() for key, own in self.seen.items()}
        self.first, self._is_reset = self.first.clone(), self._is_reset.clone()
        for number, own in seeds.items():
            rows = slice(groups[number][0], groups[number][-1] + 1)
            places = [copy % self._size for copy in self._rows[rows]]
            each = dict(zip(places, own, strict=True))
            seed = [each.get(n, 0) for n in range(self._size)] if self._takes_seeds else own[0]
            with guarded("reset"):
                seen, info = self._instances[number].reset(seed=seed)
                fresh = {
                    k: upload(own, self._device)[places] for k, own in self._observed(seen).items()
                }
            for key, column in self._stacks.begun(fresh).items():
                self.seen.setdefault(key, column.new_zeros(len(self._rows), *column.shape[1:]))
                self.seen[key][rows] = column
            self.first[rows], self._is_reset[rows], infos[number] = True, False, kept(info)
        self._infos = infos

    def step(self, action: Tensor) -> Transition:
        """`action` is `[row, size]`, as a policy gave it."""
        action = self._to_env(action)
        if self._index is not None:
            blank = self._to_env.blank(len(self._instances) * self._size)
            action = blank.index_copy_(0, self._index, action)
        answers: list[Answer] = []
        with guarded("step", answers):
            for instance, own in zip(self._instances, action.split(self._size), strict=True):
                answers.append(instance.step(own))
            return self._transition(answers)

    def keep(self, rows: Sequence[int]) -> None:
        """Step only these from now on, as far as the instances allow."""
        copies = [self._rows[row] for row in rows]
        numbers = sorted({copy // self._size for copy in copies})
        self._instances = [self._instances[number] for number in numbers]
        self._infos = [self._infos[number] for number in numbers]
        self._use([numbers.index(c // self._size) * self._size + c % self._size for c in copies])
        self.seen = {key: own[list(rows)] for key, own in self.seen.items()}
        self.first, self._is_reset = self.first[list(rows)], self._is_reset[list(rows)]

    def each(self, method: str, slots: Sequence[int], *values: Sequence[Any]) -> list[Any]:
        """Call a method of each member's own instance, with the values of its first slot.

        A slot is a row as it was numbered before any `keep`.
        """
        return [
            getattr(self._all[slot // self._size], method)(*own)
            if self.has_copies and slot % self._size == 0
            else None
            for slot, *own in zip(slots, *values, strict=True)
        ]

    def state(self) -> State:
        """With a row for each row. Instances that belong to a member are saved through `each`."""
        if not (self._saves_episodes and self.seen):
            return {}
        state = nest("seen.", self.seen) | {"first": self.first, "is_reset": self._is_reset}
        if not self.has_copies:
            with guarded("state_dict"):
                own: Any = getattr(self._instances[0].env.env, "state_dict", dict)()
                rows = list(self._rows)
                state |= {f"simulator.{key}": as_tensor(own[key])[rows] for key in own}
        return state

    def restore(self, state: State) -> bool:
        """False if the episodes are lost."""
        state = {key: own.to(self._device, copy=True) for key, own in state.items()}
        saved = section("simulator.", state)
        if not (self._saves_episodes and state) or self.has_copies == bool(saved):
            return False
        if saved:
            self.reset({0: [0] * len(self._rows)})
            with guarded("load_state_dict"):
                whole = deepcopy(self._instances[0].env.env.state_dict())
                for key, own in whole.items():
                    tensor = as_tensor(own)
                    tensor[list(self._rows)] = saved[key].to(tensor.device)
                self._instances[0].env.env.load_state_dict(whole)
        self.seen = section("seen.", state)
        self.first, self._is_reset = state["first"], state["is_reset"]
        return True

    def _use(self, rows: Sequence[int]) -> None:
        self._rows = rows
        is_all = len(rows) == len(self._instances) * self._size
        self._index = None if is_all else torch.tensor(rows, device=self._device)

    def _transition(self, answers: list[Answer]) -> Transition:
        before, first, is_reset = self.seen, self.first, self._is_reset
        reward = score = self._join([own.reward for own in answers])
        if answers[0].score is not None:
            score = self._join([own.score for own in answers])
        terminated = self._join([own.terminated for own in answers])
        truncated = self._join([own.truncated for own in answers])
        ended = terminated | truncated
        new = self._columns([own.seen for own in answers], terminated)
        self.seen = following = self._stacks.continued(before, new)
        if self._resets_late:
            self.first, self._is_reset = is_reset, ended & ~is_reset
        else:
            self.first = ended
            final: Columns = {}
            if told := {key for own in answers for key in own.final} & new.keys():
                final = self._columns([own.seen | own.final for own in answers], ~truncated)
            # With no final observation, a time limit bootstraps from the state before it.
            last = before | self._stacks.continued(before, {key: final[key] for key in told})
            following = {key: where(ended, last[key], own) for key, own in following.items()}
        if self._stacks.keys:
            beginning = self._stacks.begun(new)
            self.seen = {k: where(self.first, beginning[k], own) for k, own in self.seen.items()}
        self._infos = [kept(own.info) for own in answers]
        flags = terminated, truncated
        return Transition(before, first, is_reset, reward, score, *flags, following, self.infos)

    def _columns(self, parts: list[Columns], unread: Tensor) -> Columns:
        """Categories are checked where that needs no wait, in the rows that a policy may read."""
        parts = [self._observed(own) for own in parts]
        found = {key: self._join([own[key] for own in parts]) for key in parts[0]}
        if self._categories and unread.is_cpu:
            raw = {leaf.key: found[leaf.key].numpy() for leaf in self._categories}
            require_categories(self._categories, raw, unread.numpy())
        return found

    def _join(self, parts: list[Any]) -> Tensor:
        whole = upload(torch.cat(parts), self._device)
        return whole if self._index is None else whole.index_select(0, self._index)
