"""Distributions over actions `[..., size]`. Each takes its noise as an argument."""

import math
from functools import cached_property
from typing import Protocol

import torch
from torch import Tensor

_IMPOSSIBLE = -1e9  # Finite, so that an illegal option's share of the entropy is 0 and not NaN.
_EPSILON = 1e-6
_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


class Distribution(Protocol):
    """`log_prob` and `entropy` are joint over an action's numbers, so they drop the last axis."""

    def sample(self, noise: Tensor) -> Tensor: ...

    def mode(self) -> Tensor: ...

    def log_prob(self, action: Tensor) -> Tensor: ...

    def entropy(self) -> Tensor: ...


class Categorical:
    """Independent choices, from logits `[..., size, option]` and Gumbel noise of that shape."""

    def __init__(self, logits: Tensor, legal: Tensor | None = None) -> None:
        self.logits = logits if legal is None else logits.where(legal, _IMPOSSIBLE)

    @cached_property
    def _log_probs(self) -> Tensor:
        # Options go first because torch reduces a short last axis several times more slowly.
        return self.logits.movedim(-1, 0).log_softmax(0)

    @property
    def probs(self) -> Tensor:
        return self._log_probs.exp().movedim(0, -1)

    def sample(self, noise: Tensor) -> Tensor:
        return (self.logits + noise).argmax(-1)

    def mode(self) -> Tensor:
        return self.logits.argmax(-1)

    def log_prob(self, action: Tensor) -> Tensor:
        return self._log_probs.gather(0, action.unsqueeze(0)).sum((0, -1))

    def entropy(self) -> Tensor:
        return -(self._log_probs.exp() * self._log_probs).sum((0, -1))


class Gaussian:
    """Independent normal numbers. `log_std` broadcasts against `mean`."""

    def __init__(self, mean: Tensor, log_std: Tensor) -> None:
        self.mean = mean
        self.log_std = log_std

    def sample(self, noise: Tensor) -> Tensor:
        return self.mean + self.log_std.exp() * noise

    def mode(self) -> Tensor:
        return self.mean

    def log_prob(self, action: Tensor) -> Tensor:
        deviations = (action - self.mean) * (-self.log_std).exp()
        return -(0.5 * deviations.square() + (self.log_std + _LOG_ROOT_TWO_PI)).sum(-1)

    def entropy(self) -> Tensor:
        return (self.log_std + (0.5 + _LOG_ROOT_TWO_PI)).sum(-1).expand(self.mean.shape[:-1])


class SquashedGaussian:
    """A normal distribution pressed through tanh into a Box with this `centre` and `radius`.

    Actions are in the Box's own units. Densities are those of actions scaled to [-1, 1].
    """

    def __init__(self, normal: Gaussian, centre: Tensor, radius: Tensor) -> None:
        self.normal = normal
        self._centre, self._radius = centre, radius

    def draw(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """A sample scaled to [-1, 1] and its log density, both differentiable."""
        unit = self.normal.sample(noise).tanh()
        surprise = 0.5 * noise.square() + _LOG_ROOT_TWO_PI
        return unit, -(surprise + self.normal.log_std + _log_slope(unit)).sum(-1)

    def squash(self, values: Tensor) -> Tensor:
        """The action for values of the normal distribution."""
        return self._centre + values.tanh() * self._radius

    def sample(self, noise: Tensor) -> Tensor:
        return self.squash(self.normal.sample(noise))

    def mode(self) -> Tensor:
        return self.squash(self.normal.mean)

    def log_prob(self, action: Tensor) -> Tensor:
        unit = (action - self._centre) / self._radius.clamp(min=1e-30)
        unit = unit.clamp(_EPSILON - 1, 1 - _EPSILON)
        return self.normal.log_prob(unit.atanh()) - _log_slope(unit).sum(-1)

    def entropy(self) -> Tensor:
        """An estimate, from one deviation either side of the mean: there is no closed form."""
        ones = torch.ones_like(self.normal.mean)
        return -0.5 * (self.draw(ones)[1] + self.draw(-ones)[1])


def _log_slope(unit: Tensor) -> Tensor:
    """The log of tanh's slope where its value is `unit`."""
    return (1 - unit.square() + _EPSILON).log()
