"""An experiment's plain data as checked stages, in an order that their references allow.

An error's key is a path in that data, such as `stages.learn.settings.gamma`.
"""

import graphlib
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cavvy.errors import InputError, suggest
from cavvy.jobs.kinds import JOBS, Job, find_job
from cavvy.registry.objects import search_in, strings_in

_REFERENCE = re.compile(r"stage:([^/@]*)(.*)", re.DOTALL)
_STAGE_NAME = re.compile(r"\w[\w-]*")
_PREFIXED_PATH = re.compile(r"((?!(?:stage|run|dataset):)\w+:)([^:@]+)([:@].*)?")
_LABELS = ("name", "tags")
_NO_REFERENCES = (*_LABELS, "env_args")
_INHERITED = ("env", "env_args", "wrappers")


@dataclass(frozen=True)
class Stage:
    """A job's name, and its spec as plain data that may still hold `stage:` references."""

    name: str
    job: str
    spec: dict[str, Any]

    @property
    def kind(self) -> Job:
        return find_job(self.job, strings_in(self.spec.get("plugins")))

    @property
    def needs(self) -> dict[str, str]:
        """The stages that this one refers to, each with the key that does."""
        return {
            found[1]: key
            for key, value in self.spec.items()
            if key not in _NO_REFERENCES
            for found in map(_REFERENCE.fullmatch, strings_in(value))
            if found
        }

    def resolved(self, runs: Mapping[str, str]) -> dict[str, Any]:
        """The spec, with each stage that it needs replaced by that stage's run."""

        def replace(text: str) -> str:
            found = _REFERENCE.fullmatch(text)
            return f"run:{runs[found[1]]}{found[2]}" if found else text

        return _rewrite(self.spec, replace, _NO_REFERENCES)


@dataclass(frozen=True)
class Experiment:
    name: str
    folder: Path
    stages: tuple[Stage, ...]


def plan_experiment(
    data: Mapping[str, Any], folder: Path, overrides: Mapping[str, Any] | None = None
) -> Experiment:
    """Check all that can be checked without running anything.

    Local files in `data` are relative to `folder`. `overrides` maps `STAGE.KEY` to a value, and
    its files are relative to the working folder.
    """
    search_in(folder)
    defaults = _anchored(dict(data), folder, (*_LABELS, "stages"))
    name, given = defaults.pop("name"), defaults.pop("stages", None)
    fields = {field for job in JOBS.values() for field in job.spec.model_fields}
    for key in defaults:
        if key not in fields:
            hint = suggest(key, {*fields, "stages"})
            raise InputError(f"An experiment has no '{key}'.{hint}", key)
    if not isinstance(name, str | int):
        raise InputError("'name' should be text.", "name")
    if not given or not isinstance(given, dict):
        raise InputError("An experiment needs 'stages', which maps names to jobs.", "stages")
    changes = _by_stage(overrides or {}, given)
    stages = {}
    for stage, own in given.items():
        with _inside(stage):
            stages[stage] = _stage(stage, own, defaults, changes[stage], folder)
    for key in defaults:
        if not any(key in stage.kind.spec.model_fields for stage in stages.values()):
            raise InputError(f"No stage of this experiment takes '{key}'.", key)
    ordered = _in_order(stages)
    for each in ordered:
        with _inside(each.name):
            _check(each, str(name), stages)
    return Experiment(str(name), folder, ordered)


