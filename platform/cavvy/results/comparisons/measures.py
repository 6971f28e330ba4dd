"""What a comparison ranks by: the return, or a metric of the held-out episodes."""

import shlex
from collections.abc import Sequence

from cavvy.errors import InputError, suggest
from cavvy.inputs import spelled
from cavvy.references.objects import LIVE, name_object
from cavvy.results.comparisons.contenders import Entry
from cavvy.results.curves import RETURNS, metric_names
from cavvy.results.display import metric_label
from cavvy.results.queries import lookup
from cavvy.results.record import Measure
from cavvy.results.result import Result


def choose_measure(
    entries: Sequence[Entry], metric: str | None, direction: str | None
) -> tuple[Measure, str | None, list[str]]:
    """The measure, the logged metric that was asked for in place of its curves, and any notes."""
    if direction not in (None, "max", "min"):
        raise InputError(f"'direction' should be max or min, not '{direction}'.", "direction")
    runs = list({run.id: run for entry in entries for run, _ in entry.counted}.values())
    name, logged = _read(metric or "return", runs)
    if direction and logged and logged not in RETURNS:
        raise InputError(
            f"'{logged}' is logged while training, so it only chooses the curves and has no "
            "direction. To rank by a metric, name one that is measured on the held-out episodes.",
            "direction",
        )
    sought = {own for run in runs if (own := _direction(run, name))} if not direction else set()
    measure = Measure(name, direction or min(sought, default="max"))
    if name != "return":
        _require_measured(entries, measure)
    note = (
        f"Some of these runs sought the max of {metric_label(name)} and some the min. The highest "
        "ranks first here, unless the direction min is given."
    )
    return measure, logged, [note] if len(sought) > 1 else []


def _read(wanted: str, runs: Sequence[Result]) -> tuple[str, str | None]:
    """The held-out metric, and the logged one if that is all that `wanted` names."""
    held_out = list(dict.fromkeys(["return", *(name for run in runs for name in run.metrics)]))
    if wanted in RETURNS:
        return "return", wanted
    for own in (wanted, wanted.removeprefix("eval/")):
        if key := Measure(name_object(spelled(own, held_out))).key_in(held_out):
            return key, None
    logged = {metric_label(name) for run in runs for name in metric_names(run.id)}
    if metric_label(wanted) in logged or not runs:
        return "return", metric_label(wanted)
    hint = suggest(wanted, [*map(metric_label, held_out), *sorted(logged)])
    raise InputError(
        f"None of these runs measured or logged '{wanted}'.{hint} {_advice(runs[0], wanted)}",
        "metric",
    )


def _direction(run: Result, metric: str) -> str | None:
    """A run that plays another's policies has that one's objective."""
    source = None if "objective" in run.spec else lookup(run.provenance.get("source_run"))
    return (source or run).direction_of(metric)


def _require_measured(entries: Sequence[Entry], measure: Measure) -> None:
    """A run in which every member failed needs no value, since it ranks last without one."""
    name = metric_label(measure.name)
    for entry in entries:
        for run in entry.runs:
            played = [member for own, member in entry.counted if own is run and member.returns]
            if not played or any(measure.value(member) is not None for member in played):
                continue
            if not any(measure.key_in(member.metrics) for member in played):
                advice = _advice(run, name if measure.name.startswith(LIVE) else measure.name)
                raise InputError(f"'{run.name}' did not measure '{name}'. {advice}", "metric")
            if not all(member.failed for member in played):
                raise InputError(
                    f"'{run.name}' has no value of '{name}' for any member. Leave it out, or see "
                    f"why with: {_command(run, measure.name)}",
                    "metric",
                )


def _advice(run: Result, metric: str) -> str:
    return f"Measure it, and compare the run that this makes: {_command(run, metric)}"


def _command(run: Result, metric: str) -> str:
    policy = run.spec.get("policy") or f"run:{run.name}"
    name = "avg_length" if metric == "length" else metric  # An objective, but no held-out metric.
    return shlex.join(["cavvy", "evaluate", policy, "--metric", name])
