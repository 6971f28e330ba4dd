"""What the connectors for other tools' recorded episodes have in common."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from cavvy import InputError
from cavvy.contracts import Dataset, Episode
from cavvy_plugins.connectors.babyai import vocabulary
from cavvy_plugins.connectors.damage import reading

Leaves = dict[str, NDArray[Any]]
TRUNCATED = "TimeLimit.truncated"
"""The key under which Stable-Baselines3 tells a time limit from a real ending."""


@dataclass(frozen=True)
class OnDemand(Sequence[Episode]):
    """Episodes that are each read when they are asked for."""

    where: object
    size: int
    read: Callable[[int], Episode]

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: Any) -> Any:
        chosen = range(self.size)[index]
        if isinstance(chosen, range):
            return [self[each] for each in chosen]
        with reading(f"Episode {chosen} of {self.where}"):
            return self.read(chosen)


def leaves_of(observations: Any, path: tuple[str, ...] = ()) -> Leaves:
    """Named arrays, from an array, from nested arrays, or from a nested observation a step."""
    if isinstance(observations, np.ndarray) and observations.dtype == object:
        observations = [unwrapped(each) for each in observations]
    if isinstance(observations, list) and observations:
        if isinstance(first := observations[0], Mapping):
            observations = {key: [each[key] for each in observations] for key in first}
        elif isinstance(first, tuple):
            observations = tuple(map(list, zip(*observations, strict=True)))
    if isinstance(observations, tuple):
        observations = dict(enumerate(observations))
    if not isinstance(observations, Mapping):
        return {".".join(path) or "observation": np.asarray(observations)}
    parts = [leaves_of(part, (*path, str(key))) for key, part in observations.items()]
    return {key: array for part in parts for key, array in part.items()}


def unwrapped(value: Any) -> Any:
    """The object inside an array that holds nothing else."""
    while isinstance(value, np.ndarray) and value.dtype == object and value.size == 1:
        value = value.item()
    return value


def is_mission(key: str, texts: NDArray[Any]) -> bool:
    """Whether a text leaf is a mission in BabyAI's words."""
    return key == "mission" and vocabulary.UNKNOWN not in tokens_of(texts[:1])


def tokens_of(missions: NDArray[Any]) -> NDArray[np.uint8]:
    distinct, places = np.unique(missions, return_inverse=True)
    return np.stack([vocabulary.encode(str(text)) for text in distinct])[places]


def text_left_out(key: str) -> str:
    return f"Left out '{key}': it is text, and only BabyAI's missions become tokens."


def has_mission(space: Space[Any]) -> bool:
    return isinstance(space, spaces.Dict) and space.spaces.get("mission") == vocabulary.SPACE


def plain(value: Any) -> Any:
    """An info as JSON's kinds of value. Whatever has no such form is left out, or is None."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if type(value) in (list, tuple):
        return [plain(item) for item in value]
    if isinstance(value, Mapping):
        pairs = ((str(key), plain(item)) for key, item in value.items())
        return {key: item for key, item in pairs if item is not None}
    return value if isinstance(value, bool | int | float | str) else None


def required(dataset: Dataset, episode: Episode, field: str, tool: str) -> NDArray[Any]:
    """An episode's actions or rewards, for a format that cannot do without them."""
    if (array := getattr(episode, field)) is None:
        raise InputError(f"'{dataset.name}' has no {field}, and {tool}'s format needs them.", "to")
    return np.asarray(array)


def ending(dataset: Dataset, episode: Episode) -> dict[str, bool]:
    """What the last info says of it. With no environment, a termination may be a time limit."""
    is_known = not episode.terminated or dataset.origin is not None
    return {TRUNCATED: not episode.terminated} if is_known else {}


def stepwise_observations(dataset: Dataset, episode: Episode) -> list[Any]:
    """Each observation, nested as the environment gave it."""
    assert episode.observations is not None
    unpack = dataset.spaces.observations.unpack
    return [unpack(episode.observations, step) for step in range(len(episode) + 1)]
