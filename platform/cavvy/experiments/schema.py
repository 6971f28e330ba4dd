"""A JSON Schema of experiment files, from the installed models, for editors to complete them.

It flags the slips that show without following a reference. The reader has the last word.
"""

import contextlib
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import Field

from cavvy.errors import InputError
from cavvy.experiments.matrix import AXES
from cavvy.registry.catalog import Catalog
from cavvy.specs import schema
from cavvy.specs.catalog import find_job
from cavvy.specs.jobs import BESIDE, ImitateSpec, Spec
from cavvy.specs.schema import RESPELT, Fields, Schema, one_of

_AXES = {
    "agent": "Agents: a list, or a mapping from each to its own options and settings.",
    "env": "Environments: a list, or a mapping from each to its own options and settings.",
    "variant": "A mapping from names to the options and settings that they stand for.",
}
_MATRIX = schema.model("matrix", {axis: (Any, Field(description=_AXES[axis])) for axis in AXES})
_RESOURCES = schema.model(
    "resources",
    {
        "cpus": (int, Field(description="Cores.", ge=1)),
        "gpus": (int, Field(description="GPUs of its own.", ge=0)),
    },
)
_OF_A_STAGE: Fields = {
    "job": (str, Field(description="What the stage does.")),
    "resources": (
        _RESOURCES,
        Field(
            description="What a stage needs of a machine. By default it gets a share of the cores."
        ),
    ),
    "slurm": (
        dict[str, Any],
        Field(
            description="With --slurm: any options of sbatch, and under `setup` the shell lines "
            "to run first."
        ),
    ),
    "matrix": (
        _MATRIX,
        Field(description="Repeats the stage for each combination, on the same seeds."),
    ),
}


def experiment_schema(plugins: Sequence[Any] = ()) -> Schema:
    """The JSON Schema (draft 7) of experiment files, with the installed plugins and these."""
    catalog = Catalog(plugins := Spec.parse({"plugins": plugins}).plugins)
    jobs: dict[str, Fields] = {}
    for name in catalog.names("job"):
        with contextlib.suppress(InputError):  # Its extra is missing.
            own = schema.fields_of(find_job(name, plugins).spec)
            for kind in own.keys() & {"agent", "method", "strategy", "matchmaker"}:
                names = Literal[*catalog.names(kind)] | str  # type: ignore[valid-type]
                own[kind] = names, Field(description=own[kind][1].description)
            jobs[name] = own | _OF_A_STAGE
    beside = schema.of_kind(catalog, "method")
    for prefix in BESIDE:
        beside |= schema.of_kind(catalog, prefix.rstrip("."), prefix)
    agents = {
        name: beside | schema.with_parts(catalog, own)
        for name, own in schema.installed(catalog, "agent").items()
    }
    named = {f"job-{name}": own for name, own in jobs.items()} | {"top": schema.merged(jobs)}
    named |= {f"agent-{name}": own for name, own in agents.items()}
    found = schema.definitions(schema.model(name, own) for name, own in named.items())

    checks = [{"if": _is("job", name), "then": _ref(f"job-{name}")} for name in jobs]
    stage: Schema = {"type": "object", **_has("job"), "allOf": checks}
    stage["properties"] = {"job": {"examples": catalog.names("job")}}
    # What a file's own plugins add is not known here.
    known: list[Schema] = [{"properties": {"job": one_of(catalog.names("job"))}}]
    inherited, training = [], [name for name, own in jobs.items() if "start_from" in own]
    for name, fields in agents.items():
        found[f"with-{name}"] = _with_agent(name, list(fields), training)
        known.append({"if": _is("agent", name), "then": _ref(f"with-{name}")})
        inherited.append({"if": _is("agent", name), "then": _unless_it_names_an_agent(name)})
    by_default = _unless_it_names_an_agent(ImitateSpec.model_fields["agent"].default)
    inherited.append({"if": _has("agent"), "else": by_default})
    checked = [_in_each_stage({"if": _has("plugins"), "else": {"allOf": known}}), *inherited]
    top = found.pop("top")
    top["properties"]["name"]["description"] = "The experiment's name: by default the file's."
    top["properties"]["stages"] = {
        "description": "The stages by name. Their stage:NAME references give the order.",
        "type": "object",
        "additionalProperties": stage,
    }
    return top | {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A Cavvy experiment",
        "additionalProperties": {"type": ["object", "array"]},  # These may hold anchors.
        "allOf": [_has("stages"), {"if": _has("plugins"), "else": {"allOf": checked}}],
        "definitions": found,
    }


def _with_agent(agent: str, keys: list[str], jobs: list[str]) -> Schema:
    """A stage's `settings` and `search`, unless they may belong to a class that it names."""
    names_class = {"type": "string", "pattern": ":"}
    part = {"not": names_class, "properties": {"name": {"not": names_class}}}
    plain = {prefix.rstrip("."): part for prefix in BESIDE} | {"job": one_of(jobs)}
    search = {"propertyNames": {"anyOf": [{"enum": keys}, {"pattern": RESPELT}]}}
    return {
        "if": {"properties": plain | {"settings": {"additionalProperties": part}}},
        "then": {"properties": {"settings": _ref(f"agent-{agent}"), "search": search}},
    }


def _unless_it_names_an_agent(agent: str) -> Schema:
    """Through a matrix, or by following one, a stage may choose its own."""
    keys = ("agent", "matrix", "preset", "schedule", "start_from", "plugins")
    return _in_each_stage({"if": {"anyOf": list(map(_has, keys))}, "else": _ref(f"with-{agent}")})


def _ref(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}


def _has(key: str) -> Schema:
    return {"not": {"propertyNames": {"not": one_of([key])}}}


def _is(key: str, *names: str) -> Schema:
    return {"required": [key], "properties": {key: one_of(names)}}


def _in_each_stage(checks: Schema) -> Schema:
    return {"properties": {"stages": {"additionalProperties": checks}}}
