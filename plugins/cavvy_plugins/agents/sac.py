"""Soft actor-critic (Haarnoja et al., 2018), and as settings DroQ (Hiraoka et al., 2022)."""

from typing import Annotated, ClassVar

from torch import Tensor

from cavvy.contracts import Added, Context, structural
from cavvy_plugins.agents.off_policy import ReplayBufferSamples, Update
from cavvy_plugins.agents.q_critics import QActorCriticSettings
from cavvy_plugins.agents.soft import SoftActorCritic, SoftSettings


class SACSettings(SoftSettings, QActorCriticSettings):
    target_update_interval: int = structural(
        1, "Optimiser steps between updates of the target networks.", ge=1
    )
    target_dropout: Annotated[bool, Added(before=False)] = structural(
        False, "Apply critic.dropout in the target critics too, as DroQ does."
    )


class SAC(SoftActorCritic):
    """A stochastic actor that earns a bonus for entropy, with twin critics."""

    Settings: ClassVar[type[SACSettings]] = SACSettings
    settings: SACSettings

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.target_critics.network.train(self.settings.target_dropout)

    def target(self, batch: ReplayBufferSamples) -> Tensor:
        action, log_prob = self.draw(self.seen(batch.following), batch.noise["following"])
        q = self.target_critics(batch.following, action)
        return batch.target(self.trusted(q) - self.ent_coef * log_prob)

    def count_update(self) -> bool:
        super().count_update()
        return (self.updates.value - 1) % self.settings.target_update_interval == 0

    def critic_step(self, batches: list[ReplayBufferSamples], due: bool) -> Update:
        update = super().critic_step(batches, due)
        if due:
            self.target_critics.update(self.values.tau)
        return update
