"""The kinds of value that specs take, each turned into plain data."""

from collections.abc import Mapping
from pathlib import PurePath
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from cavvy.inputs import with_keys_spelled
from cavvy.inputs.names import composed, is_printable
from cavvy.references.objects import name_object
from cavvy.references.parsing import Reference as Parsed
from cavvy.registry.arguments import encode_arguments


def _reference(value: Any) -> str:
    if not (isinstance(value, str | PurePath) or callable(value)):
        raise ValueError(f"give a name, a class or a factory, not a {type(value).__name__}")
    return name_object(value)


def _run_reference(value: Any) -> Any:
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, str):
        return str(Parsed.parse(value))
    if hasattr(value, "members"):
        return f"run:{value.name}"
    return getattr(value, "reference", value)  # A dataset has one.


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _plugins(value: Any) -> list[str]:
    """Classes, files and modules, and any other object that a stored run needs again."""
    return [name_object(getattr(v, "__file__", v)) for v in _listed(value)]


def _settings(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _settings(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_settings(item) for item in value]
    if hasattr(value, "tolist"):
        return value.tolist()
    return name_object(value) if callable(value) else value


def _lower_keys(settings: dict[str, Any]) -> dict[str, Any]:
    return with_keys_spelled(settings)


def _with_arguments(kind: str, value: Any) -> dict[str, Any]:
    """`Name`, `{Name: arguments}`, `(Name, arguments)`, or the form that this returns."""
    arguments: Any = {}
    if isinstance(value, Mapping) and set(value) == {kind, "arguments"}:
        value, arguments = value[kind], value["arguments"]
    elif isinstance(value, Mapping) and len(value) == 1:
        [(value, arguments)] = value.items()
    elif isinstance(value, tuple) and len(value) == 2:
        value, arguments = value
    if not isinstance(arguments or {}, Mapping):
        raise ValueError(f"a {kind}'s arguments should be a mapping")
    is_instance = kind == "callback" and hasattr(value, "on_update")
    name = name_object(value) if is_instance else _reference(value)
    return {kind: name, "arguments": encode_arguments(dict(arguments or {}))}


def _wrapper(value: Any) -> dict[str, Any]:
    return _with_arguments("wrapper", value)


def _callback(value: Any) -> dict[str, Any]:
    return _with_arguments("callback", value)


def _tag(tag: str) -> str:
    if not 0 < len(tag) <= 500 or not is_printable(tag):
        raise ValueError("use 1 to 500 printable characters")
    return composed(tag)


def _run_name(name: str) -> str:
    name = composed(name)
    if not 0 < len(name) <= 200 or name != name.strip() or not is_printable(name):
        raise ValueError("use 1 to 200 printable characters, with no space at either end")
    if "/" in name or "@" in name or Parsed.parse(name).is_stored:
        raise ValueError(
            "'/', '@' and prefixes like 'run:' have a meaning in references, so a name lacks them"
        )
    return name


Device = Annotated[str, AfterValidator(lambda device: device.lower())]
Name = Annotated[str, AfterValidator(_run_name)]
Reference = Annotated[str, BeforeValidator(_reference)]
References = Annotated[list[Reference], BeforeValidator(_listed)]
Plugins = Annotated[list[str], BeforeValidator(_plugins)]
Values = Annotated[dict[str, Any], BeforeValidator(_settings), AfterValidator(_lower_keys)]
RunReference = Annotated[str, BeforeValidator(_run_reference)]
RunReferences = Annotated[list[RunReference], BeforeValidator(_listed)]
Tags = Annotated[list[Annotated[str, AfterValidator(_tag)]], BeforeValidator(_listed)]
Names = Annotated[list[str], BeforeValidator(_listed)]
Arguments = Annotated[dict[str, Any], AfterValidator(encode_arguments)]
Wrappers = Annotated[
    list[Annotated[dict[str, Any], BeforeValidator(_wrapper)]], BeforeValidator(_listed)
]
Callbacks = Annotated[
    list[Annotated[dict[str, Any], BeforeValidator(_callback)]], BeforeValidator(_listed)
]


def option(default: Any, description: str, **bounds: Any) -> Any:
    return Field(default, description=description, **bounds)
