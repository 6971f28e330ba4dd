"""What feedback is about: a dataset, or an episode, a segment or a state in it."""

import re
from dataclasses import dataclass, field
from typing import Literal, Self

from cavvy.errors import InputError
from cavvy.inputs.names import composed

Granularity = Literal["state", "segment", "episode", "whole"]
Provenance = Literal["offline", "online", "generated"]
_FORM = re.compile(r"([^/@]+)(?:/(\d{1,9})(?:@(\d{1,9})(?::(\d{1,9}))?)?)?", re.ASCII)


@dataclass(frozen=True)
class Target:
    """As text: `DATASET`, `DATASET/EPISODE`, `DATASET/EPISODE@STEP` or `…@START:STOP`.

    Episodes and steps count from 0, and a segment ends before `stop`.
    """

    dataset: str
    episode: int | None = None
    start: int | None = None
    stop: int | None = None
    origin: Provenance | None = field(default=None, compare=False)
    """Of stored feedback: recorded beforehand, by a loop as it trained, or by the rater."""

    @classmethod
    def parse(cls, given: object) -> Self:
        parts = _FORM.fullmatch(str(given).strip()) if isinstance(given, str | Target) else None
        made = parts and cls(
            composed(re.sub(r"(?ai)^dataset:", "", parts[1])),
            *(n and int(n) for n in parts.groups()[1:]),  # type: ignore[arg-type]
        )
        if not made or (isinstance(given, Target) and made.place != given.place):
            raise InputError(
                f"{given!r} is no target. Write DATASET, DATASET/EPISODE, DATASET/EPISODE@STEP or "
                "DATASET/EPISODE@START:STOP."
            )
        if made.stop is not None and made.stop <= (made.start or 0):
            raise InputError(f"The segment '{made}' is empty: it should stop after it starts.")
        return made

    @property
    def place(self) -> tuple[int | None, int | None, int | None]:
        return self.episode, self.start, self.stop

    @property
    def granularity(self) -> Granularity:
        if self.episode is None:
            return "whole"
        if self.start is None:
            return "episode"
        return "state" if self.stop is None else "segment"

    def steps(self, length: int) -> range:
        """Its steps, in an episode of this length."""
        if self.start is None:
            return range(length)
        return range(self.start, self.start + 1 if self.stop is None else self.stop)

    def __str__(self) -> str:
        marked = zip("/@:", self.place, strict=True)
        return self.dataset + "".join(f"{mark}{n}" for mark, n in marked if n is not None)


@dataclass(frozen=True)
class Query:
    """Targets to show together. `loop` names the run that waits for them to be compared."""

    targets: tuple[Target, ...]
    loop: str | None = None
