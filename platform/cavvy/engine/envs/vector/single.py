"""A vector environment of one copy as an ordinary one: for the probe, for video and for people."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
import torch

from cavvy.contracts import TeamEnv
from cavvy.engine.envs.answers import CRITIC
from cavvy.engine.envs.layers import MASK, TRUE_REWARD
from cavvy.engine.envs.vector.arrays import Infos
from cavvy.engine.envs.vector.conventions import LEGAL, Columns, Vector
from cavvy.spaces import Observations


class Single(gymnasium.Env[Any, Any]):
    """What the critic sees goes into `info`, as in a multi-agent environment."""

    def __init__(self, env: Vector) -> None:
        self.env = env
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.critic_space, self._max_episode_steps = env.critic_space, env.time_limit
        self.metadata = dict(getattr(env.env, "metadata", {}))
        self.render_mode = getattr(env.env, "render_mode", None)
        self._observations = Observations(env.observation_space)
        self._critic = env.critic_space and Observations(env.critic_space)
        self._seen: Columns = {}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        is_list = seed is not None and self.env.has_independent_copies
        seen, info = self.env.reset(seed=[seed] if is_list else seed)
        return self._see(seen, Infos([info], 1, [0])[0])

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        given = np.array(action, self.action_space.dtype).reshape(1, *self.action_space.shape or ())
        answer = self.env.step(torch.from_numpy(given))
        terminated, truncated = bool(answer.terminated), bool(answer.truncated)
        seen, infos = answer.seen, Infos([answer.info], 1, [0])
        if (terminated or truncated) and not self.env.resets_late:
            seen, infos.ended = self._seen | answer.final, [True]
        observation, info = self._see(seen, infos[0])
        if self.env.training and answer.score is not None:
            info[TRUE_REWARD] = float(answer.score)
        return observation, float(answer.reward), terminated, truncated, info

    def render(self) -> Any:
        frames = self.env.env.render()
        return frames[0] if isinstance(frames, list | tuple) or np.ndim(frames) == 4 else frames

    def close(self) -> None:
        self.env.close()

    def _see(self, seen: Columns, info: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        self._seen = {key: own.to("cpu", copy=True) for key, own in seen.items()}
        raw = {key: own.numpy() for key, own in self._seen.items()}
        more: dict[str, Any] = {MASK: raw[LEGAL][0]} if LEGAL in raw else {}
        if self._critic:
            own = {key.removeprefix(CRITIC): raw[key] for key in raw if key.startswith(CRITIC)}
            more[TeamEnv.CRITIC] = self._critic.unpack(own, 0)
        return self._observations.unpack(raw, 0), {**info, **more}
