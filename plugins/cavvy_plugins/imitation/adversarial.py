"""What GAIL and AIRL share: a discriminator that learns to tell the expert from the learner."""

from collections.abc import Iterable
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.functional import softplus

from cavvy import InputError
from cavvy.contracts import (
    Context,
    Demonstrations,
    ImitationMethod,
    Schedule,
    Steps,
    StepSampler,
    per_member,
    structural,
)
from cavvy.spaces import Spaces
from cavvy.stacked import Adam, TrainingOnly, batch_statistics, tree_map
from cavvy_plugins.rewards.learned import Learned, LearnedSettings


class AdversarialSettings(LearnedSettings):
    disc_learning_rate: Schedule = per_member(1e-3, "The discriminator's step size.", ge=0)
    disc_batch_size: int = structural(
        256, "The learner's steps in a minibatch, and as many of the expert's.", ge=1
    )
    disc_epochs: int = structural(
        2, "The discriminator's passes over the learner's new steps.", ge=1
    )
    disc_every: int = structural(1024, "The fewest steps between its rounds of updates.", ge=1)


class Pending(TrainingOnly):
    """The learner's rows since the last round, `[member, 1, step, column]`."""

    def __init__(self, members: int, device: torch.device) -> None:
        super().__init__()
        self.pieces: list[Tensor] = []
        self._empty = torch.zeros(members, 1, 0, 1, device=device)

    def get_extra_state(self) -> Tensor:
        return torch.cat(self.pieces, dim=2) if self.pieces else self._empty

    def set_extra_state(self, state: Any) -> None:
        self.pieces = [state.to(self._empty.device)] if state.numel() else []


class Discriminator(Learned):
    """Subclasses supply `logits` and `reward`. A *row* is one step as the discriminator reads it:
    the inputs, any columns of the subclass, whether it terminated, and whether it is valid.
    """

    settings: AdversarialSettings
    needs_weights = False

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        assert context.demonstrations is not None
        device = self.members.device
        self._shown = tree_map(
            lambda field: field[0, :, 0].to(device), context.demonstrations.steps
        )
        self._size = len(context.demonstrations)
        self.pending = Pending(len(self.members), device)
        self.optimizer = Adam(
            [*self.network.parameters(), *self.encoder.parameters(), *self.more_parameters()]
        )

    def more_parameters(self) -> Iterable[Tensor]:
        return ()

    def more_columns(self, steps: Steps) -> list[Tensor]:
        return []

    def logits(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The log odds that each row is the expert's, and that the absorbing state is."""
        raise NotImplementedError

    def observe(self, steps: Steps) -> dict[str, Tensor]:
        self.pending.pieces.append(self._rows(steps).flatten(1, 2).unsqueeze(1))
        settings, count = self.settings, sum(piece.shape[2] for piece in self.pending.pieces)
        if count < settings.disc_every:
            return {}
        own, self.pending.pieces = self.pending.get_extra_state(), []
        terms, sampler = [], StepSampler(size=settings.disc_batch_size)
        valid = own[..., -1] > 0
        epochs = sampler.epochs(self.members, own, valid, settings.disc_epochs, purpose="own")
        for epoch, batches in enumerate(epochs):
            index = self.members.integers("expert", self._size, 1, count)
            expert = self._rows(tree_map(lambda field, index=index: field[index], self._shown))
            shuffled = torch.cat([rows for rows, _ in batches], dim=2)
            both = torch.cat([expert, shuffled], dim=1)
            if not epoch:
                self.moments.update(self.measured(both), both[..., -1] > 0)
            terms += [self._step(rows) for rows in both.split(settings.disc_batch_size, dim=2)]
        loss, accuracy = torch.stack(terms).mean(0)
        return {"discriminator_loss": loss, "discriminator_accuracy": accuracy}

    @torch.no_grad()
    def _rows(self, steps: Steps) -> Tensor:
        flags = torch.stack([steps.terminated, steps.valid], dim=-1).float()
        columns = [self.pairs(steps), *self.more_columns(steps), flags]
        return torch.cat(columns, dim=-1).where(steps.valid.unsqueeze(-1), 0.0)

    def _step(self, rows: Tensor) -> Tensor:
        """`rows` are `[member, 2, batch, column]`, with the expert's first."""
        self.encoder.train()
        with batch_statistics(rows[..., -1] > 0):
            logits, absorbed = self.logits(rows)
        self.encoder.eval()
        sign = 1 - 2 * torch.arange(2, device=rows.device).view(1, 2, 1)
        endings, valid = rows[..., -2].sum(-1, keepdim=True), rows[..., -1]
        # Each termination adds one visit to the absorbing state.
        total = (softplus(-sign * logits) * valid).sum(-1, keepdim=True)
        total = total + softplus(-sign * absorbed) * endings
        count = valid.sum(-1, keepdim=True)
        loss = (total / (count + endings).clamp(min=1)).mean((1, 2))
        self.optimizer.backward(loss)
        self.optimizer.step(self.values.disc_learning_rate)
        right = ((sign * logits > 0) * valid).sum(-1, keepdim=True) / count.clamp(min=1)
        return torch.stack([loss.detach(), right.mean((1, 2))])


class Adversarial(ImitationMethod):
    Settings = AdversarialSettings
    agent_defaults: ClassVar = {
        "ppo": {
            "n_envs": 8,
            "n_steps": 128,
            "batch_size": 256,
            "learning_rate": "lin_0.001",
            "gamma": 0.95,
            "scale_rewards": "deviation",
        }
    }

    def __init__(
        self, settings: Any, spaces: Spaces, demonstrations: Demonstrations | None, gamma: float
    ) -> None:
        super().__init__(settings, spaces, demonstrations, gamma)
        if settings.use_action and demonstrations and not demonstrations.has_actions:
            message = "These demonstrations have no actions. Set use_action=false to do without."
            raise InputError(message, "demos")
        lacking = demonstrations and demonstrations.steps.critic_observation is None
        if settings.centralized and spaces.critic is not None and lacking:
            message = "These demonstrations lack what the critic saw. Set centralized=false."
            raise InputError(message, "demos")

    def budget(self, given: int | None, of_preset: int | None) -> int:
        return given or of_preset or 200_000
