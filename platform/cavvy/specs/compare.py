"""What the `compare` job is asked to do."""

from typing import Any, Literal

from cavvy.specs.fields import Names, Tags, option
from cavvy.specs.jobs import Spec


class CompareSpec(Spec):
    """Compare runs, with intervals over members and environments."""

    positional = ("runs",)
    scores_failures = True
    stands_alone = False

    runs: Names = option([], "Runs, by name or glob.")
    tagged: Tags = option([], "Take the runs that have every one of these tags.")
    references: dict[str, Any] = option(
        {}, "For each environment, the values that are scaled to 0 and 1, as [LOW, HIGH]."
    )
    labels: dict[str, str] = option({}, "For a contender or one of its runs, the name to show.")
    metric: str | None = option(
        None, "A metric to rank by in place of the return, or a logged one for the curves alone."
    )
    direction: Literal["max", "min"] | None = option(
        None, "Whether its max or min is best: by default what the runs sought, or else max."
    )
    resample_envs: bool = option(False, "Resample the environments as well as the members.")
    all_pairs: bool = option(False, "Set every contender against every other, not only the first.")
    to: Names = option([], "Files to write or replace, each as FORMAT:PATH.")
