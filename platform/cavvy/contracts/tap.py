"""The place in a list of wrappers at which scores are taken."""

from typing import Any, SupportsFloat

import gymnasium

TAP = "cavvy.contracts:RewardTap"


class RewardTap(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Returns are those of the rewards that pass through here. Later wrappers only shape learning.

    In a list of wrappers it is `cavvy.contracts:RewardTap`.
    """

    total = 0.0
    """What has passed since the engine last looked."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.total = 0.0
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        result = self.env.step(action)
        self.total = self.total + result[1]  # type: ignore[operator]
        return result
