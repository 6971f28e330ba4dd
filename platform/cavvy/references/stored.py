"""References to what a workspace holds: `run:NAME/best@STEP`, `stage:NAME`, `dataset:NAME`."""

import re
from dataclasses import dataclass
from typing import Self

from cavvy.errors import InputError
from cavvy.inputs.names import composed

RUN_REFERENCE = r"([^/@]+)(?:/(best|[0-9]{1,9}))?(?:@(best|last|mixture|[0-9][0-9_]{0,24}))?"
"""What follows `run:`: a name, a member, and a step."""
STORED = re.compile(r"(run|stage|dataset):([^/@]*)(.*)", re.ASCII | re.IGNORECASE | re.DOTALL)


def spelled_reference(text: str) -> str:
    """With the words that are Cavvy's own in lower case, and the name as names are stored."""
    found = STORED.fullmatch(text)
    return f"{found[1].lower()}:{composed(found[2])}{found[3].lower()}" if found else text


@dataclass(frozen=True)
class PolicyReference:
    run: str
    member: int | str | None = None
    """An index, `best`, or None for all."""
    when: int | str = "last"
    """A step, `best`, `last` or `mixture`."""

    @classmethod
    def parse(cls, text: str) -> Self:
        prefix, _, rest = spelled_reference(text).partition(":")
        parts = re.fullmatch(RUN_REFERENCE, rest)
        if prefix != "run" or parts is None:
            raise InputError(f"'{text}' should look like run:NAME[/MEMBER|/best][@STEP|@best].")
        return cls(parts[1], parts[2] and _number(parts[2]), _number(parts[3] or "last"))


def _number(word: str) -> int | str:
    return word if word.isalpha() else int(word.replace("_", ""))
