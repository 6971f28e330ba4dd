"""Where each number of a model's input lies in the observation as Cavvy stacks and encodes it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from torch import Tensor

from cavvy import InputError
from cavvy.contracts import Moments
from cavvy.spaces import Leaf, Spaces
from cavvy_plugins.connectors.zoo.files.saved import Normalizer, SavedModel
from cavvy_plugins.connectors.zoo.inputs import Layout, find_layouts, misfit

_BRIGHTEST = 255


@dataclass(frozen=True)
class Part:
    """One leaf of the observation."""

    leaf: Leaf
    """As the learner gets it, which is stacked."""
    layout: Layout
    places: Tensor
    """For each of the encoded leaf's numbers, its index in the model's flattened input."""
    scale: float
    """What the model took in, divided by what the learner does."""

    def channels(self) -> Tensor:
        """For a picture, the model's channel behind each of the learner's."""
        shape, planes = self.layout.stages[-1], self.places.flatten(1)
        first, area = planes[:, :1], planes.shape[1]
        if self.places.shape != shape or not torch.equal(planes, first + torch.arange(area)):
            raise InputError(
                f"It takes '{self.leaf.key}' as a picture of shape {shape}, where Cavvy sees one "
                f"of shape {self.leaf.encoded_shape}."
            )
        return first[:, 0] // area

    def unstacked(self, values: Any) -> Any:
        """A normaliser's statistics, from any of the layout's stages, in the leaf's raw shape."""
        stage = self.layout.stages.index(values.shape)
        if stage == 0:
            return np.broadcast_to(values, self.leaf.shape).copy()
        raw = np.empty(math.prod(self.leaf.shape))
        raw[_numbered(self.layout)[stage].flatten()] = values.ravel()
        return raw.reshape(self.leaf.shape)


class Wiring:
    """The parts of an environment's observation, in the learner's order."""

    def __init__(
        self, saved: SavedModel, normalizer: Normalizer, stack: int | None, given: Spaces
    ) -> None:
        trained = Spaces(saved.observation_space, saved.action_space)
        normalized = {key: mean.shape for key, (mean, _) in normalizer.moments.items()}
        if reason := misfit(trained, given, stack, normalized):
            raise InputError(f"It does not fit the environment: {reason}.")
        layouts = find_layouts(trained, given, stack, normalized) or {}
        self.frames, *others = {layout.frames for layout in layouts.values()}
        if others:
            raise InputError("It stacks different numbers of frames for its observation's keys.")
        scales_pixels = saved.arguments.get("normalize_images", True)
        pairs = zip(given.observations.leaves, trained.observations.leaves, strict=True)
        self.parts = {
            leaf.key: _part(leaf, layouts[leaf.key], scales_pixels and _is_image(theirs.space))
            for leaf, theirs in pairs
        }
        self.their_keys = list(getattr(saved.observation_space, "spaces", self.parts))
        self._normalizer = normalizer
        for key in normalized:
            if not self.parts[key].leaf.is_measurement:
                raise InputError(
                    f"Its VecNormalize standardises the pixels of '{key}', and Cavvy's never does."
                )

    def settings(self) -> dict[str, Any]:
        moments = self._normalizer.moments
        settings: dict[str, Any] = {"frame_stack": self.frames}
        settings["normalize_observations"] = bool(moments)
        if moments:
            possible = [key for key, part in self.parts.items() if part.leaf.is_measurement]
            settings["norm_obs_keys"] = None if len(moments) == len(possible) else sorted(moments)
            settings["clip_obs"] = self._normalizer.clip
        if self.frames > 1:
            # The stack began with zeros. Where it lay above the normaliser, those stood for means.
            means = {
                key: mean.ravel().tolist()
                for key, (mean, _) in moments.items()
                if mean.shape == self.parts[key].layout.shape
            }
            settings["frame_padding"] = means or 0.0
        return settings

    def moments(self) -> dict[str, Moments]:
        return {
            key: Moments(
                self.parts[key].unstacked(mean),
                self.parts[key].unstacked(deviation),
                self._normalizer.counts[key],
            )
            for key, (mean, deviation) in self._normalizer.moments.items()
        }

    def rounds_padding(self) -> bool:
        """Whether a mean has to fill a stack of integers."""
        padding = self.settings().get("frame_padding")
        keys = padding if isinstance(padding, dict) else ()
        return any(self.parts[key].leaf.dtype.kind != "f" for key in keys)


def _part(leaf: Leaf, layout: Layout, is_scaled: bool) -> Part:
    if not isinstance(leaf.space, spaces.Box | spaces.MultiBinary):
        width = spaces.flatdim(leaf.space)
        if len(leaf.shape) == 3 or leaf.encoded_shape != (width,):
            raise InputError(
                f"Cavvy encodes '{leaf.key}', {leaf.brief()}, in another way than the model did."
            )
        return Part(leaf, layout, torch.arange(width), 1.0)
    if layout.frames > 1:
        leaf = Leaf(leaf.path, batch_space(leaf.space, layout.frames))
    # Numbering the entries and sending them both ways shows where each one ends up.
    raw, _, theirs = _numbered(layout)
    divisor = _BRIGHTEST if leaf.is_pixels else 1
    ours = (leaf.encode(raw.view(1, *leaf.shape).double(), whole=True)[0] * divisor).round().long()
    places = theirs.flatten().argsort()[ours]
    return Part(leaf, layout, places, divisor / (_BRIGHTEST if is_scaled else 1))


def _numbered(layout: Layout) -> tuple[Tensor, Tensor, Tensor]:
    """An index for each entry of some frames: as they come, stacked, and as the model took them."""
    raw = torch.arange(layout.frames * math.prod(layout.shape)).view(layout.frames, *layout.shape)
    stack = torch.cat(raw.unbind(), dim=layout.axis) if layout.frames > 1 else raw[0]
    return raw, stack, stack.permute(2, 0, 1) if layout.transposed else stack


def _is_image(space: Any) -> bool:
    """What Stable-Baselines3 divides by 255."""
    is_bytes = isinstance(space, spaces.Box) and space.dtype == np.uint8 and len(space.shape) == 3
    return is_bytes and bool((space.low == 0).all() and (space.high == _BRIGHTEST).all())
