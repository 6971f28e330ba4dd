"""The end of a search: its best trials train again on fresh seeds, and the best of those wins."""

from collections.abc import Mapping
from typing import Any

from optuna.trial import FrozenTrial

from cavvy.jobs.search.batches import Batch


def outcome_of(batch: Batch, trials: Mapping[int, FrozenTrial]) -> dict[str, Any]:
    """What the run's result says of a batch that has confirmed these trials.

    Only a trial with a confirmed value can win, so there may be no winner.
    """
    settings = {member.group: member.settings for member in batch.population.members}
    confirmed: list[dict[str, Any]] = [
        {
            "trial": number,
            "settings": settings[number],
            "searched": trial.value,
            "confirmed": batch.state["values"][str(number)],
            "members": batch.trials[number],
        }
        for number, trial in trials.items()
    ]
    confirmed.sort(key=lambda own: -batch.objective.merit(own["confirmed"]))
    if confirmed[0]["confirmed"] is None:
        return {"reported": [], "confirmed": confirmed}
    winners = confirmed[0]["members"]
    return {"reported": winners, "winner": winners[0], "best": confirmed[0], "confirmed": confirmed}
