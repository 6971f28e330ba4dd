"""A model's feature extractors and linear layers as the weights of Cavvy's `mlp` and `cnn`."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cavvy import InputError
from cavvy.stacked import State
from cavvy_plugins.connectors.zoo.files.saved import PLAIN
from cavvy_plugins.connectors.zoo.starts.observations import Wiring

_NATURE = ((32, 8, 4), (64, 4, 2), (64, 3, 1))


class Linear(NamedTuple):
    weight: Tensor
    bias: Tensor


def linear(tensors: dict[str, Tensor], name: str) -> Linear:
    return Linear(tensors[f"{name}.weight"], tensors[f"{name}.bias"])


def sequential(tensors: dict[str, Tensor], name: str) -> list[Linear]:
    """The layers with weights in an `nn.Sequential`."""
    found = (re.fullmatch(rf"{re.escape(name)}\.(\d+)\.weight", key) for key in tensors)
    return [linear(tensors, f"{name}.{n}") for n in sorted(int(own[1]) for own in found if own)]


def side_by_side(*layers: Linear) -> Linear:
    """One layer with the outputs of several."""
    return Linear(*map(torch.cat, zip(*layers, strict=True)))


def perceptron(name: str, layers: Sequence[Linear]) -> State:
    """The weights of a `stacked.MLP`. With no layers there is none."""
    pieces = [tensor.flatten() for layer in layers for tensor in layer]
    return {f"{name}.weights": torch.cat(pieces)} if pieces else {}


def widths(layers: Sequence[Linear]) -> list[int]:
    return [len(layer.bias) for layer in layers]


class Extractor:
    """A `FlattenExtractor`, `NatureCNN` or `CombinedExtractor`, with what follows it."""

    def __init__(self, tensors: dict[str, Tensor], name: str, wiring: Wiring) -> None:
        self._parts = wiring.parts
        homes = {key: f"{name}.extractors.{key}" for key in self._parts}
        homes |= {PLAIN: name} if f"{name}.cnn.0.weight" in tensors else {}
        self._pictures = {
            key: (sequential(tensors, f"{home}.cnn"), linear(tensors, f"{home}.linear.0"))
            for key, home in homes.items()
            if f"{home}.cnn.0.weight" in tensors
        }
        places = {key: part.places.flatten() for key, part in self._parts.items()}
        scales = {key: part.scale for key, part in self._parts.items()}
        for key, (_, last) in self._pictures.items():
            places[key], scales[key] = torch.arange(len(last.bias)), 1.0
        for key, part in self._parts.items():
            if self._pictures and key not in self._pictures and part.places.dim() == 3:
                raise InputError(
                    f"It flattens '{key}' beside its pictures, where Cavvy's cnn would convolve it."
                )
        offset = 0
        for key in wiring.their_keys:
            places[key], offset = places[key] + offset, offset + len(places[key])
        self._columns = torch.cat(list(places.values()))
        self._scales = torch.cat([torch.full(places[key].shape, scales[key]) for key in places])

    @property
    def has_pictures(self) -> bool:
        return bool(self._pictures)

    def columns(self, matrix: Tensor) -> Tensor:
        """A matrix over the model's features as one over the learner's. Later columns stay."""
        features = matrix[:, self._columns] * self._scales
        return torch.cat([features, matrix[:, len(self._columns) :]], dim=1)

    def leading(self, layers: Sequence[Linear]) -> list[Linear]:
        """Layers of which the first reads the features."""
        return [Linear(self.columns(own.weight), own.bias) for own in layers[:1]] + [*layers[1:]]

    def settings(self, part: str, hidden: Sequence[Linear], activation: str) -> dict[str, Any]:
        own: dict[str, Any] = {"hidden": widths(hidden), "activation": activation, "norm": None}
        for _, last in self._pictures.values():
            own |= {"branch": [], "convolutions": _NATURE, "features_dim": len(last.bias)}
        kind = "cnn" if self._pictures else "mlp"
        return {part: kind} | {f"{part}.{key}": value for key, value in own.items()}

    def network(self, name: str, layers: Sequence[Linear]) -> State:
        """The weights of a network that is this extractor and then `layers`."""
        last_stage = "head" if self._pictures else "layers"
        weights = perceptron(f"{name}.{last_stage}", self.leading(layers))
        for index, (key, part) in enumerate(self._parts.items()):
            if key not in self._pictures:
                continue
            branch, ((first, *others), last) = f"{name}.branches.{index}", self._pictures[key]
            first = Linear(first.weight[:, part.channels()] * part.scale, first.bias)
            for depth, (kernel, bias) in enumerate([first, *others]):
                weights[f"{branch}.0.kernels.{depth}"] = kernel
                weights[f"{branch}.0.biases.{depth}"] = bias
            weights |= perceptron(f"{branch}.1", [last])
        return weights
