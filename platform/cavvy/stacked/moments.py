"""Means and deviations that stay within a member and leave out invalid samples."""

import torch
from torch import Tensor, nn

from cavvy.stacked.members import Members

_EPSILON = 1e-8


def masked_mean(values: Tensor, valid: Tensor) -> Tensor:
    """Each member's mean over its valid samples: `[..., time, batch]` to `[..., 1, 1]`."""
    count = valid.sum((-2, -1), keepdim=True).clamp(min=1)
    return values.where(valid, 0.0).sum((-2, -1), keepdim=True) / count


def weighted_sum(values: Tensor, share: Tensor) -> Tensor:
    """One number for each member, given each sample's `share`, `[member, time, batch]`.

    Axes after those are averaged. So is all of a member's tensor if it has no value a sample.
    """
    if values.shape[:3] != share.shape:
        values = values.reshape(len(values), 1, 1, -1)
    if values.dim() > 3:
        values = values.flatten(3).float().mean(-1)
    return (values * share).sum((1, 2))


def standardize(values: Tensor, valid: Tensor) -> Tensor:
    """Give each member's valid samples mean 0 and deviation 1. A lone sample stays as it is."""
    count = valid.sum((-2, -1), keepdim=True)
    centred = (values - masked_mean(values, valid)).where(valid, 0)
    deviation = (centred.square().sum((-2, -1), keepdim=True) / (count - 1)).sqrt()
    return (centred / (deviation + 1e-8)).where(count > 1, values)


class RunningMoments(nn.Module):
    """The mean and variance of every feature that a member has seen, `[member, 1, 1, feature]`."""

    mean: Tensor
    variance: Tensor
    count: Tensor

    def __init__(self, members: Members, features: int) -> None:
        super().__init__()
        zeros = torch.zeros(len(members), 1, 1, features, dtype=torch.float64)
        self.register_buffer("mean", zeros)
        self.register_buffer("variance", zeros + 1)
        self.register_buffer("count", zeros[..., :1] + 1e-4)

    def update(self, values: Tensor, valid: Tensor) -> None:
        """Take in `[member, time, batch, feature]` by Chan's rule for joining two samples."""
        valid = valid.unsqueeze(-1)
        values = values.double()
        count = valid.sum((1, 2), keepdim=True)
        mean = values.where(valid, 0.0).sum((1, 2), keepdim=True) / count.clamp(min=1)
        squares = (values - mean).where(valid, 0.0).square().sum((1, 2), keepdim=True)
        # The first mean is a guess. Far from the data, it would swamp their variance for ever.
        self.mean.copy_(mean.where((self.count < 1) & (count > 0), self.mean))
        total, shift = self.count + count, mean - self.mean
        earlier = self.variance * self.count + shift.square() * self.count * count / total
        self.variance.copy_((squares + earlier) / total)
        self.mean += shift * count / total
        self.count.copy_(total)

    def assign(self, mean: Tensor, deviation: Tensor, count: float) -> None:
        """Go on from statistics that were gathered elsewhere."""
        self.mean.copy_(mean)
        self.variance.copy_(deviation.square() - _EPSILON)
        self.count.fill_(count)

    @property
    def deviation(self) -> Tensor:
        return (self.variance + _EPSILON).sqrt()
