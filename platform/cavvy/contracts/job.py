"""Jobs: the kinds of work that make a run. The built-in ones are plugins like any other."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:  # It imports torch, which finding a job should not.
    from cavvy.contracts.records.sources import RunSource


class Job:
    """Its name and `Spec` give it a command, a Python function, a stage and a schema.

    To have Cavvy train, subclass `cavvy.jobs.TrainingJob`. To have another tool train, implement
    `run`. Each check, start or resume gets a new instance.
    """

    Spec: ClassVar[Any]
    """A subclass of `cavvy.jobs.Spec`, with a field for each option."""
    positional: ClassVar[tuple[str, ...]] = ()
    """The options that take no flag on the command line, if not those that `Spec` names."""
    resume: Any = None
    """A method of `(spec, writer, launch)` that goes on with a stored run, if the job has one."""

    def check(self, spec: Any) -> None:
        """Raise `InputError` for what can be found wrong without doing the work."""

    def run(self, spec: Any, folder: Path, say: Callable[[str], None]) -> "RunSource":
        """Do the work in `folder`, which holds whatever an interrupted attempt left there."""
        raise NotImplementedError

    def start(self, spec: Any, launch: Any) -> Any:
        """Make and store the run, and return its result. By default, that is what `run` gives."""
        return launch.import_from(self, spec)

    def makes(self, spec: Any) -> set[str]:
        """What later stages can take from its run.

        Any of `policy`, `mixture`, `checkpoints`, `settings`, `schedule`, `dataset`, `reward` and
        `scores`.
        """
        return {"policy", "scores"}

    def check_sources(self, spec: Any, sources: list[Any]) -> None:
        """Raise `InputError` if it cannot use these stages, which have not run yet."""

    def reads(self, spec: Any) -> list[Any]:
        """Unless its spec `stands_alone`: the results and plain data that decide its own."""
        return []

    def reuse(self, spec: Any, result: Any) -> None:
        """Unless its spec `stands_alone`: called when a stage takes over a finished run."""
