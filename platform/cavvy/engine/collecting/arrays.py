"""Steps from environments that give NumPy arrays, and reset when they are told to."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cavvy.contracts import Outcome, PolicyInput, Steps
from cavvy.engine.collecting.source import NO_LEGAL_ACTION, Rules, Source
from cavvy.engine.collection import Collection
from cavvy.engine.envs.answers import CRITIC
from cavvy.engine.episodes import Episodes
from cavvy.stacked.transfers import upload

Arrays = dict[str, NDArray[Any]]


class Row(NamedTuple):
    """One time of a collection."""

    observation: Arrays
    first: NDArray[Any]
    mask: NDArray[Any] | None
    action: NDArray[Any]
    outcome: Outcome
    live: NDArray[Any]


class ArraySource(Source):
    """Each observation goes to a GPU once. The record is made of what is there already."""

    def __init__(self, episodes: Episodes, device: torch.device, rules: Rules) -> None:
        super().__init__(episodes, device, rules)
        self._episodes, self._on_cpu = episodes, device.type == "cpu"
        self._seen_keys = [*self._keys, *(CRITIC + key for key in self._critic_keys)]
        self._uploaded: dict[int, tuple[NDArray[Any], Tensor]] = {}

    def begin(self, collection: Collection) -> None:
        self.collection, self._rows, episodes = collection, list[Row](), self._episodes
        self._check(0, episodes.observation, episodes.mask, episodes.live)

    def inputs(self) -> PolicyInput:
        episodes, self._firsts = self._episodes, self._first()
        return PolicyInput(
            **self._fields({key: self._now(episodes.observation[key]) for key in self._seen_keys}),
            first=self._now(self._firsts),
            mask=None if episodes.mask is None else self._now(episodes.mask),
            infos=episodes.infos,
            idle=episodes.idle,
        )

    def step(self, time: int, action: Tensor) -> None:
        episodes, chosen = self._episodes, self._as_array(action)
        observation, mask = episodes.observation, episodes.mask
        if self._actions.is_continuous:
            self._check_finite(time, "the action", chosen)
        outcome = episodes.step(chosen)
        self._check_finite(time, "the reward", outcome.reward)
        capped, ended = None, outcome.terminated | outcome.truncated
        if self._rules.cap:
            capped = (episodes.lengths >= self._rules.cap) & ~ended & episodes.live
            outcome.truncated, ended = outcome.truncated | capped, ended | capped
        self._check(time, outcome.observation, outcome.mask, ~ended)
        self._rows.append(Row(observation, self._firsts, mask, chosen, outcome, episodes.live))
        if self._notes_infos:
            self._note(outcome.infos)
        if np.count_nonzero(ended):
            rows = (ended & episodes.live).nonzero()[0].tolist()
            self._note_endings(time, rows, capped, outcome.infos)
            episodes.begin_next(rows)
            self._check(time, episodes.observation, episodes.mask, episodes.live)

    def is_idle(self) -> bool:
        return self._episodes.all_idle

    def record(self, memory: Tensor | None) -> Steps:
        before, firsts, masks, actions, outcomes, live = zip(*self._rows, strict=True)
        stack, masked = self._over_time, masks[0] is not None
        seen = {key: stack([own[key] for own in before]) for key in self._seen_keys}
        steps = Steps(
            **self._fields(seen),
            **self._fields({key: self._following(key, own) for key, own in seen.items()}, "next_"),
            first=stack(firsts),
            mask=stack(masks) if masked else None,
            next_mask=stack([outcome.mask for outcome in outcomes]) if masked else None,
            memory=memory,
            action=stack(actions),
            **self._results(before, outcomes, live),
        )
        if self._rules.keeps_infos:
            self.collection.rewards = stack([self._rewards(outcome) for outcome in outcomes])
        if self._uploaded:
            latest = [id(own) for own in self._episodes.observation.values()]
            self._uploaded = {key: own for key, own in self._uploaded.items() if key in latest}
        self._rows = []
        self._episodes.forget_old_actions()
        return steps

    def _results(
        self, before: Sequence[Arrays], outcomes: Sequence[Outcome], live: Sequence[Any]
    ) -> dict[str, Any]:
        stack = self._over_time
        return {
            "reward": stack([outcome.reward for outcome in outcomes], np.float32),
            "terminated": stack([outcome.terminated for outcome in outcomes]),
            "truncated": stack([outcome.truncated for outcome in outcomes]),
            "valid": stack(live),
        }

    def _first(self) -> NDArray[Any]:
        first: NDArray[Any] = self._episodes.lengths == 0
        return first

    def _rewards(self, outcome: Outcome) -> NDArray[Any]:
        return outcome.reward

    def _check(
        self, time: int, observation: Arrays, mask: NDArray[Any] | None, must_act: NDArray[Any]
    ) -> None:
        for key, name in self._floats.items():
            self._check_finite(time, name, observation[key])
        if mask is not None:
            offsets = np.cumsum((0, *self._actions.choices[:-1]))
            stuck: Any = ~np.logical_or.reduceat(mask, offsets, axis=-1).all(axis=-1)
            self._fail(time, self._cannot_act(observation, stuck) & must_act, NO_LEGAL_ACTION)
            mask[stuck] = True

    def _cannot_act(self, observation: Arrays, stuck: NDArray[Any]) -> NDArray[Any]:
        return stuck

    def _check_finite(self, time: int, name: str, array: NDArray[Any]) -> None:
        # Python sums a few numbers sooner than NumPy sets a reduction up.
        if not math.isfinite(sum(array.ravel().tolist()) if array.size <= 64 else array.sum()):
            bad = ~np.isfinite(array).reshape(len(array), -1).all(axis=1)
            self._fail(time, bad, f"{name} was NaN or infinite")
            array[bad] = 0

    def _as_array(self, action: Tensor) -> NDArray[Any]:
        array: NDArray[Any] = (action if self._on_cpu else action.cpu()).numpy()
        return array.reshape(len(self._episodes.live), -1).copy()

    def _now(self, array: NDArray[Any]) -> Tensor:
        """`[member * env, ...]` as `[member, 1, env, ...]`."""
        members, envs = self._episodes.shape
        tensor = self._folded(torch.from_numpy(array.reshape(members, 1, envs, *array.shape[1:])))
        if self._on_cpu:
            return tensor
        if id(array) not in self._uploaded:
            self._uploaded[id(array)] = array, upload(tensor, self._device)
        return self._uploaded[id(array)][1]

    def _over_time(self, arrays: Sequence[Any], dtype: Any = None) -> Tensor:
        """A sequence of `[member * env, ...]` as `[member, time, env, ...]`."""
        if self._uploaded and not dtype and all(id(own) in self._uploaded for own in arrays):
            return torch.cat([self._uploaded[id(own)][1] for own in arrays], dim=1)
        stacked = np.array(arrays, dtype)
        stacked = stacked.reshape(len(arrays), *self._episodes.shape, *stacked.shape[2:])
        tensor = self._folded(torch.from_numpy(np.ascontiguousarray(stacked.swapaxes(0, 1))))
        return tensor if self._on_cpu else upload(tensor, self._device)

    def _following(self, key: str, seen: Tensor) -> Tensor:
        """What followed a step is what the next one saw, unless an episode ended there."""
        outcomes = [row.outcome for row in self._rows]
        if self._on_cpu:
            return self._over_time([outcome.observation[key] for outcome in outcomes])
        following = torch.cat([seen[:, 1:], self._now(self._episodes.observation[key])], dim=1)
        times, rows = np.nonzero([own.terminated | own.truncated for own in outcomes])
        if len(rows):
            finals = [outcomes[t].observation[key][row] for t, row in zip(times, rows, strict=True)]
            members, envs = self._episodes.shape
            places = (rows // envs * len(outcomes) + times) * envs + rows % envs
            index, values = (
                upload(torch.from_numpy(np.array(x)), self._device) for x in (places, finals)
            )
            following.view(members * len(outcomes) * envs, *values.shape[1:]).index_copy_(
                0, index, values
            )
        return following

    def _folded(self, tensor: Tensor) -> Tensor:
        return tensor
