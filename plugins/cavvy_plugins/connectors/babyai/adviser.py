"""Runs BabyAI's bot inside a level, where it can see the map."""

from typing import Any, SupportsFloat

import gymnasium
from minigrid.core.actions import Actions
from minigrid.envs.babyai.core.roomgrid_level import RoomGridLevel

from cavvy import InputError
from cavvy_plugins.connectors.babyai.planner import Planner

ADVICE = "cavvy.babyai.advice"
ACTIONS: gymnasium.Space[Any] = gymnasium.spaces.Discrete(len(Actions))


class Adviser(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Puts the bot's next action in `info[ADVICE]`, whoever chose the actions so far."""

    _planner: Planner

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        if not isinstance(env.unwrapped, RoomGridLevel):
            name = env.unwrapped.spec.id if env.unwrapped.spec else type(env.unwrapped).__name__
            raise InputError(
                f"babyai:bot plays only BabyAI levels, such as babyai:GoToLocal, and not {name}.",
                "policy",
            )
        if env.action_space != ACTIONS:
            raise InputError(
                f"babyai:bot needs BabyAI's seven actions, not {env.action_space}.", "policy"
            )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._planner = Planner(self.unwrapped)
        return observation, info | {ADVICE: self._planner.advise(None)}

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        ended = terminated or truncated
        advice = int(Actions.done) if ended else self._planner.advise(int(action))
        return observation, reward, terminated, truncated, info | {ADVICE: advice}
