"""Truncated quantile critics (Kuznetsov et al., 2020): SAC whose critics learn distributions."""

from typing import Self

from pydantic import model_validator
from torch import Tensor

from cavvy.contracts import structural
from cavvy_plugins.agents.off_policy import ReplayBufferSamples
from cavvy_plugins.agents.q_critics import Critics
from cavvy_plugins.agents.quantiles import quantile_huber_loss
from cavvy_plugins.agents.sac import SAC, SACSettings


class TQCSettings(SACSettings):
    n_critics: int = structural(2, "Critics. Their quantiles are pooled for the target.", ge=1)
    n_quantiles: int = structural(25, "Quantiles of the return that each critic learns.", ge=1)
    top_quantiles_to_drop_per_net: int = structural(
        2, "For each critic, a target loses so many top quantiles. More is more cautious.", ge=0
    )

    @model_validator(mode="after")
    def _keep_a_quantile(self) -> Self:
        if self.top_quantiles_to_drop_per_net >= self.n_quantiles:
            raise ValueError(
                f"top_quantiles_to_drop_per_net ({self.top_quantiles_to_drop_per_net}) should be "
                f"below n_quantiles ({self.n_quantiles}), or no target is left"
            )
        return self


class TQC(SAC):
    """SAC with critics that learn quantiles of the return, and targets without the highest."""

    Settings = TQCSettings
    settings: TQCSettings

    def make_critics(self) -> Critics:
        return Critics(self.context, self.settings.n_quantiles)

    def trusted(self, q: Tensor) -> Tensor:
        """The mean of all quantiles. The caution is in the targets."""
        return q.mean(-1)

    def q(self, batch: ReplayBufferSamples) -> Tensor:
        """`[member, time, batch, critic, quantile]`."""
        return super().q(batch).view(*batch.valid.shape, self.settings.n_critics, -1)

    def target(self, batch: ReplayBufferSamples) -> Tensor:
        """The lowest of the pooled quantiles, `[member, time, batch, kept]`."""
        action, log_prob = self.draw(self.seen(batch.following), batch.noise["following"])
        pooled = self.target_critics(batch.following, action).sort(-1).values
        dropped = self.settings.top_quantiles_to_drop_per_net * self.settings.n_critics
        kept = pooled[..., : pooled.shape[-1] - dropped]
        return batch.target(kept - (self.ent_coef * log_prob).unsqueeze(-1))

    def critic_loss(self, batch: ReplayBufferSamples, q: Tensor, target: Tensor) -> Tensor:
        return quantile_huber_loss(q, target.unsqueeze(-2)).mean((-2, -1))

    def td_error(self, q: Tensor, target: Tensor) -> Tensor:
        return super().td_error(q.mean(-1), target.mean(-1))
