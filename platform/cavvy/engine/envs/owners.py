"""Where an environment keeps its state: its layers, their helpers, and classes and modules."""

import inspect
import logging
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import gymnasium
from torch import nn

from cavvy.engine.envs.layers import is_well_known, layers

INERT = (type, FunctionType, ModuleType, gymnasium.Space, logging.Logger)
"""What is code or a declaration, and never state."""
_OPAQUE = {*sys.stdlib_module_names, "numpy", "pandas", "torch", "scipy", "pygame", "matplotlib"}
_OPAQUE -= {"__main__"}
_BOOKKEEPERS = {
    *("RecordEpisodeStatistics", "Monitor", "PassiveEnvChecker", "OrderEnforcing"),
    *("Filming", "TeamFilming", "Roles", "RewardTap", "TrueRewards"),
    *("Vector", "VectorTap", "Single", "Slot"),
}
_MOST_HELPERS = 256
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


@dataclass
class Owner:
    """An object, a class, or a module's globals, of which only some `keys` may matter."""

    target: Any
    is_shared: bool = False
    """Whether all copies in a process see it."""
    keys: set[str] | None = None

    def values(self) -> Mapping[str, Any]:
        own = self.target if isinstance(self.target, dict) else vars(self.target)
        return own if self.keys is None else {key: own[key] for key in own if key in self.keys}

    def set(self, key: str, value: Any) -> None:
        present = self.values().get(key)
        if self.is_shared and type(present) is type(value) is dict:  # Others have imported it.
            present.clear()
            present.update(value)
        elif self.is_shared and type(present) is type(value) is list:
            present[:] = value
        elif isinstance(self.target, type):
            setattr(self.target, key, value)
        else:
            self._dict()[key] = value

    def delete(self, key: str) -> None:
        if isinstance(self.target, type):
            delattr(self.target, key)
        else:
            del self._dict()[key]

    def _dict(self) -> dict[str, Any]:
        return self.target if isinstance(self.target, dict) else vars(self.target)


def is_shared(path: str) -> bool:
    return path.startswith(("class ", "module "))


def find_owners(env: Any, with_shared: bool) -> dict[str, Owner]:
    """Each under the path that leads to it. Only objects that exist now are ever written to."""
    stack = layers(env)
    owners = {
        name: Owner(layer)
        for name, layer in stack.items()
        if not (name in _BOOKKEEPERS and is_well_known(layer)) and hasattr(layer, "__dict__")
    }
    users = [layer for layer in stack.values() if not is_well_known(layer)]
    if with_shared:
        owners |= _shared([kind for layer in users for kind in type(layer).__mro__])
    seen = {id(layer) for layer in stack.values()}
    bare = next(iter(stack.values()))
    queue = [n for n, own in owners.items() if own.target is not bare or not is_well_known(bare)]
    for name in queue:
        for path, helper in _helpers(owners[name].values(), name):
            if id(helper) not in seen and len(seen) < _MOST_HELPERS:
                seen.add(id(helper))
                owners[path] = Owner(helper, owners[name].is_shared)
                queue.append(path)
    return owners


def _helpers(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping | list | tuple):
        items = value.items() if isinstance(value, Mapping) else enumerate(value)
        for key, item in items if len(value) <= _MOST_HELPERS else ():
            if not str(key).startswith("__") and key not in ("spec", "_cached_spec"):
                yield from _helpers(item, f"{path}.{key}") if path.count(".") < 6 else ()
    elif hasattr(value, "__dict__") and not isinstance(value, (*INERT, Enum, nn.Module)):
        package = type(value).__module__.partition(".")[0]
        if package not in _OPAQUE or isinstance(value, SimpleNamespace):
            yield path, value


def _shared(code: list[Any]) -> dict[str, Owner]:
    """These classes, and the globals that they mention, through any chain of the user's code."""
    owners: dict[str, Owner] = {}
    for item in code:
        found: list[Any] = []
        if isinstance(item, type) and _is_users(item):
            owners[f"class {item.__name__}"] = Owner(item, True)
            found += [getattr(own, "__func__", own) for own in vars(item).values()]
        elif isinstance(item, ModuleType) and _is_users(item):
            owners[_module_name(vars(item))] = Owner(vars(item), True)
        elif isinstance(item, FunctionType) and _is_users(item):
            scope, names = item.__globals__, _names(item.__code__)
            owner = owners.setdefault(_module_name(scope), Owner(scope, True, set()))
            if owner.keys is not None:
                owner.keys |= names
            found += [scope[name] for name in sorted(names) if name in scope]
        code += [own for own in found if isinstance(own, INERT[:3]) and own not in code]
    return owners


def _module_name(scope: dict[str, Any]) -> str:
    return f"module {inspect.getmodulename(scope.get('__file__') or '') or scope.get('__name__')}"


def _names(code: CodeType) -> set[str]:
    inner = [_names(own) for own in code.co_consts if isinstance(own, CodeType)]
    return set(code.co_names).union(*inner)


def _is_users(code: Any) -> bool:
    """Whether a class, function or module comes from a script or a file, and not a library."""
    name = code.__name__ if isinstance(code, ModuleType) else code.__module__ or ""
    if name.partition(".")[0] in {*_OPAQUE, "cavvy", "cavvy_plugins"}:
        return False
    return not (getattr(sys.modules.get(name), "__file__", None) or "").startswith(_INSTALLED)
