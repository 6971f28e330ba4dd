"""How the collector folds the agents of multi-agent environments into the environment axis."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cavvy.contracts import Outcome, PolicyInput, Steps
from cavvy.engine.collection import Collection
from cavvy.engine.collector import Collector
from cavvy.engine.envs import teams as team
from cavvy.engine.envs.teams import Arrays
from cavvy.engine.episodes import Episodes


def make_collector(episodes: Episodes, *arguments: Any, **options: Any) -> Collector:
    kind = TeamCollector if episodes.spaces.agents else Collector
    return kind(episodes, *arguments, **options)


class TeamCollector(Collector):
    """The same loop, over arrays `[member * env, agent, ...]`.

    Endings and faults stay those of environments. Tensors and infos have a row for each agent.
    """

    def __init__(self, episodes: Episodes, *arguments: Any, **options: Any) -> None:
        super().__init__(episodes, *arguments, **options)
        spaces = episodes.spaces
        self._keys = [leaf.key for leaf in spaces.observations.leaves]
        leaves = [] if spaces.critic is None else spaces.critic.leaves
        self._critic_keys = [leaf.key for leaf in leaves]
        self._floats |= {
            team.CRITIC + leaf.key: f"the critic's '{leaf.key}'"
            for leaf in leaves
            if leaf.dtype.kind == "f"
        }

    def _first(self) -> NDArray[Any]:
        return self.episodes.observation[team.FIRST]

    def _inputs(self, starts: Tensor) -> PolicyInput:
        episodes = self.episodes
        arrays = episodes.observation
        active = arrays[team.ACTIVE] & episodes.live[:, None]
        critic = {key: self._now(arrays[team.CRITIC + key]) for key in self._critic_keys}
        return PolicyInput(
            observation={key: self._now(arrays[key]) for key in self._keys},
            first=starts,
            mask=None if episodes.mask is None else self._now(episodes.mask),
            memory=self.memory,
            active=self._now(active),
            critic_observation=critic or None,
            infos=self._each(episodes.infos),
            idle=frozenset(np.flatnonzero(~active).tolist()),
        )

    def _note(self, collection: Collection, infos: list[dict[str, Any]]) -> None:
        super()._note(collection, self._each(infos))

    def _each(self, infos: list[dict[str, Any]]) -> list[dict[str, Any]]:
        nobody: list[dict[str, Any]] = [{}] * self.episodes.spaces.n_agents
        return [own for info in infos for own in info.get(team.INFOS, nobody)]

    def _rewards(self, outcome: Outcome) -> NDArray[Any]:
        return outcome.observation[team.REWARD]

    def _returns(self, row: int) -> tuple[float, dict[int, float]]:
        arrays = self.episodes.observation
        joined, returns = arrays[team.JOINED][row], arrays[team.RETURN][row]
        order = [agent for agent in joined.argsort(kind="stable").tolist() if joined[agent]]
        return float(returns[order].mean()), {agent: float(returns[agent]) for agent in order}

    def _cannot_act(self, observation: Arrays, stuck: NDArray[Any]) -> NDArray[Any]:
        return np.asarray((stuck & observation[team.ACTIVE]).any(axis=1))

    def _as_array(self, action: Tensor) -> NDArray[Any]:
        return super()._as_array(action).reshape(len(self.episodes.live), -1, self._actions.size)

    def _now(self, array: NDArray[Any]) -> Tensor:
        return super()._now(array).flatten(2, 3)

    def _over_time(self, arrays: Sequence[Any], dtype: Any = None) -> Tensor:
        return super()._over_time(arrays, dtype).flatten(2, 3)

    def _record(self, rows: list[tuple[Any, ...]], memories: list[Tensor]) -> Steps:
        before, firsts, masks, actions, outcomes, live = zip(*rows, strict=True)
        after, stack = [outcome.observation for outcome in outcomes], self._over_time

        def column(arrays: Sequence[Arrays], key: str, dtype: Any = None) -> Tensor:
            return stack([own[key] for own in arrays], dtype)

        def leaves(arrays: Sequence[Arrays], keys: list[str], prefix: str = "") -> Any:
            return {key: column(arrays, prefix + key) for key in keys} or None

        def of_all(flags: Sequence[Any]) -> Tensor:
            each: Any = np.array(flags)[..., None].repeat(self.episodes.spaces.n_agents, axis=-1)
            return stack(each)

        alive, cut = of_all(live), of_all([outcome.truncated for outcome in outcomes])
        valid = column(before, team.ACTIVE) & alive
        terminated = column(after, team.TERMINATED) & valid
        truncated = (column(after, team.TRUNCATED) | cut & ~terminated) & valid
        goes_on = column(after, team.ACTIVE).where(~cut, truncated & ~terminated)
        masked = masks[0] is not None
        return Steps(
            observation=leaves(before, self._keys),
            first=stack(firsts),
            mask=stack(masks) if masked else None,
            memory=torch.cat(memories, dim=1) if memories else None,
            active=valid,
            critic_observation=leaves(before, self._critic_keys, team.CRITIC),
            action=stack(actions),
            reward=column(after, team.REWARD, np.float32).nan_to_num(0, 0, 0).where(valid, 0.0),
            next_observation=leaves(after, self._keys),
            terminated=terminated,
            truncated=truncated,
            valid=valid,
            next_mask=stack([outcome.mask for outcome in outcomes]) if masked else None,
            next_active=goes_on & alive,
            next_critic_observation=leaves(after, self._critic_keys, team.CRITIC),
            episode_over=(of_all([outcome.terminated for outcome in outcomes]) | cut) & alive,
        )
