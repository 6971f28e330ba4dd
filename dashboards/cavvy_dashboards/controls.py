"""An action space as things to press or slide, and an observation as things to look at."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from cavvy.spaces import Spaces

MOST_BUTTONS = 64
_REST = "noop|nothing|coast|no torque|stay|wait"
_KEYS = {
    "ArrowLeft": ["left|west|left engine|torque -1"],
    "ArrowRight": [r"right|east|right engine|torque \+1"],
    "ArrowUp": ["up|north|forward|main engine"],
    "ArrowDown": ["down|south"],
    " ": ["toggle|fire", _REST],
    "p": ["pick ?up"],
    "d": ["drop|drop off"],
}
"""Each key goes to the first action with such a name, or else with the next."""
_IN_TURN = "0123456789qwetyuioasfghjl"  # The page has k and x, and Streamlit has r and c.
_MOST_NUMBERS = 64


@dataclass(frozen=True)
class Button:
    label: str
    action: int
    keys: list[str]
    is_rest: bool
    """Whether it is the action that does nothing."""


@dataclass(frozen=True)
class Slider:
    """One number of an action. A side without a bound is None."""

    label: str
    low: float | None
    high: float | None
    is_whole: bool
    start: float


def buttons(spaces: "Spaces") -> list[Button]:
    """One for each action, if an action is one choice among few."""
    space: Any = spaces.actions.space
    if spaces.actions.is_continuous or space.shape or not hasattr(space, "n"):
        return []
    if space.n > MOST_BUTTONS:
        return []
    actions = range(int(space.start), int(space.start + space.n))
    labels = spaces.action_names or [f"action {n}" for n in actions]
    names = ["left", "right"] if space.n == 2 and not spaces.action_names else labels
    keys: list[list[str]] = [[] for _ in actions]
    for key, patterns in _KEYS.items():
        fitting = [n for own in patterns for n, name in enumerate(names) if _is(own, name)]
        if fitting:
            keys[fitting[0]].append(key)
    return [
        Button(labels[n], action, keys[n] + list(_IN_TURN[n : n + 1]), _is(_REST, names[n]))
        for n, action in enumerate(actions)
    ]


def sliders(spaces: "Spaces") -> list[Slider]:
    actions = spaces.actions
    space: Any = actions.space
    if actions.is_continuous:
        low, high = space.low.ravel(), space.high.ravel()
    else:
        low = np.resize(getattr(space, "start", 0), actions.size)
        high = low + actions.choices - 1
    is_whole, labels = space.dtype.kind != "f", _numbered("action", space.shape)
    return [
        Slider(label, _bound(a), _bound(b), is_whole, float(min(max(0, a), b)))
        for label, a, b in zip(labels, low.tolist(), high.tolist(), strict=True)
    ]


def action_text(spaces: "Spaces", action: Any) -> str:
    if spaces.action_names:
        return spaces.action_names[int(action) - int(getattr(spaces.actions.space, "start", 0))]
    return _numbers(action)


def picture(spaces: "Spaces", observation: Mapping[str, NDArray[Any]]) -> NDArray[Any] | None:
    """The observation's first picture, as grey or RGB. Of a stack, the latest."""
    for leaf in spaces.observations.leaves:
        if leaf.is_pixels:
            pixels = observation[leaf.key][-1] if len(leaf.shape) == 4 else observation[leaf.key]
            if pixels.ndim == 3 and pixels.shape[0] < pixels.shape[2]:
                pixels = np.moveaxis(pixels, 0, -1)
            return pixels if pixels.ndim == 2 or pixels.shape[2] == 3 else pixels[..., -1]
    return None


def observation_text(spaces: "Spaces", observation: Mapping[str, NDArray[Any]]) -> str:
    leaves = [leaf for leaf in spaces.observations.leaves if not leaf.is_pixels]
    return "\n".join(f"{leaf.key}: {_numbers(observation[leaf.key])}" for leaf in leaves)


def features(spaces: "Spaces") -> list[str]:
    """A name for each number of a short vector, and for each other part of an observation."""
    return [
        name
        for leaf in spaces.observations.leaves
        for name in _numbered(leaf.key, leaf.shape if np.prod(leaf.shape) <= _MOST_NUMBERS else ())
    ]


def _is(pattern: str, name: str) -> bool:
    return re.fullmatch(pattern, name.lower().replace("_", " ")) is not None


def _numbered(name: str, shape: tuple[int, ...]) -> list[str]:
    return [f"{name}{list(place)}" for place in np.ndindex(shape)] if shape else [name]


def _bound(value: float) -> float | None:
    return float(value) if abs(value) < 1e30 else None


def _numbers(values: Any) -> str:
    array = np.asarray(values)
    text = np.array2string(array, 60, 3, suppress_small=True, threshold=4 * _MOST_NUMBERS)
    return f"\n{text}" if array.ndim > 1 else text
