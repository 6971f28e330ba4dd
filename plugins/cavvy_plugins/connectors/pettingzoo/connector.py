"""References such as `pettingzoo:mpe2.simple_spread_v4` and `pettingzoo:games/relay.py`."""

import importlib
from collections.abc import Mapping
from typing import Any

from pettingzoo import AECEnv, ParallelEnv

from cavvy import InputError
from cavvy.contracts import Connector, TeamEnv
from cavvy.errors import suggest
from cavvy.references.objects import load_module, load_object
from cavvy_plugins.connectors.pettingzoo.team import CRITIC_SEES, Team


class PettingZoo(Connector):
    """A module or file with `parallel_env()` or `env()`, or `SOURCE:NAME` for another factory.

    Two arguments are the connector's own: `critic_sees` and `agent_ids`.
    """

    _critic_sees: str | None = None
    _agent_ids = True

    def environment(self, name: str, arguments: Mapping[str, Any]) -> Any:
        arguments = dict(arguments)
        self._critic_sees = arguments.pop("critic_sees", None)
        self._agent_ids = arguments.pop("agent_ids", True)
        if self._critic_sees not in (None, *CRITIC_SEES):
            hint = suggest(str(self._critic_sees), CRITIC_SEES)
            raise InputError(f"critic_sees cannot be '{self._critic_sees}'.{hint}", "env_args")
        if not isinstance(self._agent_ids, bool):
            message = f"agent_ids should be true or false, not {self._agent_ids!r}."
            raise InputError(message, "env_args")
        return _checked(_factory(name)(**arguments), f"{name} made")

    def set_time_limit(self, env: Any, steps: int) -> None:
        if isinstance(getattr(env.unwrapped, "max_cycles", None), int):
            env.unwrapped.max_cycles = steps

    def adapt(self, env: Any) -> TeamEnv:
        return Team(_checked(env, "A wrapper gave"), self._critic_sees, self._agent_ids)


def _factory(name: str) -> Any:
    if not name:
        raise InputError("Name a module or a file, as in pettingzoo:mpe2.simple_spread_v4.")
    if ":" in name:
        return load_object(name)
    try:
        module = load_module(name)
    except InputError as error:
        # PettingZoo's families hand out their versioned modules as attributes.
        family, _, last = name.rpartition(".")
        try:
            module = getattr(importlib.import_module(family), last)
        except Exception:
            raise error from None
    if not (factory := getattr(module, "parallel_env", None) or getattr(module, "env", None)):
        raise InputError(f"{name} has no parallel_env() and no env().")
    return factory


def _checked(env: Any, origin: str) -> Any:
    if not isinstance(env, ParallelEnv | AECEnv):
        message = f"{origin} a {type(env).__name__}, not PettingZoo's ParallelEnv or AECEnv."
        raise InputError(message, "env")
    if not getattr(env, "possible_agents", None):
        raise InputError(f"{origin} an environment that lists no possible_agents.", "env")
    return env
