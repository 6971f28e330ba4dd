"""What an environment returns, taken as it is or refused, and never cast into something else."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cavvy.outages import Misfit
from cavvy.spaces import Leaf, Spaces

CRITIC = "cavvy.critic."
"""Among an outcome's arrays, the prefix of the leaves that only the critic sees."""


def allocate(spaces: Spaces, *shape: int) -> dict[str, NDArray[Any]]:
    """Zeroed arrays for what the policy and the critic see."""
    critic = {} if spaces.critic is None else spaces.critic.allocate(*shape)
    return spaces.observations.allocate(*shape) | {CRITIC + k: own for k, own in critic.items()}


def numbers(values: Sequence[Any], name: str, dtype: Any) -> NDArray[Any]:
    """One for each environment, which gives it as a number or as an array of one."""
    try:
        return np.array(values, dtype).reshape(len(values))
    except (TypeError, ValueError):
        return np.array([_number(value, name) for value in values], dtype)


def _number(value: Any, name: str) -> float:
    try:
        return float(np.asarray(value, np.float64).item())
    except (TypeError, ValueError):
        raise Misfit(
            f"The environment's {name} must be one number, but step returned {value!r}. Combine "
            "several into one with a wrapper."
        ) from None


def write_leaf(leaf: Leaf, array: NDArray[Any], at: Any, observation: Any) -> None:
    try:
        array[at] = leaf.exactly(leaf.read(observation))
    except ValueError as error:
        raise Misfit(f"The environment's {error}.") from None


def require_categories(
    leaves: Sequence[Leaf],
    arrays: Mapping[str, NDArray[Any]],
    terminated: NDArray[Any] | None = None,
    rows: Any = ...,
    prefix: str = "",
) -> None:
    """What is seen after a termination is never read, so it may be any mark."""
    for leaf in leaves:
        array = arrays[prefix + leaf.key][rows]
        if leaf.outsider(array) and (
            problem := leaf.outsider(array if terminated is None else array[~terminated])
        ):
            raise Misfit(f"The environment's {problem}.")


def flat_mask(mask: Any, options: int) -> NDArray[Any]:
    """An environment's mask, which may have a part for each number of an action, as one vector."""
    flat = np.ravel(mask) if isinstance(mask, np.ndarray) else np.hstack(mask)
    if flat.size != options:
        raise ValueError(f"the mask has {flat.size} entries, not {options}")
    return flat
