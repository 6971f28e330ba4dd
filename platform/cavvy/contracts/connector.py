"""Connectors bring other ecosystems in, by resolving the references that start with their name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import gymnasium
from numpy.typing import NDArray

from cavvy.errors import InputError
from cavvy.spaces import Spaces


@dataclass
class Outcome:
    """What some environments returned, with a row for each. Resets have no reward or ending."""

    observation: dict[str, NDArray[Any]]
    """Raw arrays, as `Observations.allocate` makes them. They are the caller's to keep."""
    reward: NDArray[Any]
    terminated: NDArray[Any]
    truncated: NDArray[Any]
    mask: NDArray[Any] | None
    infos: list[dict[str, Any]]


class Environments(Protocol):
    """Copies of an environment in numbered slots. None of them resets unless it is told to."""

    def reset(self, slots: Sequence[int], seeds: Sequence[int]) -> Outcome: ...

    def step(self, slots: Sequence[int], actions: Any) -> Outcome: ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class PolicySource:
    """A policy that needs no weights, as an agent's name and its settings."""

    agent: str
    settings: Mapping[str, Any] = field(default_factory=dict)


class Connector:
    """Override what the ecosystem offers. Each method gets the reference without its prefix."""

    def environment(self, name: str, arguments: Mapping[str, Any]) -> gymnasium.Env[Any, Any]:
        """A new environment."""
        raise InputError(f"'{name}' is not an environment: this connector has none.", "env")

    def adapt(self, env: gymnasium.Env[Any, Any]) -> gymnasium.Env[Any, Any]:
        """A last change to an environment, made after the user's wrappers."""
        return env

    def environments(
        self, name: str, arguments: Mapping[str, Any], spaces: Spaces, seeds: Sequence[int]
    ) -> Environments | None:
        """A slot for each seed, where the ecosystem steps many copies faster than a loop does.

        The engine asks only if no wrapper is in use.
        """
        return None

    def policy(self, name: str) -> PolicySource:
        """A policy."""
        raise InputError(f"'{name}' is not a policy: this connector has none.", "policy")
