"""The commands that run a job."""

import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import App, Parameter

import cavvy
from cavvy import InputError, RunError
from cavvy.errors import suggest
from cavvy.runs.launching import start_run
from cavvy.specs.base import Spec
from cavvy.specs.catalog import RegisteredJob, find_job, job_names
from cavvy.specs.games import TournamentSpec
from cavvy.specs.jobs import TuneSpec
from cavvy_flows.cli.flags import Command, with_flags
from cavvy_flows.cli.output import Json, Output, Quiet, RunName

if TYPE_CHECKING:
    from cavvy.results import Result


Resume = Annotated[
    bool, Parameter(help="If the run that --name gives exists, go on with it. For batch scripts.")
]
_UNDER_FEEDBACK = ("feedback_fit", "feedback_loop")


def __getattr__(name: str) -> Command:
    """Each job is a command of its own name."""
    if name.startswith("_"):
        raise AttributeError(name)
    return _command(find_job(name))


def add_plugin_jobs(app: App, words: Sequence[str], commands: Sequence[str]) -> None:
    """The jobs of installed packages, and of the files that the words name with `--plugin`."""
    files = [after for word, after in itertools.pairwise(words) if word == "--plugin"]
    files += [word.removeprefix("--plugin=") for word in words if word.startswith("--plugin=")]
    plugins = Spec.parse({"plugins": files}).plugins
    added = [name for name in job_names(plugins) if name not in (*commands, *_UNDER_FEEDBACK)]
    if words and not words[0].startswith("-") and words[0] not in added:
        hint = suggest(words[0], [*commands, *added])
        raise InputError(f"There is no command '{words[0]}'.{hint}")
    for name in added:
        command = _command(find_job(name, plugins)) if name in words[:1] else f"{__name__}:{name}"
        summary = f"Run the {name} job, from a plugin."
        app.command(command, name=name, help=summary, sort_key=len(commands))


def _command(job: RegisteredJob) -> Command:
    @with_flags(job.spec, job.positional)
    def command(
        given: dict[str, Any], *, resume: Resume = False, quiet: Quiet = False, json: Json = False
    ) -> None:
        report(Output(json), lambda: starter(resume)(job, job.parse(given), quiet))

    return command


def starter(resume: bool) -> Callable[[RegisteredJob, Spec, bool], "Result"]:
    if not resume:
        return start_run
    from cavvy.runs.resuming import start_or_resume  # SQLAlchemy is slow to import.

    return start_or_resume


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
        Output(json), lambda: cavvy.resume(run, allow_changes=allow_changes, quiet=quiet, **given)
    )


_OF_TOURNAMENTS = TournamentSpec.model_fields


@with_flags(TournamentSpec, only=[key for key in reversed(_OF_TOURNAMENTS) if key != "policies"])
def tournament(
    given: dict[str, Any],
    *policies: Annotated[str, Parameter(help=_OF_TOURNAMENTS["policies"].description)],
    quiet: Quiet = False,
    json: Json = False,
) -> None:
    job = find_job("tournament")
    report(Output(json), lambda: start_run(job, job.parse(given | {"policies": policies}), quiet))


def report(output: Output, work: Callable[[], "Result"]) -> None:
    try:
        result = work()
    except RunError as error:
        output.print_failed(error)
        raise
    output.print(result.to_json(), result)
