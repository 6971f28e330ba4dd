"""Cutting and joining state, in which every tensor has members first."""

import hashlib
from collections.abc import Sequence

import torch

from cavvy.stacked import State, give_up, move, pages, reserve


def nest(prefix: str, state: State) -> State:
    return {prefix + key: value for key, value in state.items()}


def section(prefix: str, state: State) -> State:
    return {key[len(prefix) :]: value for key, value in state.items() if key.startswith(prefix)}


def take(state: State, rows: Sequence[int]) -> State:
    """A copy of some members, on the CPU."""
    return {key: value.detach()[list(rows)].cpu() for key, value in state.items()}


def take_over(state: State, rows: Sequence[int]) -> State:
    """`take`, from an owner that is about to go. A replay buffer is never there twice."""
    taken = {}
    for key, own in state.items():
        if own.dim() > 1 and own.nbytes > pages.PIECE_BYTES:
            room = reserve((len(rows), *own.shape[1:]), own.dtype)
            taken[key] = give_up(move(give_up(own.detach()), room, rows))
    return take({key: own for key, own in state.items() if key not in taken}, rows) | taken


def join(states: Sequence[State]) -> State:
    """Stack the members of several states. Whatever one of them lacks is filled with zeros."""
    joined = {}
    for key in dict.fromkeys(key for state in states for key in state):
        present = [state[key] for state in states if key in state]
        shape = [max(sizes) for sizes in zip(*(value.shape[1:] for value in present), strict=True)]
        pieces = []
        for state in states:
            count = len(next(iter(state.values()), present[0]))
            pieces.append(present[0].new_zeros(count, *shape))
            if key in state:
                pieces[-1][tuple(map(slice, state[key].shape))] = state[key]
        joined[key] = torch.cat(pieces)
    return joined


def with_row(state: State, row: int, incoming: State) -> State:
    """`state` with one member's share replaced."""
    count = max(map(len, state.values()), default=0)
    return join([take(state, range(row)), incoming, take(state, range(row + 1, count))])


def digest(state: State) -> str:
    """A SHA-256 of names, types, shapes and contents."""
    sha = hashlib.sha256()
    for key, value in sorted(state.items()):
        sha.update(f"{key} {value.dtype} {tuple(value.shape)}".encode())
        sha.update(value.contiguous().numpy().tobytes())
    return sha.hexdigest()
