"""A bonus that a user's function works out."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cavvy import RunError
from cavvy.contracts import (
    Context,
    Function,
    RewardSource,
    Schedule,
    Settings,
    Steps,
    per_member,
    structural,
)
from cavvy.references.objects import load_object


class IntrinsicSettings(Settings):
    function: Function = structural(
        ...,
        "file.py:name of a function (observation, action, reward) -> bonus. It is called whenever "
        "a step is learned from, so it should keep no state.",
    )
    weight: Schedule = per_member(1.0, "What the bonus is multiplied by.")


class Intrinsic(RewardSource):
    """Adds a user's function of the observation, action and true reward to that reward."""

    Settings = IntrinsicSettings

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._function = load_object(self.settings.function)

    def reward(self, steps: Steps) -> Tensor:
        raw = {key: leaf.cpu().numpy() for key, leaf in steps.observation.items()}
        valid = steps.valid.cpu().numpy()
        places = map(tuple, np.argwhere(valid).tolist())
        actions = self.spaces.actions.to_env(steps.action.cpu().numpy()[valid])
        rewards = steps.reward.cpu().numpy()[valid].tolist()
        bonus = np.zeros(valid.shape, np.float32)
        for at, action, reward in zip(places, actions, rewards, strict=True):
            observation = self.spaces.observations.unpack(raw, at)
            bonus[at] = self._number(self._function(observation, action, reward))
        return steps.reward + self.values.weight * torch.from_numpy(bonus).to(steps.reward.device)

    def _number(self, answer: Any) -> float:
        try:
            if math.isfinite(number := np.asarray(answer).item()):
                return float(number)
        except (TypeError, ValueError):
            pass
        name = getattr(self._function, "__name__", "function")
        raise RunError(
            f"The intrinsic reward {name} should return a finite number, not {answer!r}."
        )
