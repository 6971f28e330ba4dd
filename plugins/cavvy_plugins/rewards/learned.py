"""A reward that a network has learned, with an absorbing state after every termination."""

from dataclasses import replace

import torch
from pydantic import PositiveInt
from torch import Tensor

from cavvy.contracts import Context, RewardEncoder, RewardSource, Steps, structural
from cavvy.spaces import Observation
from cavvy.stacked import MLP, RunningMoments

_LIMIT = 10.0


class LearnedSettings(RewardEncoder.Settings):
    hidden: tuple[PositiveInt, ...] = structural((32, 32), "The reward network's hidden layers.")
    use_action: bool = structural(True, "Let the reward depend on the action.")
    centralized: bool = structural(
        False, "In a multi-agent environment, read what the critic sees and not the observation."
    )


class Learned(RewardSource):
    """The reward that AIRL learned. `reward_from` chooses it and gives it its weights.

    A termination leads to a state that is never left, and that has a learned reward of its own. So
    neither ending an episode nor prolonging it is worth anything in itself. A learner takes all
    that follows a termination to be worth 0, so that reward is subtracted from every other, which
    changes no policy's rank. Paying it in one sum instead would bury the rest under its noise.
    """

    Settings = LearnedSettings
    settings: LearnedSettings
    needs_weights = True
    _standardized: Tensor

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        spaces = self.spaces.for_critic() if self.settings.centralized else self.spaces
        self._observations = spaces.observations
        self.seen = spaces.observations.features
        self.done = spaces.actions.features * self.settings.use_action
        self.encoder = RewardEncoder(
            self.settings, self.spaces, context.network, self.settings.centralized
        )
        columns = torch.tensor(self.encoder.standardized + [True] * self.done).nonzero()[:, 0]
        self.register_buffer("_standardized", columns, persistent=False)
        self.moments = RunningMoments(self.members, len(columns))
        sizes = [self.encoder.size + self.done + 1, *self.settings.hidden, 1]
        self.network = MLP(self.members, sizes)

    def reward(self, steps: Steps) -> Tensor:
        ordinary: Tensor = self.network(self.features(self.pairs(steps)))
        return ordinary[..., 0] - self.absorbed(self.network)

    def pairs(self, steps: Steps) -> Tensor:
        """The network's inputs for what was seen and done."""
        if steps.critic_observation is not None and not self.settings.centralized:
            steps = replace(steps, critic_observation=None)
        inputs: Tensor = steps.pairs(self.inputs)
        return inputs

    def following(self, steps: Steps) -> Tensor:
        """The same for what was seen next, with no action."""
        seen = steps.next_critic_observation if self.settings.centralized else None
        return self.inputs(seen or steps.next_observation)

    def inputs(self, observation: Observation, action: Tensor | None = None) -> Tensor:
        """The encoded observation, and then the action if one is given and used."""
        seen = self._observations.flatten(self._observations.encode(observation, whole=True))
        if action is None or not self.done:
            return seen
        return torch.cat([seen, self.spaces.actions.encode(action)], dim=-1)

    def measured(self, inputs: Tensor) -> Tensor:
        """The columns that `moments` is of."""
        return inputs.index_select(-1, self._standardized)

    def features(self, inputs: Tensor) -> Tensor:
        """Standardised and encoded, with a last 0 that says that this is no absorbing state."""
        scaled = (self.measured(inputs) - self.moments.mean) / self.moments.deviation
        scaled = scaled.float().clamp(-_LIMIT, _LIMIT)
        encoded = self.encoder(inputs.float().index_copy(-1, self._standardized, scaled))
        return torch.nn.functional.pad(encoded, (0, 1))

    def absorbed(self, network: MLP) -> Tensor:
        """A network's output for the absorbing state, `[member, 1, 1]`."""
        inputs = network.weights.new_zeros(len(self.members), 1, 1, network.sizes[0])
        inputs[..., -1] = 1
        output: Tensor = network(inputs)
        return output[..., 0]
