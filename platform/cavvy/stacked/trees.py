"""Apply one function to every tensor in nested tuples, dicts and dataclasses."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

Tree = TypeVar("Tree")


def tree_map(function: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """`tree` with `function` applied to each tensor and to its partners in `others`."""
    result: Any = tree
    if isinstance(tree, Tensor):
        result = function(tree, *others)
    elif isinstance(tree, dict):
        partners: Any = others
        result = {
            key: tree_map(function, value, *[other[key] for other in partners])
            for key, value in tree.items()
        }
    elif isinstance(tree, tuple | list):
        result = type(tree)(tree_map(function, *row) for row in zip(tree, *others, strict=True))
    elif dataclasses.is_dataclass(tree):
        kind: Any = type(tree)
        result = kind(**tree_map(function, vars(tree), *map(vars, others)))
    return result  # type: ignore[no-any-return]


def flatten(tree: Any, tensors: list[Tensor]) -> Any:
    """Append a tree's tensors to a list, and return its form, which can be a key of a dict."""
    kind = type(tree)
    if isinstance(tree, Tensor):
        tensors.append(tree)
        return Tensor, tree.shape, tree.dtype
    if kind is list or kind is tuple:
        return kind, None, tuple([flatten(item, tensors) for item in tree])
    if kind is not dict and not hasattr(kind, "__dataclass_fields__"):
        return None, None, tree
    fields = tree if kind is dict else vars(tree)
    return kind, tuple(fields), tuple([flatten(item, tensors) for item in fields.values()])


def unflatten(form: Any, tensors: Iterator[Tensor]) -> Any:
    kind, keys, inner = form
    if kind is Tensor or kind is None:
        return next(tensors) if kind else inner
    items = [unflatten(item, tensors) for item in inner]
    if keys is None:
        return kind(items)
    fields = dict(zip(keys, items, strict=True))
    return fields if kind is dict else kind(**fields)


def unstack(tree: Tree, axis: int) -> list[Tree]:
    """A tree for each index along an axis of its tensors. It takes one torch call a tensor."""

    def each(node: Any) -> Iterable[Any]:
        if isinstance(node, Tensor):
            return node.unbind(axis)
        if isinstance(node, dict) and node:
            rows = zip(*map(each, node.values()), strict=False)
            return (dict(zip(node, row, strict=True)) for row in rows)
        if isinstance(node, tuple | list) and node:
            return map(type(node), zip(*map(each, node), strict=False))
        if dataclasses.is_dataclass(node):
            return (type(node)(**fields) for fields in each(vars(node)))  # type: ignore[misc]
        return itertools.repeat(node)

    return list(each(tree))


def spread(values: Tensor, like: Tensor) -> Tensor:
    """A value for each member, shaped to broadcast against `like`."""
    return values.view(-1, *[1] * (like.dim() - 1))


def surely_none(flags: Tensor) -> bool:
    """Whether no flag is set. On a GPU it says False, since looking would wait for the device."""
    return flags.is_cpu and not flags.any()


def covering(flags: Tensor, size: int) -> Sequence[Tensor]:
    """Batches of indices for `pick` that include every flagged row of `[member, row]`.

    Their size is fixed, so no member's rounding depends on how many rows the others have. On a GPU
    one batch has all rows, since counting the flags would wait for the device.
    """
    rows = flags.argsort(dim=1, descending=True, stable=True)
    if not flags.is_cpu:
        return [rows]
    return torch.split(rows, size, dim=1)[: -(-int(flags.sum(1).max()) // size)]


def pick(tree: Tree, index: Tensor) -> Tree:
    """Each member's own rows: tensors `[member, row, ...]` become `[*index.shape, ...]`."""
    members = spread(torch.arange(len(index), device=index.device), index)
    flat_index: dict[int, Tensor] = {}

    def rows(tensor: Tensor) -> Tensor:
        count = tensor.shape[1]
        if count not in flat_index:
            flat_index[count] = (index + members * count).flatten()
        chosen = tensor.flatten(0, 1).index_select(0, flat_index[count])
        return chosen.view(*index.shape, *tensor.shape[2:])

    return tree_map(rows, tree)
