"""Behaviour cloning: supervised learning on the expert's steps."""

from typing import Any

import torch
from torch import Tensor

from cavvy import InputError
from cavvy.contracts import Context, Demonstrations, ImitationMethod, Steps, structural
from cavvy.spaces import Spaces
from cavvy.stacked import is_spooled, tree_map
from cavvy_plugins.imitation.supervised import Labelled, Supervised, SupervisedSettings

_MOST_VALIDATED = 2048
_FEATURES_AT_ONCE = 2**21
_EPOCHS = 20


class CloningSettings(SupervisedSettings):
    validation: float = structural(
        0.1,
        "The share of episodes that each member holds out. 0 turns early stopping off.",
        ge=0,
        lt=1,
    )
    validate_every: int = structural(4096, "Steps learned from between validations.", ge=1)
    patience: int = structural(
        15, "Stop after this many validations that bring no new lowest loss.", ge=1
    )


class Cloning(Supervised):
    """Each member holds out episodes of its own, and ends with the weights that did best there."""

    settings: CloningSettings
    collects = False
    lowest: Tensor
    waited: Tensor
    swapped: Tensor

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        shown, members, device = context.demonstrations, len(self.members), self.members.device
        assert shown is not None
        whole = Labelled.of(shown.steps)
        self._store = tree_map(lambda own: own if is_spooled(own) else own.to(device), whole)
        self._starts, self._lengths = shown.starts.to(device), shown.lengths.to(device)
        count = len(self._starts)
        held = min(count - 1, max(1, round(self.settings.validation * count)))
        held = held if self.settings.validation else 0
        order = self.members.permutations("validation", 1, count)[:, 0]
        self._held, self._kept = order[:, :held], order[:, held:]
        self._mean_length = len(shown) / count
        self.register_buffer("lowest", torch.full((members,), torch.inf))
        self.register_buffer("waited", torch.zeros(members, dtype=torch.int64))
        self.register_buffer("swapped", torch.zeros(members, dtype=torch.bool))
        for number, weight in enumerate(self._policy.parameters() if held else ()):
            self.register_buffer(f"best_{number}", weight.detach().clone())

    @property
    def steps_per_update(self) -> int:
        return self.settings.validate_every

    def learn(self, steps: Steps | None) -> dict[str, Tensor]:
        self._swap(self.swapped)
        size = self.settings.batch_size
        count = max(1, self.settings.validate_every // size)
        if self._is_recurrent:
            each = max(1, round(size / self._mean_length))
            count = max(1, round(count * size / (each * self._mean_length)))
            chosen = self.members.integers("episodes", self._kept.shape[1], count, each)
            batches = map(self._episodes, (self._kept.gather(1, own) for own in chosen.unbind(1)))
        else:
            index = self._steps(self._kept, self.members.uniform("steps", count * size))
            batches = map(self._store.at, index.view(-1, count, 1, size).unbind(1))
        metrics = self.fit(batches)
        return metrics | self._keep_best() if self._held.shape[1] else metrics

    def finished(self) -> dict[int, str]:
        rows = (self.waited >= self.settings.patience).nonzero()[:, 0].tolist()
        return dict.fromkeys(rows, "its validation loss stopped falling")

    @torch.no_grad()
    def validate(self) -> dict[str, Tensor]:
        """With the share of greedy actions that are the expert's, or their mean squared error."""
        if not self._held.shape[1]:
            return {}
        at_once = _FEATURES_AT_ONCE // self.spaces.observations.features
        at_once = max(at_once, self.settings.batch_size)
        if self._is_recurrent:
            held = self._held[:, : max(1, int(_MOST_VALIDATED / self._mean_length))]
            batches = map(self._episodes, held.split(max(1, int(at_once / self._mean_length)), 1))
        else:
            count = min(_MOST_VALIDATED, round(self._held.shape[1] * self._mean_length))
            evenly = (torch.arange(count, device=self._held.device) + 0.5) / count
            index = self._steps(self._held, evenly.expand(len(self._held), -1))
            batches = map(self._store.at, index.unsqueeze(1).split(at_once, 2))
        error, match, steps = torch.stack([self._summed(batch) for batch in batches]).sum(0)
        name = "mse" if self.spaces.actions.is_continuous else "accuracy"
        return {"loss": error / steps, name: match / steps}

    @torch.no_grad()
    def _keep_best(self) -> dict[str, Tensor]:
        measured = self.validate()
        loss = measured["loss"]
        better = loss < self.lowest
        self.lowest.copy_(loss.where(better, self.lowest))
        self.waited.copy_((self.waited + 1) * ~better)
        is_over = (self.waited >= self.settings.patience) | (self.progress.fraction >= 1)
        for best, weight in self._pairs():
            best.copy_(weight.where(_spread(better, weight), best))
        self._swap(is_over)
        self.swapped.copy_(is_over)
        return {f"validation_{name}": value for name, value in measured.items()}

    def _summed(self, batch: Labelled) -> Tensor:
        """Each member's total error, total match with the expert's actions, and count of steps."""
        output = self._policy.decide(batch.inputs)
        if self.spaces.actions.is_continuous:
            match = (output.action - batch.action).square().mean(-1)
        else:
            match = (output.action == batch.action).all(-1).float()
        each = self.judge(output, batch)[0], match, torch.ones_like(match)
        return torch.stack([own.where(batch.valid, 0.0).sum((1, 2)) for own in each])

    @torch.no_grad()
    def _swap(self, rows: Tensor) -> None:
        """Exchange the present weights and the best, so that an extended run can undo it."""
        for best, weight in self._pairs():
            chosen, present = _spread(rows, weight), weight.clone()
            weight.copy_(best.where(chosen, present))
            best.copy_(present.where(chosen, best))

    def _pairs(self) -> list[tuple[Tensor, Tensor]]:
        weights = self._policy.parameters() if self._held.shape[1] else []
        return [(getattr(self, f"best_{number}"), own) for number, own in enumerate(weights)]

    def _episodes(self, episodes: Tensor) -> Labelled:
        return self._store.sequences(self._starts[episodes], self._lengths[episodes])

    def _steps(self, episodes: Tensor, fractions: Tensor) -> Tensor:
        """The steps that lie these fractions of the way through each member's `episodes`."""
        ends = self._lengths[episodes].cumsum(1)
        ranks = (fractions.double() * ends[:, -1:]).long()
        which = torch.searchsorted(ends, ranks, right=True)
        chosen = episodes.gather(1, which)
        return self._starts[chosen] + self._lengths[chosen] - (ends.gather(1, which) - ranks)


def _spread(rows: Tensor, like: Tensor) -> Tensor:
    return rows.view(-1, *[1] * (like.dim() - 1))


class BehaviourCloning(ImitationMethod):
    """Fit the policy to the expert's actions, and stop when held-out episodes gain no more."""

    Settings = CloningSettings
    part = Cloning
    needs_next_observations = False

    def __init__(
        self, settings: Any, spaces: Spaces, demonstrations: Demonstrations | None, gamma: float
    ) -> None:
        super().__init__(settings, spaces, demonstrations, gamma)
        require_actions(demonstrations, "bc")

    def budget(self, given: int | None, of_preset: int | None) -> int:
        return given or max(100_000, _EPOCHS * len(self.demonstrations or ()))


def require_actions(demonstrations: Demonstrations | None, method: str) -> None:
    if demonstrations is not None and not demonstrations.has_actions:
        raise InputError(
            f"{method} needs the expert's actions, and these demonstrations have none. "
            "apprenticeship can do without.",
            "demos",
        )
