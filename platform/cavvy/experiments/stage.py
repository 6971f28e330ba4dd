"""One stage's plain data: its references, and the layers that it is made of."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cavvy.references.objects import strings_in
from cavvy.references.parsing import Reference, is_stage
from cavvy.results import Result
from cavvy.specs.catalog import RegisteredJob, find_job
from cavvy.specs.paths import anchored, rewrite
from cavvy.specs.sources import NO_REFERENCES, named_stages

PLACEMENT = ("resources", "slurm")
"""The keys of a stage that are no options of its job."""
_INHERITED = ("env", "env_args", "wrappers")


@dataclass(frozen=True)
class Stage:
    """A job's name, and its spec as plain data that may still hold `stage:` references."""

    name: str
    job: str
    spec: dict[str, Any]
    resources: Any = field(default_factory=dict)
    """As it was written. It says where the stage can run, and is no part of what it is."""
    slurm: Any = field(default_factory=dict)
    """Likewise."""

    @property
    def placement(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in PLACEMENT if getattr(self, key)}

    @property
    def kind(self) -> RegisteredJob:
        return find_job(self.job, strings_in(self.spec.get("plugins")))

    @property
    def needs(self) -> dict[str, str]:
        """The stages that this one refers to, each with the key that does."""
        return named_stages(self.spec)

    def can_follow(self, run: Result | None) -> bool:
        """Whether it may read a stage's run. Scores count one in which every member failed."""
        if run is None or not is_final(run):
            return False
        return run.status == "completed" or self.kind.spec.scores_failures

    def resolved(self, runs: Mapping[str, str]) -> dict[str, Any]:
        """The spec, with each stage that it needs replaced by that stage's run."""
        return self.redirected({name: f"run:{run}" for name, run in runs.items()})

    def redirected(self, references: Mapping[str, str]) -> dict[str, Any]:
        """The spec, with other references in place of those to these stages."""

        def replace(text: str) -> str:
            found = Reference.parse(text)
            is_named = found.prefix == "stage" and found.name in references
            return references[found.name] + found.selector if is_named else text

        return rewrite(self.spec, replace, NO_REFERENCES)


def is_final(run: Result) -> bool:
    """Members of a run that raised have no reason of their own, and a resume may save them."""
    has_lost_all = bool(run.members) and all(own.failed and own.reason for own in run.members)
    return run.status == "completed" or (run.status == "failed" and has_lost_all)


def anchored_options(data: dict[str, Any], folder: Path) -> dict[str, Any]:
    """What is meant for Slurm stays as it was written, even if it ends like a file's name."""
    return anchored(data, folder, *(key for key in data if key.partition(".")[0] == "slurm"))


def make_stage(
    name: str, own: dict[str, Any], layers: Sequence[dict[str, Any]], defaults: dict[str, Any]
) -> Stage:
    """Each layer goes on top of what is before it. Its keys may be dotted, or name settings."""
    spec = {key: value for key, value in own.items() if key != "job"}
    job = str(next(data["job"] for data in [*reversed(layers), own] if "job" in data)).lower()
    plugins = strings_in([data.get("plugins") for data in (defaults, own, *layers)])
    fields = {*find_job(job, plugins).spec.model_fields, *PLACEMENT}
    for path, value in (item for layer in layers for item in layer.items() if item[0] != "job"):
        is_setting = path.partition(".")[0] not in fields and "settings" in fields
        key, _, inner = (f"settings.{path}" if is_setting else path).partition(".")
        given = {inner: value} if inner else value
        spec[key] = _combine(key, spec.get(key), given) if inner or key == "plugins" else given
    # A stage that plays another's policy plays it where it was trained, unless it says otherwise.
    inherits = any(map(is_stage, strings_in([spec.get("policy"), spec.get("policies")])))
    for key, value in defaults.items():
        if key in fields and not (inherits and key in _INHERITED):
            spec[key] = _combine(key, value, spec[key]) if key in spec else value
    placement = {key: spec.pop(key, {}) for key in PLACEMENT}
    return Stage(name, job, spec, **placement)


def _combine(key: str, below: Any, above: Any) -> Any:
    if isinstance(below, dict) and isinstance(above, dict):
        return below | above
    if key == "plugins":
        return list(dict.fromkeys(strings_in([below, above])))
    return above
