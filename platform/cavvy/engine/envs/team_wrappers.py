"""Time limits, films and frame stacks for multi-agent environments."""

import copy
from collections import deque
from collections.abc import Mapping
from typing import Any

from gymnasium import Space
from gymnasium.vector.utils import concatenate, create_empty_array

from cavvy.contracts.agent import Padding
from cavvy.contracts.team import ByAgent, TeamEnv
from cavvy.engine.envs.filming import Camera
from cavvy.engine.envs.frames import blank_frame, stacked_space

Stepped = tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]


class TeamWrapper(TeamEnv):
    """Changes nothing."""

    def __init__(self, env: TeamEnv) -> None:
        self.env, self.agents = env, []
        self.possible_agents, self.metadata = env.possible_agents, env.metadata
        self.critic_space, self.time_limit = env.critic_space, env.time_limit

    def observation_space(self, agent: Any) -> Space[Any]:
        return self.env.observation_space(agent)

    def action_space(self, agent: Any) -> Space[Any]:
        return self.env.action_space(agent)

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        result = self.env.reset(seed, options)
        self.agents = self.env.agents
        return result

    def step(self, actions: Mapping[Any, Any]) -> Stepped:
        result = self.env.step(actions)
        self.agents = self.env.agents
        return result

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()


class TeamTimeLimit(TeamWrapper):
    def __init__(self, env: TeamEnv, steps: int) -> None:
        super().__init__(env)
        self.time_limit = self._limit = steps

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        self._steps = 0
        return super().reset(seed, options)

    def step(self, actions: Mapping[Any, Any]) -> Stepped:
        observations, rewards, terminated, truncated, infos = super().step(actions)
        self._steps += 1
        if self._steps >= self._limit:
            truncated, self.agents = truncated | dict.fromkeys(self.agents, True), []
        return observations, rewards, terminated, truncated, infos


class TeamFilming(TeamWrapper):
    def __init__(self, env: TeamEnv, cap: int) -> None:
        super().__init__(env)
        self._camera = Camera(env, cap)

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        result = super().reset(seed, options)
        self._camera.begin()
        return result

    def step(self, actions: Mapping[Any, Any]) -> Stepped:
        observations, rewards, terminated, truncated, infos = super().step(actions)
        filmed = self._camera.film(not self.agents)
        infos = {agent: info | filmed for agent, info in infos.items()}
        return observations, rewards, terminated, truncated, infos


class TeamFrames(TeamWrapper):
    """An agent's stack starts when it joins, filled with its first observation or the padding."""

    def __init__(self, env: TeamEnv, count: int, padding: Padding | None = None) -> None:
        super().__init__(env)
        self._single, self._count = env.observation_space(env.possible_agents[0]), count
        self._space = stacked_space(self._single, count)
        self._blank = None if padding is None else blank_frame(self._single, padding)
        self._frames: dict[Any, deque[Any]] = {}

    def observation_space(self, agent: Any) -> Space[Any]:
        return self._space

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        observations, infos = super().reset(seed, options)
        self._frames = {}
        return self._stacks(observations), infos

    def step(self, actions: Mapping[Any, Any]) -> Stepped:
        observations, rewards, terminated, truncated, infos = super().step(actions)
        return self._stacks(observations), rewards, terminated, truncated, infos

    def _stacks(self, observations: ByAgent) -> ByAgent:
        stacks = {}
        for agent, frame in copy.deepcopy(observations).items():
            blank = frame if self._blank is None else self._blank
            frames = self._frames.setdefault(agent, deque([blank] * self._count, self._count))
            frames.append(frame)
            empty: Any = create_empty_array(self._single, self._count)
            stacks[agent] = concatenate(self._single, list(frames), empty)
        self._frames = {agent: self._frames[agent] for agent in self.agents}
        return stacks
