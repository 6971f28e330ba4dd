"""The evaluation of a run with no environment: each member's measures on held-out data."""

import math
from collections.abc import Mapping, Sequence

import torch

from cavvy.contracts import Progress
from cavvy.contracts.population import Member, Score
from cavvy.engine.learners.assembly import assemble
from cavvy.engine.plan import Plan
from cavvy.registry.catalog import Catalog
from cavvy.stacked import Members, State
from cavvy.stacked.rows import join

VALIDATION = "validation_"
"""Begins the name of each measure."""


def validate(
    plan: Plan,
    catalog: Catalog,
    members: Sequence[Member],
    weights: Mapping[int, State],
    device: torch.device,
) -> list[Score]:
    """Scores with no episodes. A learner of its own measures them, so training is undisturbed."""
    stacked = Members([member.seed for member in members], device)
    learner = assemble(plan, catalog, [member.settings for member in members], stacked, Progress())
    learner.load_weights(join([weights[member.index] for member in members]))
    with torch.no_grad():
        measured = learner.tutor.validate() if learner.tutor else {}
    scores = [Score([], []) for _ in members]
    for name, values in measured.items():
        for score, value in zip(scores, values.flatten().tolist(), strict=True):
            score.metrics[VALIDATION + name] = value if math.isfinite(value) else None
            score.notes += [] if math.isfinite(value) else [f"Its validation {name} is {value}."]
    return scores
