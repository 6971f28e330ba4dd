"""Each member's normalisers and reward source, applied whenever steps are read."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cavvy.contracts import AgentSettings, Moments, RewardSource, Steps
from cavvy.spaces import Leaf, Observation, Observations, Spaces
from cavvy.stacked import Members, RunningMoments, Stateful, TrainingOnly

_LIMIT = 10.0  # Scaled rewards are clipped here, as in VecNormalize.


class RewardScale(TrainingOnly):
    """What to divide rewards by: the deviation of the discounted return, or the largest reward."""

    returns: Tensor
    divisor: Tensor

    def __init__(self, members: Members, settings: AgentSettings, width: int) -> None:
        super().__init__()
        self.moments = RunningMoments(members, 1) if settings.scale_rewards == "deviation" else None
        self.register_buffer("returns", torch.zeros(len(members), width).double())
        self.register_buffer("divisor", torch.zeros(len(members), 1, 1))

    def update(self, reward: Tensor, steps: Steps, gamma: Tensor) -> None:
        if self.moments is None:
            largest = reward.abs().where(steps.valid, 0.0).amax((1, 2), keepdim=True)
            self.divisor.copy_(self.divisor.maximum(largest))
            return
        discounted = reward.to(torch.float64, copy=True)
        tensors = discounted, self.returns, gamma * ~steps.first
        # NumPy's calls are quicker, and a GPU's tensors must stay where they are.
        arrays: Any = map(Tensor.numpy, tensors) if reward.is_cpu else tensors
        returns, latest, carried = arrays
        for time in range(returns.shape[1]):
            latest = returns[:, time] = returns[:, time] + carried[:, time] * latest
        self.returns.copy_(discounted[:, -1])
        self.moments.update(discounted.unsqueeze(-1), steps.valid)
        self.divisor.copy_(self.moments.deviation[..., 0])

    def forward(self, reward: Tensor) -> Tensor:
        return (reward / self.divisor.where(self.divisor > 0, 1.0)).clamp(-_LIMIT, _LIMIT)


def _normalized_leaves(observations: Observations, settings: AgentSettings) -> list[Leaf]:
    keys = settings.norm_obs_keys
    leaves = observations.leaves if settings.normalize_observations else []
    return [leaf for leaf in leaves if leaf.is_measurement and (keys is None or leaf.key in keys)]


class Encoder(nn.ModuleList):
    """Encodes the observations of one space. It holds the moments of each leaf to normalise."""

    def __init__(
        self, members: Members, observations: Observations, settings: AgentSettings
    ) -> None:
        leaves = _normalized_leaves(observations, settings)
        each = [RunningMoments(members, int(np.prod(leaf.encoded_shape))) for leaf in leaves]
        super().__init__(each)
        self._observations, self._normalized = observations, list(zip(leaves, each, strict=True))
        self._clip = settings.clip_obs

    def encode(self, raw: Observation) -> Observation:
        encoded = self._observations.encode(raw, whole=bool(self._normalized))
        for leaf, moments in self._normalized:
            values = encoded[leaf.key]
            standard = (values.flatten(3) - moments.mean) / moments.deviation
            encoded[leaf.key] = standard.float().clamp_(-self._clip, self._clip).view(values.shape)
        return encoded

    def update(self, raw: Observation, valid: Tensor) -> None:
        for leaf, moments in self._normalized:
            moments.update(leaf.encode(raw[leaf.key], whole=True).flatten(3), valid)

    def take(self, given: Mapping[str, Moments]) -> None:
        for leaf, moments in self._normalized:
            if own := given.get(leaf.key):
                pair = torch.tensor(np.array([own.mean, own.deviation], np.float64))
                mean, deviation = leaf.encode(pair, whole=True).flatten(1)
                moments.assign(mean, deviation, own.count)


class MemberView(Stateful):
    """Implements `View`. Only training updates it, so evaluation never moves a normaliser."""

    def __init__(self, members: Members, spaces: Spaces, settings: AgentSettings) -> None:
        super().__init__()
        self.normalizes = settings.normalize_observations
        self.moments = Encoder(members, spaces.observations, settings)
        self.critic_moments = None
        if spaces.critic is not None:
            self.critic_moments = Encoder(members, spaces.critic, settings)
        self.reward_scale = None
        if settings.scale_rewards:
            self.reward_scale = RewardScale(members, settings, settings.n_envs * spaces.n_agents)
        self._encode = self.moments.encode  # Looking a submodule up is slow.
        self._sources: list[RewardSource] = []  # A list keeps its state out of this module's.

    def __deepcopy__(self, memo: dict[int, Any]) -> "MemberView":
        return self

    def use(self, source: RewardSource) -> None:
        self._sources = [source]

    @property
    def rewrites_rewards(self) -> bool:
        return bool(self._sources)

    def observation(self, raw: Observation) -> Observation:
        return self._encode(raw)

    def critic_observation(self, raw: Observation | None) -> Observation | None:
        if raw is None or self.critic_moments is None:
            return None
        return self.critic_moments.encode(raw)

    def reward(self, steps: Steps) -> Tensor:
        return self.scale(self._unscaled(steps))

    def scale(self, reward: Tensor) -> Tensor:
        return reward if self.reward_scale is None else self.reward_scale(reward)

    def steps(self, steps: Steps) -> Steps:
        return replace(
            steps,
            observation=self.observation(steps.observation),
            next_observation=self.observation(steps.next_observation),
            critic_observation=self.critic_observation(steps.critic_observation),
            next_critic_observation=self.critic_observation(steps.next_critic_observation),
            reward=self.reward(steps),
        )

    def take_moments(self, observations: Mapping[str, Moments], returns: Moments | None) -> None:
        """Give every member another tool's statistics, each in its leaf's raw shape."""
        self.moments.take(observations)
        if returns and self.reward_scale is not None and self.reward_scale.moments is not None:
            mean, deviation = torch.tensor(returns.mean), torch.tensor(returns.deviation)
            self.reward_scale.moments.assign(mean, deviation, returns.count)
            self.reward_scale.divisor.copy_(deviation)

    def observe_rewards(self, steps: Steps, gamma: Tensor) -> None:
        if self.reward_scale is not None:
            self.reward_scale.update(self._unscaled(steps), steps, gamma)

    def observe_observations(self, steps: Steps) -> None:
        self.moments.update(steps.observation, steps.valid)
        if steps.critic_observation is not None and self.critic_moments is not None:
            self.critic_moments.update(steps.critic_observation, steps.valid)

    def _unscaled(self, steps: Steps) -> Tensor:
        with torch.no_grad():
            return self._sources[0].reward(steps) if self._sources else steps.reward
