"""Connectors bring other ecosystems in, by resolving the references that start with their name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import gymnasium
from numpy.typing import NDArray

from cavvy.contracts.records.episode import Dataset, Episode
from cavvy.contracts.records.sources import (
    DatasetSource,
    PolicySource,
    Preset,
    RunSource,
    StartSource,
)
from cavvy.contracts.team import TeamEnv
from cavvy.errors import InputError
from cavvy.files import new_path as new_path
from cavvy.references.objects import Imports
from cavvy.spaces import Spaces
from cavvy.video import decode_video as decode_video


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
    score: NDArray[Any] | None = None
    """The true rewards, where a wrapper has normalised `reward`."""


class Environments(Protocol):
    """Copies of an environment in numbered slots. None of them resets unless it is told to."""

    def reset(self, slots: Sequence[int], seeds: Sequence[int]) -> Outcome: ...

    def step(self, slots: Sequence[int], actions: Any) -> Outcome: ...

    def close(self) -> None: ...


class Connector:
    """Override what the ecosystem offers. Each method gets the reference without its prefix."""

    def __init__(self, imports: Imports | None = None) -> None:
        self.imports = imports or Imports()
        """What the user allows a data file to import. Ask it before naming any code."""

    def environment(self, name: str, arguments: Mapping[str, Any]) -> Any:
        """A new `gymnasium.Env`, or whatever the user's wrappers take and `adapt` converts."""
        raise InputError(f"'{name}' is not an environment: this connector has none.", "env")

    def vector(self, name: str, arguments: Mapping[str, Any], count: int, device: str) -> Any:
        """A new vector environment with `count` copies, or None if the name is not one's.

        `device` is where the agent is. The engine asks this before it asks for `environment`.
        """
        return None

    def spelling(self, name: str) -> str:
        """An environment's name as the ecosystem spells it, if it came in another letter case."""
        return name

    def set_time_limit(self, env: Any, steps: int) -> None:
        """Replace any limit that a new environment has, unless that is Gymnasium's `TimeLimit`."""

    def adapt(self, env: Any) -> gymnasium.Env[Any, Any] | TeamEnv:
        """A last change to an environment, made after the user's wrappers."""
        return env  # type: ignore[no-any-return]

    def environments(
        self, name: str, arguments: Mapping[str, Any], spaces: Spaces, seeds: Sequence[int]
    ) -> Environments | None:
        """A slot for each seed, where the ecosystem steps many copies faster than a loop does.

        The engine asks only for a single agent, and only if no wrapper is in use.
        """
        return None

    def environments_to_wrap(
        self, name: str, arguments: Mapping[str, Any], spaces: Spaces, seeds: Sequence[int]
    ) -> Environments | None:
        """The same for use under wrappers, which see only each slot's spaces, resets and steps.

        If the user sets a time limit, `arguments` has a `max_episode_steps` to replace its own.
        """
        return None

    def policy(self, name: str) -> PolicySource:
        """A policy."""
        raise InputError(f"'{name}' is not a policy: this connector has none.", "policy")

    def start(self, name: str, agent: str) -> StartSource | None:
        """A trained model as a start for the agent of this name. None takes `policy` as it is.

        For an agent that extends others, Cavvy tries each name in turn until one is not refused.
        """
        return None

    def dataset(self, name: str) -> DatasetSource:
        """Recorded episodes."""
        raise InputError(f"'{name}' is not a dataset: this connector has none.", "dataset")

    def mission(self, episode: Episode) -> str | None:
        """What a recorded episode's player was asked to do, for people who rate it."""
        return None

    def export(self, dataset: Dataset, target: str) -> None:
        """Write a dataset in the ecosystem's format, whole or not at all, over nothing."""
        raise InputError("This connector writes no datasets.", "to")

    def preset(self, name: str, agent: str, env: str) -> Preset:
        """Settings for an agent in an environment. `name` is empty if only the prefix was given."""
        raise InputError("This connector has no presets.", "preset")

    def run(self, name: str) -> RunSource:
        """The logs and policies of training that was done elsewhere."""
        raise InputError(f"'{name}' is not a run: this connector has none.", "source")
