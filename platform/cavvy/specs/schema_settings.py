"""The JSON Schema of `settings`: those of each installed agent, and of the parts that they name."""

import contextlib
from collections.abc import Iterable
from urllib.parse import quote

from cavvy.contracts.settings import Part, Settings
from cavvy.errors import InputError
from cavvy.registry.catalog import Catalog
from cavvy.registry.choices import marked, settings_model
from cavvy.specs.schema_values import Schema, keys_like, merged, one_of, properties

_OFF = "none"


class SettingsSchemas:
    """A plugin that cannot be loaded is known by its name, and its keys are not checked."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self.definitions: dict[str, Schema] = {}

    def models(self, kind: str) -> dict[str, type[Settings]]:
        found = {}
        for name in self._catalog.names(kind):
            with contextlib.suppress(InputError):
                found[name] = settings_model(self._catalog.load(kind, name))
        return found

    def name(self, kind: str) -> Schema:
        """The installed ones are offered. Any other text may name a file or a local plugin."""
        return {"type": "string", "examples": self._catalog.names(kind)}

    def of_agent(self, agent: str, model: type[Settings]) -> tuple[Schema, Schema]:
        """The schema of an agent's settings, and that of the keys which it takes."""
        if (label := f"agent.{agent}") not in self.definitions:
            own, parts = properties(model), marked(model, Part)
            keys, checks = set(own), []
            for field, part in parts.items():
                own[field] = {
                    k: v for k, v in own[field].items() if k in ("description", "default")
                }
                checks.append(self._part(field, part.kind))
                for name, other in self.models(part.kind).items():
                    for key in sorted(other.unprefixed - set(model.model_fields)):
                        keys.add(key)
                        own.setdefault(key, merged({name: properties(other)})[key])
            self._define(label, {"properties": own, "allOf": checks or [{}]})
            self._define(f"{label}.keys", {"anyOf": [{"enum": sorted(keys)}, _below(parts)]})
        return reference(label), reference(f"{label}.keys")

    def beside(self, kind: str, bare: bool) -> tuple[Schema, Schema]:
        """The same for a strategy, a sampler or a method, whose keys start with their kind.

        With `bare`, they may go without that too.
        """
        own = self._of_kind(kind)
        known = {f"{kind}.{key}": value for key, value in own.items()} | (own if bare else {})
        return (
            self._define(kind, {"properties": known}),
            self._define(f"{kind}.keys", {"enum": list(known)}),
        )

    def _part(self, field: str, kind: str) -> Schema:
        """A name with dotted keys, or a mapping. Keys are checked if the plugin is installed."""
        if (label := f"part.{kind}.{field}") not in self.definitions:
            own, installed = self._of_kind(kind), one_of([*self.models(kind), _OFF])
            dotted = {f"{field}.{key}": value for key, value in own.items()}
            mapping = {
                "type": ["string", "object", "null"],
                "examples": self._catalog.names(kind),
                "properties": own | {"name": self.name(kind)},
                "if": {"properties": {"name": installed}},
                "then": keys_like({"enum": [*own, "name"]}),
            }
            is_installed = {
                "anyOf": [installed, {"type": "object", "properties": {"name": installed}}]
            }
            schema = {
                "properties": dotted | {field: mapping},
                "if": {"properties": {field: is_installed}},
                "then": keys_like({"enum": [*dotted, field]}, {"not": _below([field])}),
            }
            self._define(label, schema)
        return reference(label)

    def _of_kind(self, kind: str) -> dict[str, Schema]:
        return merged({name: properties(model) for name, model in self.models(kind).items()})

    def _define(self, label: str, schema: Schema) -> Schema:
        self.definitions[label] = schema
        return reference(label)


def reference(label: str) -> Schema:
    pointer = label.replace("~", "~0").replace("/", "~1")
    return {"$ref": f"#/definitions/{quote(pointer)}"}


def _below(fields: Iterable[str]) -> Schema:
    return {"pattern": rf"^({'|'.join(fields)})\."}
