"""Tiny environments whose right answers are known. Each isolates one thing that can go wrong."""

from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

Step = tuple[NDArray[Any], float, bool, bool, dict[str, Any]]


class Known(NamedTuple):
    """An observation, its value under the best policy, and the best action if one is best."""

    observation: float
    value: float
    action: float | None = None


class Probe(gymnasium.Env[Any, Any]):
    """Observes one number. Actions are 0 and 1, or with `continuous` one number in [-1, 1]."""

    starts: tuple[float, ...] = (1.0,)

    def __init__(self, continuous: bool = False) -> None:
        self.continuous = continuous
        self.observation_space = spaces.Box(-1, 1, (1,))
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)

    def known(self, gamma: float) -> list[Known]:
        """The right answers."""
        raise NotImplementedError

    def outcome(self, action: Any) -> tuple[float, bool, bool]:
        """The reward for an action, and whether the episode is terminated and truncated."""
        raise NotImplementedError

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = self.starts[self.np_random.integers(len(self.starts))]
        return np.array([self.state], np.float32), {}

    def step(self, action: Any) -> Step:
        reward, terminated, truncated = self.outcome(action)
        return np.array([self.state], np.float32), reward, terminated, truncated, {}


class ConstantReward(Probe):
    """One step that pays 1. An agent that fails here has a broken value loss or optimiser."""

    def known(self, gamma: float) -> list[Known]:
        return [Known(1, 1)]

    def outcome(self, action: Any) -> tuple[float, bool, bool]:
        return 1.0, True, False


class RewardByObservation(Probe):
    """One step that pays what it showed. The value must depend on the observation."""

    starts = (-1.0, 1.0)

    def known(self, gamma: float) -> list[Known]:
        return [Known(start, start) for start in self.starts]

    def outcome(self, action: Any) -> tuple[float, bool, bool]:
        return self.state, True, False


class Discounting(Probe):
    """Two steps, of which the second pays 1. The first is worth gamma."""

    starts = (-1.0,)

    def known(self, gamma: float) -> list[Known]:
        return [Known(-1, gamma), Known(1, 1)]

    def outcome(self, action: Any) -> tuple[float, bool, bool]:
        is_last, self.state = self.state == 1, 1.0
        return float(is_last), is_last, False


class Truncation(Probe):
    """Pays 1 for ever, but a time limit cuts it off at each step. The value must bootstrap."""

    def known(self, gamma: float) -> list[Known]:
        return [Known(1, 1 / (1 - gamma))]

    def outcome(self, action: Any) -> tuple[float, bool, bool]:
        return 1.0, False, True


class BestAction(Probe):
    """One step that pays 1 for the best action: 1, or 0.5 if continuous. The policy must move."""

    def known(self, gamma: float) -> list[Known]:
        return [Known(start, 1, self._best(start)) for start in self.starts]

    def outcome(self, action: Any) -> tuple[float, bool, bool]:
        return 1 - (np.asarray(action).item() - self._best(self.state)) ** 2, True, False

    def _best(self, state: float) -> float:
        return state / 2 if self.continuous else float(state > 0)


class BestActionByObservation(BestAction):
    """The best action depends on the observation, so the policy must too."""

    starts = (-1.0, 1.0)


class Recall(gymnasium.Env[Any, Any]):
    """Shows a cue, hides it for `delay` steps, and then asks for it. Only memory scores 1.

    The actions are the two answers and two ways to wait. Until the question comes, one way to
    wait, drawn at random, is all that the mask allows. A right answer pays 1 and a wrong one -1,
    so without memory the mean return is 0, and an action that the mask forbids raises ValueError.

    With `continuous`, the right answer is -0.5 or 0.5. It pays 1, and the best guess pays 0.
    With `picture`, the three signals are the channels of a picture.
    """

    def __init__(self, *, delay: int = 2, continuous: bool = False, picture: bool = False) -> None:
        self._delay, self._continuous, self._picture = delay, continuous, picture
        self.observation_space = (
            spaces.Box(0, 255, (6, 8, 3), np.uint8) if picture else spaces.Box(0, 1, (3,))
        )
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(4)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._cue, self._time = int(self.np_random.integers(2)), 0
        return self._show()

    def step(self, action: Any) -> Step:
        if self._continuous:
            earned = 1 - 4 * (float(action[0]) - (self._cue - 0.5)) ** 2
        elif action in self._legal:
            earned = 1.0 if action == self._cue else -1.0
        else:
            raise ValueError(f"action {action} is illegal: the mask allows only {self._legal}")
        answered = self._time > self._delay
        self._time += 1
        observation, info = self._show()
        return observation, earned if answered else 0.0, answered, False, info

    def _show(self) -> tuple[NDArray[Any], dict[str, Any]]:
        asks = self._time > self._delay
        signals = np.array([0, 0, asks], np.float32)
        signals[self._cue] = self._time == 0
        self._legal = [0, 1] if asks else [2 + int(self.np_random.random() < 0.5)]
        mask = np.zeros(4, bool)
        mask[self._legal] = True
        shown = np.full((6, 8, 3), signals * 255, np.uint8) if self._picture else signals
        return shown, {} if self._continuous else {"action_mask": mask}


class Reach(gymnasium.Env[Any, Any]):
    """A walk towards a goal on a line, for six steps. A step that ends elsewhere costs 1.

    The actions are a step left and a step right, or with `continuous` any move between those.
    """

    def __init__(self, *, continuous: bool = False) -> None:
        self._continuous, keys = continuous, ("observation", "achieved_goal", "desired_goal")
        self.observation_space = spaces.Dict({key: spaces.Box(-6, 6, (1,)) for key in keys})
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._place, self._goal, self._time = 0.0, float(self.np_random.integers(-3, 4)), 0
        return self._show(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._place += float(action[0]) if self._continuous else 2.0 * action - 1
        self._time += 1
        seen, info = self._show(), {"tolerance": 0.5}
        reward = self.compute_reward(seen["achieved_goal"], seen["desired_goal"], info)
        return seen, float(reward), False, self._time == 6, info

    def compute_reward(self, achieved: Any, desired: Any, info: dict[str, Any]) -> float:
        return -float(abs(achieved - desired).item() > info["tolerance"])

    def _show(self) -> dict[str, NDArray[Any]]:
        place, goal = np.array([[self._place], [self._goal]], np.float32)
        return {"observation": place, "achieved_goal": place, "desired_goal": goal}


PROBES = (
    ConstantReward,
    RewardByObservation,
    Discounting,
    Truncation,
    BestAction,
    BestActionByObservation,
)
"""The probes that have `known` answers, simplest first."""
