"""What a comparison found, as tidy tables."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    import pandas as pd

_INTERVAL = ("value", "low", "high")
_COUNTS = ("members", "failed")
_COLUMNS = {
    "aggregates": ("contender", "statistic", *_INTERVAL, *_COUNTS),
    "improvement": ("contender", "against", *_INTERVAL),
    "profiles": ("contender", "threshold", *_INTERVAL),
    "returns": ("contender", "env", *_INTERVAL, "mean", *_COUNTS, "steps", "runs"),
    "curves": ("contender", "env", "step", *_INTERVAL, *_COUNTS),
    "members": (
        "contender",
        "env",
        "run",
        "member",
        "seed",
        "steps",
        "return",
        "value",
        "score",
        "failed",
    ),
    "references": ("env", "low", "high", "source"),
    "differences": ("env", "setting", "contender", "value", "same_agent"),
}
_FLOATS = ("value", "low", "high", "mean", "return", "score")


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Findings:
    """`low` and `high` bound the 95% interval of a `value`. What is not known is NaN.

    `members` counts all that a value stands on, and `failed` those of them that failed.
    """

    contenders: list[str]
    envs: list[str]
    """The environments that the aggregates, the improvement and the profiles cover."""
    normalised: bool
    """False if the scores are the values of one environment, as they were measured."""
    ranked_by: str
    """`return`, or the metric of the held-out episodes that takes its place in every table."""
    direction: str
    """`max` or `min`: the best end of `ranked_by`. A normalised score is best when highest."""
    metric: str
    """What `curves` shows."""
    method: str
    """How the scores and their intervals were made, for a caption."""
    notes: list[str]
    """Unequal budgets, failed members, unfinished runs, missing environments and the like."""
    aggregates: "pd.DataFrame"
    """`contender`, `statistic` (iqm, mean, median or optimality_gap), `value`, `low`, `high`,
    `members`, `failed`."""
    improvement: "pd.DataFrame"
    """The probability that `contender` beats `against`: `value`, `low`, `high`. One of the two is
    the first in the ranking, unless all pairs were asked for."""
    profiles: "pd.DataFrame"
    """The share of a `contender`'s scores that beat `threshold`: `value`, `low`, `high`."""
    returns: "pd.DataFrame"
    """The IQM of `ranked_by` for a `contender` in an `env`: `value`, `low`, `high`, and also
    `mean`, `members`, `failed`, `steps` and the list of `runs`."""
    curves: "pd.DataFrame"
    """The IQM of `metric` for a `contender` in an `env` at a `step`: `value`, `low`, `high`,
    `members`, `failed`."""
    members: "pd.DataFrame"
    """All that counted: `contender`, `env`, `run`, `member`, `seed`, `steps`, `return`, the
    `value` of `ranked_by`, `score`, and whether it `failed`."""
    references: "pd.DataFrame"
    """The ends of an `env`'s scale: `low`, `high`, `source` (given or observed). The better of
    the two scores 1, and the other 0."""
    differences: "pd.DataFrame"
    """The settings that differ: `env`, `setting`, `contender`, `value` as text, and `same_agent`,
    which says whether it also differs from a contender with the same agent, job and method."""

    @property
    def is_lower_better(self) -> bool:
        """Whether the lowest score is the best."""
        return self.direction == "min" and not self.normalised

    @property
    def unit(self) -> str:
        """What the scores are, for a heading."""
        if not self.normalised:
            return self.ranked_by
        is_usual = (self.ranked_by, self.direction) == ("return", "max")
        return "normalised score" + ("" if is_usual else f" of {self.ranked_by}")

    @property
    def ranking(self) -> list[str]:
        """The contenders in the aggregates, from the best IQM to the worst."""
        iqms = self.aggregates[self.aggregates["statistic"] == "iqm"]
        ranked = iqms.sort_values("value", ascending=self.is_lower_better, kind="stable")
        return list(ranked["contender"])

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        """The inverse of `to_json`. A row may also be a tuple."""
        import pandas as pd

        document = {"ranked_by": "return", "direction": "max", **document}  # As it once always was.
        values = {field.name: document[field.name] for field in fields(cls)}
        for name, columns in _COLUMNS.items():
            floats = [c for c in columns if c in _FLOATS and name != "differences"]
            frame = pd.DataFrame(values[name], columns=list(columns))
            values[name] = frame.astype(dict.fromkeys(floats, float))
        return cls(**values)

    def to_json(self) -> dict[str, Any]:
        document = {field.name: getattr(self, field.name) for field in fields(self)}
        for name in _COLUMNS:
            frame = document[name]
            document[name] = frame.astype(object).where(frame.notna(), None).to_dict("records")
        return document
