"""The operations that a function runs on tensors, backward passes included, as Python source.

`make_fx` would do, but it imports Dynamo, which costs every run two seconds. The source is both
the key of the cache and what the compiler is given.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tag, Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

_READS = (Tag.data_dependent_output, Tag.dynamic_output_shape)
_LEAVES_TORCH = (Tensor.numpy, Tensor.tolist, Tensor.__array__, Tensor.__dlpack__)
_LARGEST_LITERAL = 4096
_recorders: list[Any] = []


class Untraceable(Exception):
    """The message says why, as in "it reads a tensor's value in Python"."""


@dataclass(frozen=True)
class Trace:
    source: str
    """It defines `SHAPES`, and a function `update` of tensors with those shapes."""
    used: list[int]
    """Which of the given tensors are its first arguments."""
    captured: list[Tensor]
    """The other tensors that it read, which are its next arguments."""
    results: list[Tensor]
    """Its last arguments, which it fills."""


def trace(function: Callable[[], list[Tensor]], given: Sequence[Tensor]) -> Trace:
    """Run a function that reads and changes the `given` tensors, none of which may overlap."""
    recorder = _Recorder(given)
    _recorders.append(recorder)
    try:
        with _StaysInTorch(), recorder:
            results = function()
    finally:
        _recorders.pop()
    return recorder.finish(results)


def is_tracing() -> bool:
    return bool(_recorders)


def note_kernel(name: str, call: Tensor, reads: Sequence[Tensor], writes: Sequence[Any]) -> None:
    """A kernel has filled two tensors, either of which may be None. `call` says how to call it."""
    _recorders[-1].kernel(name, call, reads, writes)


class _StaysInTorch(TorchFunctionMode):
    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in _LEAVES_TORCH:
            raise Untraceable("it reads a tensor's values in Python")
        return function(*args, **kwargs or {})


class _Recorder(TorchDispatchMode):
    """A tensor is known by the memory that it views, since autograd makes copies of its object."""

    def __init__(self, given: Sequence[Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._given = {_view(tensor): number for number, tensor in enumerate(given)}
        self._storages = {tensor.untyped_storage().data_ptr() for tensor in given}
        self._names: dict[Any, str] = {}
        self._alive: list[Tensor] = []
        self._used: dict[int, Tensor] = {}
        self._captured: list[Tensor] = []
        self._lines: list[str] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op is torch.ops.aten.lift_fresh.default:
            return self._literal(args[0])
        if op.namespace != "aten":
            raise Untraceable(f"it calls {op}")
        if Tag.nondeterministic_seeded in op.tags:
            raise Untraceable("it draws from torch's own generator, and not from `members`")
        if any(tag in op.tags for tag in _READS) and not _indexes_by_numbers(op, args):
            raise Untraceable(f"it needs a tensor's values in Python, for {op}")
        words = [*map(self._text, args)]
        words += [f"{key}={self._text(value)}" for key, value in (kwargs or {}).items()]
        result = op(*args, **kwargs or {})
        if isinstance(result, Tensor):
            target = self._name(result)
        else:
            target = "[" + ", ".join("_" if t is None else self._name(t) for t in result) + "]"
        self._lines.append(f"{target} = call('{op}', {', '.join(words)})")
        return result

    def kernel(
        self, name: str, call: Tensor, reads: Sequence[Tensor], writes: Sequence[Any]
    ) -> None:
        words = [*map(self._text, (call, *reads))]
        words += [str([0] if own is None else list(own.shape)) for own in writes]
        targets = ", ".join("_" if own is None else self._name(own) for own in writes)
        self._lines.append(f"{targets} = call('cavvy.{name}', {', '.join(words)})")

    def finish(self, results: list[Tensor]) -> Trace:
        lines = self._lines + [f"r{n}.copy_({self._text(own)})" for n, own in enumerate(results)]
        used = sorted(self._used)
        names = [f"a{number}" for number in used]
        names += [
            f"{x}{n}" for x, own in (("c", self._captured), ("r", results)) for n in range(len(own))
        ]
        tensors = [*(self._used[number] for number in used), *self._captured, *results]
        shapes = [(list(tensor.shape), tensor.dtype) for tensor in tensors]
        source = f"SHAPES = {shapes}\ndef update({', '.join(names)}):\n    " + "\n    ".join(lines)
        return Trace(source, used, self._captured, results)

    def _literal(self, tensor: Tensor) -> Tensor:
        if tensor.numel() > _LARGEST_LITERAL:
            raise Untraceable("it makes a large tensor from Python's data")
        with torch._C.DisableTorchFunction():
            values = self._text(tensor.tolist())
        self._lines.append(f"{self._name(tensor)} = torch.tensor({values}, dtype={tensor.dtype})")
        return tensor

    def _name(self, tensor: Tensor) -> str:
        self._alive.append(tensor)
        self._storages.add(tensor.untyped_storage().data_ptr())
        name = self._names[_view(tensor)] = f"v{len(self._alive)}"
        return name

    def _text(self, value: Any) -> str:
        if isinstance(value, Tensor):
            return self._names.get(_view(value)) or self._argument(value)
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(self._text, value))}]"
        if isinstance(value, torch.device):
            return "torch.device('cpu')"
        is_finite = not isinstance(value, float) or value - value == 0
        return repr(value) if is_finite else f"float('{value}')"

    def _argument(self, tensor: Tensor) -> str:
        view = _view(tensor)
        if view in self._given:
            self._names[view] = f"a{self._given[view]}"
            self._used[self._given[view]] = tensor
        elif tensor.untyped_storage().data_ptr() in self._storages or not tensor.is_contiguous():
            raise Untraceable("it uses a view of a tensor that was made before the update")
        else:
            self._names[view] = f"c{len(self._captured)}"
            self._captured.append(tensor)
            self._storages.add(tensor.untyped_storage().data_ptr())
        return self._names[view]


def _view(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype


def _indexes_by_numbers(op: Any, args: Any) -> bool:
    """Indexing is tagged for the sake of masks, whose count of true values shapes the result."""
    is_index = op is torch.ops.aten.index.Tensor
    return is_index and all(own is None or own.dtype is not torch.bool for own in args[1])
