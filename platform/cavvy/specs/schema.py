"""The JSON Schema of options and settings as people write them in YAML. pydantic builds it."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal, Union

from pydantic import ConfigDict, Field, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema, models_json_schema
from pydantic_core import core_schema

from cavvy.contracts.settings import Part, Settings
from cavvy.errors import InputError
from cavvy.registry.catalog import Catalog
from cavvy.registry.choices import marked, settings_model

Schema = dict[str, Any]
Fields = dict[str, tuple[Any, FieldInfo]]
RESPELT = "[A-Z -]"
"""A key with one of these is in another spelling, which only the reader can check."""
# An editor's YAML reads `100_000` as text, and Cavvy reads a quoted number as a number.
_NUMBER = r"^([Ll][Ii][Nn]_)?[-+]?\.?[0-9][0-9_.]*([eE][-+]?[0-9]+)?$"
_CLOSED = ConfigDict(
    extra="forbid",
    arbitrary_types_allowed=True,
    json_schema_extra={"patternProperties": {RESPELT: {}}},
)


class _AsWritten(GenerateJsonSchema):
    def int_schema(self, schema: core_schema.IntSchema) -> Schema:
        return super().int_schema(schema) | {"type": ["integer", "string"], "pattern": _NUMBER}

    def float_schema(self, schema: core_schema.FloatSchema) -> Schema:
        return super().float_schema(schema) | {"type": ["number", "string"], "pattern": _NUMBER}

    def bool_schema(self, schema: core_schema.BoolSchema) -> Schema:
        return {"anyOf": [{"type": "boolean"}, one_of(["true", "false", "yes", "no", "on", "off"])]}

    def str_schema(self, schema: core_schema.StringSchema) -> Schema:
        return {"type": ["string", "number"]}

    def literal_schema(self, schema: core_schema.LiteralSchema) -> Schema:
        return one_of(schema["expected"])

    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> Schema:
        """Such a validator takes a short form: an item for a list, or a name for a mapping."""
        full = super().function_before_schema(schema)
        if full.get("type") == "array":
            return {"anyOf": [full, full.get("items", {})]}
        return {"type": ["object", "string"]} if full.get("type") == "object" else full

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Schema:
        return {}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def one_of(names: Iterable[Any]) -> Schema:
    """Editors offer the names as they are spelt, and accept them in any letter case."""
    names = list(names)
    either = (re.sub("[a-z]", lambda m: f"[{m[0]}{m[0].upper()}]", str(n).lower()) for n in names)
    return {"anyOf": [{"enum": names}, {"type": "string", "pattern": f"^({'|'.join(either)})$"}]}


def model(name: str, fields: Fields) -> Any:
    return create_model(name, __config__=_CLOSED, **fields)  # type: ignore[call-overload]


def definitions(models: Iterable[Any]) -> dict[str, Schema]:
    """Each model's schema under its name. No key is required, since defaults may supply it."""
    _, found = models_json_schema(
        [(own, "validation") for own in models],
        ref_template="#/definitions/{model}",
        schema_generator=_AsWritten,
    )
    return {name: own | {"required": []} for name, own in found["$defs"].items()}


def fields_of(source: Any) -> Fields:
    return {name: (own.annotation, own) for name, own in source.model_fields.items()}


def merged(each: Mapping[str, Fields], prefix: str = "") -> Fields:
    """The fields of several named models. A shared one takes what any of them takes."""
    kinds: dict[str, list[Any]] = defaultdict(list)
    meanings: dict[str, dict[Any, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, fields in each.items():
        for key, (kind, field) in fields.items():
            kinds[key].append(Annotated[kind, *field.metadata] if field.metadata else kind)
            meanings[key][field.description].append(name)
    return {
        prefix + key: (
            Union[*own],
            Field(description="\n".join(f"{', '.join(n)}: {t}" for t, n in meanings[key].items())),
        )
        for key, own in kinds.items()
    }


def installed(catalog: Catalog, kind: str) -> dict[str, type[Settings]]:
    """The settings of each plugin that can be loaded."""
    found = {}
    for name in catalog.names(kind):
        with contextlib.suppress(InputError):
            found[name] = settings_model(catalog.load(kind, name))
    return found


def of_kind(catalog: Catalog, kind: str, prefix: str = "", within: Sequence[str] = ()) -> Fields:
    """`within` are the kinds above it. Below a kind that repeats, parts are not listed."""
    each = {
        name: fields_of(own) if kind in within else with_parts(catalog, own, [*within, kind])
        for name, own in installed(catalog, kind).items()
    }
    return merged(each, prefix)


def with_parts(catalog: Catalog, settings: type[Settings], within: Sequence[str] = ()) -> Fields:
    """A plugin's settings. A part is a name with dotted keys beside it, or a mapping."""
    fields = fields_of(settings)
    for key, part in marked(settings, Part).items():
        own = of_kind(catalog, part.kind, within=within)
        name: Any = Literal[*catalog.names(part.kind)] | str
        bare = {key for other in installed(catalog, part.kind).values() for key in other.unprefixed}
        mapping = model(part.kind, own | {"name": (name, Field())})
        fields = {key: own[key] for key in sorted(bare)} | fields
        fields[key] = name | mapping | None, Field(description=fields[key][1].description)
        fields |= {f"{key}.{inner}": field for inner, field in own.items()}
    return fields
