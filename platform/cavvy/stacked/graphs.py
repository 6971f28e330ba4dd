"""The one wrapper that makes an update fast: compiled on a CPU, and a CUDA graph on a GPU."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, ParamSpec, TypeVar

import torch
from torch import Tensor

from cavvy.stacked.members import Members
from cavvy.stacked.trees import flatten, tree_map, unflatten

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_WARM_UP_CALLS = 2


def has_graphs(device: torch.device) -> bool:
    return device.type == "cuda"


def graphed(members: Members, update: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """A function that does what `update` does, without running its Python each time.

    Whatever varies between calls must come in as an argument, be drawn from `members`, or live in
    a tensor that is changed in place. `update` may not read a tensor's value in Python, or change
    Python state. Each combination of shapes and of arguments that are not tensors gets a graph.
    """
    if has_graphs(members.device):
        return captured(members, update)

    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if members.compiler is None:
            return update(*args, **kwargs)
        result: Result = members.compiler.call(members, update, args, kwargs)
        return result

    return call


def captured(
    members: Members, function: Callable[Arguments, Result]
) -> Callable[Arguments, Result]:
    """`graphed`, for what is too long or too brief to compile. On a CPU it is `function` itself.

    On a GPU, whatever `graphed` functions it calls become part of its one graph.
    """
    if not has_graphs(members.device):
        return function
    recordings: dict[Hashable, tuple[NoiseAsInput[Result], _Recording[Result]]] = {}

    def replay(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if not members.capturable or members.is_recording:
            return function(*args, **kwargs)
        key = flatten((args, kwargs), [])
        if key not in recordings:
            pure = NoiseAsInput(members, function)
            recordings[key] = pure, _Recording(pure)
        pure, recording = recordings[key]
        return recording(((pure.draw(), *args), kwargs))

    return replay


class NoiseAsInput(Generic[Result]):
    """`update`, with the noise that it would draw from `members` as a first argument.

    Pass what `draw` gives. A graph of this function thus gets fresh noise at each replay, and the
    very noise that `update` alone would have drawn.
    """

    def __init__(self, members: Members, update: Callable[..., Result]) -> None:
        self._members, self._update = members, update
        self._draws: list[tuple[str, Sequence[int]]] | None = None

    def draw(self) -> list[Tensor] | None:
        """The noise for the next call. It is None for the first, which finds out what is needed."""
        return None if self._draws is None else [self._members.take(*own) for own in self._draws]

    def __call__(self, noise: list[Tensor] | None, /, *args: Any, **kwargs: Any) -> Result:
        draws: list[tuple[str, Sequence[int]]] = []

        def source(stream: str, shape: Sequence[int]) -> Tensor:
            draws.append((stream, shape))
            return self._members.take(stream, shape) if noise is None else noise[len(draws) - 1]

        with self._members.drawing_from(source):
            result = self._update(*args, **kwargs)
        self._draws = draws
        return result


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
        tensors: list[Tensor] = []
        form = flatten(arguments, tensors)
        if self._calls == _WARM_UP_CALLS + 1:
            self._inputs = [_dense_copy(tensor) for tensor in tensors]
            self._by_type: dict[torch.dtype, list[int]] = defaultdict(list)
            for place, tensor in enumerate(tensors):
                self._by_type[tensor.dtype].append(place)
            args, kwargs = unflatten(form, iter(self._inputs))
            with torch.cuda.graph(self._graph, stream=self._stream):
                self._result = self._update(*args, **kwargs)
        else:
            for places in self._by_type.values():  # One launch each, where the tensors are dense.
                torch._foreach_copy_(
                    [self._inputs[n] for n in places], [tensors[n] for n in places]
                )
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
