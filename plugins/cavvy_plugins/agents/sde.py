"""State-dependent exploration (gSDE; Raffin et al., 2021), and SAC's actor for it."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from cavvy.contracts import Context, PolicyInput, Settings, structural
from cavvy.stacked import MLP, Counter, TrainingOnly

_EPSILON = 1e-6


class SDESettings(Settings):
    use_sde: bool = structural(
        False, "Explore with noise that is a function of the state, which moves more smoothly."
    )
    sde_sample_freq: int = structural(
        -1, "Steps between draws of that function. -1 draws once for each round.", ge=-1
    )
    use_sde_at_warmup: bool = structural(
        False, "With use_sde, act with it before learning_starts too, and not at random."
    )
    log_std_init: float = structural(-3.0, "With use_sde, the first log deviation of each weight.")
    use_expln: bool = structural(
        False, "With use_sde, let deviations above 1 grow as a logarithm, so that none explodes."
    )
    clip_mean: float = structural(
        2.0, "With use_sde, the largest mean before the tanh. 0 sets no limit.", ge=0
    )


class StateDependentNoise(nn.Module):
    """The features times a random matrix, which each environment keeps a while.

    A round of collection draws new ones. It has `round_steps`, or for None lasts until `redraw`.
    """

    def __init__(self, context: Context, features: int, round_steps: int | None) -> None:
        super().__init__()
        self._members = context.members
        self._shape = (features, context.spaces.actions.size)
        self._round = round_steps or math.inf
        frequency = context.settings.sde_sample_freq
        self._period = frequency if frequency > 0 else math.inf
        self.calls = Counter(context.members)
        # Only a round of whole episodes can have a checkpoint in its middle.
        self.held: Any = TrainingOnly()
        noise = torch.zeros(len(self._members), 1, context.n_envs, *self._shape)
        self.held.register_buffer("noise", noise, persistent=round_steps is None)

    def redraw(self) -> None:
        self.calls.value = 0

    def forward(self, features: Tensor, log_std: Tensor) -> Tensor:
        envs, noise = features.shape[2], self.held.noise
        if self.calls.value % self._round % self._period == 0 or noise.shape[2] != envs:
            noise = self.held.noise = self._members.normal("sde", 1, envs, *self._shape).clone()
        self.calls.value += 1
        matrices: Tensor = noise * log_std.exp()[:, None, None]
        return (features.unsqueeze(-1) * matrices).sum(-2)


class StateDependentActor(nn.Module):
    """Outputs the features of `body`. An action's mean and its noise are both linear in them."""

    def __init__(self, context: Context, body: Any, round_steps: int | None) -> None:
        super().__init__()
        self._members, self._settings = context.members, context.settings
        self._shape = (body.size, context.spaces.actions.size)
        self.body = body
        self.head = MLP(self._members, self._shape)
        start = torch.full((len(self._members), *self._shape), self._settings.log_std_init)
        self.log_std = nn.Parameter(start)
        self.exploration = StateDependentNoise(context, body.size, round_steps)

    def forward(self, inputs: PolicyInput) -> Any:
        return self.body(inputs)

    def features(self, inputs: PolicyInput) -> Any:
        return self.body(inputs)[0]

    def normal(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """An action's mean and log deviation before the tanh, over all the matrices of noise."""
        mean, limit = self.head(features), self._settings.clip_mean
        variance = _times(features.square(), (2 * self._log_std()).exp())
        return mean.clamp(-limit, limit) if limit else mean, 0.5 * (variance + _EPSILON).log()

    def matrix(self) -> Tensor:
        """Standard noise `[member, feature, action]`. One matrix serves a whole batch."""
        return self._members.normal("policy", *self._shape)

    def offset(self, features: Tensor, matrix: Tensor) -> Tensor:
        """What a matrix adds to the mean."""
        return _times(features, matrix * self._log_std().exp())

    def explore(self, features: Tensor) -> Tensor:
        """What each environment's present matrix adds to the mean."""
        offset: Tensor = self.exploration(features, self._log_std())
        return offset

    def _log_std(self) -> Tensor:
        if not self._settings.use_expln:
            return self.log_std
        return self.log_std.where(self.log_std <= 0, self.log_std.relu().log1p().log1p())


def _times(features: Tensor, matrix: Tensor) -> Tensor:
    return torch.bmm(features.flatten(1, 2), matrix).view(*features.shape[:3], -1)
