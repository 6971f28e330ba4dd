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

    def layers(self) -> list[tuple[Tensor, Tensor]]:
        """Views of each layer's matrix `[member, output, input]` and bias `[member, output]`."""
        return self._split(self.weights)

    def forward(self, inputs: Tensor) -> Tensor:
        if not self._is_plain:
            return self._reference(inputs, self.weights)
        shape = self.sizes, self.activation, self.activate_output
        return fused_mlp(inputs, self.weights, *shape, self._reference)

    def hidden(self, inputs: Tensor) -> Tensor:
        """The last hidden layer's values, which are the inputs if there is none."""
        return self._reference(inputs, self.weights, None if self.activate_output else -1)

    def _split(self, weights: Tensor) -> list[tuple[Tensor, Tensor]]:
        shapes = list(itertools.pairwise(self.sizes))
        pieces = weights.split([n for i, o in shapes for n in (o * i, o)], dim=1)
        return [
            (matrix.unflatten(1, (outputs, inputs)), bias)
            for (inputs, outputs), matrix, bias in zip(
                shapes, pieces[::2], pieces[1::2], strict=True
            )
        ]

    def _reference(self, inputs: Tensor, weights: Tensor, stop: int | None = None) -> Tensor:
        """The layers up to `stop` in plain torch, which a fused kernel must agree with."""
        values, batch = inputs.reshape(len(inputs), -1, self.sizes[0]), inputs.shape[:-1]
        for depth, (matrix, bias) in enumerate(self._split(weights)[:stop]):
            if len(values) == 1:  # Then autograd lays the matrix's gradient out as the matrix is.
                values = nn.functional.linear(values, matrix.squeeze(0), bias.squeeze(0))
            else:
                values = torch.baddbmm(bias.unsqueeze(1), values, matrix.mT)
            if depth + 2 < len(self.sizes) or self.activate_output:
                if not self._is_plain:
                    spread = values.view(*batch, values.shape[-1])
                    values = self.regularizers[depth](spread).view_as(values)
                values = ACTIVATIONS[self.activation](values)
        return values.view(*batch, values.shape[-1])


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
