"""The fused MLP, as a function of tensors that autograd can differentiate."""

import ctypes
import functools
import itertools
from array import array
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from cavvy.stacked.compiler.tracing import is_tracing, note_kernel
from cavvy.stacked.kernels.interface import RELU, TANH, TILE
from cavvy.stacked.kernels.native import kernel
from cavvy.stacked.kernels.tensors import address, aligned, enabled, recycled
from cavvy.stacked.precision import is_in_bfloat16

_FEW = 4  # Up to so many samples are faster one by one than in a tile.
_LARGE = 2**15  # With fewer parameters, torch is slower even on several threads.
WORTH_SHARING = 2**26  # So many multiplications are faster on two threads.
_FUSED = {"tanh": TANH, "relu": RELU}

Reference = Callable[[Tensor, Tensor], Tensor]
"""The same network in plain torch, as a function of inputs and weights."""

_wanted: ContextVar[set[int] | None] = ContextVar("wanted", default=None)


@contextmanager
def only_gradients_of(parameters: Iterable[Tensor]) -> Iterator[None]:
    """Let backward passes skip other parameters, which autograd does not tell them it discards."""
    token = _wanted.set(set(map(id, parameters)))
    try:
        yield
    finally:
        _wanted.reset(token)


class MLPLayout:
    """A network's shape as the kernels read it, and their scratch memory."""

    def __init__(self, sizes: tuple[int, ...], activation: str, activate_output: bool) -> None:
        layers, widest = len(sizes) - 1, max(sizes)
        self.features = sum(sizes)
        self.parameters = sum(o * (i + 1) for i, o in itertools.pairwise(sizes))
        # Forward needs one tile. Backward needs two layers of deltas and a padded transpose.
        self._scratch = aligned(TILE * max(self.features, 3 * widest + 32))
        # Every row's number, and room for two choices of rows.
        self._numbers = array("q", range(widest)) * 3
        numbers, room = self._numbers.buffer_info()[0], 8 * widest
        places = [self._scratch.ctypes.data, numbers, numbers + room, numbers + 2 * room]
        activated = layers if activate_output else layers - 1
        header = [layers, activated, _FUSED[activation], self.parameters, self.features, widest]
        self.table = array("q", [*header, *places, *sizes])
        self.address = self.table.buffer_info()[0]
        self._calls: dict[tuple[str, int], Tensor] = {}

    def call(self, name: str, samples: int) -> Tensor:
        """What a compiled update needs to call a kernel in this process. It keeps this alive."""
        if (name, samples) not in self._calls:
            numbers = [ctypes.cast(kernel(name), ctypes.c_void_p).value, self.address, samples]
            with torch._C._DisableTorchDispatch():
                call = self._calls[name, samples] = torch.tensor(numbers)
            vars(call)["layout"] = self
        return self._calls[name, samples]


_layout = functools.lru_cache(maxsize=64)(MLPLayout)


def fused_mlp(
    inputs: Tensor,
    weights: Tensor,
    sizes: tuple[int, ...],
    activation: str,
    activate_output: bool,
    reference: Reference,
) -> Tensor:
    """What `reference(inputs, weights)` gives, from the kernels if they apply."""
    if not (enabled(in_a_trace=True) and activation in _FUSED and (weights_at := address(weights))):
        return reference(inputs, weights)
    inputs = inputs.contiguous()
    layout, shape = _layout(sizes, activation, activate_output), inputs.shape
    fits = (
        len(shape) > 1 and shape[-1] == sizes[0] and weights.shape == (shape[0], layout.parameters)
    )
    if not (fits and (inputs_at := address(inputs)) and (count := inputs.numel())):
        return reference(inputs, weights)
    members = shape[0]
    samples = count // (members * sizes[0])
    if layout.parameters >= _LARGE and _torch_is_faster(samples * layout.parameters):
        return reference(inputs, weights)
    outputs = inputs.new_empty(*shape[:-1], sizes[-1])
    arguments = layout.address, members, samples, weights_at, inputs_at, outputs.data_ptr()
    if not (torch.is_grad_enabled() and (weights.requires_grad or inputs.requires_grad)):
        if samples <= _FEW:
            kernel("forward_few")(*arguments)
        else:
            kernel("forward")(*arguments, 0)
        if is_tracing():
            note_kernel(
                "forward", layout.call("forward", samples), (weights, inputs), (outputs, None)
            )
        return outputs
    kept = recycled(members, -(-samples // TILE), layout.features, TILE)
    kernel("forward")(*arguments, kept.data_ptr())
    if is_tracing():
        note_kernel("forward", layout.call("forward", samples), (weights, inputs), (outputs, kept))
    return _Recorded.apply(inputs, weights, (outputs, kept, layout, samples, reference))  # type: ignore[no-any-return, no-untyped-call]


def _torch_is_faster(products: int) -> bool:
    """With bfloat16, or with several threads. The number of members must play no part."""
    return is_in_bfloat16() or products * (torch.get_num_threads() - 1) >= WORTH_SHARING


class _Recorded(torch.autograd.Function):
    """Enters a finished forward pass in autograd's graph."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weights: Tensor, finished: tuple[Any, ...]) -> Any:
        outputs, kept, ctx.layout, ctx.samples, ctx.reference = finished
        ctx.parameter = id(weights) if weights.is_leaf else None
        ctx.save_for_backward(inputs, weights, kept)
        return outputs

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weights, kept = ctx.saved_tensors
        for_inputs, for_weights, _ = ctx.needs_input_grad
        if (wanted := _wanted.get()) is not None and ctx.parameter is not None:
            for_weights = ctx.parameter in wanted and for_weights
        if not (for_inputs or for_weights):
            return None, None, None
        gradient = gradients[0].contiguous()
        sources = address(weights), address(kept), address(gradient)
        if torch.is_grad_enabled() or not all(sources):
            return *_replay(ctx.reference, inputs, weights, gradient), None
        of_inputs = recycled(*inputs.shape) if for_inputs else None
        of_weights = recycled(*weights.shape) if for_weights else None
        targets = [0 if found is None else found.data_ptr() for found in (of_weights, of_inputs)]
        kernel("backward")(ctx.layout.address, kept.shape[0], ctx.samples, *sources, *targets)
        if is_tracing():
            call = ctx.layout.call("backward", ctx.samples)
            note_kernel("backward", call, (weights, kept, gradient), (of_weights, of_inputs))
        return of_inputs, of_weights, None


def _replay(
    reference: Reference, inputs: Tensor, weights: Tensor, gradient: Tensor
) -> list[Tensor | None]:
    """The backward pass in plain torch, which can be batched or differentiated again."""
    again = torch.is_grad_enabled()
    with torch.enable_grad():
        # Fresh views, or the gradient of weights that also made the inputs would count that twice.
        views = inputs.view_as(inputs), weights.view_as(weights)
        sources = [view for view in views if view.requires_grad]
        found = iter(torch.autograd.grad(reference(*views), sources, gradient, create_graph=again))
    return [next(found) if view.requires_grad else None for view in views]
