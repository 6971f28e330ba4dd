"""The multilayer perceptron, which is also the last stage of every other network."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from pydantic import PositiveInt, field_validator
from torch import Tensor

from cavvy.contracts import Context, Network, Outputs, PolicyInput, Settings, structural
from cavvy.stacked import MLP, Activation, Members, Norm, side_by_side


class PerceptronSettings(Settings):
    hidden: tuple[PositiveInt, ...] = structural((64, 64), "The width of each hidden layer.")
    activation: Activation = structural("tanh", "What follows each hidden layer.")
    norm: Norm | None = structural(
        None, "Normalise each fully connected hidden layer, over its features or over the batch."
    )
    dropout: float = structural(
        0.0, "The share of each such layer's units that an update drops at random.", ge=0, lt=1
    )

    @field_validator("norm", mode="before")
    @classmethod
    def _read_none(cls, value: Any) -> Any:
        return None if isinstance(value, str) and value.lower() == "none" else value


def dense(
    members: Members,
    inputs: int,
    hidden: Sequence[int],
    settings: PerceptronSettings,
    outputs: Outputs,
) -> tuple[MLP | None, int]:
    """The layers from `inputs` features to `outputs`, if any are needed, and their final width."""
    sizes, gains = [inputs + outputs.extra, *hidden], outputs.gains
    if outputs.size is not None:
        sizes.append(outputs.size)
    elif gains is not None:
        gains = (2**0.5,) * sizes[-1]
    if len(sizes) == 1:
        return None, sizes[0]
    layers = MLP(
        members,
        sizes,
        settings.activation,
        gains=gains,
        activate_output=outputs.size is None,
        norm=settings.norm,
        dropout=settings.dropout,
    )
    return layers, sizes[-1]


class Perceptron(Network):
    """Fully connected layers over the flattened observation."""

    Settings = PerceptronSettings
    settings: PerceptronSettings

    def __init__(self, context: Context, outputs: Outputs) -> None:
        super().__init__(context, outputs)
        features, settings = self.spaces.observations.features, self.settings
        self.layers, self.size = dense(self.members, features, settings.hidden, settings, outputs)

    def forward(
        self, policy_input: PolicyInput, extra: Tensor | None = None
    ) -> tuple[Tensor, None]:
        inputs = self._joined(policy_input, extra)
        return inputs if self.layers is None else self.layers(inputs), None

    @classmethod
    def side_by_side(cls, twins: Sequence[Self], inputs: PolicyInput, extra: Tensor) -> Tensor:
        layers = [own.layers for own in twins if own.layers is not None]
        if not layers or cls.forward is not Perceptron.forward:
            return super().side_by_side(twins, inputs, extra)
        return side_by_side(layers, twins[0]._joined(inputs, extra))

    def features(self, policy_input: PolicyInput) -> Tensor:
        inputs = self._joined(policy_input, None)
        return inputs if self.layers is None else self.layers.hidden(inputs)

    def _joined(self, policy_input: PolicyInput, extra: Tensor | None) -> Tensor:
        inputs = self.spaces.observations.flatten(policy_input.observation)
        return inputs if extra is None else torch.cat([inputs, extra], dim=-1)
