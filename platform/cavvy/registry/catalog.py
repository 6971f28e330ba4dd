"""Which plugins there are: those installed, and those that a job names."""

import functools
import importlib.util
import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata
from types import ModuleType
from typing import Any

import pluggy

from cavvy.errors import InputError, describe, suggest
from cavvy.inputs import spelled
from cavvy.references.objects import Imports, display_name, load_module, load_object
from cavvy.references.parsing import Reference
from cavvy.registry.hooks import Hooks, Plugin

# Each kind's contracts are given by name, so that torch need not be loaded.
KINDS: dict[str, tuple[str, ...]] = {
    "agent": ("Agent", "SoloAgent"),
    "explorer": ("Explorer", "SoloExplorer"),
    "buffer": ("Buffer",),
    "network": ("Network",),
    "reward": ("RewardSource",),
    "strategy": ("Strategy",),
    "matchmaker": ("Matchmaker",),
    "method": ("ImitationMethod",),
    "sampler": ("Sampler",),
    "connector": ("Connector",),
    "metric": ("MetricProcessor",),
    "callback": ("Callback",),
    "job": ("Job",),
    "tracker": ("Tracker",),
    "page": (),
}


@dataclass(frozen=True)
class Entry:
    """A registered plugin, and where it came from."""

    kind: str
    plugin: Plugin
    package: str
    version: str | None

    def load(self) -> Any:
        name, requires, target = self.plugin.name, self.plugin.requires, self.plugin.target
        if requires and importlib.util.find_spec(requires) is None:
            raise InputError(
                f"The {self.kind} '{name}' needs {requires}. Install it with: "
                f"pip install '{self.plugin.install or requires}'"
            )
        return load_object(target) if isinstance(target, str) else target


class Catalog:
    """Every plugin by kind and name. `problems` describes the packages that had to be skipped."""

    def __init__(self, sources: Sequence[str] = ()) -> None:
        self.entries: dict[tuple[str, str], Entry] = {}
        self.problems: list[str] = []
        self._providers: list[object] = []
        for point, package, version in _entry_points():
            try:
                found = self._register(point.load(), is_installed=True)
            except Exception as error:
                self.problems.append(f"Skipped the plugins of {package}: {describe(error)}")
                continue
            self._add(found, package, version)
        for source in sources:
            try:
                self._add(self._register_source(source), source, None)
            except InputError as error:
                raise InputError(str(error), "plugins") from error
            except Exception as error:
                raise InputError(f"The plugin {source}: {describe(error)}", "plugins") from error

    @functools.cached_property
    def manager(self) -> pluggy.PluginManager:
        """For the lifecycle hooks."""
        return _manager_of(self._providers)

    def names(self, kind: str) -> list[str]:
        return [name for entry_kind, name in self.entries if entry_kind == kind]

    def load(self, kind: str, name: str, key: str | None = None) -> Any:
        """The class behind a plugin's name, or behind a reference such as `idea.py:MyAgent`."""
        name = spelled(name, self.names(kind))
        try:
            if (kind, name) in self.entries:
                found = self.entries[kind, name].load()
            elif ":" in name:
                found = load_object(name)
            else:
                raise InputError(f"There is no {kind} '{name}'.{suggest(name, self.names(kind))}")
        except InputError as error:
            raise InputError(str(error), key or kind) from error
        # Any callable may be a factory of torch modules, and a tracker may have only hooks.
        if not (
            callable(found) if kind in ("network", "tracker", "page") else _kind_of(found) == kind
        ):
            bases = " or ".join(f"cavvy.contracts.{base}" for base in KINDS[kind])
            message = f"'{display_name(name)}' is no {kind}: it should be a subclass of {bases}."
            raise InputError(message, key or kind)
        return found

    def connector(self, reference: str, allowed: Sequence[str] = ()) -> tuple[Any, str] | None:
        """The connector that a reference's prefix names, and the rest of the reference."""
        found = Reference.parse(reference)
        prefix, name = (found.prefix, found.name) if found.prefix else (reference, "")
        if spelled(prefix, self.names("connector")) not in self.names("connector"):
            return None
        return self.load("connector", prefix)(Imports(allowed)), name

    def _register_source(self, source: str) -> list[tuple[str, Plugin]]:
        if ":" not in source.rpartition("/")[2]:
            module = load_module(source)
            return [] if module in self._providers else self._register(module)
        found = load_object(source)
        if kind := _kind_of(found):
            return [(kind, Plugin(name_of_class(found), found))]
        if not any(name.startswith("cavvy_") for name in dir(found)):
            return []
        return self._register(found() if isinstance(found, type) else found)

    def _register(self, provider: object, is_installed: bool = False) -> list[tuple[str, Plugin]]:
        if any(provider is other for other in self._providers):
            raise ValueError("it is registered twice")
        is_constant = is_installed and isinstance(provider, ModuleType)
        found = _offered_once(provider) if is_constant else _offered(provider)
        self._providers.append(provider)
        return found

    def _add(self, found: list[tuple[str, Plugin]], package: str, version: str | None) -> None:
        for kind, plugin in found:
            if taken := self.entries.get((kind, plugin.name)):
                raise InputError(
                    f"Both {taken.package} and {package} register the {kind} '{plugin.name}'. "
                    "Rename it in one of them, or uninstall one."
                )
            self.entries[kind, plugin.name] = Entry(kind, plugin, package, version)


def name_of_class(kind: type) -> str:
    """The name under which a class is a plugin if no hook gives it one: `my_agent` for MyAgent."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", kind.__name__).lower()


@functools.cache
def _entry_points() -> list[tuple[metadata.EntryPoint, str, str | None]]:
    """Each with its package's name and version, which take a while to read."""
    return [
        (point, point.dist.name, point.dist.version) if point.dist else (point, point.name, None)
        for point in sorted(metadata.entry_points(group="cavvy"), key=lambda point: point.value)
    ]


def _manager_of(providers: Sequence[object]) -> pluggy.PluginManager:
    manager = pluggy.PluginManager("cavvy")
    manager.add_hookspecs(Hooks)
    for provider in providers:
        manager.register(provider)
    manager.check_pending()
    return manager


def _offered(provider: object) -> list[tuple[str, Plugin]]:
    hooks = _manager_of([provider]).hook
    found = [
        (kind, plugin)
        for kind in KINDS
        for plugins in getattr(hooks, _hook_of(kind))()
        for plugin in plugins
    ]
    if not all(isinstance(plugin, Plugin) for _, plugin in found):
        raise TypeError("a registration hook must return a list of cavvy.Plugin")
    return found


_offered_once = functools.cache(_offered)  # A job makes a catalog for each of its environments.


def _hook_of(kind: str) -> str:
    return "cavvy_" + re.sub("y$", "ie", kind) + "s"


def _kind_of(found: Any) -> str | None:
    bases = {
        base.__name__
        for base in getattr(found, "__mro__", ())
        if base.__module__.startswith("cavvy.contracts.")
    }
    return next((kind for kind, contracts in KINDS.items() if bases.intersection(contracts)), None)
