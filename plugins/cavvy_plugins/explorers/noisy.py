"""Noisy layers (Fortunato et al., 2018): noise in the weights, whose size the agent learns."""

import itertools

import torch
from torch import Tensor, nn

from cavvy import InputError
from cavvy.contracts import (
    Context,
    Explorer,
    Network,
    PolicyInput,
    PolicyOutput,
    Settings,
    Steps,
    structural,
)
from cavvy.stacked import MLP, Members, TrainingOnly, perceptrons_in


class NoisySettings(Settings):
    sigma: float = structural(
        0.5, "Each weight's noise starts at this, over the root of its layer's inputs.", gt=0
    )


class WeightNoise(TrainingOnly):
    """Adds factorised Gaussian noise to a perceptron's weights, drawn afresh for each pass."""

    def __init__(self, members: Members, perceptron: MLP, sigma: float) -> None:
        super().__init__()
        self._members, self._shapes = members, list(itertools.pairwise(perceptron.sizes))
        first = [torch.full((o * (i + 1),), sigma / i**0.5) for i, o in self._shapes]
        self.sigma = nn.Parameter(torch.cat(first).repeat(len(members), 1))

    def forward(self, weights: Tensor) -> Tensor:
        widths = [width for shape in self._shapes for width in shape]
        normal = self._members.normal("noisy layers", sum(widths))
        factors = (normal.sign() * normal.abs().sqrt()).split(widths, dim=1)
        noise = []
        for of_inputs, of_outputs in zip(factors[::2], factors[1::2], strict=True):
            noise += [(of_outputs.unsqueeze(2) * of_inputs.unsqueeze(1)).flatten(1), of_outputs]
        return weights.addcmul(self.sigma, torch.cat(noise, dim=1))


class NoisyLayers(Explorer):
    """Makes the fully connected layers of the agent's `network` noisy, in acting and in learning.

    Evaluation and saved policies use the mean weights.
    """

    Settings = NoisySettings

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        modules = [module for network in context.prepared for module in network.modules()]
        self._noises = [module for module in modules if isinstance(module, WeightNoise)]
        if not self._noises:
            raise InputError(
                "The noisy explorer needs the agent's network to have Cavvy's fully connected "
                "layers, as mlp and cnn do. Use another network or another explorer.",
                "settings.explorer",
            )

    @classmethod
    def prepare(cls, context: Context, network: Network) -> None:
        for own in perceptrons_in(network):
            own.perturbation = WeightNoise(context.members, own, context.settings.sigma)

    def explore(self, inputs: PolicyInput, output: PolicyOutput) -> Tensor:
        return output.action

    def observe(self, steps: Steps) -> dict[str, Tensor]:
        sigma = torch.cat([noise.sigma.detach() for noise in self._noises], dim=1)
        return {"sigma": sigma.abs().mean(1)}
