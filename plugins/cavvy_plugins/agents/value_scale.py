"""Value normalisation: a critic that predicts standardised returns."""

import torch
from torch import Tensor, nn

from cavvy.stacked import MLP, Members, RunningMoments

_SMALLEST_DEVIATION = 1e-2


class ValueScale(nn.Module):
    """Converts `[member, time, batch]` by the running moments of each member's returns."""

    def __init__(self, members: Members) -> None:
        super().__init__()
        self.moments = RunningMoments(members, 1)

    def standard(self, returns: Tensor) -> Tensor:
        mean, deviation = self._present()
        return (returns - mean) / deviation

    def true(self, outputs: Tensor) -> Tensor:
        mean, deviation = self._present()
        return outputs * deviation + mean

    @torch.no_grad()
    def update(self, returns: Tensor, valid: Tensor, head: MLP | None = None) -> None:
        """With a `head`, this is PopArt (van Hasselt et al., 2016): the head's last layer is
        rescaled too, so that no value changes.
        """
        old_mean, old_deviation = self._present()
        self.moments.update(returns.unsqueeze(-1), valid)
        if head is not None:
            (matrix, bias), (mean, deviation) = head.layers()[-1], self._present()
            matrix.mul_(old_deviation / deviation)
            bias.copy_(((bias.unsqueeze(-1) * old_deviation + old_mean - mean) / deviation)[..., 0])

    def _present(self) -> tuple[Tensor, Tensor]:
        deviation = self.moments.deviation[..., 0].float().clamp(min=_SMALLEST_DEVIATION)
        return self.moments.mean[..., 0].float(), deviation
