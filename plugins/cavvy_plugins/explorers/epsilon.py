"""Epsilon-greedy exploration, and the schedule that other explorers can build on."""

from typing import Any, Literal

import torch
from torch import Tensor

from cavvy.contracts import (
    Context,
    Explorer,
    PolicyInput,
    PolicyOutput,
    Settings,
    Steps,
    per_member,
    structural,
)

_GEOMETRIC_FLOOR = 1e-6  # A geometric decay cannot pass through zero.


class EpsilonSettings(Settings):
    unprefixed = frozenset(
        {"exploration_initial_eps", "exploration_final_eps", "exploration_fraction"}
    )

    exploration_initial_eps: float = per_member(
        1.0,
        "The chance of exploring at the start. With start_from it is the final one.",
        ge=0,
        le=1,
    )
    exploration_final_eps: float = per_member(
        0.05, "The chance of exploring once the decay is over.", ge=0, le=1
    )
    exploration_fraction: float = per_member(
        0.1, "The share of the run's steps that the decay takes.", ge=0, le=1
    )
    decay_steps: int | None = structural(
        None,
        "The decay's length in steps. It replaces exploration_fraction, and so suits a budget in "
        "episodes.",
        ge=1,
    )
    decay: Literal["linear", "geometric"] = structural(
        "linear", "Whether the chance falls by equal amounts or by equal factors."
    )

    def needs_steps(self) -> list[str]:
        return super().needs_steps() + ([] if self.decay_steps else ["exploration_fraction"])

    def for_trained_start(self) -> dict[str, Any]:
        return {"exploration_initial_eps": self.exploration_final_eps}


class Epsilon(Explorer):
    """Takes a random legal action with a chance that decays. Each environment draws its own.

    Override `propose` to take other actions on the same schedule.
    """

    Settings = EpsilonSettings
    settings: EpsilonSettings

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._collecting: tuple[int, Tensor] | None = None

    def propose(self, inputs: PolicyInput, output: PolicyOutput) -> Tensor:
        """An action for every environment, to be taken in those that explore."""
        batch = inputs.first.shape[1:]
        return self.spaces.actions.random(self.members, "explore", *batch, mask=inputs.mask)

    def explore(self, inputs: PolicyInput, output: PolicyOutput) -> Tensor:
        # Progress and settings stand still during a collection, so one rate serves all of it.
        if self._collecting is None or self._collecting[0] != self.progress.steps:
            self._collecting = (self.progress.steps, self.rate().unsqueeze(-1))
        draw = self.members.uniform("epsilon", *inputs.first.shape[1:], 1)
        proposal = self.propose(inputs, output)
        return torch.where(draw < self._collecting[1], proposal, output.action)

    def observe(self, steps: Steps) -> dict[str, Tensor]:
        self._collecting = None
        return {"exploration_rate": self.rate().flatten()}

    def rate(self) -> Tensor:
        """Each member's present chance of exploring, `[member, 1, 1]`."""
        start, end = self.values.exploration_initial_eps, self.values.exploration_final_eps
        if self.settings.decay_steps:
            done = torch.full_like(start, self.progress.steps / self.settings.decay_steps)
        else:
            done = self.progress.fraction / self.values.exploration_fraction
        if self.settings.decay == "linear":
            decayed = start.lerp(end, done)
        else:
            logs = [rate.clamp(min=_GEOMETRIC_FLOOR).log() for rate in (start, end)]
            decayed = logs[0].lerp(logs[1], done).exp()
        return decayed.where(done < 1, end)