def _by_stage(overrides: Mapping[str, Any], stages: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    changes: dict[str, dict[str, Any]] = {stage: {} for stage in stages}
    for path, value in overrides.items():
        stage, _, key = path.partition(".")
        if not key:
            raise InputError(f"Name the stage too, as in {next(iter(stages))}.{path}=VALUE.")
        if stage not in stages:
            raise InputError(f"There is no stage '{stage}'.{suggest(stage, stages)}")
        changes[stage][key] = value
    return changes


def _stage(
    name: str, own: Any, defaults: dict[str, Any], changes: dict[str, Any], folder: Path
) -> Stage:
    if not _STAGE_NAME.fullmatch(name):
        raise InputError(
            f"A stage's name takes letters, digits, - and _, so '{name}' cannot be one."
        )
    if not isinstance(own, dict) or "job" not in own:
        raise InputError(f"The stage '{name}' needs a 'job'.{suggest('', JOBS)}")
    spec = _anchored(own, folder, _LABELS)
    job = str(spec.pop("job")).lower()
    plugins = strings_in([defaults.get("plugins"), spec.get("plugins")])
    fields = find_job(job, plugins).spec.model_fields
    for path, value in _anchored(changes, Path.cwd(), _LABELS).items():
        is_setting = path.partition(".")[0] not in fields and "settings" in fields
        key, _, inner = (f"settings.{path}" if is_setting else path).partition(".")
        spec[key] = _combine(key, spec.get(key), {inner: value}) if inner else value
    # A stage that plays another's policy plays it where it was trained, unless it says otherwise.
    inherits = str(spec.get("policy")).startswith("stage:")
    for key, value in defaults.items():
        if key in fields and not (inherits and key in _INHERITED):
            spec[key] = _combine(key, value, spec[key]) if key in spec else value
    return Stage(name, job, spec)


def _combine(key: str, below: Any, above: Any) -> Any:
    if isinstance(below, dict) and isinstance(above, dict):
        return below | above
    if key == "plugins":
        return list(dict.fromkeys(strings_in([below, above])))
    return above


def _in_order(stages: dict[str, Stage]) -> tuple[Stage, ...]:
    """The order given, but with each stage after those that it needs."""
    for stage in stages.values():
        for need, key in stage.needs.items():
            if need not in stages:
                message = f"There is no stage '{need}'.{suggest(need, stages)}"
                raise InputError(message, f"stages.{stage.name}.{key}")
    sorter = graphlib.TopologicalSorter({name: stage.needs for name, stage in stages.items()})
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        circle = error.args[1][::-1]
        key = f"stages.{circle[0]}.{stages[circle[0]].needs[circle[1]]}"
        raise InputError(f"These stages wait for each other: {' -> '.join(circle)}.", key) from None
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
    from cavvy.jobs.rehearsal import rehearse  # It imports torch.

    job = stage.kind
    spec = job.parse({"name": f"{experiment}-{stage.name}"} | stage.spec)
    job.check(spec)
    for need, key in stage.needs.items():
        rehearse(spec, key, stages[need].kind.parse(stages[need].spec))


@contextmanager
def _inside(stage: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        key = ".".join(filter(None, ["stages", stage, error.key]))
        raise InputError(str(error), key) from error


def is_file(path: Path) -> bool:
    """For a path made from any text, which may be too long to be one."""
    try:
        return path.is_file()
    except OSError:
        return False


def _anchored(data: dict[str, Any], folder: Path, skipped: tuple[str, ...]) -> dict[str, Any]:
    """With an absolute path for each Python file, and for each other file that `folder` has."""

    def anchor(text: str) -> str:
        if found := _PREFIXED_PATH.fullmatch(text):
            exists = os.path.exists(folder / found[2])  # noqa: PTH110
            return f"{found[1]}{folder / found[2]}{found[3] or ''}" if exists else text
        if re.fullmatch(r"[^:]+\.py(:[^/]+)?", text):
            return str(folder / Path(text.replace("\\", "/")).expanduser())
        return str(folder / text) if Path(text).suffix and is_file(folder / text) else text

    return _rewrite(data, anchor, skipped)


def _rewrite(
    data: dict[str, Any], change: Callable[[str], str], skipped: tuple[str, ...] = ()
) -> dict[str, Any]:
    def visit(value: Any) -> Any:
        if isinstance(value, dict):
            return _rewrite(value, change)
        if isinstance(value, list):
            return [visit(item) for item in value]
        return change(value) if isinstance(value, str) else value

    return {key: value if key in skipped else visit(value) for key, value in data.items()}
