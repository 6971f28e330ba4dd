"""EnvPool's compiled environments."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from cavvy import InputError
from cavvy.contracts import Connector, Outcome
from cavvy.errors import suggest
from cavvy.inputs import spelled
from cavvy.spaces import Spaces

_NO_LIMIT = 2**31 - 1


class EnvPool(Connector):
    """EnvPool's environments, as `envpool:Pong-v5`. Each cohort steps one pool."""

    def environment(self, name: str, arguments: Mapping[str, Any]) -> gymnasium.Env[Any, Any]:
        return _Single(name, arguments)

    def set_time_limit(self, env: Any, steps: int) -> None:
        env.arguments = {**env.arguments, "max_episode_steps": _NO_LIMIT}  # The engine cuts it.
        env._max_episode_steps = steps

    def spelling(self, name: str) -> str:
        import envpool

        return spelled(name, envpool.list_all_envs())

    def environments(
        self, name: str, arguments: Mapping[str, Any], spaces: Spaces, seeds: Sequence[int]
    ) -> "_Pool":
        return _Pool(_make(name, arguments, seeds), spaces)

    def environments_to_wrap(
        self, name: str, arguments: Mapping[str, Any], spaces: Spaces, seeds: Sequence[int]
    ) -> "_Pool":
        return _Pool(_make(name, arguments, seeds), spaces, whole_infos=True)


def _make(name: str, arguments: Mapping[str, Any], seeds: Sequence[int]) -> Any:
    import envpool
    import torch

    if name not in envpool.list_all_envs():
        hint = suggest(name, envpool.list_all_envs())
        raise InputError(f"EnvPool has no environment '{name}'.{hint}")
    if envpool.make_spec(name, **arguments).config.max_num_players > 1:
        raise InputError(
            f"EnvPool's {name} has several players, and Cavvy takes only its games for one. For "
            "several agents, use a PettingZoo environment."
        )
    options = {"num_threads": min(len(seeds), torch.get_num_threads()), **arguments}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*precision lowered")
        pool = envpool.make(name, "gymnasium", num_envs=len(seeds), env_seed=list(seeds), **options)
        _ = pool.observation_space, pool.action_space  # Made on first use, with that warning.
    return pool


class _Pool:
    """A pool takes its seeds once, so an episode cannot be replayed from a seed of its own.

    It would turn the step after an ending into a reset, but the collector resets first.
    """

    def __init__(self, pool: Any, spaces: Spaces, whole_infos: bool = False) -> None:
        self._pool, self._spaces, self._whole_infos = pool, spaces, whole_infos

    def reset(self, slots: Sequence[int], seeds: Sequence[int]) -> Outcome:
        observation, info = self._pool.reset(np.array(slots, np.int32))
        no = np.zeros(len(slots), bool)
        return self._outcome(slots, observation, np.zeros(len(slots)), no, no, info)

    def step(self, slots: Sequence[int], actions: Any) -> Outcome:
        return self._outcome(slots, *self._pool.step(np.array(actions), np.array(slots, np.int32)))

    def close(self) -> None:
        self._pool.close()

    def _outcome(
        self,
        slots: Sequence[int],
        observation: Any,
        reward: Any,
        terminated: Any,
        truncated: Any,
        info: dict[str, Any],
    ) -> Outcome:
        # Rows go by `env_id`, since a pool need not answer in the order in which it was asked.
        by_id = np.argsort(info["env_id"])
        rows = by_id[np.searchsorted(info["env_id"], slots, sorter=by_id)]
        columns = {k: v[rows].tolist() for k, v in info.items() if np.ndim(v) == 1}
        if self._whole_infos:
            columns |= {
                k: [_only(v, row) for row in rows] for k, v in info.items() if k not in columns
            }
        return Outcome(
            {
                leaf.key: leaf.read(observation)[rows].astype(leaf.dtype, copy=False)
                for leaf in self._spaces.observations.leaves
            },
            reward[rows].astype(np.float64),
            terminated[rows],
            truncated[rows],
            info["action_mask"][rows].astype(bool) if self._spaces.masked else None,
            [dict(zip(columns, own, strict=True)) for own in zip(*columns.values(), strict=True)],
        )


class _Single(gymnasium.Env[Any, Any]):
    """A pool of one, for the probe and for people. A seeded reset makes a new pool."""

    def __init__(self, name: str, arguments: Mapping[str, Any]) -> None:
        self._name, self.arguments = name, arguments
        self._pool = _make(name, arguments, [0])
        self.observation_space = self._pool.observation_space
        self.action_space = self._pool.action_space
        if (limit := self._pool.config["max_episode_steps"]) < _NO_LIMIT:
            self._max_episode_steps = limit

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._pool.close()
            self._pool = _make(self._name, self.arguments, [seed])
        observation, info = self._pool.reset()
        return _only(observation), _only(info)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self._pool.step(np.array([action]))
        return _only(observation), reward[0], terminated[0], truncated[0], _only(info)

    def close(self) -> None:
        self._pool.close()


def _only(batch: Any, row: int = 0) -> Any:
    return {k: _only(v, row) for k, v in batch.items()} if isinstance(batch, dict) else batch[row]
