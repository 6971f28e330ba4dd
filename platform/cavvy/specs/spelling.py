"""The names in a job's options as Cavvy spells them, so that `PPO` is recorded as `ppo`.

A name that is not known stays as it is, and is refused where it is used.
"""

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

from cavvy.errors import InputError
from cavvy.inputs import spelled
from cavvy.references.parsing import Reference
from cavvy.registry.catalog import Catalog
from cavvy.specs.jobs import Spec

AnySpec = TypeVar("AnySpec", bound=Spec)

_KINDS = {
    **{kind: kind for kind in ("agent", "method", "strategy", "sampler", "matchmaker")},
    "metrics": "metric",
    "objective": "metric",
    "track": "tracker",
}
_POLICIES = ("policy", "expert", "start_from", "opponent", "policies")
_REFERENCES = (*_POLICIES, "reward_from", "preset", "schedule", "source")
_DATASETS = ("data", "demos", "append", "datasets", "runs")


def respelled(spec: AnySpec) -> AnySpec:
    """This loads the spec's plugins."""
    given = dict(spec)
    changed = respelled_options(given, Catalog(spec.plugins))
    return spec.model_copy(update={key: own for key, own in changed.items() if own != given[key]})


def respelled_options(options: Mapping[str, Any], catalog: Catalog) -> dict[str, Any]:
    def spell(key: str, value: Any) -> Any:
        if isinstance(value, list):
            return [spell(key, item) for item in value]
        return _spelling(key, value, catalog) if isinstance(value, str) else value

    return {key: spell(key, value) for key, value in options.items()}


def _spelling(key: str, name: str, catalog: Catalog) -> str:
    if key in _KINDS:
        words = ["return", "length"] if key == "objective" else []
        return spelled(name, [*catalog.names(_KINDS[key]), *words])
    if key in ("env", "eval_env"):
        return _environment(name, catalog)
    if key not in (*_REFERENCES, *_DATASETS):
        return name
    found, connectors = Reference.parse(name), catalog.names("connector")
    if found.prefix:
        return str(replace(found, prefix=spelled(found.prefix, connectors)))
    if key == "preset":
        return spelled(name, connectors)
    return spelled(name, ["random", "self"]) if key in _POLICIES else name


def _environment(reference: str, catalog: Catalog) -> str:
    found = Reference.parse(reference)
    prefix = spelled(found.prefix, catalog.names("connector"))
    with contextlib.suppress(InputError):
        if prefix in catalog.names("connector"):
            return f"{prefix}:{catalog.load('connector', prefix)().spelling(found.name)}"
        return str(catalog.load("connector", "gymnasium")().spelling(reference))
    return reference
