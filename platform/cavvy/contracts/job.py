"""A plugin's job has another tool do the training, and hands over what came of it."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from cavvy.contracts.sources import RunSource

if TYPE_CHECKING:
    from cavvy import jobs


class Job:
    """Its name becomes a command and a stage's `job`. Cavvy scores and stores the result."""

    Spec: ClassVar[type["jobs.Spec"]]
    positional: ClassVar[tuple[str, ...]] = ()
    """The fields of the spec that the command line takes without a flag."""

    def check(self, spec: Any) -> None:
        """Raise `InputError` for what can be found wrong without doing the work."""

    def run(self, spec: Any, folder: Path, say: Callable[[str], None]) -> RunSource:
        """Do the work in `folder`, which holds whatever an interrupted attempt left there."""
        raise NotImplementedError
