"""Convolutions over pictures and grids."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from cavvy.stacked import Members

_SMALLEST_FOR_NATURE = 36
_LARGEST_FINAL_SIDE = 5
_LARGE = 64 * 64  # On a CPU, such pictures are faster member by member than in groups.


class Layer(NamedTuple):
    channels: int
    kernel: int
    stride: int
    padding: int = 0


def choose_layers(shape: Sequence[int], given: Sequence[Sequence[int]] | None) -> list[Layer]:
    """The user's layers, those of Mnih et al. (2015) where they fit, or else 3x3 kernels."""
    if given is not None:
        return [Layer(*layer) for layer in given]
    if min(shape[1:]) >= _SMALLEST_FOR_NATURE:
        return [Layer(32, 8, 4), Layer(64, 4, 2), Layer(64, 3, 1)]
    # Padded, so that no cell of a grid's last row or column goes unseen.
    layers = [Layer(16, 3, 1, 1), Layer(32, 3, 2 if max(shape[1:]) > _LARGEST_FINAL_SIDE else 1, 1)]
    while max(output_shape(shape, layers)[1:]) > _LARGEST_FINAL_SIDE:
        layers.append(Layer(32, 3, 2, 1))
    return layers


def output_shape(shape: Sequence[int], layers: Sequence[Layer]) -> tuple[int, ...]:
    """What the layers make of `(channels, height, width)`. A side below 1 means they do not fit."""
    for channels, kernel, stride, padding in layers:
        shape = (channels, *((side + 2 * padding - kernel) // stride + 1 for side in shape[1:]))
    return tuple(shape)


class Convolutions(nn.Module):
    """`[member, time, batch, channels, height, width]` to `[member, time, batch, size]`."""

    def __init__(
        self, members: Members, shape: Sequence[int], layers: Sequence[Layer], orthogonal: bool
    ) -> None:
        super().__init__()
        self.layers = layers
        self.size = math.prod(output_shape(shape, layers))
        self.kernels, self.biases = nn.ParameterList(), nn.ParameterList()
        inputs = shape[0]
        for layer in layers:
            own = [_initial_layer(inputs, layer, orthogonal) for _ in members.each("weights")]
            kernels, biases = zip(*own, strict=True)
            self.kernels.append(torch.stack(kernels))
            self.biases.append(torch.stack(biases))
            inputs = layer.channels

    def forward(self, pictures: Tensor) -> Tensor:
        if pictures.is_cpu and pictures.shape[3:].numel() >= _LARGE:
            each = zip(
                *(own.split(1) for own in (pictures, *self.kernels, *self.biases)), strict=True
            )
            features = [self._convolve(*own) for own in each]
            return features[0] if len(features) == 1 else torch.cat(features)
        return self._convolve(pictures, *self.kernels, *self.biases)

    def _convolve(self, pictures: Tensor, *weights: Tensor) -> Tensor:
        members, times, batch = pictures.shape[:3]
        kernels, biases = weights[: len(self.layers)], weights[len(self.layers) :]
        # Each member is a group of one convolution, which is fastest with channels last in memory.
        values = pictures.permute(1, 2, 4, 5, 0, 3).contiguous().flatten(4).flatten(0, 1)
        values = values.permute(0, 3, 1, 2)
        for layer, kernel, bias in zip(self.layers, kernels, biases, strict=True):
            values = nn.functional.conv2d(
                values,
                kernel.flatten(0, 1),
                bias.flatten(),
                layer.stride,
                layer.padding,
                1,
                members,
            ).relu_()
        by_member: Tensor = values.unflatten(1, (members, -1)).transpose(0, 1).contiguous()
        return by_member.view(members, times, batch, self.size)


def _initial_layer(inputs: int, layer: Layer, orthogonal: bool) -> tuple[Tensor, Tensor]:
    made = nn.Conv2d(inputs, layer.channels, layer.kernel)
    assert made.bias is not None
    if orthogonal:
        nn.init.orthogonal_(made.weight, 2**0.5)
        nn.init.zeros_(made.bias)
    return made.weight.detach(), made.bias.detach()
