"""A JSON Schema of experiment files, from the installed models, for editors to complete them.

It flags the slips that show without following a reference. The reader has the last word.
"""

import contextlib
import inspect
from collections.abc import Sequence
from typing import Any

from cavvy.errors import InputError
from cavvy.experiments.matrix import AXES
from cavvy.registry.catalog import Catalog
from cavvy.specs.catalog import find_job, job_names, quick_jobs
from cavvy.specs.jobs import LearningSpec, Spec
from cavvy.specs.schema_settings import SettingsSchemas, reference
from cavvy.specs.schema_values import RESPELT, Schema, keys_like, merged, one_of, properties

_BESIDE = {"pbt": "strategy", "imitate": "method", "feedback_loop": "sampler"}
"""The option of a job that names a plugin whose settings stand beside the agent's."""
_AXES = {
    "agent": "Agents: a list, or a mapping from each to its own options and settings.",
    "env": "Environments: a list, or a mapping from each to its own options and settings.",
    "variant": "A mapping from names to the options and settings that they stand for.",
}
_CLOSED: Schema = {"patternProperties": {RESPELT: {}}, "additionalProperties": False}
_RESOURCES: Schema = {
    "description": "What a stage needs of a machine. By default it gets a share of the cores.",
    "type": "object",
    "properties": {
        "cpus": {"description": "Cores.", "type": ["integer", "string"], "minimum": 1},
        "gpus": {"description": "GPUs of its own.", "type": ["integer", "string"], "minimum": 0},
    },
    **_CLOSED,
}


def experiment_schema(plugins: Sequence[Any] = ()) -> Schema:
    """The JSON Schema (draft 7) of experiment files, with the installed plugins and these."""
    return _Layout(Spec.parse({"plugins": plugins}).plugins).whole()


class _Layout:
    def __init__(self, plugins: Sequence[str]) -> None:
        self._settings = SettingsSchemas(Catalog(plugins))
        self._agents = self._settings.models("agent")
        self._names = job_names(plugins)
        self._specs: dict[str, type[Spec]] = {}
        for name in self._names:
            with contextlib.suppress(InputError):  # Its extra is missing.
                self._specs[name] = find_job(name, plugins).spec
        self._options = {name: self._options_of(name) for name in self._specs}

    def whole(self) -> Schema:
        defaults = merged(
            {
                name: own
                for name, own in self._options.items()
                if name in {own.name for own in quick_jobs()}
            }
        )
        stages = {
            "description": "The stages by name. Their stage:NAME references give the order.",
            "type": "object",
            "minProperties": 1,
            "additionalProperties": reference("stage"),
        }
        own = {
            "name": {
                "description": "The experiment's name: by default the file's.",
                "type": ["string", "integer"],
            },
            "stages": stages,
            "resources": _RESOURCES,
        }
        is_known = {
            "if": _has("plugins"),
            "else": {"properties": {"job": one_of(self._names)}},
        }
        checks = [{"if": _has("plugins"), "else": _in_each_stage(is_known)}]
        for agent in self._agents:
            inherited = {"if": _names_agent(), "else": self._with_agent(agent)}
            checks.append({"if": _is("agent", agent), "then": _in_each_stage(inherited)})
        learner = self._specs["imitate"].model_fields["agent"].default
        if learner in self._agents:
            imitates = {"if": _is("job", "imitate"), "then": self._with_agent(learner)}
            by_default = {"if": _names_agent(), "else": imitates}
            checks.append({"if": _has("agent"), "else": _in_each_stage(by_default)})
        jobs = {f"job.{name}": self._job(name) for name in self._specs}
        return {
            "$schema": "http://json-schema.org/draft-07/schema#",
            "title": "A Cavvy experiment",
            "type": "object",
            **_has("stages"),
            "properties": own | {key: value for key, value in defaults.items() if key not in own},
            **_CLOSED,
            "additionalProperties": {"type": ["object", "array"]},  # These may hold anchors.
            "allOf": checks,
            "definitions": {"stage": self._stage(defaults), **jobs, **self._settings.definitions},
        }

    def _stage(self, options: dict[str, Schema]) -> Schema:
        layer = {"type": ["object", "null"], "properties": {key: {} for key in ("job", *options)}}
        axis = {"type": ["array", "object", "string"], "additionalProperties": layer}
        own = {
            "job": {
                "description": "What the stage does.",
                "type": "string",
                "examples": self._names,
            },
            "resources": _RESOURCES,
            "matrix": {
                "description": "Repeats the stage for each combination, on the same seeds.",
                "type": "object",
                "properties": {name: axis | {"description": _AXES[name]} for name in AXES},
                **_CLOSED,
            },
        }
        jobs = [{"if": _is("job", name), "then": reference(f"job.{name}")} for name in self._specs]
        agents = [{"if": _is("agent", own), "then": self._with_agent(own)} for own in self._agents]
        return {"type": "object", **_has("job"), "properties": own, "allOf": jobs + agents}

    def _job(self, name: str) -> Schema:
        return {
            "description": inspect.cleandoc(self._specs[name].__doc__ or ""),
            "properties": {"job": {}, "resources": {}, "matrix": {}} | self._options[name],
            **_CLOSED,
        }

    def _options_of(self, job: str) -> dict[str, Schema]:
        options = properties(self._specs[job])
        if issubclass(self._specs[job], LearningSpec):
            for kind in filter(None, ["agent", _BESIDE.get(job)]):
                options[kind] |= self._settings.name(kind)
        return options

    def _with_agent(self, agent: str) -> Schema:
        """What a stage's `settings` and `search` may hold, if its job trains this agent."""
        if (label := f"stage.{agent}") not in self._settings.definitions:
            values, keys = self._settings.of_agent(agent, self._agents[agent])
            jobs = [name for name, spec in self._specs.items() if issubclass(spec, LearningSpec)]
            alone = [name for name in jobs if name not in _BESIDE]
            checks = [
                {"if": _is("job", *jobs), "then": {"properties": {"settings": values}}},
                {"if": _is("job", *alone), "then": _only(keys, "settings")},
                {"if": _is("job", *jobs), "then": _only(keys, "search")},
            ]
            for job, kind in _BESIDE.items():
                own, more = self._settings.beside(kind, bare=kind == "method")
                is_installed = {"properties": {kind: one_of(self._settings.models(kind))}}
                then = {
                    "properties": {"settings": own},
                    "if": is_installed,
                    "then": _only({"anyOf": [keys, more]}, "settings"),
                }
                checks.append({"if": _is("job", job), "then": then})
            self._settings.definitions[label] = {"allOf": checks}
        return reference(label)


def _has(key: str) -> Schema:
    in_any_case = {"not": {"propertyNames": {"not": one_of([key])}}}
    return {"anyOf": [{"required": [key]}, in_any_case]}


def _is(key: str, *names: str) -> Schema:
    return {"required": [key], "properties": {key: one_of(names)}}


def _names_agent() -> Schema:
    """Whether a stage chooses its own agent. Through a matrix, or by following one, it may."""
    return {"anyOf": [_has(key) for key in ("agent", "matrix", "preset", "schedule", "start_from")]}


def _only(keys: Schema, option: str) -> Schema:
    return {"properties": {option: keys_like(keys)}}


def _in_each_stage(schema: Schema) -> Schema:
    return {"properties": {"stages": {"additionalProperties": schema}}}
