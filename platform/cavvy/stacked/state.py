"""Learner state: what the engine saves, copies and drops without knowing the algorithm."""

import copy
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn

from cavvy.stacked.kernels.updates import fused_blend
from cavvy.stacked.members import Members
from cavvy.stacked.trees import spread

State = dict[str, Tensor]
"""Named tensors, each with members first."""

Network = TypeVar("Network", bound=nn.Module)


class TrainingOnly(nn.Module):
    """State that resuming needs and acting does not, so policy snapshots leave it out."""


class Stateful(nn.Module):
    """A module whose parameters and buffers all have members first."""

    def state(self) -> State:
        """Everything needed to go on. The tensors may be the live ones: clone before changing."""
        return dict(self.state_dict())

    def restore(self, state: State) -> None:
        """Take over `state`, which may be on another device."""
        self.load_state_dict(state)

    def weights(self) -> State:
        """The part of `state()` that a policy snapshot keeps."""
        skipped = tuple(
            f"{name}." for name, module in self.named_modules() if isinstance(module, TrainingOnly)
        )
        return {key: value for key, value in self.state().items() if not key.startswith(skipped)}

    def load_weights(self, weights: State) -> None:
        """Take over a policy snapshot, and bring target networks level with it."""
        self.restore(self.state() | weights)
        for module in self.modules():
            if isinstance(module, TargetNetwork):
                module.update()


class Counter(TrainingOnly):
    """An integer that all members share, such as a count of updates. Reading it never waits."""

    def __init__(self, members: Members) -> None:
        super().__init__()
        self.value = 0
        self._size = len(members)

    def get_extra_state(self) -> Tensor:
        return torch.full((self._size,), self.value)

    def set_extra_state(self, state: Any) -> None:
        self.value = int(state[0])


class TargetNetwork(TrainingOnly, Generic[Network]):
    """A lagging copy of a network. Call it as you would call the network."""

    def __init__(self, online: Network) -> None:
        super().__init__()
        self.network = copy.deepcopy(online).requires_grad_(False).eval()
        self._online = [online]  # In a list, so that its tensors are not saved a second time.

    def train(self, mode: bool = True) -> "TargetNetwork[Network]":
        return self

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.network(*args, **kwargs)

    @torch.no_grad()
    def update(self, tau: Tensor | None = None) -> None:
        """Move each member a fraction `tau` of the way to the online network, or all the way."""
        online = self._online[0]
        for target, source in zip(self.network.parameters(), online.parameters(), strict=True):
            if tau is None:
                target.copy_(source)
            elif not fused_blend(target, source, tau):
                target.lerp_(source, spread(tau, target))
        for statistic, current in zip(self.network.buffers(), online.buffers(), strict=True):
            statistic.copy_(current)
