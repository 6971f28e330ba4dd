"""An experiment's plain data as checked stages, in an order that their references allow.

An error's key is a path in that data, such as `stages.learn.settings.gamma`.
"""

import difflib
import graphlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cavvy.errors import InputError, suggest
from cavvy.experiments.demands import Demand
from cavvy.experiments.expansion import Expansion
from cavvy.experiments.slurm_options import SlurmOptions
from cavvy.experiments.spelling import SpelledExperiment
from cavvy.experiments.stage import PLACEMENT, Stage, anchored_options
from cavvy.inputs import folded
from cavvy.references.objects import search_in
from cavvy.specs.catalog import quick_jobs
from cavvy.specs.jobs import Spec
from cavvy.specs.spelling import respelled

__all__ = ["Experiment", "Stage", "plan_experiment"]


@dataclass(frozen=True)
class Experiment:
    name: str
    folder: Path
    stages: tuple[Stage, ...]
    matrices: Mapping[str, list[str]] = field(default_factory=dict)
    """The stages that each matrix became. A saved experiment has only those."""
    command: str | None = None
    """The shell command that runs it, if it came from a file."""


def plan_experiment(
    data: Mapping[str, Any],
    folder: Path,
    overrides: Mapping[str, Any] | None = None,
    anchors: Collection[str] = (),
) -> Experiment:
    """Check all that can be checked without running anything.

    Local files in `data` are relative to `folder`. `overrides` maps `STAGE.KEY` to a value, and
    its files are relative to the working folder. `anchors` are the paths of values that YAML
    aliases repeat: a top-level key may be there only to hold some.
    """
    search_in(folder)
    written = SpelledExperiment(data, overrides or {}, folder)
    defaults = anchored_options(written.defaults, folder)
    known = {"stages", *PLACEMENT, *(k for job in quick_jobs() for k in job.spec.model_fields)}
    for key in [key for key in defaults if key not in known]:
        is_slip = difflib.get_close_matches(key, known, cutoff=0.8)
        if is_slip or key not in {folded(path.partition(".")[0]) for path in anchors}:
            raise InputError(f"An experiment has no '{key}'.{suggest(key, known)}", key)
        del defaults[key]
    if not isinstance(name := defaults.pop("name", None), str | int | float):
        raise InputError("'name' should be text.", "name")
    name = Spec.parse({"name": name}).name
    if not written.stages:
        raise InputError("An experiment needs 'stages', which maps names to jobs.", "stages")
    expansion = Expansion(written.stages, defaults, written.overrides, folder)
    stages = expansion.stages
    for key in [key for key in defaults if key not in PLACEMENT]:
        if not any(key in stage.kind.spec.model_fields for stage in stages.values()):
            raise InputError(f"No stage of this experiment takes '{key}'.", key)
    ordered = _in_order(expansion)
    for stage in ordered:
        with expansion.inside(expansion.named[stage.name]):
            _check(stage, str(name), stages)
    matrices = {
        stage: [cell.name for cell in cells]
        for stage, cells in expansion.cells.items()
        if cells[0].place
    }
    return Experiment(str(name), folder, ordered, matrices)


def _in_order(expansion: Expansion) -> tuple[Stage, ...]:
    """The order given, but with each stage after those that it needs."""
    stages = expansion.stages
    for stage in stages.values():
        for need, key in stage.needs.items():
            if need in stages:
                continue
            message = f"There is no stage '{need}'.{suggest(need, {*expansion.cells, *stages})}"
            if need in expansion.cells:
                cell = expansion.cells[need][0].name
                message = f"Here, name one cell of the matrix '{need}', as in stage:{cell}."
            with expansion.inside(expansion.named[stage.name]):
                raise InputError(message, key)
    sorter = graphlib.TopologicalSorter({name: stage.needs for name, stage in stages.items()})
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        circle = error.args[1][::-1]
        message = f"These stages wait for each other: {' -> '.join(circle)}."
        with expansion.inside(expansion.named[circle[0]]):
            raise InputError(message, stages[circle[0]].needs[circle[1]]) from None
    order: list[Stage] = []
    ready: set[str] = set()
    while sorter.is_active():
        ready.update(sorter.get_ready())
        first = next(name for name in stages if name in ready)
        order.append(stages[first])
        ready.remove(first)
        sorter.done(first)
    return tuple(order)


def _check(stage: Stage, experiment: str, stages: dict[str, Stage]) -> None:
    from cavvy.experiments.dependencies import check_dependency  # torch is slow to import.

    job = stage.kind
    spec = job.parse({"name": f"{experiment}-{stage.name}"} | stage.spec)
    Demand.of(stage)
    SlurmOptions.read(stage.slurm)
    if "device" in stage.spec:  # Its GPUs may well be on another machine.
        spec = spec.model_copy(update={"device": "cpu"})
    spec, work = respelled(spec), job.load()
    work.check(spec)
    for need, key in stage.needs.items():
        check_dependency(work, spec, key, stages[need])
    work.check_sources(spec, [stages[need] for need in stage.needs])
