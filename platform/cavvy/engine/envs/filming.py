"""A wrapper that films each episode."""

import os
import sys
from typing import Any, SupportsFloat

import gymnasium
import numpy as np

from cavvy.errors import InputError, describe
from cavvy.video import VideoWriter

VIDEO = "cavvy.video"


def explain_missing(error: BaseException) -> None:
    """Gymnasium's advice for a missing pygame would name an extra of its own."""
    if isinstance(error, gymnasium.error.DependencyNotInstalled) and "pygame" in str(error):
        raise InputError("Showing this environment needs an extra: pip install 'cavvy[render]'")


class Camera:
    """Films an environment, with a new writer for each episode."""

    def __init__(self, env: Any, cap: int) -> None:
        self._env, self._cap = env, cap
        if sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys():
            os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # Or pygame looks for a screen.

    def begin(self) -> None:
        self._writer = VideoWriter(self._env.metadata.get("render_fps") or 30)
        self._steps = 0
        try:
            self._writer.add(np.asarray(self._env.render()))
        except Exception as error:
            explain_missing(error)
            raise InputError(
                f"Could not film the environment: {describe(error)}", "video"
            ) from None

    def film(self, is_over: bool) -> dict[str, bytes]:
        """What to add to a step's `info`: the video, if the episode ends or is cut there."""
        self._writer.add(np.asarray(self._env.render()))
        self._steps += 1
        return {VIDEO: self._writer.finish()} if is_over or self._steps == self._cap else {}


class Filming(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: gymnasium.Env[Any, Any], cap: int) -> None:
        super().__init__(env)
        self._camera = Camera(env, cap)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        result = self.env.reset(seed=seed, options=options)
        self._camera.begin()
        return result

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        filmed = self._camera.film(terminated or truncated)
        return observation, reward, terminated, truncated, info | filmed
