"""Quantile regression (Dabney et al., 2018), by which a critic learns the return's distribution."""

import torch
from torch import Tensor


def quantile_huber_loss(quantiles: Tensor, samples: Tensor) -> Tensor:
    """The loss of each of `quantiles[..., n]`, as a mean over the target's `samples[..., m]`.

    Quantile i stands for the fraction (i + 1/2) / n of the distribution.
    """
    n = quantiles.shape[-1]
    fraction = ((torch.arange(n, device=quantiles.device) + 0.5) / n).unsqueeze(-1)
    error = samples.unsqueeze(-2) - quantiles.unsqueeze(-1)
    # With its slope held fixed, this has the Huber loss's value and its gradient.
    slope = error.detach().clamp(-1, 1)
    huber = slope * (error - slope / 2)
    return (torch.where(slope < 0, 1 - fraction, fraction) * huber).mean(-1)
