"""Continuing a stored run, or extending a finished one."""

from collections.abc import Sequence
from typing import Any

from cavvy.errors import InputError
from cavvy.references.objects import LIVE
from cavvy.registry.user_code import forget_edited
from cavvy.results import Result, show
from cavvy.runs import code_changes, provenance
from cavvy.runs.launching import Launch, option_digests, start_run, workers_for
from cavvy.runs.provenance import take_again
from cavvy.runs.reporter import Reporter
from cavvy.runs.shielding import shielded
from cavvy.specs.catalog import RegisteredJob, find_job, job_names
from cavvy.specs.jobs import BESIDE, LearningSpec, Spec
from cavvy.specs.paths import relocated
from cavvy.store import formats, leases, runs
from cavvy.store.models import Run
from cavvy.store.workspace import Workspace


def resume(
    run: str | Result,
    *,
    steps: int | None = None,
    trials: int | None = None,
    timeout: float | None = None,
    workers: int | None = None,
    device: str | None = None,
    env: Any = None,
    plugins: Sequence[Any] = (),
    allow_changes: bool = False,
    quiet: bool = False,
) -> Result:
    """Continue a run from its last checkpoint, or extend it to a total of `steps` or `trials`.

    What was defined in a script or notebook must be passed again in a new process: the
    environment as `env`, and any other class or function in `plugins`. If one of the run's local
    files has changed, and is not the one in which it failed, it takes `allow_changes` to go on.
    """
    budgets = {"steps": steps, "trials": trials, "timeout": timeout}
    given: dict[str, Any] = {**budgets, "workers": workers, "device": device, "env": env}
    changes = {key: value for key, value in given.items() if value is not None}
    name, reporter = run if isinstance(run, str) else run.id, Reporter(quiet)
    here = Workspace.current()
    stored = runs.find(here, name)
    here.require_writable()
    formats.require_known(here, stored)
    with shielded(), runs.RunWriter.reopen(here, name) as writer:
        stored, plugins = writer.run, Spec.parse({"plugins": plugins}).plugins
        found = _job_of(stored, plugins)
        job = found and found.load()
        is_final = stored.status == "failed" and not (job and job.resume)
        if _is_done(found.spec if found else Spec, stored, changes) or is_final:
            reporter.say(f"'{stored.name}' has already ended.")
            return show(stored.id)
        if not (found and job and job.resume):
            raise InputError(f"A run of {stored.job} cannot be resumed. Make it again.")
        spec = _changed_spec(found.spec, stored, changes, plugins)
        with (
            code_changes.accounted_for(writer, spec, allow_changes, reporter),
            workers_for(spec) as start,
        ):
            result: Result = job.resume(spec, writer, Launch(found.name, start, reporter))
            return result


def start_or_resume(job: RegisteredJob, spec: Spec, quiet: bool = False) -> Result:
    """Start the run that `spec` names, or go on with it if the same options have started it."""
    if spec.name is None:
        raise InputError("--resume needs --name, to know which run to go on with.", "name")
    workspace, reporter = Workspace.current(), Reporter(quiet)
    if (stored := runs.lookup(workspace, spec.name)) is None:
        return start_run(job, spec, quiet)
    then, now = stored.layout.get("asked"), option_digests(job, spec)
    if then is None:
        reporter.warn(f"'{stored.name}' is too old to compare options with. It keeps its own.")
        then = now
    differing = {key for key in now | then if then.get(key) != now.get(key)} - {"name"}
    if others := sorted(differing - {spec.extended_by, "timeout", "workers", "device"}):
        raise InputError(
            f"'{stored.name}' was started with other values of: {', '.join(others)}. Give the same "
            "options to resume it, or another name to start a new run.",
            others[0],
        )
    busy = f"Waiting for '{stored.name}', which another process still holds."
    with leases.in_turn(workspace, stored.id, lambda: reporter.say(busy)):
        pass  # A node that has died holds its lease until that runs out.
    return resume(stored.id, quiet=quiet, **{key: getattr(spec, key) for key in differing})


def _job_of(stored: Run, plugins: Sequence[str]) -> RegisteredJob | None:
    """None if the run has ended, and its job is no longer to be had."""
    forget_edited()
    provenance.revisit(stored.provenance)
    try:
        is_installed = stored.job in job_names()
        return find_job(stored.job, () if is_installed else take_again(stored, plugins))
    except InputError:
        if stored.status != "completed":
            raise
        return None


def _is_done(model: type[Spec], stored: Run, changes: dict[str, Any]) -> bool:
    """Whether the run is complete and not being extended. Refuses an extension that cannot be."""
    budget = model.extended_by
    for key in changes.keys() & {"steps", "trials"} - {budget}:
        advice = f" Extend it with '{budget}'." if budget else ""
        raise InputError(f"A run of {stored.job} cannot be given more {key}.{advice}", key)
    unchanged = budget not in changes or changes[budget] == stored.spec[budget]
    cut_short = budget == "trials" and stored.outcome.get("trials", 0) < changes.get("trials", 0)
    is_over = stored.status == "completed" and not code_changes.retries(model, stored)
    return is_over and unchanged and not cut_short


def _changed_spec(
    model: type[Spec], stored: Run, changes: dict[str, Any], plugins: Sequence[str]
) -> Spec:
    """The run's spec with the user's changes. Resolved settings keep today's defaults out of it."""
    settled = {}
    if issubclass(model, LearningSpec):
        beside = {k: v for k, v in stored.spec["settings"].items() if k.startswith(BESIDE)}
        settled = {"settings": stored.layout["settings"] | beside, "preset": None}
    spec: Any = model.parse(relocated(stored.spec | settled) | changes)
    given = list(plugins)
    if "env" in changes and spec.env.startswith(LIVE):
        given.append(spec.env)
    take_again(stored, given)
    budget = model.extended_by
    reached = stored.outcome.get("trials", 0)
    if budget == "steps":
        reached = max(member.steps for member in stored.members)
    if budget and stored.spec[budget] != getattr(spec, budget) <= reached:
        message = f"'{budget}' is the new total, so it must be above the {reached:,} already taken."
        raise InputError(message, budget)
    return spec  # type: ignore[no-any-return]
