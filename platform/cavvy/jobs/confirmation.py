"""The end of a search: its best trials train again on fresh seeds, and the best of those wins."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from optuna.trial import FrozenTrial

from cavvy.errors import RunError
from cavvy.jobs.batches import Batch
from cavvy.results import estimate, show


def outcome_of(batch: Batch, trials: Mapping[int, FrozenTrial]) -> dict[str, Any]:
    """What the run's result says of a batch that has confirmed these trials."""
    if not batch.population.running:
        raise RunError("Every member that was to confirm a trial failed.")
    stored = {member.index: member for member in show(batch.session.writer.run.id).members}
    confirmed: list[dict[str, Any]] = []
    for number, trial in trials.items():
        members = batch.trials[number]
        returns = [score for index in members if (score := stored[index].score) is not None]
        confirmed.append(
            {
                "trial": number,
                "settings": stored[members[0]].settings,
                "searched": trial.value,
                "confirmed": batch.state["values"][str(number)],
                "return": asdict(estimate(returns)),
                "members": members,
            }
        )
    confirmed.sort(key=lambda own: -batch.objective.merit(own["confirmed"]))
    winners = confirmed[0]["members"]
    return {"reported": winners, "winner": winners[0], "best": confirmed[0], "confirmed": confirmed}
