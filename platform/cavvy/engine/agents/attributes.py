"""The state of ordinary objects, one for each member, found among their attributes."""

import warnings
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from cavvy.stacked import State, is_plain, pack, unpack
from cavvy.stacked.rows import nest, section

_GIVEN = ("settings", "spaces", "progress")
OPTIMIZERS = "<optimizers>"
_DATA = "<data>"


def find(owner: object, kind: Any) -> dict[str, Any]:
    """An object's attributes of a kind, also inside lists and dicts, under their dotted paths."""
    return {path: item for path, item in _walk(vars(owner), "") if isinstance(item, kind)}


def parameters(owner: object) -> Iterator[Tensor]:
    for item in find(owner, nn.Module | Tensor).values():
        yield from item.parameters() if isinstance(item, nn.Module) else [item]


def move(owner: object, device: torch.device) -> None:
    for item in find(owner, nn.Module | Tensor).values():
        if isinstance(item, nn.Module):
            item.to(device)
        else:
            item.data = item.data.to(device)
    vars(owner).update(_on(device, _data(owner)))


def capture(owners: Sequence[object], given: Collection[str] = _GIVEN) -> State:
    """Weights are stacked. The rest is packed, since it may take any form as training goes on."""
    weights = [_weights(owner) for owner in owners]
    state = {key: torch.stack([own[key] for own in weights]) for key in weights[0]}
    state[_DATA] = pack([_data(owner, given) for owner in owners])
    state[OPTIMIZERS] = pack(
        [{path: own.state_dict() for path, own in find(o, Optimizer).items()} for o in owners]
    )
    return state


def restore(
    owners: Sequence[object], state: State, device: torch.device, given: Collection[str] = _GIVEN
) -> None:
    data = unpack(state[_DATA], like=[vars(owner) for owner in owners])
    optimizers = unpack(state[OPTIMIZERS])
    for row, owner in enumerate(owners):
        for name in _data(owner, given).keys() - data[row].keys():
            delattr(owner, name)
        vars(owner).update(_on(device, data[row]))
        own = {key: value[row] for key, value in state.items()}
        for path, item in find(owner, nn.Module | Tensor | Optimizer).items():
            if isinstance(item, nn.Module):
                item.load_state_dict(section(f"{path}.", own))
            elif isinstance(item, Optimizer):
                item.load_state_dict(optimizers[row][path])
            else:
                item.detach().copy_(own[path])


def _is_learned(item: Any) -> bool:
    """Others refer to these, an optimiser to its parameters for one, so they stay in place."""
    if isinstance(item, Tensor):
        return item.requires_grad and item.is_leaf
    return isinstance(item, nn.Module | Optimizer)


def _walk(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if _is_learned(value):
        yield path[1:], value
    elif isinstance(value, dict | list | tuple):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        for key, item in items:
            # The first item speaks for the rest, so that a large table costs nothing to search.
            if path and not (_is_learned(item) or isinstance(item, dict | list | tuple)):
                return
            yield from _walk(item, f"{path}.{key}")


def _weights(owner: object) -> State:
    weights: State = {}
    for path, item in find(owner, nn.Module | Tensor).items():
        is_module = isinstance(item, nn.Module)
        weights |= nest(f"{path}.", item.state_dict()) if is_module else {path: item.detach()}
    return weights


def _data(owner: object, given: Collection[str] = _GIVEN) -> dict[str, Any]:
    data = {}
    for name, value in vars(owner).items():
        if name in given or any(_walk(value, name)):
            continue
        if is_plain(value):
            data[name] = value
        elif isinstance(value, dict | list):
            warnings.warn(
                f"{type(owner).__name__}.{name} holds something other than plain data, so it is "
                "not saved and not copied between members.",
                stacklevel=1,
            )
    return data


def _on(device: torch.device, data: dict[str, Any]) -> dict[str, Any]:
    """Tensors that are attributes themselves live on the device. Those in containers do not."""
    return {k: v.to(device) if isinstance(v, Tensor) else v for k, v in data.items()}
