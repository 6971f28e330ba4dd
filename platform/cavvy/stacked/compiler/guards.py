"""What a trace cannot see: Python values that a user's update reads, and those that it changes."""

import contextlib
import random
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from types import FrameType, ModuleType
from typing import Any

import numpy as np
from torch import Tensor, nn

from cavvy.stacked.compiler.tracing import Untraceable

_OURS = ("cavvy", "cavvy_plugins")
_INSTALLED = ("<frozen", *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")))
_SCALARS = (bool, int, float, str, type(None), np.generic)
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)
_MISSING = object()


class Guards:
    """The values that must stay as they were traced. Cavvy's own code is trusted to need none."""

    def __init__(self) -> None:
        self._values: dict[tuple[int, str], tuple[Any, Any]] = {}
        self._problem: str | None = None
        self._plugins: set[str] = set()
        """The installed packages whose code is the user's, since it has a part of the learner."""

    def broken(self) -> str | None:
        """The name of a value that has changed, if one has."""
        for (_, name), (scope, then) in self._values.items():
            if not _same(scope.get(name, _MISSING), then):
                return name
        return None

    @contextlib.contextmanager
    def watching(self, modules: Sequence[nn.Module]) -> Iterator[None]:
        """Note what the block's code mentions. If it changes anything, undo that and refuse it."""
        containers = Guards()
        self._plugins = {k.__module__.partition(".")[0] for m in modules for k in type(m).__mro__}
        self._plugins -= {"torch", *_OURS, *sys.stdlib_module_names}
        for module in modules:
            for name, value in vars(module).items():
                if type(value) in (list, dict):
                    containers._note(vars(module), name)
        generators = random.getstate(), np.random.get_state()
        profiler = sys.getprofile()
        sys.setprofile(self._entered)
        try:
            yield
        finally:
            sys.setprofile(profiler)
            changed = self.broken() or containers.broken()
            self._undo()
            containers._undo()
            has_drawn = not _same((random.getstate(), np.random.get_state()), generators)
            random.setstate(generators[0])
            np.random.set_state(generators[1])
        if has_drawn:
            self._problem = "it draws from a global generator, and not from `members`"
        if changed or self._problem:
            raise Untraceable(self._problem or f"it changes '{changed}' in Python")

    def _entered(self, frame: FrameType, event: str, _: Any) -> None:
        if event != "call" or not self._is_users(frame.f_globals.get("__name__", "")):
            return
        names = frame.f_code.co_names
        if "progress" in names:
            self._problem = "it reads the run's progress. A per-member `Schedule` would compile"
        # Any attribute that the code names, of anything that it can reach by those names.
        found = [*frame.f_locals.values(), *(self._note(frame.f_globals, name) for name in names)]
        seen = set()
        for owner in found:
            if isinstance(owner, _GENERATORS):
                self._problem = "it draws from a generator of its own, and not from `members`"
            elif id(owner) not in seen:
                seen.add(id(owner))
                found += [
                    self._note(scope, name) for scope in self._scopes(owner) for name in names
                ]

    def _is_users(self, module: str) -> bool:
        package, file = module.partition(".")[0], getattr(sys.modules.get(module), "__file__", None)
        if package in self._plugins or package == "__main__":
            return True
        return bool(file and package not in _OURS and not file.startswith(_INSTALLED))

    def _scopes(self, owner: Any) -> list[Any]:
        """Where its attributes are. Nothing is looked up, since a property may run operations."""
        if isinstance(owner, ModuleType):
            return [vars(owner)] if self._is_users(owner.__name__) else []
        is_class = isinstance(owner, type)
        kinds = (owner if is_class else type(owner)).__mro__
        scopes = [vars(kind) for kind in kinds if self._is_users(kind.__module__)]
        if isinstance(owner, nn.Module):
            scopes += [owner._parameters, owner._buffers, owner._modules]
        if not (is_class or isinstance(owner, Tensor)):
            with contextlib.suppress(TypeError):
                scopes.append(vars(owner))
        return scopes

    def _note(self, scope: Any, name: str) -> Any:
        value = scope.get(name, _MISSING)
        self._values.setdefault((id(scope), name), (scope, _copy(value)))
        return value

    def _undo(self) -> None:
        for (_, name), (scope, then) in self._values.items():
            if not _same(now := scope.get(name, _MISSING), then) and isinstance(scope, dict):
                if then is _MISSING:
                    del scope[name]
                else:
                    scope[name] = _restored(now, then)


def _copy(value: Any) -> Any:
    if type(value) is dict:
        return {key: _copy(item) for key, item in value.items()}
    if type(value) is list:
        return list(map(_copy, value))
    return value.copy() if isinstance(value, np.ndarray) else value


def _same(now: Any, then: Any) -> bool:
    if now is then or type(now) is not type(then):
        return now is then
    if type(now) is dict:
        return now.keys() == then.keys() and all(_same(now[key], then[key]) for key in now)
    if type(now) in (list, tuple):
        return len(now) == len(then) and all(map(_same, now, then))
    if isinstance(now, np.ndarray):
        return np.array_equal(now, then)
    return isinstance(now, _SCALARS) and bool(now == then)


def _restored(now: Any, then: Any) -> Any:
    """The old contents in the present container, which others may hold too."""
    if type(now) is type(then) is list:
        now[:] = [*map(_restored, now, then), *then[len(now) :]]
    elif type(now) is type(then) is dict:
        contents = {key: _restored(now.get(key), item) for key, item in then.items()}
        now.clear()
        now.update(contents)
    else:
        return then
    return now
