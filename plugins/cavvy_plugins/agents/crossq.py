"""CrossQ (Bhatt et al., 2024): SAC with batch renormalisation in place of target networks."""

import torch
from torch import Tensor, nn

from cavvy import InputError
from cavvy.contracts import Schedule, part, per_member, structural
from cavvy.stacked import BatchRenorm, batch_statistics, perceptrons_in, tree_map
from cavvy_plugins.agents.off_policy import ReplayBufferSamples
from cavvy_plugins.agents.q_critics import Critics
from cavvy_plugins.agents.sde import StateDependentActor
from cavvy_plugins.agents.soft import POLICY_DELAY, SoftActorCritic, SoftSettings


class CrossQSettings(SoftSettings):
    learning_rate: Schedule = per_member(1e-3, "Every optimiser's step size.", ge=0)
    critic: str = part(
        "network",
        "mlp",
        "Each critic's network.",
        settings={"hidden": (1024, 1024)},
        for_any={"activation": "relu"},
    )
    policy_delay: int = structural(3, POLICY_DELAY, ge=1)
    batch_norm: bool = structural(True, "Renormalise the input of each fully connected layer.")
    batch_norm_momentum: float = structural(
        0.01, "How far a batch moves the running statistics.", gt=0, le=1
    )
    batch_norm_eps: float = structural(1e-3, "Added to each variance.", gt=0)
    renorm_warmup_steps: int = structural(
        100_000, "For so many updates of a network, each batch is normalised only by itself.", ge=0
    )


class CrossQ(SoftActorCritic):
    """SAC with no target networks: present and next steps share one batch-normalised pass."""

    Settings = CrossQSettings
    settings: CrossQSettings
    has_target_critics = False
    adam_betas = (0.5, 0.999)

    def make_critics(self) -> Critics:
        critics = super().make_critics()
        self._renormalize(critics, "critic")
        return critics

    def make_actor(self, outputs: int | None) -> nn.Module:
        actor = super().make_actor(outputs)
        self._renormalize(
            actor.body if isinstance(actor, StateDependentActor) else actor, "network"
        )
        return actor

    def q_and_target(self, batch: ReplayBufferSamples) -> tuple[Tensor, Tensor]:
        """One pass, since next actions would look foreign to the statistics of replayed ones."""
        with torch.no_grad():
            next_action, log_prob = self.draw(self.seen(batch.following), batch.noise["following"])
        current, valid = batch.current, batch.valid
        action, times = self.spaces.actions.to_unit(batch.action), valid.shape[1]
        if extra := next_action.shape[1] - times:  # Then `following` is the sequence, continued.
            current, valid = batch.following, nn.functional.pad(valid, (0, 0, 0, extra))
            action = torch.cat([action, next_action[:, times:]], dim=1)
        present, following = (current, action), (batch.following, next_action)
        both = tree_map(lambda *halves: torch.cat(halves, dim=2), present, following)
        with batch_statistics(torch.cat([valid, valid.roll(extra, 1)], dim=2)):
            q, next_q = self.critics(*both).chunk(2, dim=2)
        return q[:, :times], batch.target(self.trusted(next_q.detach()) - self.ent_coef * log_prob)

    def _renormalize(self, network: nn.Module, setting: str) -> None:
        if not (settings := self.settings).batch_norm:
            return
        if not (perceptrons := perceptrons_in(network)):
            raise InputError(
                f"CrossQ normalises the fully connected layers of Cavvy's networks, and its "
                f"{setting} has none. Give one that has, such as mlp, or set batch_norm=false.",
                f"settings.{setting}",
            )
        options = settings.batch_norm_momentum, settings.batch_norm_eps
        for own in perceptrons:
            own.normalize_inputs(
                lambda width: BatchRenorm(
                    self.members, width, *options, settings.renorm_warmup_steps
                ),
                and_output=own.activate_output and own is perceptrons[-1],
            )
