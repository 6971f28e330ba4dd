"""Networks map a policy's input to numbers. The agent says how many it needs."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from cavvy.contracts.component import Component, Context, Outputs
from cavvy.contracts.records.steps import PolicyInput


class Network(Component):
    """A network on the member axis. An ordinary `torch.nn.Module` can be used in its place."""

    size: int
    """The width of the output. The constructor sets it."""
    memory_size: int = 0
    memory_start: int = 0
    """Where this network's share of the input's memory begins. The engine sets it."""

    def __init__(self, context: Context, outputs: Outputs) -> None:
        super().__init__(context)

    def forward(
        self, inputs: PolicyInput, extra: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """The output `[member, time, batch, size]`, and the memory after the last time.

        That memory is `[member, 1, batch, memory_size]`, or None if the network has none.
        """
        raise NotImplementedError

    @classmethod
    def side_by_side(cls, twins: Sequence[Self], inputs: PolicyInput, extra: Tensor) -> Tensor:
        """The outputs of like networks, such as twin critics, joined along the last axis.

        Override it where one pass can give them all.
        """
        return torch.cat([own(inputs, extra)[0] for own in twins], dim=-1)

    def features(self, inputs: PolicyInput) -> Tensor | None:
        """The last hidden layer, `[member, time, batch, width]`, for recordings."""
        return None

    def recall(self, inputs: PolicyInput) -> Tensor:
        """This network's memory before the first time, `[member, batch, memory_size]`."""
        assert inputs.memory is not None
        return inputs.memory[:, 0, :, self.memory_start : self.memory_start + self.memory_size]
