"""Copies of a multi-agent environment, which the rest of the engine steps as it steps any others.

A slot stays one environment, and so do seeds, resets, lengths and replay. Its arrays have an axis
of agents, and what is known of each agent travels beside the observation, under keys of its own.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cavvy.contracts import Outcome, TeamEnv
from cavvy.engine.envs import answers
from cavvy.engine.envs.answers import CRITIC, flat_mask, numbers, require_categories, write_leaf
from cavvy.engine.envs.filming import VIDEO
from cavvy.engine.processes.watchdog import close_all, guarded
from cavvy.spaces import Observations, Spaces

Arrays = dict[str, NDArray[Any]]

ACTIVE, FIRST, MOVES = "cavvy.active", "cavvy.first", "cavvy.moves"
REWARD, TERMINATED, TRUNCATED = "cavvy.reward", "cavvy.terminated", "cavvy.truncated"
RETURN = "cavvy.return"
JOINED = "cavvy.joined"
"""0 until an agent has acted. Then 1 if it began the episode, and more for each later arrival."""
INFOS = "cavvy.infos"
"""In an environment's `info`: each agent's."""
_SAID = REWARD, TERMINATED, TRUNCATED, ACTIVE, MOVES


def allocate(spaces: Spaces, count: int) -> Arrays:
    """An outcome's zeroed arrays, `[environment, agent, ...]`. A single agent has no axis."""
    if not spaces.agents:
        return answers.allocate(spaces, count)
    shape = count, spaces.n_agents
    arrays = answers.allocate(spaces, *shape)
    arrays |= {key: np.zeros(shape, bool) for key in (ACTIVE, FIRST, TERMINATED, TRUNCATED)}
    arrays |= {key: np.zeros(shape) for key in (REWARD, RETURN)}
    arrays |= {MOVES: np.zeros(shape, bool)} if spaces.players else {}
    return arrays | {JOINED: np.zeros(shape, np.int64)}


