"""A network for BabyAI, in which the mission modulates what is seen (FiLM; Perez et al., 2018)."""

import math
from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from cavvy.contracts import Context, Network, Outputs, PolicyInput, structural
from cavvy.spaces import Spaces
from cavvy.stacked import MLP, Activation, Members
from cavvy_plugins.connectors.babyai.vocabulary import CAPACITY, LENGTH
from cavvy_plugins.networks.cores import GRUCore
from cavvy_plugins.networks.missions import MissionEncoder
from cavvy_plugins.networks.mlp import PerceptronSettings, dense

_MISSION = 64
_CHANNELS_FOR_EACH_KEPT = 4


class BabyAISettings(PerceptronSettings):
    hidden: tuple[PositiveInt, ...] = structural((128,), "The width of each last hidden layer.")
    activation: Activation = structural("relu", "What follows each of those layers.")
    channels: int = structural(32, "The width of a cell's embedding and of each block.", ge=1)
    blocks: int = structural(
        1, "Residual 3x3 convolutions that the mission modulates, as it does the embedding.", ge=0
    )
    memory: int = structural(0, "The width of a recurrent state. 0 means no memory.", ge=0)


class ModulatedCells(nn.Module):
    """A grid and a mission's vector to `[member, sample, size]`: a few numbers for each cell.

    The mission acts on the embedding itself, so "this cell holds what is asked for" is one layer
    away. Cells are not pooled, because where that cell lies decides the action.
    """

    def __init__(
        self, members: Members, shape: tuple[int, ...], channels: int, blocks: int
    ) -> None:
        super().__init__()
        kept = math.ceil(channels / _CHANNELS_FOR_EACH_KEPT)
        self.size = kept * shape[1] * shape[2]
        modulations = 2 * channels * (blocks + 1)
        self.film = MLP(members, [_MISSION, modulations], gains=(1.0,) * modulations)
        own = [
            (
                # A cell is three categories, so the sum of their embeddings has variance 1.
                torch.randn(shape[0], channels) / 3**0.5,
                # Small, or a critic's first guesses would drown the sparse rewards.
                0.1 * torch.randn(channels, kept) / channels**0.5,
                *(
                    torch.randn(channels, channels, 3, 3) / (27 * channels) ** 0.5
                    for _ in range(blocks)
                ),
            )
            for _ in members.each("weights")
        ]
        self.embedding, self.squeeze, *kernels = (
            nn.Parameter(torch.stack(rows)) for rows in zip(*own, strict=True)
        )
        self.kernels = nn.ParameterList(kernels)

    def forward(self, grid: Tensor, mission: Tensor) -> Tensor:
        members, samples, _, height, width = grid.shape
        channels = self.embedding.shape[-1]
        film = self.film(mission).view(members, samples, 1, -1).split(channels, dim=-1)
        cells = grid.movedim(2, -1).reshape(members, samples * height * width, -1)
        embedded = (cells @ self.embedding).view(members, samples, -1, channels)
        values = torch.addcmul(film[0], embedded, 1 + film[1]).relu_()
        for kernel, shift, scale in zip(self.kernels, film[2::2], film[3::2], strict=True):
            seen = _convolve(values.unflatten(2, (height, width)), kernel)
            values = values + torch.addcmul(shift, seen.flatten(2, 3), 1 + scale).relu_()
        return (values.flatten(1, 2) @ self.squeeze).view(members, samples, self.size)


def _convolve(grids: Tensor, kernels: Tensor) -> Tensor:
    """Over `[member, sample, height, width, channel]`, each member as a group, channels last."""
    joined = grids.movedim(0, 3).flatten(3).movedim(-1, 1)
    seen = functional.conv2d(joined, kernels.flatten(0, 1), padding=1, groups=len(grids))
    by_member: Tensor = seen.movedim(1, -1).unflatten(-1, (len(grids), -1)).movedim(3, 0)
    return by_member.contiguous()


class BabyAINetwork(Network):
    """For BabyAI: cell embeddings and convolutions that the mission modulates, and a memory."""

    Settings = BabyAISettings
    settings: BabyAISettings

    def __init__(self, context: Context, outputs: Outputs) -> None:
        super().__init__(context, outputs)
        members, settings, shapes = self.members, self.settings, self.spaces.observations.shapes
        self._others = [key for key in shapes if key not in ("image", "mission")]
        self.mission = MissionEncoder(members, _MISSION)
        self.cells = ModulatedCells(members, shapes["image"], settings.channels, settings.blocks)
        features = self.cells.size + sum(math.prod(shapes[key]) for key in self._others)
        self.memory_size, self.core = settings.memory, None
        if settings.memory:
            self.core = GRUCore(members, features, settings.memory, outputs.gains is not None)
        self.head, self.size = dense(
            members, features + settings.memory, settings.hidden, settings, outputs
        )

    @classmethod
    def refuses(cls, settings: Any, spaces: Spaces) -> str | None:
        leaves = {leaf.key: leaf for leaf in spaces.observations.leaves}
        image, mission = leaves.get("image"), leaves.get("mission")
        if image is None or mission is None or not _holds_tokens(mission.space):
            return (
                "needs an 'image' of cells and a 'mission' of tokens, as babyai:LEVEL gives them; "
                "network=mlp or network=cnn suits other observations"
            )
        if image.is_pixels or len(image.encoded_shape) != 3:
            return "needs 'image' to be a grid of cells; network=cnn suits pixels"
        return None

    def forward(
        self, inputs: PolicyInput, extra: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        values, memory = self._trunk(inputs)
        if extra is not None:
            values = torch.cat([values, extra], dim=-1)
        return values if self.head is None else self.head(values), memory

    def features(self, inputs: PolicyInput) -> Tensor:
        values, _ = self._trunk(inputs)
        return values if self.head is None else self.head.hidden(values)

    def _trunk(self, inputs: PolicyInput) -> tuple[Tensor, Tensor | None]:
        observation, first = inputs.observation, inputs.first
        mission = self.mission(observation["mission"].flatten(1, 2))
        seen = self.cells(observation["image"].flatten(1, 2), mission).view(*first.shape, -1)
        values = torch.cat([seen, *(observation[key].flatten(3) for key in self._others)], dim=-1)
        if self.core is None:
            return values, None
        memory, early, recalled = self.recall(inputs), inputs.burn_in, []
        start = early if early < first.shape[1] else 0
        if start:
            with torch.no_grad():
                warm_up, memory = self.core(values[:, :start], first[:, :start], memory)
            recalled.append(warm_up)
        rest, memory = self.core(values[:, start:], first[:, start:], memory)
        return torch.cat([values, torch.cat([*recalled, rest], dim=1)], -1), memory.unsqueeze(1)


def _holds_tokens(space: Any) -> bool:
    counts = getattr(space, "nvec", None)
    return counts is not None and space.shape[-1] == LENGTH and bool((counts == CAPACITY).all())
