"""A simulator's arrays as tensors and back, and its batched `info` as a dict for each copy."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from cavvy.outages import Misfit

FINAL_INFO = "final_info"
FINAL_OBSERVATIONS = ("final_obs", "final_observation")
"""Gymnasium's key, and the older one that ManiSkill has."""


def as_tensor(array: Any) -> Tensor:
    """It shares the array's memory where it can, on whichever device that is."""
    if isinstance(array, Tensor):
        return array.detach()
    if hasattr(array, "__dlpack__") and not isinstance(array, np.ndarray):
        return from_dlpack(array)
    array = np.asarray(array)
    return torch.from_numpy(array if array.flags.carray else np.array(array, order="C"))


def converter_to(example: Any) -> Callable[[Tensor], Any]:
    """Turns tensors into arrays of the example's library, on its device."""
    if isinstance(example, np.ndarray) or not hasattr(example, "__dlpack__"):
        return lambda tensor: tensor.cpu().numpy()
    device = as_tensor(example).device
    if isinstance(example, Tensor):
        return lambda tensor: tensor.to(device)
    library = sys.modules[type(example).__module__.partition(".")[0]]
    if hasattr(example, "__array_namespace__"):
        library = example.__array_namespace__()
    return lambda tensor: library.from_dlpack(tensor.to(device, copy=True))


def column(array: Any, name: str, count: int, shape: tuple[int, ...] = ()) -> Tensor:
    """`[count, *shape]`. A number for each copy may also come as `[count, 1]`."""
    tensor = as_tensor(array)
    if tensor.shape == (count, *shape):
        return tensor
    if not shape and tensor.shape == (count, 1):
        return tensor[:, 0]
    raise Misfit(
        f"The environment's {name} has shape {tuple(tensor.shape)}. With num_envs={count} it "
        f"should have {(count, *shape)}."
    )


def where(flags: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
    """With a flag for each row."""
    return chosen.where(flags.view(-1, *[1] * (chosen.dim() - 1)), otherwise)


def on_host(value: Any) -> Any:
    """A copy of nested dicts, with NumPy's arrays in place of any other."""
    if isinstance(value, Mapping):
        return {key: on_host(own) for key, own in value.items()}
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        return as_tensor(value).cpu().numpy()
    return value


def final_observation(info: Any) -> Any:
    return next((info[key] for key in FINAL_OBSERVATIONS if key in info), None)


def kept(info: Any) -> Any:
    """A copy that the simulator's next step leaves alone. Nothing leaves its device."""
    if isinstance(info, Mapping):
        return {key: kept(own) for key, own in info.items() if key not in FINAL_OBSERVATIONS}
    if isinstance(info, Tensor):
        return info.detach().clone()
    if isinstance(info, list):
        return [kept(own) for own in info]
    return info.copy() if isinstance(info, np.ndarray) else info


class Infos(Sequence[dict[str, Any]]):
    """Those of several instances with `size` copies each. A row is cut out only when it is read.

    `rows` says which copies are in use. A row that is `ended` gets the `final_info`, if any.
    """

    def __init__(self, infos: list[Any], size: int, rows: Sequence[int]) -> None:
        self._infos, self._size, self._rows = infos, size, rows
        self._on_host: dict[int, Any] = {}
        self.ended: Any = None

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, row: Any) -> Any:
        instance, own = divmod(self._rows[row], self._size)
        if not (info := self._infos[instance]):
            return {}
        if instance not in self._on_host:
            self._on_host[instance] = on_host(info)
        found = row_of(self._on_host[instance], own, self._size)
        final = found.pop(FINAL_INFO, None)
        return final if final is not None and self.ended is not None and self.ended[row] else found


def row_of(info: Any, row: int, count: int) -> dict[str, Any]:
    """Gymnasium marks under `_KEY` the copies that have `KEY`. What has no rows goes to all."""
    if not isinstance(info, Mapping):
        return dict(info[row]) if len(info) == count else {}
    found: dict[str, Any] = {}
    for key, value in info.items():
        marks = info.get(f"_{key}")
        is_mark = str(key).startswith("_") and key[1:] in (*info, *FINAL_OBSERVATIONS)
        if is_mark or key in FINAL_OBSERVATIONS or (marks is not None and not marks[row]):
            continue
        if isinstance(value, Mapping):
            found[key] = row_of(value, row, count)
        elif isinstance(value, list) or (isinstance(value, np.ndarray) and value.ndim):
            found[key] = value[row] if len(value) == count else value
        else:
            found[key] = value
    return found
