"""Networks in three stages: a branch for each leaf, perhaps a recurrent core, and a perceptron."""

from typing import Any, ClassVar

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from cavvy.contracts import Context, Network, Outputs, PolicyInput, structural
from cavvy.spaces import Spaces
from cavvy.stacked import Activation, tree_map
from cavvy_plugins.networks.convolutions import Convolutions, choose_layers, output_shape
from cavvy_plugins.networks.cores import Core, GRUCore, LSTMCore
from cavvy_plugins.networks.mlp import PerceptronSettings, dense

_BRANCH = "The width of each layer that a leaf passes through alone, after any convolutions."
_HIDDEN = "The width of each hidden layer before the output."


class BranchesSettings(PerceptronSettings):
    hidden: tuple[PositiveInt, ...] = structural((64,), _HIDDEN)
    branch: tuple[PositiveInt, ...] = structural((64,), _BRANCH)
    convolutions: tuple[tuple[PositiveInt, PositiveInt, PositiveInt], ...] | None = structural(
        None,
        "Channels, kernel and stride of each convolution over a picture or grid. By default they "
        "follow from its size.",
    )
    features_dim: int | None = structural(
        None, "The width of a ReLU layer after the convolutions, which other leaves skip.", ge=1
    )


class CNNSettings(BranchesSettings):
    hidden: tuple[PositiveInt, ...] = structural((512,), _HIDDEN)
    branch: tuple[PositiveInt, ...] = structural((), _BRANCH)
    activation: Activation = structural("relu", "What follows each fully connected hidden layer.")


class RecurrentSettings(BranchesSettings):
    memory: int = structural(64, "The width of the recurrent state.", ge=1)


class Branches(Network):
    """A branch for each key of the observation, with convolutions for pictures and grids."""

    Settings: ClassVar[type[BranchesSettings]] = BranchesSettings
    core_type: ClassVar[type[Core] | None] = None

    def __init__(self, context: Context, outputs: Outputs) -> None:
        super().__init__(context, outputs)
        members, settings, shapes = self.members, self.settings, self.spaces.observations.shapes
        orthogonal = outputs.gains is not None
        self._keys = list(shapes)
        self.branches = nn.ModuleList()
        features = 0
        for shape in shapes.values():
            stages: list[nn.Module] = []
            width = shape[0]
            hidden = Outputs(None, gains=outputs.gains)
            if _is_picture(shape):
                layers = choose_layers(shape, settings.convolutions)
                stages.append(convolutions := Convolutions(members, shape, layers, orthogonal))
                width = convolutions.size
                if settings.features_dim:
                    relu = settings.model_copy(update={"activation": "relu"})
                    layer, width = dense(members, width, [settings.features_dim], relu, hidden)
                    stages += [] if layer is None else [layer]
            own, width = dense(members, width, settings.branch, settings, hidden)
            self.branches.append(nn.Sequential(*stages, *([] if own is None else [own])))
            features += width
        self.core = None
        if self.core_type is not None:
            self.core = self.core_type(members, features, settings.memory, orthogonal)
            features, self.memory_size = settings.memory, settings.memory * self.core.vectors
        self.head, self.size = dense(members, features, settings.hidden, settings, outputs)

    @classmethod
    def refuses(cls, settings: Any, spaces: Spaces) -> str | None:
        for key, shape in spaces.observations.shapes.items():
            if not _is_picture(shape):
                continue
            if min(output_shape(shape, choose_layers(shape, settings.convolutions))) < 1:
                return f"has convolutions that leave nothing of '{key}', {shape[1]} by {shape[2]}"
        return None

    def forward(
        self, policy_input: PolicyInput, extra: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        inputs = (policy_input.observation, policy_input.first, extra)
        if self.core is None:
            return self._run(*inputs, None)
        memory, early = self.recall(policy_input), policy_input.burn_in
        if 0 < early < policy_input.first.shape[1] and torch.is_grad_enabled():
            with torch.no_grad():
                warm_up, warmed = self._run(*tree_map(lambda x: x[:, :early], inputs), memory)
            output, memory = self._run(*tree_map(lambda x: x[:, early:], inputs), warmed)
            return torch.cat([warm_up, output], dim=1), memory.unsqueeze(1)
        output, memory = self._run(*inputs, memory)
        return output, memory.unsqueeze(1)

    def features(self, inputs: PolicyInput) -> Tensor:
        memory = None if self.core is None else self.recall(inputs)
        values, _ = self._trunk(inputs.observation, inputs.first, memory)
        return values if self.head is None else self.head.hidden(values)

    def _trunk(
        self, observation: dict[str, Tensor], first: Tensor, memory: Any
    ) -> tuple[Tensor, Any]:
        parts = [own(observation[key]) for key, own in zip(self._keys, self.branches, strict=True)]
        values = parts[0] if len(parts) == 1 else torch.cat(parts, dim=-1)
        if self.core is not None:
            values, memory = self.core(values, first, memory)
        return values, memory

    def _run(
        self, observation: dict[str, Tensor], first: Tensor, extra: Tensor | None, memory: Any
    ) -> tuple[Tensor, Any]:
        values, memory = self._trunk(observation, first, memory)
        if extra is not None:
            values = torch.cat([values, extra], dim=-1)
        return values if self.head is None else self.head(values), memory


class CNN(Branches):
    """Convolutions over pictures and grids. Other leaves join them in the hidden layers."""

    Settings = CNNSettings

    @classmethod
    def refuses(cls, settings: Any, spaces: Spaces) -> str | None:
        if not any(map(_is_picture, spaces.observations.shapes.values())):
            return "needs a picture or a grid in the observation; network=mlp suits vectors"
        return super().refuses(settings, spaces)


class GRU(Branches):
    """A gated recurrent unit between the branches and the hidden layers."""

    Settings = RecurrentSettings
    core_type = GRUCore


class LSTM(Branches):
    """A long short-term memory between the branches and the hidden layers."""

    Settings = RecurrentSettings
    core_type = LSTMCore


def _is_picture(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3
