"""One stage's plain data: its references, its local files, and the layers that it is made of."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cavvy.inputs import user_path
from cavvy.references.copies import data_file
from cavvy.references.objects import strings_in
from cavvy.results import Result
from cavvy.runs.kinds import Job, find_job

PREFIXED_PATH = re.compile(r"((?!(?:stage|run|dataset):)\w+:)([^:@]+)([:@].*)?")
LABELS = ("name", "tags", "labels")
_REFERENCE = re.compile(r"stage:([^/@]*)(.*)", re.DOTALL)
_NO_REFERENCES = (*LABELS, "env_args", "to")
_INHERITED = ("env", "env_args", "wrappers")


@dataclass(frozen=True)
class Stage:
    """A job's name, and its spec as plain data that may still hold `stage:` references."""

    name: str
    job: str
    spec: dict[str, Any]
    resources: Any = field(default_factory=dict)
    """As it was written. It says where the stage can run, and is no part of what it is."""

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

    def can_follow(self, run: Result | None) -> bool:
        """Whether it may read a stage's run. Scores count one in which every member failed."""
        if run and run.status == "failed" and self.job in ("evaluate", "compare"):
            # Members of a run that raised have no reason of their own, and a resume may save them.
            return bool(run.members) and all(own.failed and own.reason for own in run.members)
        return run is not None and run.status == "completed"

    def resolved(self, runs: Mapping[str, str]) -> dict[str, Any]:
        """The spec, with each stage that it needs replaced by that stage's run."""
        return self.redirected({name: f"run:{run}" for name, run in runs.items()})

    def redirected(self, references: Mapping[str, str]) -> dict[str, Any]:
        """The spec, with other references in place of those to these stages."""

        def replace(text: str) -> str:
            found = _REFERENCE.fullmatch(text)
            return references[found[1]] + found[2] if found and found[1] in references else text

        return _rewrite(self.spec, replace, _NO_REFERENCES)


def make_stage(
    name: str, own: dict[str, Any], layers: Sequence[dict[str, Any]], defaults: dict[str, Any]
) -> Stage:
    """Each layer goes on top of what is before it. Its keys may be dotted, or name settings."""
    spec = {key: value for key, value in own.items() if key != "job"}
    job = str(next(data["job"] for data in [*reversed(layers), own] if "job" in data)).lower()
    plugins = strings_in([data.get("plugins") for data in (defaults, own, *layers)])
    fields = {*find_job(job, plugins).spec.model_fields, "resources"}
    for path, value in (item for layer in layers for item in layer.items() if item[0] != "job"):
        is_setting = path.partition(".")[0] not in fields and "settings" in fields
        key, _, inner = (f"settings.{path}" if is_setting else path).partition(".")
        given = {inner: value} if inner else value
        spec[key] = _combine(key, spec.get(key), given) if inner or key == "plugins" else given
    # A stage that plays another's policy plays it where it was trained, unless it says otherwise.
    inherits = str(spec.get("policy")).startswith("stage:")
    for key, value in defaults.items():
        if key in fields and not (inherits and key in _INHERITED):
            spec[key] = _combine(key, value, spec[key]) if key in spec else value
    resources = spec.pop("resources", {})
    return Stage(name, job, spec, resources)


def _combine(key: str, below: Any, above: Any) -> Any:
    if isinstance(below, dict) and isinstance(above, dict):
        return below | above
    if key == "plugins":
        return list(dict.fromkeys(strings_in([below, above])))
    return above


def is_file(path: Path) -> bool:
    """For a path made from any text, which may be too long to be one."""
    try:
        return path.is_file()
    except OSError:
        return False


def anchored(data: dict[str, Any], folder: Path, *skipped: str) -> dict[str, Any]:
    """With an absolute path for each Python file, and for each other file that `folder` has."""

    def anchor(text: str) -> str:
        if found := PREFIXED_PATH.fullmatch(text):
            exists = os.path.exists(folder / found[2])  # noqa: PTH110
            return f"{found[1]}{folder / found[2]}{found[3] or ''}" if exists else text
        if re.fullmatch(r"[^:]+\.py(:[^/]+)?", text):
            return str(folder / user_path(text.replace("\\", "/")))
        return str(folder / text) if Path(text).suffix and is_file(folder / text) else text

    def anchor_output(text: str) -> str:
        kind, _, path = text.partition(":")
        return f"{kind}:{folder / user_path(path)}" if path else text

    outputs = _rewrite({"to": data["to"]}, anchor_output) if "to" in data else {}
    return _rewrite(data, anchor, (*LABELS, *skipped)) | outputs


def relocated(data: dict[str, Any]) -> dict[str, Any]:
    """With its copy in place of each data file. An environment's are found when it is made."""

    def relocate(text: str) -> str:
        found = PREFIXED_PATH.fullmatch(text)
        prefix, path, rest = found.groups("") if found else ("", text, "")
        return f"{prefix}{data_file(path, may_be_folder=bool(found))}{rest}"

    return _rewrite(data, relocate, (*LABELS, "to", "env_args", "wrappers", "eval_wrappers"))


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
