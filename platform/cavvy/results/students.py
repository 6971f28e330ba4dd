"""What an imitation run learned, and how near its student came to the expert."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cavvy.results.queries import of_job
from cavvy.results.result import Result

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, kw_only=True)
class Imitation:
    """Only a method with iterations, such as apprenticeship, fills the last three tables."""

    returns: "pd.DataFrame"
    """The return of each `policy` that has one, of expert, student, mixture and random: `value`,
    and the `low` and `high` of its 95% interval across members, of which `failed` failed."""
    share: float | None
    """How much of the way from random actions to the expert the student has come."""
    iterations: "pd.DataFrame"
    """`member`, `iteration`, `step`, `margin`, `distance`, `return`. Iteration 0 is random."""
    weights: "pd.DataFrame"
    """The reward that each learner trained on, at length 1: `member`, `iteration`, `feature` and
    `weight`."""
    conclusions: "pd.DataFrame"
    """For each `member` that has stopped: the `iteration` that stands for it, `mixture_return`
    and the `reason`."""


def imitation(run: str) -> Imitation:
    """An imitation run, as far as it has come."""
    import pandas as pd

    result = of_job(run, "imitate")
    outcome, records = result.outcome, result.outcome.get("iterations", [])
    expert, random = outcome.get("expert_return"), outcome.get("random_return")
    student, share = result.score.iqm, None
    if student is not None and expert is not None and random is not None and expert > random:
        share = (student - random) / (expert - random)
    starts = [
        {"member": int(member), "iteration": 0, "step": 0, "margin": margin, "return": random}
        for member, margin in outcome.get("first_margins", {}).items()
    ]
    measures = ["margin", "distance", "return"]
    iterations = pd.DataFrame(starts + records, columns=["member", "iteration", "step", *measures])
    weights = [row for own in records for row in _weights(own, outcome.get("features"))]
    concluded = ["member", "iteration", "mixture_return", "reason"]
    return Imitation(
        returns=_returns(result),
        share=share,
        iterations=iterations.astype(dict.fromkeys(measures, float)),
        weights=pd.DataFrame(weights, columns=["member", "iteration", "feature", "weight"]),
        conclusions=pd.DataFrame(outcome.get("conclusions", []), columns=concluded),
    )


def _returns(result: Result) -> "pd.DataFrame":
    import pandas as pd

    outcome, score = result.outcome, result.score
    mixture = outcome.get("mixture_return") or {}
    rows = [
        ("expert", outcome.get("expert_return"), None, None, 0),
        ("student", score.iqm, score.low, score.high, score.failed),
        ("mixture", *map(mixture.get, ("iqm", "low", "high", "failed"))),
        ("random", outcome.get("random_return"), None, None, 0),
    ]
    known = [row for row in rows if row[1] is not None]
    frame = pd.DataFrame(known, columns=["policy", "value", "low", "high", "failed"])
    return frame.astype(dict.fromkeys(["value", "low", "high"], float))


def _weights(record: dict[str, Any], features: list[str] | None) -> list[tuple[Any, ...]]:
    weights = record.get("weights") or []
    length, names = math.hypot(*weights) or 1, features or map(str, range(len(weights)))
    place = (record["member"], record["iteration"])
    return [(*place, name, own / length) for name, own in zip(names, weights, strict=False)]
