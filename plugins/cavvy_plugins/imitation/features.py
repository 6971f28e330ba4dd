"""The features that apprenticeship learning takes the reward to be linear in.

Whatever they need to know of the states comes from the demonstrations, without noise, so the
driver and every cohort build the same ones.
"""

import inspect
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cavvy import InputError, RunError
from cavvy.contracts import Demonstrations, Steps
from cavvy.references.objects import load_object
from cavvy.spaces import Spaces

NAMES = ("sigmoid", "standardised", "rbf", "one-hot")
_MOST_CELLS = 10_000
_MOST_CANDIDATES = 20_000


class Features:
    """Maps raw steps `[member, time, batch]` to `[member, time, batch, feature]`."""

    names: list[str]

    def __init__(self, settings: Any, spaces: Spaces, shown: Demonstrations) -> None:
        self.settings, self.spaces = settings, spaces
        self.states = self.flat(shown.steps)[0, :, 0]
        self.inputs = [f"x{number}" for number in range(self.states.shape[1])]
        self.prepare(shown)

    def prepare(self, shown: Demonstrations) -> None:
        raise NotImplementedError

    def __call__(self, steps: Steps) -> Tensor:
        raise NotImplementedError

    def flat(self, steps: Steps) -> Tensor:
        observations = self.spaces.observations
        return observations.flatten(observations.encode(steps.observation, whole=True))


class Sigmoid(Features):
    def prepare(self, shown: Demonstrations) -> None:
        self.names = [f"sigmoid({name})" for name in self.inputs]

    def __call__(self, steps: Steps) -> Tensor:
        return self.flat(steps).float().sigmoid()


class Standardised(Features):
    """A constant comes first. Without it, nothing would tell a short episode from a long one."""

    def prepare(self, shown: Demonstrations) -> None:
        deviation = self.states.std(0, correction=0)
        self._scale = torch.stack([self.states.mean(0), deviation.where(deviation > 1e-6, 1.0)])
        self.names = ["constant", *self.inputs]

    def __call__(self, steps: Steps) -> Tensor:
        return torch.nn.functional.pad(self.standard(self.flat(steps)), (1, 0), value=1.0)

    def standard(self, states: Tensor) -> Tensor:
        scale = self._scale.to(states.device)
        return ((states - scale[0]) / scale[1]).float()


class RadialBasis(Standardised):
    """A constant, and bumps around demonstrated states that lie as far apart as they can."""

    def prepare(self, shown: Demonstrations) -> None:
        super().prepare(shown)
        states = self.standard(self.states[:: -(-len(self.states) // _MOST_CANDIDATES)])
        chosen, gaps = [0], (states - states[0]).norm(dim=1)
        while len(chosen) < self.settings.centres and gaps.max() > 0:
            chosen.append(int(gaps.argmax()))
            gaps = gaps.minimum((states - states[chosen[-1]]).norm(dim=1))
        self._centres = states[chosen]
        apart = torch.cdist(self._centres, self._centres).fill_diagonal_(torch.inf).amin(1)
        self._width = self.settings.width * (float(apart.mean()) if len(chosen) > 1 else 1.0)
        self.names = ["constant", *(f"rbf{number}" for number in range(len(chosen)))]

    def __call__(self, steps: Steps) -> Tensor:
        states = self.standard(self.flat(steps))
        centres = self._centres.to(states.device)
        squares = states.square().sum(-1, keepdim=True) - 2 * states @ centres.T
        squares = (squares + centres.square().sum(-1)).clamp(min=0)
        return torch.nn.functional.pad((-0.5 * squares / self._width**2).exp(), (1, 0), value=1.0)


class OneHot(Features):
    """A feature for each state. Measurements are cut into bins over the demonstrated range."""

    def prepare(self, shown: Demonstrations) -> None:
        axes: list[Tensor] = []
        for leaf in self.spaces.observations.leaves:
            space: Any = leaf.space
            values = shown.steps.observation[leaf.key].reshape(len(shown), -1).double()
            if hasattr(space, "low"):
                low, count = values.amin(0), torch.full_like(values[0], self.settings.bins)
                span = (values.amax(0) - low).clamp(min=1e-6)
            else:
                sizes = getattr(space, "nvec", space.n if hasattr(space, "start") else 2)
                low = torch.tensor(np.ravel(getattr(space, "start", 0))).expand_as(values[0])
                span = count = torch.tensor(np.ravel(sizes)).expand_as(values[0])
                low = low - 0.5
            axes.append(torch.stack([low.double(), span.double(), count.double()]))
        self._grid = torch.cat(axes, dim=1)
        cells = math.prod(int(count) for count in self._grid[2])
        if cells > _MOST_CELLS:
            raise InputError(
                f"One-hot features would number more than {_MOST_CELLS:,} here. Choose rbf, or "
                "fewer bins.",
                "settings.features",
            )
        self.names = [f"state{number}" for number in range(cells)]

    def __call__(self, steps: Steps) -> Tensor:
        leaves = [steps.observation[leaf.key] for leaf in self.spaces.observations.leaves]
        values = torch.cat([leaf.reshape(*steps.first.shape, -1).double() for leaf in leaves], -1)
        low, span, count = self._grid.to(values.device)
        bins = ((values - low) / span * count).floor().clamp(min=0).minimum(count - 1)
        cell = (bins * (count.cumprod(0) / count)).sum(-1).long()
        return torch.nn.functional.one_hot(cell, len(self.names)).float()


class Own(Features):
    """A user's function of the observation, or of the observation and the action."""

    def prepare(self, shown: Demonstrations) -> None:
        self._function = load_object(self.settings.features)
        self._name = getattr(self._function, "__name__", "function")
        others = list(inspect.signature(self._function).parameters.values())[1:2]
        self._takes_action = any(p.default is p.empty or p.name == "action" for p in others)
        self._has_actions = shown.has_actions
        try:
            first = next(self._each(shown.steps))[1]
        except Exception as error:
            advice = "" if shown.has_actions else " These demonstrations have no actions."
            message = f"The features {self._name} failed: {error}.{advice}"
            raise InputError(message, "settings.features") from error
        self.names = [f"feature{number}" for number in range(len(first))]

    def __call__(self, steps: Steps) -> Tensor:
        features = np.zeros((*steps.valid.shape, len(self.names)), np.float32)
        for at, own in self._each(steps):
            if own.shape != features.shape[-1:] or not np.isfinite(own).all():
                message = f"{self._name} should return {len(self.names)} finite numbers, not {own}."
                raise RunError(message)
            features[at] = own
        return torch.from_numpy(features).to(steps.valid.device)

    def _each(self, steps: Steps) -> Any:
        raw = {key: leaf.cpu().numpy() for key, leaf in steps.observation.items()}
        valid = steps.valid.cpu().numpy()
        actions = self.spaces.actions.to_env(steps.action.cpu().numpy()[valid])
        for at, action in zip(map(tuple, np.argwhere(valid).tolist()), actions, strict=True):
            given = [
                self.spaces.observations.unpack(raw, at),
                action if self._has_actions else None,
            ]
            answer = self._function(*given[: 1 + self._takes_action])
            if np.asarray(answer).dtype == object:
                raise TypeError(f"it returned {answer!r}, and not numbers")
            yield at, np.asarray(answer, np.float32).ravel()


def make_features(settings: Any, spaces: Spaces, shown: Demonstrations) -> Features:
    kinds = dict(zip(NAMES, (Sigmoid, Standardised, RadialBasis, OneHot), strict=True))
    return kinds.get(settings.features, Own)(settings, spaces, shown)
