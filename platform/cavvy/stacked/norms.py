"""Normalisation and dropout of features `[member, ..., width]`, within each member."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Literal

import torch
from torch import Tensor, nn

from cavvy.stacked.members import Members

Norm = Literal["layer", "batch"]

_EPSILON = 1e-5
_counted: ContextVar[Tensor | bool] = ContextVar("counted", default=True)


@contextmanager
def batch_statistics(valid: Tensor | bool) -> Iterator[None]:
    """Let batch normalisation count only the `valid` samples, `[member, time, batch]`."""
    token = _counted.set(valid)
    try:
        yield
    finally:
        _counted.reset(token)


def running_statistics() -> AbstractContextManager[None]:
    """Let batch normalisation use its running statistics, and leave them as they are."""
    return batch_statistics(False)


class LayerNorm(nn.Module):
    """As `torch.nn.LayerNorm`, with each member's own scale and shift."""

    def __init__(self, members: Members, width: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(len(members), 1, width))
        self.shift = nn.Parameter(torch.zeros(len(members), 1, width))

    def forward(self, values: Tensor) -> Tensor:
        return self.shift.addcmul(self._standard(values), self.scale).view_as(values)

    def _standard(self, values: Tensor) -> Tensor:
        """With mean 0 and deviation 1, as `[member, sample, width]`."""
        return nn.functional.layer_norm(_rows(values), values.shape[-1:], eps=_EPSILON)


class BatchNorm(LayerNorm):
    """As `torch.nn.BatchNorm1d`, with each member's own statistics.

    Only a pass that trains it, in training mode and with gradients, uses the batch's statistics and
    moves the running ones. So no action or target depends on what else is in its batch.
    """

    momentum, eps = 0.1, _EPSILON
    mean: Tensor
    variance: Tensor

    def __init__(self, members: Members, width: int) -> None:
        super().__init__(members, width)
        self.register_buffer("mean", torch.zeros_like(self.shift))
        self.register_buffer("variance", torch.ones_like(self.shift))

    def _standard(self, values: Tensor) -> Tensor:
        rows, valid = _rows(values), _counted.get()
        if not (self.training and torch.is_grad_enabled()) or valid is False:
            return (rows - self.mean) * (self.variance + self.eps).rsqrt()
        if isinstance(valid, Tensor):
            valid = valid[:, -values.shape[1] :]  # Without the times that only warm a memory up.
        if not isinstance(valid, Tensor) or valid.shape != values.shape[:-1]:
            valid = torch.ones_like(values[..., 0], dtype=torch.bool)
        valid = valid.reshape(len(rows), -1, 1)
        count = valid.sum(1, keepdim=True)
        mean = rows.where(valid, 0.0).sum(1, keepdim=True) / count.clamp(min=1)
        squares = (rows - mean).where(valid, 0.0).square().sum(1, keepdim=True)
        # A lone sample has no spread, so the running statistics stand in for it.
        mean, variance = mean.where(count > 1, self.mean), squares / count.clamp(min=1)
        variance = variance.where(count > 1, self.variance)
        unbiased = (squares / (count - 1).clamp(min=1)).where(count > 1, self.variance)
        centre, variance = self._in_training(mean, variance, unbiased)
        with torch.no_grad():
            self.mean.lerp_(mean, self.momentum)
            self.variance.lerp_(unbiased, self.momentum)
        return (rows - centre) * (variance + self.eps).rsqrt()

    def _in_training(self, mean: Tensor, biased: Tensor, unbiased: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and variance to normalise a batch with, given its own."""
        return mean, biased


class BatchRenorm(BatchNorm):
    """Batch renormalisation (Ioffe, 2017), with sb3-contrib's limits and warm-up.

    After `warm_up` batches, training gives the values that the running statistics would, within
    those limits, while gradients still pass through the batch's statistics.
    """

    most_ratio, most_offset = 3.0, 5.0
    batches: Tensor

    def __init__(
        self, members: Members, width: int, momentum: float, eps: float, warm_up: int
    ) -> None:
        super().__init__(members, width)
        self.momentum, self.eps, self.warm_up = momentum, eps, warm_up
        self.register_buffer("batches", torch.zeros(len(members), 1, 1, dtype=torch.int64))

    def _in_training(self, mean: Tensor, biased: Tensor, unbiased: Tensor) -> tuple[Tensor, Tensor]:
        with torch.no_grad():
            is_warm, running = self.batches > self.warm_up, (self.variance + self.eps).sqrt()
            r = ((unbiased + self.eps).sqrt() / running).clamp(1 / self.most_ratio, self.most_ratio)
            d = ((mean - self.mean) / running).clamp(-self.most_offset, self.most_offset)
            r, d = r.where(is_warm, 1.0), d.where(is_warm, 0.0)
            self.batches += 1
        # A unit that is off for the whole batch has no variance, where a root has no gradient.
        return mean - d * unbiased.clamp(min=1e-30).sqrt() / r, unbiased / r.square()


class Dropout(nn.Module):
    """As `torch.nn.Dropout`, with noise from each member's own stream."""

    def __init__(self, members: Members, rate: float) -> None:
        super().__init__()
        self._members, self.rate = members, rate

    def forward(self, values: Tensor) -> Tensor:
        if not (self.training and self.rate):
            return values
        kept = self._members.uniform("dropout", *values.shape[1:]) >= self.rate
        return values * (kept / (1 - self.rate))


def _rows(values: Tensor) -> Tensor:
    return values.reshape(values.shape[0], -1, values.shape[-1])
