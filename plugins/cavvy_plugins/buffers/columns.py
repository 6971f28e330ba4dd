"""Observations as flat columns.

In a ring, an observation comes with its action mask, the critic's observation and whether the agent
is active.
"""

from typing import Any

import torch
from torch import Tensor

Columns = dict[str, Tensor]
"""Tensors `[member, slot, ...]`. A slot is `row * n_envs + environment`; a row is one time."""

_MASK = "mask"
_ACTIVE = "active"
LEAF = "observation."
_CRITIC = "critic."


def join(
    observation: Columns, mask: Tensor | None, critic: Columns | None, active: Tensor | None
) -> Columns:
    """Columns from the fields of steps, `[member, time, environment, ...]`."""
    columns = {LEAF + key: leaf.flatten(1, 2) for key, leaf in observation.items()}
    if active is not None:
        columns[_ACTIVE] = active.flatten(1, 2)
        columns |= {_CRITIC + key: leaf.flatten(1, 2) for key, leaf in (critic or {}).items()}
    return columns if mask is None else columns | {_MASK: mask.flatten(1, 2)}


def split(columns: Columns) -> dict[str, Any]:
    """Columns as the fields of a `PolicyInput`."""
    fields: dict[str, Any] = {"observation": under(LEAF, columns), "mask": columns.get(_MASK)}
    if _ACTIVE in columns:
        fields |= {
            "active": columns[_ACTIVE],
            "critic_observation": under(_CRITIC, columns) or None,
        }
    return fields


def choose(condition: Tensor, chosen: Columns, otherwise: Columns) -> Columns:
    """`torch.where` for each column, with a condition for each step."""
    return {
        name: column.where(spread(condition, column), otherwise[name])
        for name, column in chosen.items()
    }


def under(prefix: str, columns: Columns) -> Columns:
    """The columns whose names start with `prefix`, without it."""
    return {name[len(prefix) :]: own for name, own in columns.items() if name.startswith(prefix)}


def gather(column: Tensor, places: Tensor) -> Tensor:
    """A column's entries at `places`, which number the slots of all members end to end."""
    if column.dim() == 2:
        return column.take(places)
    rows = column.flatten(0, 1).index_select(0, places.flatten())
    return rows.view(*places.shape, *column.shape[2:])


def rest_of(stacks: Tensor, places: Tensor, first: Tensor) -> Tensor:
    """The stacks of frames at `places`, each moved on so as to begin at the frame `first`."""
    depth = stacks.shape[2]
    frames = (torch.arange(depth, device=first.device) - first).clamp_(min=0)
    return gather(stacks.flatten(1, 2), frames.add_(places, alpha=depth))


def spread(flags: Tensor, like: Tensor) -> Tensor:
    """A flag for each step, shaped to broadcast against a column."""
    return flags.view(*flags.shape, *[1] * (like.dim() - flags.dim()))
