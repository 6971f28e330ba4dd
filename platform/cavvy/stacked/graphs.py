"""CUDA graphs: an update is recorded once, and then replayed without its Python."""

from collections.abc import Callable, Hashable
from typing import Any, Generic, ParamSpec, TypeVar

import torch
from torch import Tensor

from cavvy.stacked.members import Members
from cavvy.stacked.trees import tree_map

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_WARM_UP_CALLS = 2


def graphed(members: Members, update: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """`update` itself on the CPU; on a GPU, a function that replays it as a CUDA graph.

    Whatever varies between calls must come in as an argument (noise too) or live in a tensor
    that is changed in place. `update` may not read a tensor's value in Python, or change Python
    state. Each combination of shapes and of arguments that are not tensors gets its own graph.
    """
    if members.device.type != "cuda":
        return update
    recordings: dict[Hashable, _Recording[Result]] = {}

    def replay(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if not members.capturable:
            return update(*args, **kwargs)
        key = repr(tree_map(lambda tensor: (tensor.shape, tensor.dtype), (args, kwargs)))
        if key not in recordings:
            recordings[key] = _Recording(update)
        return recordings[key]((args, kwargs))

    return replay


class _Recording(Generic[Result]):
    def __init__(self, update: Callable[..., Result]) -> None:
        self._update = update
        self._calls = 0
        self._stream = torch.cuda.Stream()
        self._graph = torch.cuda.CUDAGraph()

    def __call__(self, arguments: tuple[Any, Any]) -> Result:
        self._calls += 1
        if self._calls <= _WARM_UP_CALLS:
            return self._warm_up(arguments)
        if self._calls == _WARM_UP_CALLS + 1:
            self._inputs = tree_map(_dense_copy, arguments)
            with torch.cuda.graph(self._graph, stream=self._stream):
                self._result = self._update(*self._inputs[0], **self._inputs[1])
        else:
            tree_map(Tensor.copy_, self._inputs, arguments)
        self._graph.replay()
        return tree_map(Tensor.clone, self._result)

    def _warm_up(self, arguments: tuple[Any, Any]) -> Result:
        """A real update on the stream that will record, so that libraries set themselves up."""
        args, kwargs = tree_map(_dense_copy, arguments)
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            result = self._update(*args, **kwargs)
        torch.cuda.current_stream().wait_stream(self._stream)
        return result


def _dense_copy(tensor: Tensor) -> Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)
