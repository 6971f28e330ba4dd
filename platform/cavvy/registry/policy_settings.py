"""The settings that give an environment's agents several policies.

`policies.PATTERN` names the policy of some agents, and `policies.NAME.KEY` is a setting of it.
"""

import re
from collections.abc import Mapping
from typing import Any

from cavvy.errors import InputError, suggest
from cavvy.inputs import folded

KEY, FIXED, RANDOM = "policies", "fixed", "random"
IN_COMMON = ("n_envs", "max_episode_steps", "isolate_envs")
"""The settings that all policies share, since they play the same episodes."""


def is_reference(name: str) -> bool:
    """Whether it stands for a policy that exists, and is no name for one to be trained."""
    return name == RANDOM or ":" in name or name.lower().endswith(".cavvy")


def is_about_policies(key: str) -> bool:
    return key.partition(".")[0] == KEY


def take_policies(given: dict[str, Any]) -> tuple[dict[str, str], dict[str, dict[str, Any]]]:
    """Remove them from `given`. Returns each pattern's policy, and each policy's own settings."""
    whole = given.pop(KEY, None) or {}
    if not isinstance(whole, Mapping):
        raise _refusal(f"Write policies.AGENT=NAME for each agent or pattern, and not {whole!r}.")
    entries = [(str(key), value) for key, value in whole.items()]
    names: dict[str, str] = {}
    settings: dict[str, dict[str, Any]] = {}
    for key in [key for key in given if is_about_policies(key)]:
        first, dot, rest = key.removeprefix(f"{KEY}.").partition(".")
        entries.append((first, {rest: given.pop(key)} if dot else given.pop(key)))
    for key, value in entries:
        if isinstance(value, Mapping):
            settings.setdefault(folded(key), {}).update({folded(k): v for k, v in value.items()})
        else:
            names[folded(key)] = _name(key, value)
    for name, own in list(settings.items()):
        _require_policy(name, own, list(names.values()))
    return names, {name: settings.get(name, {}) for name in names.values()}


def _name(pattern: str, value: Any) -> str:
    if isinstance(value, str) and is_reference(value):
        return value
    if not (isinstance(value, str) and re.fullmatch(r"[\w -]+", value)):
        raise _refusal(
            f"policies.{pattern} should be a name of letters and digits, or a policy such as "
            f"random or run:NAME, not {value!r}. A policy's setting is written policies.NAME.KEY."
        )
    return folded(value)


def _require_policy(name: str, own: dict[str, Any], known: list[str]) -> None:
    if name not in known and FIXED not in own:
        hint = suggest(name, known) or f" Give it some, as in policies.AGENT={name}."
        raise _refusal(f"The policy '{name}' has settings, but no agents.{hint}")
    if (name == RANDOM or FIXED in own) and own.keys() - {FIXED}:
        raise _refusal(f"The policy '{name}' is fixed, so it takes no settings.")
    for key in own.keys() & {*IN_COMMON, KEY}:
        raise _refusal(f"All policies share '{key}'. Set it without 'policies.{name}.'.")


def _refusal(message: str) -> InputError:
    return InputError(message, f"settings.{KEY}")
