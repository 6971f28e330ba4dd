"""A BabyAI level as Cavvy shows it: quiet, with tokens for its mission, and telling success."""

import contextlib
import copy
import io
import threading
from typing import Any

import gymnasium
from minigrid.core.actions import Actions
from minigrid.envs.babyai.core.levelgen import LevelGen

from cavvy_plugins.connectors.babyai import vocabulary

# Two threads that swapped standard output at once could leave it swapped.
_SWAPPING_OUTPUT = threading.Lock()


class Level(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Every `info` has `is_success`, so that it is there wherever an outer limit cuts in."""

    action_names = tuple(action.name for action in Actions)

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        given: Any = env.observation_space
        mission = copy.deepcopy(vocabulary.SPACE)
        self.observation_space = gymnasium.spaces.Dict({**given, "mission": mission})
        self._tokens = vocabulary.encode("")

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = _reset_quietly(self.env, seed=seed, options=options)
        self._tokens = vocabulary.encode(observation["mission"])
        return observation | {"mission": self._tokens.copy()}, info | {"is_success": False}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        observation["mission"] = self._tokens.copy()
        info["is_success"] = terminated and float(reward) > 0
        return observation, float(reward), terminated, truncated, info

    @property
    def _max_episode_steps(self) -> int | None:
        """The limit, under `TimeLimit`'s name for it. None where it depends on the mission."""
        limits = [_fixed_limit(self.unwrapped), getattr(self.env, "_max_episode_steps", None)]
        return min(filter(None, limits), default=None)


def _fixed_limit(level: Any) -> int | None:
    if not level.fixed_max_steps and isinstance(level, LevelGen):
        # Each clause earns time for one journey, and "put" for two.
        journeys = {kind == "putnext" for kind in level.action_kinds}
        if set(level.instr_kinds) != {"action"} or len(journeys) > 1:
            return None
    if not level.max_steps:  # A level works its limit out at its first reset.
        level = copy.deepcopy(level)
        level.render_mode = None
        _reset_quietly(level, seed=0)
    return int(level.max_steps)


def _reset_quietly(env: gymnasium.Env[Any, Any], **arguments: Any) -> tuple[Any, dict[str, Any]]:
    """A level prints each layout that it rejects."""
    with _SWAPPING_OUTPUT, contextlib.redirect_stdout(io.StringIO()):
        return env.reset(**arguments)
