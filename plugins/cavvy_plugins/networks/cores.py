"""Recurrent cores, with the equations and gate order of `torch.nn.GRU` and `torch.nn.LSTM`."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from cavvy.stacked import MLP, Members


class Core(nn.Module):
    """Runs a cell along `[member, time, batch, features]`. Subclasses supply the cell."""

    gates: ClassVar[int]
    vectors: ClassVar[int]
    """How many vectors of `width` numbers make the state. The first is the output."""

    def __init__(self, members: Members, inputs: int, width: int, orthogonal: bool) -> None:
        super().__init__()
        self.width = width
        gains = (1.0,) * (self.gates * width) if orthogonal else None
        self.from_input = MLP(members, [inputs, self.gates * width], gains=gains)
        self.from_state = MLP(members, [width, self.gates * width], gains=gains)

    def forward(self, inputs: Tensor, first: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Each time's output, and what `memory`, `[member, batch, size]`, has become."""
        ((matrix, bias),) = self.from_state.layers()
        matrix, bias = matrix.mT, bias.unsqueeze(1)
        state, outputs = memory.split(self.width, dim=-1), []
        kept = ~first.unsqueeze(-1)
        for given, keep in zip(self.from_input(inputs).unbind(1), kept.unbind(1), strict=True):
            state = tuple(vector.where(keep, 0.0) for vector in state)
            state = self.step(given, torch.baddbmm(bias, state[0], matrix), state)
            outputs.append(state[0])
        return torch.stack(outputs, dim=1), torch.cat(state, dim=-1)

    def step(
        self, given: Tensor, recalled: Tensor, state: tuple[Tensor, ...]
    ) -> tuple[Tensor, ...]:
        """The new state, from what the input and the old output add to each gate."""
        raise NotImplementedError


class GRUCore(Core):
    gates, vectors = 3, 1

    def step(
        self, given: Tensor, recalled: Tensor, state: tuple[Tensor, ...]
    ) -> tuple[Tensor, ...]:
        widths = [2 * self.width, self.width]
        given_gates, given_new = given.split(widths, dim=-1)
        recalled_gates, recalled_new = recalled.split(widths, dim=-1)
        reset, update = (given_gates + recalled_gates).sigmoid().chunk(2, dim=-1)
        new = given_new.addcmul(reset, recalled_new).tanh()
        return (new.lerp(state[0], update),)


class LSTMCore(Core):
    gates, vectors = 4, 2

    def step(
        self, given: Tensor, recalled: Tensor, state: tuple[Tensor, ...]
    ) -> tuple[Tensor, ...]:
        write, forget, new, show = (given + recalled).chunk(4, dim=-1)
        cell = (forget.sigmoid() * state[1]).addcmul(write.sigmoid(), new.tanh())
        return show.sigmoid() * cell.tanh(), cell
