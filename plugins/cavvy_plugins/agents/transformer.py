"""Attention among an environment's agents, over `[member, time, environment, agent, width]`."""

import torch
from torch import Tensor, nn

from cavvy.stacked import MLP, Members


class Norm(nn.Module):
    """Layer normalisation with each member's own scale and shift."""

    def __init__(self, members: Members, width: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(len(members), 1, 1, 1, width))
        self.shift = nn.Parameter(torch.zeros(len(members), 1, 1, 1, width))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.shift.addcmul(nn.functional.layer_norm(tokens, tokens.shape[-1:]), self.scale)


class Attention(nn.Module):
    """Adds to each token what it finds in the others, and normalises the sum."""

    def __init__(self, members: Members, width: int, heads: int) -> None:
        super().__init__()
        self._heads = heads
        self.query = MLP(members, [width, width])
        self.key_and_value = MLP(members, [width, 2 * width])
        self.output = MLP(members, [width, width])
        self.norm = Norm(members, width)

    def forward(self, tokens: Tensor, others: Tensor, visible: Tensor) -> Tensor:
        """`visible[..., i, j]` lets token i read other j. Every token must see at least one."""
        query, key, value = (
            own.unflatten(-1, (self._heads, -1)).transpose(-2, -3)
            for own in (self.query(tokens), *self.key_and_value(others).chunk(2, dim=-1))
        )
        scores = query @ key.mT * query.shape[-1] ** -0.5
        weights = scores.where(visible.unsqueeze(-3), -torch.inf).softmax(-1)
        found = (weights @ value).transpose(-2, -3).flatten(-2)
        return self.norm(tokens + self.output(found))  # type: ignore[no-any-return]


class Block(nn.Module):
    """Self-attention and a perceptron. A decoder's block lets its queries read in between."""

    def __init__(self, members: Members, width: int, heads: int, decodes: bool = False) -> None:
        super().__init__()
        self.attention = Attention(members, width, heads)
        self.reading = Attention(members, width, heads) if decodes else None
        self.perceptron = MLP(members, [width, width, width])
        self.norm = Norm(members, width)

    def forward(self, tokens: Tensor, visible: Tensor, queries: Tensor | None = None) -> Tensor:
        tokens = self.attention(tokens, tokens, visible)
        if self.reading is not None:
            tokens = self.reading(queries, tokens, visible)
        return self.norm(tokens + self.perceptron(tokens))  # type: ignore[no-any-return]
