"""What the torch environments share: seeds, time limits and resets within the step."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import gymnasium
import numpy as np
import torch
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from torch import Tensor

from cavvy.stacked import Members, captured, uniform_at

Array = Any


class TorchEnv(VectorEnv[Any, Any, Any]):
    """Subclasses supply the dynamics of a Gymnasium environment, on states `[copy, number]`.

    They use the library `xp`. That is torch on a GPU, and on a CPU NumPy, whose calls are quicker.
    A copy's starts depend on its own seed alone, so members can share one instance.
    """

    metadata = {  # noqa: RUF012
        "autoreset_mode": AutoresetMode.SAME_STEP,
        "independent_copies": True,
        "render_modes": ["rgb_array", "human"],
    }
    twin: ClassVar[str]
    """The id of the environment that it follows, and that draws it."""
    start_range: ClassVar[tuple[float, ...]]
    """Each number of a first state is uniform between minus this and this."""

    def __init__(
        self,
        num_envs: int,
        device: str = "cpu",
        max_episode_steps: int | None = None,
        render_mode: str | None = None,
    ) -> None:
        self._twin: Any = gymnasium.make(self.twin, render_mode=render_mode).unwrapped
        self.metadata = self.metadata | {"render_fps": self._twin.metadata["render_fps"]}
        self.num_envs, self.render_mode = num_envs, render_mode
        self.max_episode_steps = max_episode_steps or gymnasium.spec(self.twin).max_episode_steps
        self.single_observation_space = self._twin.observation_space
        self.single_action_space = self._twin.action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.xp: Any = np if _uses_numpy(device) else torch
        self._tensor: Callable[[Any], Tensor] = (
            torch.from_numpy if self.xp is np else torch.as_tensor
        )
        xp, size = self.xp, len(self.start_range)
        self._range = xp.asarray(self.start_range, dtype=xp.float64, device=device)
        self._places = xp.arange(size, device=device)
        self.state = xp.zeros((num_envs, size), dtype=xp.float64, device=device)
        self.seeds, self.episodes, self.steps = xp.zeros(
            (3, num_envs), dtype=xp.int64, device=device
        )
        self._step = captured(Members([], device), self._advance)

    def dynamics(self, state: Array, action: Array) -> tuple[Array, Array, Array]:
        """The next state, the reward, and whether the episode terminates."""
        raise NotImplementedError

    def observe(self, state: Array) -> Array:
        return state

    def reset(
        self, *, seed: int | Sequence[int] | None = None, options: Any = None
    ) -> tuple[Tensor, dict[str, Any]]:
        """A list has a seed for each copy, and a number stands for itself and those after it."""
        first = int(self.np_random.integers(2**62)) if seed is None else seed
        seeds = range(first, first + self.num_envs) if isinstance(first, int) else first
        self._tensor(self.seeds).copy_(torch.tensor(seeds))
        self.episodes[:] = self.steps[:] = 0
        self.state[:] = self._start()
        return self._seen(), {}

    def step(self, actions: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, dict[str, Any]]:
        observation, reward, terminated, truncated, final = self._step(actions)
        if self.render_mode == "human":
            self.render()
        return (
            observation,
            reward,
            terminated,
            truncated,
            {} if final is None else {"final_obs": final},
        )

    def render(self) -> Any:
        frames = []
        self._twin.reset()
        for state in self._tensor(self.state).cpu().numpy():
            self._twin.state = state
            frames.append(self._twin.render())
        return frames

    def close_extras(self, **options: Any) -> None:
        self._twin.close()

    def state_dict(self) -> dict[str, Tensor]:
        return {
            name: self._tensor(getattr(self, name)).clone()
            for name in ("state", "seeds", "episodes", "steps")
        }

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        for name, value in state.items():
            self._tensor(getattr(self, name)).copy_(value)

    def _advance(self, action: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor | None]:
        numbers = action.double()
        state, reward, terminated = self.dynamics(
            self.state, numbers.numpy() if self.xp is np else numbers
        )
        self.state[:] = state
        self.steps += 1
        truncated = self.steps >= self.max_episode_steps
        ended, final = terminated | truncated, self._seen()
        results = self._tensor(reward), self._tensor(terminated), self._tensor(truncated)
        if self.xp is np and not ended.any():
            return final, *results, None
        self.episodes += ended
        self.steps *= ~ended
        self.state[:] = self.xp.where(ended[:, None], self._start(), state)
        return self._seen(), *results, final

    def _start(self) -> Array:
        places = self._places + len(self._places) * self.episodes[:, None]
        return (2 * uniform_at(self.seeds[:, None], places) - 1) * self._range

    def _seen(self) -> Tensor:
        return self._tensor(self.observe(self.state)).float()


def _uses_numpy(device: str) -> bool:
    return device == "cpu"
