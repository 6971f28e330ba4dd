"""The environments in which a cohort trains, with the episodes under way and their memory."""

from collections.abc import Sequence

import torch

from cavvy.engine.environments import open_environments
from cavvy.engine.episodes import Episodes
from cavvy.engine.learner import Learner
from cavvy.engine.plan import Plan
from cavvy.engine.recipe import TRAINING, episode_seed
from cavvy.engine.states import nest, section
from cavvy.engine.team_collector import make_collector
from cavvy.stacked import State


class Practice:
    """For members with these `seeds`, who have taken `steps`. `state` is a cohort's checkpoint."""

    def __init__(
        self, plan: Plan, learner: Learner, seeds: Sequence[int], steps: int, state: State | None
    ) -> None:
        width, device = learner.n_envs, torch.device(learner.members.device)

        def seed_of(slot: int, number: int) -> int:
            return episode_seed(TRAINING, seeds[slot // width], slot % width, number)

        self._environments = own = open_environments(
            plan.env,
            plan.plugins,
            plan.spaces,
            [seed_of(slot, -1 - steps) for slot in range(len(seeds) * width)],
            processes=plan.env_workers or plan.spare_cores,
            only_if_slow=plan.env_workers is None,
        )
        saved = section("episodes.", state) if state else None
        try:
            self.episodes = Episodes(own, plan.spaces, (len(seeds), width), seed_of, saved)
        except BaseException:
            self.close()
            raise
        self.collector = make_collector(
            self.episodes, device, learner.memory_size, info_keys=plan.log_info
        )
        if state and "memory" in state:
            self.collector.memory = state["memory"].to(device)

    def state(self) -> State:
        memory = {} if self.collector.memory is None else {"memory": self.collector.memory}
        return nest("episodes.", self.episodes.state()) | memory

    def keep(self, rows: list[int]) -> None:
        """Forget every other member."""
        self.episodes.keep(rows)
        if self.collector.memory is not None:
            self.collector.memory = self.collector.memory[rows]

    def close(self) -> None:
        self._environments.close()
