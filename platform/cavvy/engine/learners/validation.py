"""The evaluation of a run with no environment: each member's measures on held-out data."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from cavvy.contracts import Progress, ReplayBuffer
from cavvy.contracts.population import Member, Score
from cavvy.engine.agents.learner import Learner
from cavvy.engine.agents.training_data import TrainingData
from cavvy.engine.learners.assembly import assemble
from cavvy.engine.plan import Plan
from cavvy.registry.catalog import Catalog
from cavvy.stacked import Members, State, masked_mean
from cavvy.stacked.rows import join

VALIDATION = "validation_"
"""Begins the name of each measure."""
_SAMPLES, _LARGEST_BATCH, _FEATURES_AT_ONCE = 4096, 1024, 2**21


def validate(
    plan: Plan,
    catalog: Catalog,
    members: Sequence[Member],
    weights: Mapping[int, State],
    device: torch.device,
) -> list[Score]:
    """Scores with no episodes. A learner of its own measures them, so training is undisturbed."""
    stacked = Members([member.seed for member in members], device)
    settings = [member.settings for member in members]
    batch_size = min(_LARGEST_BATCH, -(-_FEATURES_AT_ONCE // plan.spaces.observations.features))
    if plan.data:
        still = {"learning_rate": 0.0, "train_freq": 1, "batch_size": batch_size}
        settings = [{key: still.get(key, value) for key, value in s.items()} for s in settings]
    learner = assemble(replace(plan, data=None), catalog, settings, stacked, Progress())
    learner.load_weights(join([weights[member.index] for member in members]))
    with torch.no_grad():
        measured = learner.tutor.validate() if learner.tutor else {}
    if plan.data and len(plan.data.held_out):
        measured = _on_held_out(learner.learners[""], plan.data, batch_size)
    scores = [Score([], []) for _ in members]
    for name, values in measured.items():
        for score, value in zip(scores, values.flatten().tolist(), strict=True):
            score.metrics[VALIDATION + name] = value if math.isfinite(value) else None
            score.notes += [] if math.isfinite(value) else [f"Its validation {name} is {value}."]
    return scores


def _on_held_out(learner: Learner, data: TrainingData, batch_size: int) -> dict[str, Tensor]:
    """The losses of the agent's own updates at a learning rate of 0, and how it matches the data.

    `loss` is the critic's, if the agent has none of that name.
    """
    learner.fill(data, held_out=True)
    buffer, actions, each = learner.buffer, learner.spaces.actions, defaultdict(list)
    assert isinstance(buffer, ReplayBuffer)
    for _ in range(_SAMPLES // batch_size):
        batch = buffer.sample(batch_size)
        with torch.no_grad():
            chosen = learner.agent.act(batch.current, True).action
        error, same = (chosen - batch.action).float().square(), (chosen == batch.action).all(-1)
        name, match = ("mse", error.mean(-1)) if actions.is_continuous else ("accuracy", same)
        each[name].append(masked_mean(match.float(), batch.valid).flatten())
        for name, value in learner.learn(None).items():
            if name.endswith("loss"):
                each[name.removeprefix("train/")].append(value.detach().flatten())
    measured = {name: torch.stack(values).mean(0) for name, values in each.items()}
    return ({"loss": measured["critic_loss"]} if "critic_loss" in measured else {}) | measured
