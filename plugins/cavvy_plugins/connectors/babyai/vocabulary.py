"""Missions as tokens. The words are fixed here, so a token means the same in every run."""

import re
from collections.abc import Iterable

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from cavvy import InputError
from cavvy.contracts import Episode

VERSION = 1
PADDING, UNKNOWN = 0, 1
# A word's token is its place. Saved policies and datasets rely on that: only ever append.
WORDS = (
    *("<padding>", "<unknown>"),
    *("red", "green", "blue", "purple", "yellow", "grey"),
    *("door", "key", "ball", "box", "object"),
    *("go", "to", "pick", "up", "open", "put", "next"),
    *("a", "the", "in", "front", "of", "you", "behind", "on", "your", "left", "right"),
    *("and", ",", "then", "after"),
)
LENGTH = 72
"""The grammar's longest mission: four clauses of 17 tokens, and 4 tokens that join them."""
CAPACITY = 64
"""Room for more words, so that adding one changes no space and no network."""
SPACE = spaces.MultiDiscrete(np.full(LENGTH, CAPACITY), dtype=np.uint8)

_TOKENS = {word: token for token, word in enumerate(WORDS)}
_WORD = re.compile(r"<unknown>|\w+|\S")


def encode(text: str) -> NDArray[np.uint8]:
    """A mission's tokens, padded to `LENGTH`. A word outside the vocabulary becomes `UNKNOWN`."""
    words = _WORD.findall(text.lower())
    if len(words) > LENGTH:
        raise InputError(
            f"The mission '{text[:40]}...' has {len(words)} tokens, and at most {LENGTH} fit."
        )
    tokens = np.full(LENGTH, PADDING, np.uint8)
    tokens[: len(words)] = [_TOKENS.get(word, UNKNOWN) for word in words]
    return tokens


def decode(tokens: Iterable[int]) -> str:
    """The text of a mission's tokens."""
    known = (int(token) if 0 <= token < len(WORDS) else UNKNOWN for token in tokens)
    return " ".join(WORDS[token] for token in known if token != PADDING).replace(" ,", ",")


def mission_of(episode: Episode) -> str | None:
    tokens = (episode.observations or {}).get("mission")
    return decode(tokens[0]) if tokens is not None and tokens.shape[1:] == SPACE.shape else None
