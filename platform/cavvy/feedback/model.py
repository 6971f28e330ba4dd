"""The reward model as learners use it: an ensemble for each member."""

from collections.abc import Callable, Sequence
from typing import Any, Self, cast

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import PositiveInt
from torch import Tensor, nn

from cavvy.contracts.component import Outputs
from cavvy.contracts.records.episode import Episode
from cavvy.contracts.records.targets import Target
from cavvy.contracts.reward import RewardEncoder
from cavvy.contracts.settings import structural
from cavvy.engine.agents.networks import networks_of
from cavvy.errors import InputError
from cavvy.registry.choices import Choice
from cavvy.spaces import Observation, Spaces
from cavvy.stacked import MLP, Members, State

_LIMIT = 10.0
_PREFIX = "model."
"""Where the reward source keeps its model."""


class RewardSettings(RewardEncoder.Settings):
    ensemble: int = structural(3, "How many networks to fit.", ge=1, le=64)
    hidden: tuple[PositiveInt, ...] = structural((64, 64), "Each network's hidden layers.")
    use_action: bool = structural(True, "Let the reward depend on the action.")
    updates: int = structural(300, "Gradient steps in a fit, which starts afresh.", ge=1)
    batch_size: int = structural(32, "Preferences in a gradient step.", ge=1)
    learning_rate: float = structural(3e-3, "Adam's first step size. It falls to zero.", gt=0)
    mistakes: float = structural(
        0.05, "The share of answers taken to be a coin toss, which limits their pull.", ge=0, lt=1
    )


class RewardModel(nn.Module):
    """Maps raw observations and actions, `[member, ...]`, to a learned reward.

    A network's output is in log-odds: its sum over one segment, less that over another, says how
    surely the first is preferred. Zero is what a step is worth after an episode has terminated.
    """

    centre: Tensor
    spread: Tensor
    scale: Tensor

    def __init__(
        self,
        members: Members,
        spaces: Spaces,
        settings: RewardSettings,
        build: Callable[[str, Outputs], Any],
    ) -> None:
        super().__init__()
        self.spaces, self.settings = spaces, settings
        actions, each = spaces.actions.features * settings.use_action, range(settings.ensemble)
        encoders = [RewardEncoder(settings, spaces, build) for _ in each]
        self.standardized = encoders[0].standardized + [True] * actions
        self.sizes = [encoders[0].size + actions, *settings.hidden, 1]
        self.encoders = nn.ModuleList(encoders)
        self.networks = nn.ModuleList(MLP(members, self.sizes) for _ in each)
        self.register_buffer("centre", torch.zeros(len(members), len(self.standardized)))
        self.register_buffer("spread", torch.ones(len(members), len(self.standardized)))
        self.register_buffer("scale", torch.zeros(len(members)))
        self.requires_grad_(False).eval()

    @classmethod
    def alone(cls, choice: Choice, spaces: Spaces, weights: State | None = None) -> Self:
        """One member's model outside its learner. `weights` are those of its reward source."""
        if reason := choice.refusal(spaces):
            raise InputError(f"{reason}.", "settings")
        members, settings = Members([0]), cast(RewardSettings, choice.settings)
        model = cls(members, spaces, settings, networks_of(choice, members, spaces))
        if weights is not None:
            model.load_state_dict({key.removeprefix(_PREFIX): own for key, own in weights.items()})
        return model

    def weights(self) -> State:
        """As the reward source takes them."""
        return {_PREFIX + key: own.clone() for key, own in self.state_dict().items()}

    @property
    def is_fitted(self) -> bool:
        return bool(self.scale.all())

    def reward(self, observation: Observation, action: Tensor) -> Tensor:
        """The networks' mean, scaled to a size of about 1. It is 0 until the first fit."""
        mean = self.forward(observation, action).mean(0)
        return mean * self.scale.view(-1, *[1] * (mean.dim() - 1))

    def forward(self, observation: Observation, action: Tensor) -> Tensor:
        """Each network's output, `[network, member, ...]`."""
        inputs = self.standard(self.inputs(observation, action))
        each = zip(self.encoders, self.networks, strict=True)
        return torch.stack([network(encoder(inputs))[..., 0] for encoder, network in each])

    def inputs(self, observation: Observation, action: Tensor) -> Tensor:
        observations = self.spaces.observations
        seen = observations.flatten(observations.encode(observation))
        if not self.settings.use_action:
            return seen
        return torch.cat([seen, self.spaces.actions.encode(action)], -1)

    def standard(self, inputs: Tensor) -> Tensor:
        shape = len(inputs), *[1] * (inputs.dim() - 2), -1
        return ((inputs - self.centre.view(shape)) / self.spread.view(shape)).clamp(-_LIMIT, _LIMIT)

    def returns(self, targets: Sequence[Target], read: Any) -> NDArray[Any]:
        """`[network, target]`, for a model of one member. `read` gives a target's episode."""
        each: dict[tuple[str, int | None], NDArray[Any]] = {}
        sums = []
        for target in targets:
            if (key := (target.dataset, target.episode)) not in each:
                observation, action = raw_steps(read(target), self.spaces)
                outputs = self.forward({k: v[None] for k, v in observation.items()}, action[None])
                each[key] = outputs[:, 0].double().numpy()
            steps = target.steps(each[key].shape[1])
            sums.append(each[key][:, steps.start : steps.stop].sum(1))
        return np.stack(sums, axis=1)


def raw_steps(episode: Episode, spaces: Spaces) -> tuple[Observation, Tensor]:
    """An episode's observations and actions, with a row for each step. Missing actions are 0."""
    leaves, actions = episode.observations or {}, spaces.actions
    observation = {
        leaf.key: torch.from_numpy(leaves[leaf.key][:-1].astype(leaf.dtype))
        for leaf in spaces.observations.leaves
    }
    if episode.actions is None:
        return observation, torch.zeros(len(episode), actions.size, dtype=actions.dtype)
    return observation, torch.from_numpy(actions.from_env(episode.actions))
