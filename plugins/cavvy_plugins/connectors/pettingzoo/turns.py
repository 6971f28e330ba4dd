"""An `AECEnv` behind the parallel API, with one move in each step."""

import copy
from collections.abc import Mapping
from typing import Any

from pettingzoo.utils import wrappers

ByAgent = dict[Any, Any]
# They guard against calls that Cavvy never makes, and take twice as long as a simple game does.
_GUARDS = (
    wrappers.OrderEnforcingWrapper,
    wrappers.AssertOutOfBoundsWrapper,
    wrappers.TerminateIllegalWrapper,
)


class Turns:
    """An agent hears what `last()` tells it in a plain loop: at its turn, and when it is out."""

    def __init__(self, env: Any) -> None:
        while type(env) in _GUARDS:
            env = env.env
        self.env, self.movers = env, list[Any]()

    @property
    def agents(self) -> list[Any]:
        return self.env.agents  # type: ignore[no-any-return]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        # PettingZoo's own note on dead agents, which would pass for state that outlasts a reset.
        self.env.unwrapped._skip_agent_selection = None
        self.env.reset(seed=seed, options=options)
        observations, self._opening, _, _, infos = self._until_a_move()
        return observations, infos

    def step(self, actions: Mapping[Any, Any]) -> tuple[ByAgent, ...]:
        self.env.step(actions[self.movers[0]])
        observations, rewards, *rest = self._until_a_move()
        for agent, reward in self._opening.items():
            rewards[agent] = rewards.get(agent, 0.0) + reward
        self._opening = {}
        return observations, rewards, *rest

    def waiting(self) -> tuple[ByAgent, ByAgent, ByAgent]:
        """What those who are not to move see, have earned since they did, and have in `info`."""
        env, others = self.env, [agent for agent in self.agents if agent not in self.movers]
        return (
            {agent: copy.deepcopy(env.observe(agent)) for agent in others},
            {agent: env._cumulative_rewards[agent] for agent in others},
            {agent: env.infos[agent] for agent in others},
        )

    def _until_a_move(self) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        env, self.movers = self.env, []
        observations, rewards, terminated, truncated, infos = {}, {}, {}, {}, {}
        while not self.movers and env.agents:
            agent = env.agent_selection
            if agent in observations:
                raise ValueError(
                    f"'{agent}' is out, but stays in agents. Begin step() with a call of "
                    "_was_dead_step(action) for an agent that has terminated or is truncated"
                )
            seen, rewards[agent], terminated[agent], truncated[agent], infos[agent] = env.last()
            observations[agent] = seen
            if terminated[agent] or truncated[agent]:
                observations[agent] = copy.deepcopy(seen)  # The next one may reuse its array.
                env.step(None)
            else:
                self.movers = [agent]
        return observations, rewards, terminated, truncated, infos
