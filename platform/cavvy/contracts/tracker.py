"""Trackers receive a copy of a run, such as for MLflow or TensorBoard."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple


@dataclass(frozen=True)
class TrackedRun:
    id: str
    name: str
    tags: list[str]
    settings: dict[str, Any]
    """Plain data that never changes. What a search varies is not among it."""
    started: float
    """In seconds since 1970, as are the other times."""
    folder: Path
    """For the tracker's own files. It exists, and is deleted with the run."""


class TrackedPoint(NamedTuple):
    """One value of a curve. With no `member`, it is of the population."""

    member: int | None
    name: str
    step: int
    value: float
    time: float

    @property
    def key(self) -> str:
        """The name of its curve, which no other curve of the run has."""
        return self.name if self.member is None else f"member-{self.member}/{self.name}"


@dataclass(frozen=True)
class TrackedResult:
    status: str
    """`completed`, `failed`, `interrupted`, `waiting`, or `running` if it was copied meanwhile."""
    steps: int
    time: float
    summary: dict[str, float | str]
    """The final scores, and the settings that a search chose."""
    policy: Path | None
    """The best policy of a completed run. The file is gone once `close` has returned."""


class Tracker:
    """An instance copies one run, in a process of its own, so it may be slow, hang or raise.

    After an error Cavvy pauses and calls `open` again. An `InputError` makes it give up.
    """

    wants_members: ClassVar[bool] = False
    """Whether it gets each member's curves even if the user did not ask for them."""
    wants_policy: ClassVar[bool] = False

    address: str = ""
    """Where people find the copy. `cavvy sync` prints it."""

    def open(self, run: TrackedRun) -> Mapping[str, int]:
        """Find the copy of this run, or make one.

        Return the cursor: for each `key`, the last step that the copy holds. Only later points are
        written.
        """
        raise NotImplementedError

    def write(self, points: Sequence[TrackedPoint]) -> None:
        """Add at most 1,000 points, which are in order of step."""
        raise NotImplementedError

    def close(self, result: TrackedResult) -> None:
        """All points are written. A resume or `cavvy sync` may open the copy again."""

    def spelling(self, name: str) -> str:
        """A metric's name as this tracker can hold it. Different names must stay different."""
        return name
