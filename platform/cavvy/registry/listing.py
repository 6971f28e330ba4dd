"""A description of every plugin."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_jsonable_python

from cavvy.contracts.settings import Part, PerMember
from cavvy.errors import InputError, describe
from cavvy.references.objects import name_object
from cavvy.registry.catalog import KINDS, Catalog, Entry
from cavvy.registry.choices import marked, settings_model


@dataclass(frozen=True)
class SettingInfo:
    name: str
    default: Any
    description: str
    per_member: bool


@dataclass(frozen=True)
class PluginInfo:
    kind: str
    name: str
    package: str
    version: str | None
    summary: str
    settings: list[SettingInfo]
    problem: str | None
    """Why it cannot be used, such as a missing extra."""


@dataclass(frozen=True)
class PluginList:
    plugins: list[PluginInfo]
    problems: list[str]
    """The packages that failed to load."""


def list_plugins(plugins: Sequence[str] = ()) -> PluginList:
    """Every plugin with its settings, and what failed to load."""
    catalog = Catalog(list(map(name_object, plugins)))
    entries = sorted(
        catalog.entries.values(), key=lambda e: (list(KINDS).index(e.kind), e.plugin.name)
    )
    return PluginList([_describe(entry) for entry in entries], catalog.problems)


def find_pages() -> dict[str, Callable[[], Any]]:
    """For each dashboard page that a plugin adds, a function that imports and returns it."""
    catalog = Catalog()
    return {name: functools.partial(catalog.load, "page", name) for name in catalog.names("page")}


def _describe(entry: Entry) -> PluginInfo:
    summary, settings, problem = "", [], None
    try:
        plugin = entry.load()
        summary, settings = inspect.cleandoc(plugin.__doc__ or "").split("\n")[0], _settings(plugin)
    except InputError as error:
        problem = str(error)
    except Exception as error:
        problem = describe(error)
    name = entry.plugin.name
    return PluginInfo(entry.kind, name, entry.package, entry.version, summary, settings, problem)


def _settings(plugin: Any) -> list[SettingInfo]:
    model = settings_model(plugin)
    per_member, parts = marked(model, PerMember), marked(model, Part)
    settings = []
    for name, field in model.model_fields.items():
        default = None if field.is_required() else field.get_default(call_default_factory=True)
        description = field.description or ""
        if name in parts and parts[name].like:
            description += f" By default, the same as {parts[name].like}."
        elif name in parts and parts[name].settings:
            own = to_jsonable_python(parts[name].settings)
            description += f" With {', '.join(f'{name}.{k}={v}' for k, v in own.items())}."
        default = to_jsonable_python(default, fallback=str)
        settings.append(SettingInfo(name, default, description, name in per_member))
    return settings
