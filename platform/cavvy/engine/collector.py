"""The collector: the only code that lets a policy act in environments."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cavvy.contracts import Outcome, PolicyInput, PolicyOutput, Steps
from cavvy.engine.collection import Collection, Fault, FinishedEpisode, blames_environment
from cavvy.engine.episodes import Episodes


class Collector:
    """Turns a policy and running episodes into step records.

    A member that meets a NaN, or has no legal action, gets a fault. Its environments then idle, as
    do those that have played all their episodes, and an idle step is not `valid`. With
    `outlasts_faults`, a fault of an environment stops only that one.
    """

    def __init__(
        self,
        episodes: Episodes,
        device: torch.device,
        memory_size: int,
        cap: int | None = None,
        info_keys: Sequence[str] = (),
        keeps_infos: bool = False,
        outlasts_faults: bool = False,
    ) -> None:
        self.episodes = episodes
        self._device = device
        self._on_cpu = device.type == "cpu"
        self._cap, self._outlasts_faults = cap, outlasts_faults
        self._info_keys, self._keeps_infos = info_keys, keeps_infos
        self._actions = episodes.spaces.actions
        leaves = episodes.spaces.observations.leaves
        self._floats = {
            leaf.key: f"the observation's '{leaf.key}'" if leaf.path else "the observation"
            for leaf in leaves
            if leaf.dtype.kind == "f"
        }
        self._width = episodes.shape[1] * episodes.spaces.n_agents
        self.memory: Tensor | None = None
        if memory_size:
            self.memory = torch.zeros(episodes.shape[0], 1, self._width, memory_size, device=device)

    @torch.no_grad()
    def collect(
        self, act: Callable[[PolicyInput], PolicyOutput], length: int, until_idle: bool = False
    ) -> Collection:
        """Take `length` steps in every environment, or with `until_idle` fewer if all are done."""
        episodes, collection = self.episodes, Collection()
        rows, memories = [], []
        self._check(collection, 0, episodes.observation, episodes.mask, episodes.live)
        for time in range(length):
            observation, mask, first = episodes.observation, episodes.mask, self._first()
            starts = self._now(first)
            if self.memory is not None:
                self.memory = self.memory.where(~starts.unsqueeze(-1), 0.0)
                memories.append(self.memory)
            output = act(self._inputs(starts))
            self.memory = output.memory
            action = self._as_array(output.action)
            if self._actions.is_continuous:
                self._check_finite(collection, time, "the action", action)
            outcome = episodes.step(action)
            self._check_finite(collection, time, "the reward", outcome.reward)
            capped = None
            ended = outcome.terminated | outcome.truncated
            if self._cap:
                capped = (episodes.lengths >= self._cap) & ~ended & episodes.live
                outcome.truncated, ended = outcome.truncated | capped, ended | capped
            self._check(collection, time, outcome.observation, outcome.mask, ~ended)
            rows.append((observation, first, mask, action, outcome, episodes.live))
            if self._info_keys or self._keeps_infos:
                self._note(collection, outcome.infos)
            if np.count_nonzero(ended):
                self._finish(collection, time, ended & episodes.live, capped, outcome.infos)
            if until_idle and episodes.all_idle:
                break
        collection.steps = self._record(rows, memories)
        if self._keeps_infos:
            collection.rewards = self._over_time([self._rewards(row[4]) for row in rows])
        episodes.forget_old_actions()
        return collection

    def _first(self) -> NDArray[Any]:
        first: NDArray[Any] = self.episodes.lengths == 0
        return first

    def _inputs(self, starts: Tensor) -> PolicyInput:
        episodes = self.episodes
        return PolicyInput(
            observation={key: self._now(array) for key, array in episodes.observation.items()},
            first=starts,
            mask=None if episodes.mask is None else self._now(episodes.mask),
            memory=self.memory,
            infos=episodes.infos,
            idle=episodes.idle,
        )

    def _note(self, collection: Collection, infos: list[dict[str, Any]]) -> None:
        for key in self._info_keys:
            collection.infos += [
                (row // self._width, key, info[key])
                for row, info in enumerate(infos)
                if key in info
            ]
        if self._keeps_infos:
            collection.all_infos.append([_kept(info) for info in infos])

    def _rewards(self, outcome: Outcome) -> NDArray[Any]:
        return outcome.reward

    def _returns(self, row: int) -> tuple[float, dict[int, float]]:
        return float(self.episodes.returns[row]), {}

    def _finish(
        self,
        collection: Collection,
        time: int,
        ended: NDArray[Any],
        capped: NDArray[Any] | None,
        infos: list[dict[str, Any]],
    ) -> None:
        episodes = self.episodes
        rows = ended.nonzero()[0].tolist()
        for row in rows:
            member, env = divmod(row, episodes.shape[1])
            (total, each), length = self._returns(row), int(episodes.lengths[row])
            was_capped = capped is not None and bool(capped[row])
            ending = FinishedEpisode(
                member, env, time, total, length, was_capped, dict(infos[row]), each
            )
            collection.endings.append(ending)
        episodes.begin_next(rows)
        self._check(collection, time, episodes.observation, episodes.mask, episodes.live)

    def _check(
        self,
        collection: Collection,
        time: int,
        observation: dict[str, NDArray[Any]],
        mask: NDArray[Any] | None,
        must_act: NDArray[Any],
    ) -> None:
        for key, name in self._floats.items():
            self._check_finite(collection, time, name, observation[key])
        if mask is not None:
            offsets = np.cumsum((0, *self._actions.choices[:-1]))
            stuck: Any = ~np.logical_or.reduceat(mask, offsets, axis=-1).all(axis=-1)
            bad = self._cannot_act(observation, stuck) & must_act
            self._fail(collection, time, bad, "the action mask left no legal action")
            mask[stuck] = True

    def _cannot_act(self, observation: dict[str, Any], stuck: NDArray[Any]) -> NDArray[Any]:
        return stuck

    def _check_finite(
        self, collection: Collection, time: int, name: str, array: NDArray[Any]
    ) -> None:
        # Python sums a few numbers sooner than NumPy sets a reduction up.
        if not math.isfinite(sum(array.ravel().tolist()) if array.size <= 64 else array.sum()):
            bad = ~np.isfinite(array).reshape(len(array), -1).all(axis=1)
            self._fail(collection, time, bad, f"{name} was NaN or infinite")
            array[bad] = 0

    def _fail(self, collection: Collection, time: int, bad: NDArray[Any], problem: str) -> None:
        for row in (bad & self.episodes.live).nonzero()[0].tolist():
            member, env = divmod(row, self.episodes.shape[1])
            if self._outlasts_faults and blames_environment(problem):
                collection.lost.append((member, Fault(env, time, problem)))
                self.episodes.stop(slice(row, row + 1))
            else:
                collection.faults.setdefault(member, Fault(env, time, problem))
                self.episodes.stop_member(member)

    def _as_array(self, action: Tensor) -> NDArray[Any]:
        members, envs = self.episodes.shape[0], self._width
        expected = (members, 1, envs, self._actions.size)
        if action.shape != expected or action.dtype != self._actions.dtype:
            raise ValueError(
                f"actions should be {self._actions.dtype} of shape {expected}, "
                f"not {action.dtype} of shape {tuple(action.shape)}"
            )
        array: NDArray[Any] = (action if self._on_cpu else action.cpu()).numpy()
        return array.reshape(members * envs, -1).copy()

    def _now(self, array: NDArray[Any]) -> Tensor:
        """`[member * env, ...]` as `[member, 1, env, ...]`."""
        members, envs = self.episodes.shape
        tensor = torch.from_numpy(array.reshape(members, 1, envs, *array.shape[1:]))
        return tensor if self._on_cpu else tensor.to(self._device)

    def _over_time(self, arrays: Sequence[Any], dtype: Any = None) -> Tensor:
        """A sequence of `[member * env, ...]` as `[member, time, env, ...]`."""
        stacked = np.array(arrays, dtype)
        stacked = stacked.reshape(len(arrays), *self.episodes.shape, *stacked.shape[2:])
        tensor = torch.from_numpy(np.ascontiguousarray(stacked.swapaxes(0, 1)))
        return tensor if self._on_cpu else tensor.to(self._device)

    def _record(self, rows: list[tuple[Any, ...]], memories: list[Tensor]) -> Steps:
        observations, firsts, masks, actions, outcomes, valid = zip(*rows, strict=True)
        stack, masked = self._over_time, masks[0] is not None
        return Steps(
            observation={key: stack([o[key] for o in observations]) for key in observations[0]},
            first=stack(firsts),
            mask=stack(masks) if masked else None,
            memory=torch.cat(memories, dim=1) if memories else None,
            action=stack(actions),
            reward=stack([outcome.reward for outcome in outcomes], np.float32),
            next_observation={
                key: stack([outcome.observation[key] for outcome in outcomes])
                for key in observations[0]
            },
            terminated=stack([outcome.terminated for outcome in outcomes]),
            truncated=stack([outcome.truncated for outcome in outcomes]),
            valid=stack(valid),
            next_mask=stack([outcome.mask for outcome in outcomes]) if masked else None,
        )


def _kept(info: dict[str, Any]) -> dict[str, Any]:
    """A copy, since an environment may reuse its dictionary and arrays, without Cavvy's keys."""
    return {
        key: value.copy() if isinstance(value, np.ndarray) else value
        for key, value in info.items()
        if not str(key).startswith("cavvy.")
    }
