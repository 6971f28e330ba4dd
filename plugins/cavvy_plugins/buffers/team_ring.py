"""Where a replay buffer keeps the steps of multi-agent environments."""

from dataclasses import replace

from torch import Tensor

from cavvy.contracts import Context, Steps
from cavvy_plugins.agents.teams import with_team_flags
from cavvy_plugins.buffers.columns import Columns
from cavvy_plugins.buffers.ring import FLAGS
from cavvy_plugins.buffers.stacked_ring import StackedRing


class TeamRing(StackedRing):
    """A ring of whole episodes, with each agent's own flags beside the episode's.

    An agent that leaves keeps its final observation until the episode ends, so its next one is
    in the next row like any other.
    """

    def __init__(self, context: Context, capacity: int) -> None:
        super().__init__(context, capacity)
        self._agents = context.spaces.n_agents

    def read(self, slots: Tensor, *names: str) -> list[Tensor]:
        return [self._own(slots, name) for name in names]

    def steps(self, slots: Tensor) -> Steps:
        return replace(super().steps(slots), episode_over=self.read_team(slots, "ended")[0])

    def _own(self, slots: Tensor, name: str) -> Tensor:
        if name not in ("truncated", "ended"):
            return self.read_team(slots, f"own_{name}" if name in FLAGS else name)[0]
        # An episode may have been cut after it was stored, which cuts every agent that went on.
        cut, valid, terminated, truncated = self.read_team(
            slots, "truncated", "own_valid", "own_terminated", "own_truncated"
        )
        truncated = truncated | (cut & valid & ~terminated)
        return truncated if name == "truncated" else truncated | terminated

    def _append(self, steps: Steps, more: Columns | None = None) -> None:
        own = {f"own_{name}": getattr(steps, name) for name in FLAGS}
        super()._append(with_team_flags(steps, self._agents), own)
