"""How the agents of multi-agent environments are folded into the environment axis."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from cavvy.contracts import Outcome, PolicyInput
from cavvy.engine.collecting.arrays import Arrays, ArraySource
from cavvy.engine.envs.teams import batch as team


class TeamSource(ArraySource):
    """Its arrays are `[member * env, agent, ...]`.

    Endings and faults stay those of environments. Tensors and infos have a row for each agent.
    """

    @functools.cached_property
    def _scored(self) -> list[int]:
        spaces = self._episodes.spaces
        return list(map(spaces.agents.index, spaces.learning_seats))

    def inputs(self) -> PolicyInput:
        inputs, episodes = super().inputs(), self._episodes
        active = episodes.observation[team.ACTIVE] & episodes.live[:, None]
        inputs.active, inputs.infos = self._now(active), self._each(episodes.infos)
        inputs.idle = frozenset(np.flatnonzero(~active).tolist())
        return inputs

    def _first(self) -> NDArray[Any]:
        return self._episodes.observation[team.FIRST]

    def _note(self, infos: Sequence[dict[str, Any]]) -> None:
        super()._note(self._each(infos))

    def _each(self, infos: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
        nobody: list[dict[str, Any]] = [{}] * self._episodes.spaces.n_agents
        return [own for info in infos for own in info.get(team.INFOS, nobody)]

    def _rewards(self, outcome: Outcome) -> NDArray[Any]:
        return outcome.observation[team.REWARD]

    def _returns(self, row: int) -> tuple[float, dict[int, float]]:
        arrays = self._episodes.observation
        joined, returns = arrays[team.JOINED][row], arrays[team.RETURN][row]
        order = [agent for agent in joined.argsort(kind="stable").tolist() if joined[agent]]
        scored = [agent for agent in order if agent in self._scored]
        total = float(returns[scored].mean()) if scored else 0.0
        return total, {agent: float(returns[agent]) for agent in order}

    def _cannot_act(self, observation: Arrays, stuck: NDArray[Any]) -> NDArray[Any]:
        return np.asarray((stuck & observation[team.ACTIVE]).any(axis=1))

    def _as_array(self, action: Tensor) -> NDArray[Any]:
        return super()._as_array(action).reshape(len(self._episodes.live), -1, self._actions.size)

    def _folded(self, tensor: Tensor) -> Tensor:
        return tensor.flatten(2, 3)

    def _results(
        self, before: Sequence[Arrays], outcomes: Sequence[Outcome], live: Sequence[Any]
    ) -> dict[str, Any]:
        after, stack = [outcome.observation for outcome in outcomes], self._over_time

        def column(arrays: Sequence[Arrays], key: str, dtype: Any = None) -> Tensor:
            return stack([own[key] for own in arrays], dtype)

        def of_all(flags: Sequence[Any]) -> Tensor:
            each: Any = np.array(flags)[..., None].repeat(self._episodes.spaces.n_agents, axis=-1)
            return stack(each)

        alive, cut = of_all(live), of_all([outcome.truncated for outcome in outcomes])
        valid = column(before, team.ACTIVE) & alive
        terminated = column(after, team.TERMINATED) & valid
        truncated = (column(after, team.TRUNCATED) | cut & ~terminated) & valid
        goes_on = column(after, team.ACTIVE).where(~cut, truncated & ~terminated)
        return {
            "active": valid,
            "reward": column(after, team.REWARD, np.float32).nan_to_num(0, 0, 0).where(valid, 0.0),
            "terminated": terminated,
            "truncated": truncated,
            "valid": valid,
            "next_active": goes_on & alive,
            "episode_over": (of_all([outcome.terminated for outcome in outcomes]) | cut) & alive,
        }
