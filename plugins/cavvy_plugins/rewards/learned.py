"""A reward that a network has learned, with an absorbing state after every termination."""

import torch
from pydantic import PositiveInt
from torch import Tensor

from cavvy.contracts import Context, RewardSource, Settings, Steps, structural
from cavvy.spaces import Observation
from cavvy.stacked import MLP, RunningMoments

_LIMIT = 10.0
_LONGEST_WAIT = 1000


class LearnedSettings(Settings):
    hidden: tuple[PositiveInt, ...] = structural((32, 32), "The reward network's hidden layers.")
    use_action: bool = structural(True, "Let the reward depend on the action.")


class Learned(RewardSource):
    """The reward that AIRL learned. `reward_from` chooses it and gives it its weights.

    A termination leads to a state that is never left, whose own learned reward is collected all
    at once. So neither ending an episode nor prolonging it is worth anything in itself.
    """

    Settings = LearnedSettings
    settings: LearnedSettings
    needs_weights = True

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        actions, self.seen = self.spaces.actions, self.spaces.observations.features
        self.done = (sum(actions.choices) or actions.size) * self.settings.use_action
        self.moments = RunningMoments(self.members, self.seen + self.done)
        self.network = MLP(self.members, [self.seen + self.done + 1, *self.settings.hidden, 1])

    def reward(self, steps: Steps) -> Tensor:
        ordinary = self.network(self.standard(self.inputs(steps.observation, steps.action)))
        return self.with_absorbing(ordinary[..., 0], self.absorbed(self.network), steps)

    def inputs(self, observation: Observation, action: Tensor | None = None) -> Tensor:
        """The encoded observation, and then the action if one is given and used."""
        observations, actions = self.spaces.observations, self.spaces.actions
        parts = [observations.flatten(observations.encode(observation))]
        if action is not None and self.done and actions.choices:
            each = zip(action.unbind(-1), actions.choices, strict=True)
            parts += [torch.nn.functional.one_hot(own, count).float() for own, count in each]
        elif action is not None and self.done:
            # Demonstrations hold what the environment received, which is within the bounds.
            parts.append(actions.to_unit(action).clamp(-1, 1) if actions.is_bounded else action)
        return torch.cat(parts, dim=-1)

    def standard(self, inputs: Tensor) -> Tensor:
        """Standardised, with a last 0 that says that this is not the absorbing state."""
        width = inputs.shape[-1]
        mean, deviation = self.moments.mean[..., :width], self.moments.deviation[..., :width]
        scaled = ((inputs - mean) / deviation).float().clamp(-_LIMIT, _LIMIT)
        return torch.nn.functional.pad(scaled, (0, 1))

    def absorbed(self, network: MLP) -> Tensor:
        """A network's output for the absorbing state, `[member, 1, 1]`."""
        inputs = network.weights.new_zeros(len(self.members), 1, 1, network.sizes[0])
        inputs[..., -1] = 1
        output: Tensor = network(inputs)
        return output[..., 0]

    def with_absorbing(self, reward: Tensor, absorbed: Tensor, steps: Steps) -> Tensor:
        gamma = self.context.gamma
        # No time limit shortens it, since a learner bootstraps through one in every other state.
        wait = (gamma / (1 - gamma)).clamp(max=_LONGEST_WAIT)
        return reward + (wait * absorbed).where(steps.terminated, 0.0)
