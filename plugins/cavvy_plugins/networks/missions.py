"""A mission's words as one vector."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cavvy.stacked import Members
from cavvy_plugins.connectors.babyai.vocabulary import CAPACITY, LENGTH, PADDING

DIGITS = (CAPACITY - 1).bit_length()
_WORD = 32
_WINDOW = 5


class MissionEncoder(nn.Module):
    """Encoded missions `[member, sample, features]` to `[member, sample, width]`.

    Each word is read with its place and two neighbours on either side, which tells "put the red
    ball next" from "next to the red ball". The readings are then summed and standardised.
    """

    def __init__(self, members: Members, width: int) -> None:
        super().__init__()
        own = [
            (
                torch.randn(CAPACITY, _WORD),
                0.1 * torch.randn(LENGTH, _WORD),
                nn.init.orthogonal_(torch.empty(_WINDOW * _WORD, width)),
            )
            for _ in members.each("weights")
        ]
        self.words, self.places, self.reader = (
            nn.Parameter(torch.stack(rows)) for rows in zip(*own, strict=True)
        )

    def forward(self, missions: Tensor) -> Tensor:
        latest = missions.detach()[..., -LENGTH * DIGITS :]  # Of stacked frames.
        digits = latest.unflatten(-1, (LENGTH, DIGITS))
        worth = 2.0 ** torch.arange(DIGITS, device=missions.device)
        tokens = (digits @ worth).nan_to_num(PADDING).long()
        # Member by member, so that no shape, and thus no rounding, depends on another's missions.
        weights = zip(self.words.unbind(), self.places.unbind(), self.reader.unbind(), strict=True)
        is_traced = torch.compiler.is_compiling() or torch.onnx.is_in_onnx_export()
        read = _read_distinct if tokens.is_cpu and not is_traced else _read
        return torch.stack([read(own, *rest) for own, rest in zip(tokens, weights, strict=True)])


def _read(tokens: Tensor, words: Tensor, places: Tensor, reader: Tensor) -> Tensor:
    length, is_word = tokens.shape[1], (tokens != PADDING).unsqueeze(-1)
    embedded = (functional.embedding(tokens, words) + places[:length]) * is_word
    padded = functional.pad(embedded, (0, 0, _WINDOW // 2, _WINDOW // 2))
    windows = torch.cat([padded[:, start : start + length] for start in range(_WINDOW)], dim=-1)
    total = ((windows @ reader).relu() * is_word).sum(1)
    return functional.layer_norm(total, total.shape[-1:])


def _read_distinct(tokens: Tensor, *weights: Tensor) -> Tensor:
    """As `_read`, but each mission once and without the padding that all of them share."""
    given = tokens.numpy().astype(np.uint8)
    length = int(np.flatnonzero((given != PADDING).any(0)).max(initial=0)) + 1
    rows = np.ascontiguousarray(given[:, :length]).view(f"V{length}").ravel()
    _, firsts, which = np.unique(rows, return_index=True, return_inverse=True)
    distinct = _read(torch.from_numpy(given[firsts, :length]).long(), *weights)
    return functional.embedding(torch.from_numpy(which), distinct)
