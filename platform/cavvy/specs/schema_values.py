"""The JSON Schema of one field's values, as people write them in YAML."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel, PydanticUserError, TypeAdapter
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema, to_jsonable_python

Schema = dict[str, Any]

# An editor's YAML reads `100_000` as text, and Cavvy reads a quoted number as a number.
_NUMBER = r"[-+]?\.?[0-9][0-9_.]*([eE][-+]?[0-9]+)?"
RESPELT = "[A-Z -]"
"""A key with one of these is in another spelling, which only the reader can check."""
_TRUTHS = ("true", "false", "yes", "no", "on", "off")


class _AsWritten(GenerateJsonSchema):
    def int_schema(self, schema: core_schema.IntSchema) -> Schema:
        return super().int_schema(schema) | _or_text("integer", _NUMBER)

    def float_schema(self, schema: core_schema.FloatSchema) -> Schema:
        return super().float_schema(schema) | _or_text("number", f"([Ll][Ii][Nn]_)?{_NUMBER}")

    def bool_schema(self, schema: core_schema.BoolSchema) -> Schema:
        return _or_text("boolean", _in_any_case(_TRUTHS))

    def str_schema(self, schema: core_schema.StringSchema) -> Schema:
        return {"type": ["string", "number"]}

    def literal_schema(self, schema: core_schema.LiteralSchema) -> Schema:
        options = schema["expected"]
        is_text = all(isinstance(option, str) for option in options)
        return one_of(options) if is_text else super().literal_schema(schema)

    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> Schema:
        """Such a validator takes a short form: an item for a list, or a name for a mapping."""
        full = super().function_before_schema(schema)
        if full.get("type") == "array":
            return {"anyOf": [full, full.get("items", {})]}
        return {"type": ["object", "string"]} if full.get("type") == "object" else full

    def definitions_schema(self, schema: core_schema.DefinitionsSchema) -> Schema:
        """What refers to itself could not be embedded, so it is not checked."""
        return {}


def properties(model: type[BaseModel]) -> dict[str, Schema]:
    return {name: _field(field) for name, field in model.model_fields.items()}


def one_of(names: Iterable[str]) -> Schema:
    """Editors offer the names as they are spelt, and accept them in any letter case."""
    names = list(names)
    if not names:
        return {"not": {}}
    return {"anyOf": [{"enum": names}, {"type": "string", "pattern": f"^{_in_any_case(names)}$"}]}


def keys_like(*allowed: Schema) -> Schema:
    return {"propertyNames": {"anyOf": [*allowed, {"pattern": RESPELT}]}}


def merged(each: Mapping[str, Mapping[str, Schema]]) -> dict[str, Schema]:
    """The keys of several named models. A shared key takes what any of them takes."""
    found: dict[str, Schema] = {}
    for key in dict.fromkeys(key for own in each.values() for key in own):
        kinds: list[Schema] = []
        meanings: dict[str, list[str]] = {}
        for name, own in each.items():
            if key in own:
                kind = {k: v for k, v in own[key].items() if k not in ("description", "default")}
                kinds += [] if kind in kinds else [kind]
                meanings.setdefault(own[key].get("description", ""), []).append(name)
        described = "\n".join(f"{', '.join(names)}: {text}" for text, names in meanings.items())
        found[key] = (kinds[0] if len(kinds) == 1 else {"anyOf": kinds}) | {
            "description": described
        }
    return found


def _field(field: FieldInfo) -> Schema:
    try:
        found = TypeAdapter(field.rebuild_annotation()).json_schema(schema_generator=_AsWritten)
    except PydanticUserError:  # A plugin's type that JSON cannot describe.
        found = {}
    found = {} if "$defs" in found else found
    if field.description:
        found["description"] = field.description
    if not field.is_required():
        default = field.get_default(call_default_factory=True)
        found["default"] = to_jsonable_python(default, fallback=str, inf_nan_mode="strings")
    return found


def _or_text(kind: str, pattern: str) -> Schema:
    return {"type": [kind, "string"], "pattern": f"^{pattern}$"}


def _in_any_case(names: Iterable[str]) -> str:
    """JSON Schema's patterns have no flag for this."""

    def letter(own: str) -> str:
        if own.lower() != own.upper():
            return f"[{own.lower()}{own.upper()}]"
        return re.sub(r"[][\\^$.|?*+(){}]", r"\\\g<0>", own)

    return "(" + "|".join("".join(map(letter, name)) for name in names) + ")"
