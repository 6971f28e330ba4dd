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
        return self._run("reset", slots, map(self._reset, slots, seeds))

    def step(self, slots: Sequence[int], actions: Any) -> Outcome:
        return self._run("step", slots, map(self._step, slots, actions))

    def close(self) -> None:
        close_all(self._envs)

    def _run(self, call: str, slots: Sequence[int], results: Iterator[dict[str, Any]]) -> Outcome:
        infos: list[dict[str, Any]] = []
        with guarded(call, infos):
            infos.extend(results)
            masks = self._masks(infos)
        rows = np.asarray(slots)
        arrays = {key: array[rows] for key, array in self._arrays.items()}
        over = ~arrays[ACTIVE].any(axis=1)
        cut = over & (arrays[TRUNCATED] & ~arrays[TERMINATED]).any(axis=1)
        return Outcome(arrays, arrays[REWARD].mean(axis=1), over & ~cut, cut, masks, infos)

    def _reset(self, slot: int, seed: int) -> dict[str, Any]:
        observations, infos = self._envs[slot].reset(seed=seed)
        if not self._envs[slot].agents:
            raise ValueError("the episode began with no agent")
        for array in self._arrays.values():
            array[slot] = 0
        info = self._see(slot, observations, infos)
        self._arrays[FIRST][slot] = True
        return info

    def _step(self, slot: int, action: NDArray[Any]) -> dict[str, Any]:
        env, places, arrays = self._envs[slot], self._places[slot], self._arrays
        each = self._spaces.actions.to_env(action)
        acting, active = {agent: each[places[agent]] for agent in env.movers}, set(env.agents)
        observations, rewards, terminated, truncated, infos = env.step(acting)
        for key, given in ((REWARD, rewards), (TERMINATED, terminated), (TRUNCATED, truncated)):
            values = [given[agent] if agent in active else 0 for agent in places]
            arrays[key][slot] = numbers(values, key.removeprefix("cavvy."), arrays[key].dtype)
        arrays[RETURN][slot] += arrays[REWARD][slot]
        joined = arrays[JOINED][slot]
        joined[arrays[ACTIVE][slot] & (joined == 0)] = joined.max() + 1
        return self._see(slot, observations, infos)

    def _see(self, slot: int, observations: Any, infos: Any) -> dict[str, Any]:
        """Take note of what each agent sees, and of who is active now."""
        places, arrays, critic = self._places[slot], self._arrays, self._spaces.critic
        for agent, observation in observations.items():
            at = slot, places[agent]
            self._write(self._spaces.observations, "", at, observation)
            if critic is not None and TeamEnv.CRITIC in infos[agent]:
                self._write(critic, CRITIC, at, infos[agent][TeamEnv.CRITIC])
        active = np.zeros(len(places), bool)
        active[[places[agent] for agent in self._envs[slot].agents]] = True
        arrays[FIRST][slot] = active & ~arrays[ACTIVE][slot]
        arrays[ACTIVE][slot] = active
        if MOVES in arrays:
            movers = self._envs[slot].movers
            arrays[MOVES][slot] = [agent in movers for agent in places]
        each = [infos.get(agent, {}) for agent in places]
        return {INFOS: each, VIDEO: next((info[VIDEO] for info in each if VIDEO in info), None)}

    def _write(self, space: Observations, prefix: str, at: tuple[int, int], seen: Any) -> None:
        for leaf in space.leaves:
            write_leaf(leaf, self._arrays[prefix + leaf.key], at, seen)
        if not self._arrays[TERMINATED][at]:
            require_categories(space.leaves, self._arrays, rows=at, prefix=prefix)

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
        for at, mask in given:
            masks[at] = flat_mask(mask, options)
        return masks
