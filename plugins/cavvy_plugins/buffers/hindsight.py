"""Hindsight experience replay (Andrychowicz et al., 2017)."""

import warnings
from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from cavvy.contracts import Batch, Context, per_member, structural
from cavvy.spaces import Spaces
from cavvy_plugins.buffers.columns import LEAF
from cavvy_plugins.buffers.goal_ring import GoalRing
from cavvy_plugins.buffers.goals import ACHIEVED, DESIRED
from cavvy_plugins.buffers.replay import Replay, ReplaySettings

_CHECKED = 200


class HindsightSettings(ReplaySettings):
    unprefixed = ReplaySettings.unprefixed.union(
        {"n_sampled_goal", "goal_selection_strategy", "copy_info_dict"}
    )

    n_sampled_goal: int = per_member(
        4, "Steps drawn with a new goal, for each one that keeps its own.", ge=0
    )
    goal_selection_strategy: Literal["future", "final", "episode"] = structural(
        "future",
        "A new goal is what its episode achieved from that step on, at its end, or at any step.",
    )
    copy_info_dict: bool = structural(
        True, "Keep each step's info for compute_reward. If that ignores it, false saves memory."
    )


class Hindsight(Replay):
    """Replay in which most steps are given a goal that their episode went on to achieve."""

    Settings = HindsightSettings
    settings: HindsightSettings
    ring: GoalRing
    asks_envs = True
    can_be_shared = keeps_teams = False

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.wants_infos = self.settings.copy_info_dict
        self._is_checked = False

    @classmethod
    def refuses(cls, settings: Any, spaces: Spaces) -> str | None:
        shapes = {leaf.key: leaf.shape for leaf in spaces.observations.leaves}
        if spaces.agents:
            return "needs an environment with a single agent"
        if ACHIEVED not in shapes or shapes[ACHIEVED] != shapes.get(DESIRED):
            return (
                f"needs a Dict observation with '{ACHIEVED}' and '{DESIRED}', arrays of one shape"
            )
        return None

    def make_ring(self) -> GoalRing:
        return GoalRing(self.context, self.settings.buffer_size)

    def add_infos(self, infos: Sequence[Sequence[dict[str, Any]]]) -> None:
        self.ring.add_infos(infos)

    def goals(self, ranks: Tensor) -> Tensor:
        """A new goal for each step. An episode that is under way ends, so far, at its newest."""
        before, after = self.ring.episode_around(ranks)
        earliest = {"future": torch.zeros_like(after), "final": after, "episode": -before}
        first = earliest[self.settings.goal_selection_strategy]
        share = self.members.uniform("hindsight", *ranks.shape[1:])
        offset = (first + (share * (after - first + 1)).long()).minimum(after)
        return self.ring.achieved(self.ring.slots(ranks + offset * self.ring.width))

    def batch_at(self, ranks: Tensor) -> Batch:
        if not self._is_checked:
            self._check_rewards()
        share = self.members.uniform("hindsight", *ranks.shape[1:])
        with self.ring.pursuing(self.goals(ranks), share * (self.values.n_sampled_goal + 1) >= 1):
            return super().batch_at(ranks)

    def _check_rewards(self) -> None:
        """For the goals that steps really had, `compute_reward` should give what they earned."""
        self._is_checked, held = True, len(self.ring)
        ranks = torch.arange(max(0, held - _CHECKED), held, device=self.members.device)
        slots = self.ring.slots(ranks).expand(len(self.members), 1, -1)
        earned, valid = self.ring.read(slots, "reward", "valid")
        with self.ring.pursuing(self.ring.next_observation(slots)[LEAF + DESIRED], valid):
            (computed,) = self.ring.read(slots, "reward")
        if (differs := ~computed.isclose(earned, rtol=1e-3, atol=1e-4)).any():
            warnings.warn(
                f"compute_reward gives {computed[differs][0]:.4g} for a step that earned "
                f"{earned[differs][0]:.4g}, so steps with new goals are rewarded by another rule. "
                "Does a wrapper change goals or rewards, or does it need copy_info_dict?",
                stacklevel=1,
            )
