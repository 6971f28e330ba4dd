"""What an evaluation says of a member, and a run's final scores on held-out episodes."""

import statistics
from collections.abc import Iterable, Sequence
from typing import Any

from cavvy.contracts.population import Score
from cavvy.engine.evaluator import EvalConfig
from cavvy.engine.learners.population import Population
from cavvy.references.objects import display_name
from cavvy.runs.chosen_snapshots import final
from cavvy.runs.context import RunContext
from cavvy.runs.planning import stored_score
from cavvy.specs.jobs import LearningSpec, SearchSpec
from cavvy.store.models import Snapshot
from cavvy.store.snapshots import Snapshots

CHOOSING_EPISODES, HELD_OUT_EPISODES = 5, 10
OF_EPISODES = ("return", "length")
LOGGED = ("train/", "rollout/", "info/", "explorer/")


def values_of(score: Score) -> dict[str, float | None]:
    length = statistics.fmean(score.lengths) if score.lengths else None
    return score.metrics | {"return": score.mean, "length": length}


def is_scored(score: Score, population: Population) -> bool:
    """With no environment there are no episodes, and only a measure that is NaN is a failure."""
    return bool(score.returns) if population.plan.has_env else None not in score.metrics.values()


def is_logged(spec: LearningSpec) -> bool:
    """Whether the objective is a metric that training logs, and not one of evaluations."""
    is_measured = spec.objective in spec.metrics
    return isinstance(spec, SearchSpec) and spec.objective.startswith(LOGGED) and not is_measured


def sign_of(spec: LearningSpec) -> int:
    return 1 if spec.direction == "max" else -1


def chosen_by(spec: LearningSpec) -> dict[str, Any]:
    """For a new run's layout: the metric that its snapshots' scores are, and the sign they have."""
    if is_logged(spec):
        return {"metric": "return", "sign": 1}
    return {"metric": spec.objective, "sign": sign_of(spec)}


def unmeasured(names: Sequence[str], scores: Iterable[Score]) -> list[str]:
    """A note for each metric that no member has, though some have played."""
    played = [score for score in scores if score.returns]
    return [
        f"No episode had a value for the metric '{display_name(name)}'."
        for name in names
        if played and all(score.metrics.get(name) is None for score in played)
    ]


def play_last_good(
    population: Population, snapshots: Snapshots, eval_config: EvalConfig
) -> tuple[dict[int, Score], dict[int, Snapshot]]:
    """Each failed member's score by the latest of its saved policies that can be scored.

    With it comes that policy, if there is one.
    """
    saved = snapshots.by_member()
    scores: dict[int, Score] = {}
    good: dict[int, Snapshot] = {}
    left = [member.index for member in population.members if member.status == "failed"]
    while tried := {index: saved[index].pop() for index in left if saved.get(index)}:
        weights = {index: snapshots.read(own) for index, own in tried.items()}
        scores |= population.play(eval_config, list(tried), weights)
        good |= {index: own for index, own in tried.items() if is_scored(scores[index], population)}
        left = [index for index in tried if index not in good]
    return scores, good


def score_held_out(
    spec: LearningSpec, population: Population, snapshots: Snapshots, context: RunContext
) -> dict[int, Score]:
    """Store each member's score on the held-out episodes, and the policy that earned it."""
    eval_config = EvalConfig(
        spec.eval_episodes or HELD_OUT_EPISODES, True, metrics=population.plan.metrics
    )
    scores, good = play_last_good(population, snapshots, eval_config)
    scores |= population.play(eval_config)
    saved, run, rows = snapshots.by_member(), context.writer.run, []
    for member in population.members:
        index, score = member.index, scores[member.index]
        policy = good.get(index) or final(run, saved[index])
        row: dict[str, Any] = {"index": index, "weights_sha256": policy.weights_sha256}
        if has_score := is_scored(score, population):
            row["score"] = stored_score(score)
        else:
            context.reporter.warn(f"Member {index}: {score.notes[-1]}")
        if member.status != "failed":
            row["status"] = "completed" if has_score else "failed"
            row["reason"] = member.reason if has_score else score.notes[-1]
        rows.append(row)
    context.writer.write(rows)
    return scores
