"""A small task that can be solved only from pixels."""

from typing import Any

import gymnasium
import numpy as np

CELLS, SCALE = 9, 4


class Catch(gymnasium.Env[Any, Any]):
    """Move a paddle under a falling ball. A catch earns 1 and a miss -1, so chance earns -0.78."""

    observation_space = gymnasium.spaces.Box(0, 255, (CELLS * SCALE, CELLS * SCALE, 3), np.uint8)
    action_space = gymnasium.spaces.Discrete(3, start=-1)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.row, self.column, self.paddle = 0, int(self.np_random.integers(CELLS)), CELLS // 2
        return self._picture(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.row += 1
        self.paddle = min(max(self.paddle + action, 0), CELLS - 1)
        landed = self.row == CELLS - 1
        reward = (1.0 if self.paddle == self.column else -1.0) if landed else 0.0
        return self._picture(), reward, landed, False, {}

    def _picture(self) -> Any:
        cells = np.zeros((CELLS, CELLS, 3), np.uint8)
        cells[self.row, self.column, 0] = cells[-1, self.paddle, 1] = 255
        return cells.repeat(SCALE, 0).repeat(SCALE, 1)
