"""What the probe found in a library's environments, so that a process probes each only once."""

import copy
import operator
import sys
from collections.abc import Sequence
from typing import Any

from cavvy.engine.envs.config import EnvConfig
from cavvy.engine.envs.layers import is_well_known_class
from cavvy.engine.envs.traits import Traits
from cavvy.spaces import Spaces

_found: dict[str, tuple[list[Any], tuple[Traits, Spaces]]] = {}


def remember(env_config: EnvConfig, plugins: Sequence[str], traits: Traits, spaces: Spaces) -> None:
    if code := _code(env_config, plugins):
        _found[_key(env_config)] = code, copy.deepcopy((traits, spaces))


def recall(env_config: EnvConfig, plugins: Sequence[str]) -> tuple[Traits, Spaces] | None:
    """Nothing if it was registered anew or patched since."""
    if not (code := _code(env_config, plugins)) or _key(env_config) not in _found:
        return None
    then, found = _found[_key(env_config)]
    is_same = len(then) == len(code) and all(map(operator.is_, then, code))
    return copy.deepcopy(found) if is_same else None


def _key(env_config: EnvConfig) -> str:
    return repr([env_config.names(), env_config.registration])


def _code(env_config: EnvConfig, plugins: Sequence[str]) -> list[Any]:
    """All that its classes and module hold. Empty if a user's code or files may have a say."""
    spec = env_config.registration
    if spec is None or plugins or env_config.wrappers or spec.additional_wrappers:
        return []
    module, _, name = str(spec.entry_point).partition(":")
    kind = getattr(sys.modules.get(module), name, None)
    is_plain = all(map(_is_plain, [*spec.kwargs.values(), *env_config.arguments.values()]))
    if not (is_plain and isinstance(kind, type) and is_well_known_class(kind)):
        return []
    owners = [*kind.__mro__, sys.modules[kind.__module__]]
    return [value for owner in owners for value in vars(owner).values()]


def _is_plain(value: Any) -> bool:
    return value.isidentifier() if isinstance(value, str) else isinstance(value, int | float | None)