class LoopedTeams:
    """Implements `Environments`. Actions are `[environment, agent, size]`, as a policy gave them.

    An outcome's reward is the mean over all agents, and its ending is the episode's. An agent that
    has left keeps its final observation. In a game with turns, `MOVES` marks who is to act.
    """

    def __init__(self, envs: Sequence[TeamEnv], spaces: Spaces) -> None:
        self._envs, self._spaces = envs, spaces
        self._places = [{name: n for n, name in enumerate(env.possible_agents)} for env in envs]
        self._arrays = allocate(spaces, len(envs))

    def reset(self, slots: Sequence[int], seeds: Sequence[int]) -> Outcome:
        for array in self._arrays.values():
            array[list(slots)] = 0
        outcome = self._run("reset", slots, map(self._reset, slots, seeds))
        self._arrays[FIRST][list(slots)] = outcome.observation[FIRST][:] = True
        return outcome

    def step(self, slots: Sequence[int], actions: Any) -> Outcome:
        rows, count = np.asarray(slots), self._spaces.n_agents
        joined = self._arrays[JOINED][rows]
        joins = self._arrays[ACTIVE][rows] & (joined == 0)
        self._arrays[JOINED][rows] = np.where(joins, joined.max(1, keepdims=True) + 1, joined)
        each = self._spaces.actions.to_env(np.asarray(actions).reshape(len(rows) * count, -1))
        by_env = (each[start : start + count] for start in range(0, len(each), count))
        return self._run("step", slots, map(self._step, slots, by_env))

    def close(self) -> None:
        close_all(self._envs)

    def _run(self, call: str, slots: Sequence[int], results: Iterator[dict[str, Any]]) -> Outcome:
        """What the environments say of each agent is gathered in lists, and made arrays at once."""
        infos: list[dict[str, Any]] = []
        self._said: dict[str, list[Any]] = {key: [] for key in _SAID}
        self._shown: dict[str, list[tuple[int, int]]] = {"": [], CRITIC: []}
        rows = np.asarray(slots)
        with guarded(call, infos):
            infos.extend(results)
            self._take_note(rows)
            masks = self._masks(infos)
        arrays = {key: array[rows] for key, array in self._arrays.items()}
        over = ~arrays[ACTIVE].any(axis=1)
        cut = over & (arrays[TRUNCATED] & ~arrays[TERMINATED]).any(axis=1)
        return Outcome(arrays, arrays[REWARD].mean(axis=1), over & ~cut, cut, masks, infos)

    def _reset(self, slot: int, seed: int) -> dict[str, Any]:
        observations, infos = self._envs[slot].reset(seed=seed)
        if not self._envs[slot].agents:
            raise ValueError("the episode began with no agent")
        return self._see(slot, observations, infos)

    def _step(self, slot: int, actions: Any) -> dict[str, Any]:
        env, places = self._envs[slot], self._places[slot]
        active = set(env.agents)
        observations, *ends, infos = env.step(
            {agent: actions[places[agent]] for agent in env.movers}
        )
        for key, given in zip((REWARD, TERMINATED, TRUNCATED), ends, strict=True):
            self._said[key] += [given[agent] if agent in active else 0 for agent in places]
        return self._see(slot, observations, infos)

    def _see(self, slot: int, observations: Any, infos: Any) -> dict[str, Any]:
        """Copy what each agent sees, since an environment may reuse its arrays."""
        env, places, critic = self._envs[slot], self._places[slot], self._spaces.critic
        for agent, observation in observations.items():
            at = slot, places[agent]
            self._write(self._spaces.observations, "", at, observation)
            if critic is not None and TeamEnv.CRITIC in infos[agent]:
                self._write(critic, CRITIC, at, infos[agent][TeamEnv.CRITIC])
        for key, agents in ((ACTIVE, set(env.agents)), (MOVES, set(env.movers))):
            self._said[key] += [agent in agents for agent in places]
        each = [infos.get(agent, {}) for agent in places]
        return {INFOS: each, VIDEO: next((info[VIDEO] for info in each if VIDEO in info), None)}

    def _write(self, space: Observations, prefix: str, at: tuple[int, int], seen: Any) -> None:
        for leaf in space.leaves:
            write_leaf(leaf, self._arrays[prefix + leaf.key], at, seen)
        self._shown[prefix].append(at)

    def _take_note(self, rows: NDArray[Any]) -> None:
        arrays, before = self._arrays, self._arrays[ACTIVE][rows]
        for key, values in self._said.items():
            if values and key in arrays:
                said = numbers(values, key.removeprefix("cavvy."), arrays[key].dtype)
                arrays[key][rows] = said.reshape(before.shape)
        arrays[RETURN][rows] += arrays[REWARD][rows]
        arrays[FIRST][rows] = arrays[ACTIVE][rows] & ~before
        for prefix, space in (("", self._spaces.observations), (CRITIC, self._spaces.critic)):
            if space is not None and self._shown[prefix]:
                at = tuple(np.transpose(self._shown[prefix]))
                require_categories(space.leaves, arrays, arrays[TERMINATED][at], at, prefix)

    def _masks(self, infos: Sequence[dict[str, Any]]) -> NDArray[Any] | None:
        given = [
            ((row, agent), own["action_mask"])
            for row, info in enumerate(infos)
            for agent, own in enumerate(info[INFOS])
            if own.get("action_mask") is not None
        ]
        options = sum(self._spaces.actions.choices)
        if not self._spaces.masked:
            if given and options:
                raise ValueError("an agent has an action_mask here, so reset needs to give one too")
            return None
        masks = np.ones((len(infos), self._spaces.n_agents, options), bool)
        if given:
            masks[tuple(np.transpose([at for at, _ in given]))] = [
                flat_mask(mask, options) for _, mask in given
            ]
        return masks
