"""Actions as tensors `[..., size]`: floats in a Box's own units, or else indices from zero."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from numpy.typing import NDArray
from torch import Tensor

from cavvy.errors import InputError
from cavvy.spaces.distributions import Categorical, Gaussian, SquashedGaussian
from cavvy.stacked import Members

_NO_BOUND = 1e30


class Actions:
    """An action space, flattened to `size` numbers.

    A discrete space has `choices[i]` options for number `i`. Its mask is a boolean vector with an
    entry for each option of each number in turn. `logits` is how many outputs a policy needs,
    and `features` how many inputs a network needs to read an action.
    """

    def __init__(self, space: Space[Any]) -> None:
        self.space = space
        self.choices: tuple[int, ...] = ()
        self._start: Any = 0
        if isinstance(space, spaces.Discrete):
            self.choices, self._start = (int(space.n),), int(space.start)
        elif isinstance(space, spaces.MultiDiscrete):
            self.choices, self._start = tuple(space.nvec.ravel().tolist()), space.start.ravel()
        elif isinstance(space, spaces.MultiBinary):
            self.choices = (2,) * int(np.prod(space.shape))
        elif not isinstance(space, spaces.Box):
            raise InputError(
                f"Cavvy cannot act in a {type(space).__name__} space. Use a wrapper to turn the "
                "actions into Box, Discrete, MultiDiscrete or MultiBinary.",
                "env",
            )
        self.is_continuous = isinstance(space, spaces.Box)
        self.is_bounded = not isinstance(space, spaces.Box) or bool(
            (np.abs([space.low, space.high]) < _NO_BOUND).all()
        )
        self.size = int(np.prod(space.shape or ()))
        self.dtype = torch.float32 if self.is_continuous else torch.int64
        one_each = self.is_continuous or isinstance(space, spaces.MultiBinary)
        self.logits = self.size if one_each else sum(self.choices)
        self.features = sum(self.choices) or self.size
        self._tables: dict[torch.device, tuple[Tensor, Tensor]] = {}
        self._scales: dict[torch.device, tuple[Tensor, Tensor]] = {}

    @cached_property
    def scale(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """Each number's centre and radius in a Box. Without two bounds, the radius is 1 and the
        centre as near to 0 as it may be."""
        assert isinstance(self.space, spaces.Box)
        low, high = np.array([self.space.low.ravel(), self.space.high.ravel()], float)
        has_range = (np.abs([low, high]) < _NO_BOUND).all(0) & (low < high)
        nearest = np.clip(0.0, low, high)
        low, high = np.where(has_range, low, nearest - 1), np.where(has_range, high, nearest + 1)
        return (high + low) / 2, (high - low) / 2

    def gaussian(self, mean: Tensor, log_std: Tensor) -> Gaussian:
        """The distribution over a Box for a mean and deviation in which its bounds are -1 and 1."""
        if self._is_unit:
            return Gaussian(mean, log_std)
        centre, radius = self.scale_on(mean.device)
        return Gaussian(torch.addcmul(centre, mean, radius), log_std + radius.log())

    def squashed(self, mean: Tensor, log_std: Tensor) -> SquashedGaussian:
        """The distribution over a bounded Box for a mean and deviation before a tanh."""
        return SquashedGaussian(Gaussian(mean, log_std), *self._table(mean.device))

    def scale_on(self, device: torch.device) -> tuple[Tensor, Tensor]:
        if device not in self._scales:
            centre, radius = (torch.tensor(own, device=device).float() for own in self.scale)
            self._scales[device] = centre, radius
        return self._scales[device]

    @cached_property
    def _is_unit(self) -> bool:
        return bool((self.scale[0] == 0).all() and (self.scale[1] == 1).all())

    def to_env(self, actions: NDArray[Any]) -> Any:
        """`[count, size]` as a sequence of actions for `env.step`, clipped to a Box's bounds."""
        space = self.space
        if isinstance(space, spaces.Discrete):
            return (actions[:, 0] + self._start).tolist()
        shape = (len(actions), *(space.shape or ()))
        if not isinstance(space, spaces.Box):
            return (actions + self._start).astype(space.dtype).reshape(shape)
        if np.dtype(space.dtype).kind != "f":
            actions = actions.round()
        return actions.reshape(shape).clip(space.low, space.high).astype(space.dtype)

    def from_env(self, actions: Any) -> NDArray[Any]:
        """The inverse of `to_env`. Raises ValueError for an action that the space lacks."""
        flat = np.asarray(actions).reshape(len(actions), self.size)
        if self.is_continuous:
            return flat.astype(np.float32)
        indices = (flat - self._start).astype(np.int64)
        wrong = (indices != flat - self._start) | (indices < 0) | (indices >= self.choices)
        if wrong.any():
            raise ValueError(f"{actions[wrong.any(1).argmax()]} is not an action in {self.space}")
        return np.asarray(indices)

    def checked(self, action: Any, mask: NDArray[Any] | None = None) -> NDArray[Any]:
        """One action from a user's code, as `[size]`. Raises ValueError unless it is legal."""
        space = self.space
        try:
            with np.errstate(invalid="ignore"):
                flat: NDArray[Any] = self.from_env([np.asarray(action, dtype=float)])[0]
            if isinstance(space, spaces.Box):
                low, high = np.array([space.low.ravel(), space.high.ravel()], np.float32)
                if not ((low <= flat) & (flat <= high) & np.isfinite(flat)).all():
                    raise ValueError
        except (TypeError, ValueError):
            raise ValueError(f"{action!r} is not an action in {space}") from None
        if mask is not None and not mask[np.cumsum(self.choices) - self.choices + flat].all():
            raise ValueError(f"the action mask forbids {action!r}")
        return flat

    def from_unit(self, unit: Tensor) -> Tensor:
        """Map [-1, 1] onto a bounded Box."""
        centre, radius = self._table(unit.device)
        return centre + unit * radius

    def to_unit(self, action: Tensor) -> Tensor:
        """Map a bounded Box onto [-1, 1]."""
        centre, radius = self._table(action.device)
        return (action - centre) / radius.clamp(min=1e-30)

    def encode(self, action: Tensor) -> Tensor:
        """`[..., size]` to `[..., features]`: each choice one-hot, or a bounded Box in [-1, 1].

        A number outside its bounds counts as the bound, which is what the environment receives.
        """
        if self.is_continuous:
            return self.to_unit(action).clamp(-1, 1) if self.is_bounded else action
        each = zip(action.split(1, dim=-1), self.choices, strict=True)
        parts = [own == torch.arange(count, device=own.device) for own, count in each]
        return torch.cat(parts, dim=-1).float()

    def categorical(self, logits: Tensor, mask: Tensor | None = None) -> Categorical:
        """The distribution over a discrete space that a network's `[..., logits]` stand for."""
        if isinstance(self.space, spaces.MultiBinary):
            logits = torch.stack([torch.zeros_like(logits), logits], dim=-1).flatten(-2)
        if self.size == 1:
            return Categorical(logits.unsqueeze(-2), None if mask is None else mask.unsqueeze(-2))
        if len(set(self.choices)) == 1:
            legal = None if mask is None else mask.unflatten(-1, (self.size, -1))
            return Categorical(logits.unflatten(-1, (self.size, -1)), legal)
        index, exists = self._table(logits.device)
        return Categorical(
            logits[..., index], exists if mask is None else mask[..., index] & exists
        )

    def noise(self, members: Members, purpose: str, *batch: int) -> Tensor:
        """What a distribution over these actions needs for `[member, *batch]` samples."""
        if self.is_continuous:
            return members.normal(purpose, *batch, self.size)
        return members.gumbel(purpose, *batch, self.size, max(self.choices))

    def random(
        self, members: Members, purpose: str, *batch: int, mask: Tensor | None = None
    ) -> Tensor:
        """Uniformly random legal actions, or standard normal ones in a Box without bounds."""
        if self.is_continuous and self.is_bounded:
            return self.from_unit(members.uniform(purpose, *batch, self.size) * 2 - 1)
        noise = self.noise(members, purpose, *batch)
        if self.is_continuous:
            return noise
        if mask is None and self.size == 1:
            return noise.argmax(-1)
        logits = noise.new_zeros(len(members), *batch, self.logits)
        return self.categorical(logits, mask).sample(noise)

    def _table(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """A Box's centre and radius, or where each option's logit is and whether it exists."""
        if device not in self._tables:
            if isinstance(self.space, spaces.Box):
                low, high = np.array([self.space.low.ravel(), self.space.high.ravel()], float)
                pair = [(x / 2).astype(np.float32) for x in (high + low, high - low)]
            else:
                counts, option = np.array(self.choices)[:, None], np.arange(max(self.choices))
                offsets = counts.cumsum(axis=0) - counts
                pair = [offsets + option.clip(max=counts - 1), option < counts]
            first, second = (torch.as_tensor(array, device=device) for array in pair)
            self._tables[device] = (first, second)
        return self._tables[device]
