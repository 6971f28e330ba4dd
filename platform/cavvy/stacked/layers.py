"""A multilayer perceptron for each member."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from cavvy.stacked.kernels.perceptron import fused_mlp
from cavvy.stacked.members import Members
from cavvy.stacked.norms import BatchNorm, Dropout, LayerNorm, Norm

Activation = Literal["tanh", "relu", "elu", "leaky_relu", "gelu", "silu"]
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": torch.tanh,
    "relu": torch.relu,
    "elu": nn.functional.elu,
    "leaky_relu": nn.functional.leaky_relu,
    "gelu": nn.functional.gelu,
    "silu": nn.functional.silu,
}


class MLP(nn.Module):
    """Maps `[member, ..., sizes[0]]` to `[member, ..., sizes[-1]]`. Two sizes make one layer.

    With `gains`, one for each output, weights start orthogonal: hidden layers with gain sqrt(2),
    and each run of outputs that share a gain as a head of its own. Without, they start as
    `torch.nn.Linear`'s do. The last layer is linear unless `activate_output` is set. Before each
    activation come `dropout` and then `norm`, if they are given.

    All layers share one parameter, `weights[member, :]`: each layer's `[output, input]` matrix,
    then its bias. So an optimiser, a target network and autograd handle one tensor, not many.
    """

    def __init__(
        self,
        members: Members,
        sizes: Sequence[int],
        activation: Activation = "relu",
        *,
        gains: Sequence[float] | None = None,
        activate_output: bool = False,
        norm: Norm | None = None,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.sizes = tuple(sizes)
        self.activation = activation
        self.activate_output = activate_output
        rows = [_initial_weights(self.sizes, gains) for _ in members.each("weights")]
        self.weights = nn.Parameter(torch.stack(rows))
        self._is_plain = not (norm or dropout)
        self.regularizers = nn.ModuleList()
        for width in () if self._is_plain else self.sizes[1 : None if activate_output else -1]:
            stages: list[nn.Module] = [Dropout(members, dropout)]
            if norm:
                stages.append((LayerNorm if norm == "layer" else BatchNorm)(members, width))
            self.regularizers.append(nn.Sequential(*stages))
        self.input_norms = nn.ModuleList()
        self.perturbation: nn.Module | None = None
        """If set, each pass uses the weights that this module makes of `weights`."""

    def normalize_inputs(self, norm: Callable[[int], nn.Module], and_output: bool = False) -> None:
        """Put a `norm(width)` in front of each layer. Call it before an optimiser is made."""
        self.input_norms.extend(map(norm, self.sizes if and_output else self.sizes[:-1]))
        self._is_plain = False

    def layers(self) -> list[tuple[Tensor, Tensor]]:
        """Views of each layer's matrix `[member, output, input]` and bias `[member, output]`."""
        return self._split(self.weights)

    def forward(self, inputs: Tensor) -> Tensor:
        weights = self._present_weights()
        if not self._is_plain:
            return self._reference(inputs, weights)
        shape = self.sizes, self.activation, self.activate_output
        return fused_mlp(inputs, weights, *shape, self._reference)

    def hidden(self, inputs: Tensor) -> Tensor:
        """The last hidden layer's values, which are the inputs if there is none."""
        return self._reference(inputs, self.weights, None if self.activate_output else -1)

    def _present_weights(self) -> Tensor:
        return self.weights if self.perturbation is None else self.perturbation(self.weights)

    def _split(self, weights: Tensor) -> list[tuple[Tensor, Tensor]]:
        shapes = list(itertools.pairwise(self.sizes))
        pieces = weights.split([n for i, o in shapes for n in (o * i, o)], dim=1)
        return [
            (matrix.unflatten(1, (outputs, inputs)), bias)
            for (inputs, outputs), matrix, bias in zip(
                shapes, pieces[::2], pieces[1::2], strict=True
            )
        ]

    def _reference(
        self, inputs: Tensor, weights: Tensor, stop: int | None = None, twins: Sequence["MLP"] = ()
    ) -> Tensor:
        """The layers up to `stop` in plain torch, which a fused kernel must agree with.

        With `twins`, each member has a row of `inputs` and of `weights` for each of them.
        """
        values, batch = inputs.reshape(len(inputs), -1, self.sizes[0]), inputs.shape[:-1]

        def through(name: str, depth: int, values: Tensor) -> Tensor:
            if self._is_plain or depth >= len(getattr(self, name)):
                return values
            spread = values.view(*batch, values.shape[-1])
            if not twins:
                return getattr(self, name)[depth](spread).view_as(values)  # type: ignore[no-any-return]
            rows = zip(twins, torch.unflatten(spread, 0, (-1, len(twins))).unbind(1), strict=True)
            each = [getattr(twin, name)[depth](own) for twin, own in rows]
            return torch.stack(each, 1).view_as(values)

        layers = self._split(weights)[:stop]
        for depth, (matrix, bias) in enumerate(layers):
            values = through("input_norms", depth, values)
            if len(values) == 1:  # Then autograd lays the matrix's gradient out as the matrix is.
                values = nn.functional.linear(values, matrix.squeeze(0), bias.squeeze(0))
            else:
                values = torch.baddbmm(bias.unsqueeze(1), values, matrix.mT)
            if depth + 2 < len(self.sizes) or self.activate_output:
                values = ACTIVATIONS[self.activation](through("regularizers", depth, values))
        return through("input_norms", len(layers), values).view(*batch, values.shape[-1])


def side_by_side(twins: Sequence[MLP], inputs: Tensor) -> Tensor:
    """The outputs of perceptrons of one shape for the same inputs, joined along the last axis.

    On a GPU, whose time goes on launching operations, they make one pass. A CPU would only pay
    for copying the weights, so there they run in turn.
    """
    if len(twins) == 1:
        return twins[0].forward(inputs)
    return torch.cat([own(inputs) for own in twins], -1) if inputs.is_cpu else as_one(twins, inputs)


def as_one(twins: Sequence[MLP], inputs: Tensor) -> Tensor:
    """`side_by_side` in one pass, with the twins folded into the member axis."""
    weights = torch.stack([own._present_weights() for own in twins], 1).flatten(0, 1)
    repeated = inputs.unsqueeze(1).expand(-1, len(twins), *inputs.shape[1:]).flatten(0, 1)
    outputs = twins[0]._reference(repeated, weights, twins=twins)
    return torch.unflatten(outputs, 0, (-1, len(twins))).movedim(1, -2).flatten(-2)


def perceptrons_in(module: nn.Module) -> list[MLP]:
    """A network's fully connected parts, in the order in which they were built."""
    return [own for own in module.modules() if isinstance(own, MLP)]


def _initial_weights(sizes: tuple[int, ...], gains: Sequence[float] | None) -> Tensor:
    pieces = []
    for depth, (inputs, outputs) in enumerate(itertools.pairwise(sizes), start=2):
        if gains is None:
            bound = 1 / math.sqrt(inputs)
            pieces.append(torch.empty(outputs * (inputs + 1)).uniform_(-bound, bound))
            continue
        for gain, head in itertools.groupby(gains if depth == len(sizes) else [2**0.5] * outputs):
            matrix = nn.init.orthogonal_(torch.empty(len(list(head)), inputs), gain)
            pieces.append(matrix.flatten())
        pieces.append(torch.zeros(outputs))
    return torch.cat(pieces)
