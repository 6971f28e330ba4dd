"""The multilayer perceptron."""

import torch
from pydantic import PositiveInt
from torch import Tensor

from cavvy.contracts import Context, Network, Outputs, Settings, Situation, structural
from cavvy.stacked import MLP, Activation


class PerceptronSettings(Settings):
    hidden: tuple[PositiveInt, ...] = structural((64, 64), "The width of each hidden layer.")
    activation: Activation = structural("tanh", "What follows each hidden layer.")


class Perceptron(Network):
    """Fully connected layers over the flattened observation."""

    Settings = PerceptronSettings
    settings: PerceptronSettings

    def __init__(self, context: Context, outputs: Outputs) -> None:
        super().__init__(context, outputs)
        sizes = [self.spaces.observations.features + outputs.extra, *self.settings.hidden]
        gains = outputs.gains
        if outputs.size is not None:
            sizes.append(outputs.size)
        elif gains is not None:
            gains = (2**0.5,) * sizes[-1]
        self.size = sizes[-1]
        self.layers = None
        if len(sizes) > 1:
            self.layers = MLP(
                self.members,
                sizes,
                self.settings.activation,
                gains=gains,
                activate_output=outputs.size is None,
            )

    def forward(self, situation: Situation, extra: Tensor | None = None) -> tuple[Tensor, None]:
        inputs = self.spaces.observations.flatten(situation.observation)
        if extra is not None:
            inputs = torch.cat([inputs, extra], dim=-1)
        return inputs if self.layers is None else self.layers(inputs), None
