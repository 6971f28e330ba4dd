"""The commands that run a job."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from cavvy import RunError, jobs
from cavvy_flows.cli.flags import Command, with_flags
from cavvy_flows.cli.output import Json, Output, Quiet, RunName

if TYPE_CHECKING:
    from cavvy.results import Result


def _command(job: jobs.Job, *positional: str) -> Command:
    @with_flags(job.spec, positional)
    def command(given: dict[str, Any], *, quiet: Quiet = False, json: Json = False) -> None:
        _report(Output(json), lambda: job.run(job.parse(given), quiet=quiet))

    return command


train = _command(jobs.JOBS["train"], "agent", "env")
pbt = _command(jobs.JOBS["pbt"], "agent", "env")
tune = _command(jobs.JOBS["tune"], "agent", "env")
evaluate = _command(jobs.JOBS["evaluate"], "policy")


@with_flags(
    jobs.TuneSpec,
    only=["steps", "trials", "timeout", "workers", "device", "env", "plugins"],
    steps="A new total for each member, to extend the run.",
    trials="A new total of trials, to extend a tuning run.",
    device="Another device than the run's own.",
    env="The run's environment, if it has moved or came from a notebook.",
)
def resume(
    given: dict[str, Any], run: RunName, /, *, quiet: Quiet = False, json: Json = False
) -> None:
    _report(Output(json), lambda: jobs.resume(run, quiet=quiet, **given))


def _report(output: Output, work: Callable[[], "Result"]) -> None:
    try:
        result = work()
    except RunError as error:
        if error.run and output.as_json:
            from cavvy.results import show

            output.print(show(error.run).to_json())
        raise
    output.print(result.to_json(), result)
