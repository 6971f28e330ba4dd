"""Value normalisation: a critic that predicts standardised returns."""

import torch
from torch import Tensor, nn

from cavvy.stacked import MLP, Members, RunningMoments

_SMALLEST_DEVIATION = 1e-2


class ValueScale(nn.Module):
    """Converts `[member, time, batch]` by the running moments of each member's returns.

    With the critic's `head`, this is PopArt (van Hasselt et al., 2016): as the moments move, its
    last layer is rescaled so that no value changes.
    """

    def __init__(self, members: Members, head: MLP | None = None) -> None:
        super().__init__()
        self._heads = [] if head is None else [head]  # A list keeps its weights out of the state.
        self.moments = RunningMoments(members, 1)

    def standard(self, returns: Tensor) -> Tensor:
        mean, deviation = self._present()
        return (returns - mean) / deviation

    def true(self, outputs: Tensor) -> Tensor:
        mean, deviation = self._present()
        return outputs * deviation + mean

    @torch.no_grad()
    def update(
        self, output: Tensor, advantage: Tensor, returns: Tensor, valid: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Take in true returns, and give all three in the critic's new units."""
        (old_mean, old_deviation), value = self._present(), self.true(output)
        self.moments.update(returns.unsqueeze(-1), valid)
        for head in self._heads:
            (matrix, bias), (mean, deviation) = head.layers()[-1], self._present()
            matrix.mul_(old_deviation / deviation)
            bias.copy_(((bias.unsqueeze(-1) * old_deviation + old_mean - mean) / deviation)[..., 0])
            output = self.standard(value)
        target = self.standard(returns)
        return output, target - self.standard(returns - advantage), target

    def _present(self) -> tuple[Tensor, Tensor]:
        deviation = self.moments.deviation[..., 0].float().clamp(min=_SMALLEST_DEVIATION)
        return self.moments.mean[..., 0].float(), deviation
