"""The commands that run a job."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from cavvy import RunError, jobs
from cavvy.runs.kinds import find_job
from cavvy.specs.jobs import TuneSpec
from cavvy_flows.cli.flags import Command, with_flags
from cavvy_flows.cli.output import Json, Output, Quiet, RunName

if TYPE_CHECKING:
    from cavvy.results import Result


def __getattr__(name: str) -> Command:
    """Each job is a command of its own name."""
    if name.startswith("_"):
        raise AttributeError(name)
    job = find_job(name)

    @with_flags(job.spec, job.positional)
    def command(given: dict[str, Any], *, quiet: Quiet = False, json: Json = False) -> None:
        report(Output(json), lambda: job.run(job.parse(given), quiet=quiet))

    return command


@with_flags(
    TuneSpec,
    only=["steps", "trials", "timeout", "workers", "device", "env", "plugins"],
    steps="A new total for each member, to extend the run.",
    trials="A new total of trials, to extend a tuning run.",
    device="Another device than the run's own.",
    env="The run's environment, if it has moved or came from a notebook.",
)
def resume(
    given: dict[str, Any],
    run: RunName,
    /,
    *,
    allow_changes: Annotated[
        bool, Parameter(help="Go on although the run's local files have changed.")
    ] = False,
    quiet: Quiet = False,
    json: Json = False,
) -> None:
    report(
        Output(json), lambda: jobs.resume(run, allow_changes=allow_changes, quiet=quiet, **given)
    )


def report(output: Output, work: Callable[[], "Result"]) -> None:
    try:
        result = work()
    except RunError as error:
        output.print_failed(error)
        raise
    output.print(result.to_json(), result)
