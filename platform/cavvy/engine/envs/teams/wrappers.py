"""Time limits, films and frame stacks for multi-agent environments."""

import copy
from collections import Counter, deque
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
        self.takes_turns = env.takes_turns

    @property
    def movers(self) -> list[Any]:
        return self.env.movers if self.agents else []

    def critic_space_of(self, agent: Any) -> Space[Any] | None:
        return self.env.critic_space_of(agent)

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
    """In a game with turns, the limit is on each player's moves."""

    def __init__(self, env: TeamEnv, steps: int) -> None:
        super().__init__(env)
        self.time_limit = self._limit = steps

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        self._steps = Counter[Any]()
        return super().reset(seed, options)

    def step(self, actions: Mapping[Any, Any]) -> Stepped:
        self._steps.update(self._counted())
        observations, rewards, terminated, truncated, infos = super().step(actions)
        if any(self._steps[own] >= self._limit for own in self._counted()):
            seen, earned, told = self.env.waiting()
            rewards = rewards | {
                agent: rewards.get(agent, 0) + own for agent, own in earned.items()
            }
            observations, infos = observations | seen, infos | told
            truncated, self.agents = truncated | dict.fromkeys(self.agents, True), []
        return observations, rewards, terminated, truncated, infos

    def _counted(self) -> list[Any]:
        return self.movers if self.takes_turns else [None]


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

    def __init__(self, env: TeamEnv, stacks: Mapping[Any, tuple[int, Padding | None]]) -> None:
        super().__init__(env)
        self._counts = {agent: count for agent, (count, _) in stacks.items() if count > 1}
        self._blanks = {
            agent: blank_frame(env.observation_space(agent), padding)
            for agent, (count, padding) in stacks.items()
            if count > 1 and padding is not None
        }
        self._frames: dict[Any, deque[Any]] = {}

    def observation_space(self, agent: Any) -> Space[Any]:
        single = self.env.observation_space(agent)
        return stacked_space(single, self._counts[agent]) if agent in self._counts else single

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        observations, infos = super().reset(seed, options)
        self._frames = {}
        return self._stacks(observations), infos

    def step(self, actions: Mapping[Any, Any]) -> Stepped:
        observations, rewards, terminated, truncated, infos = super().step(actions)
        return self._stacks(observations), rewards, terminated, truncated, infos

    def _stacks(self, observations: ByAgent) -> ByAgent:
        stacks = copy.deepcopy(observations)
        for agent in stacks.keys() & self._counts.keys():
            single, count = self.env.observation_space(agent), self._counts[agent]
            blank = self._blanks.get(agent, stacks[agent])
            frames = self._frames.setdefault(agent, deque([blank] * count, count))
            frames.append(stacks[agent])
            empty: Any = create_empty_array(single, count)
            stacks[agent] = concatenate(single, list(frames), empty)
        self._frames = {agent: own for agent, own in self._frames.items() if agent in self.agents}
        return stacks
