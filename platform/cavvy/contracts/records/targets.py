"""What feedback is about: a dataset, or an episode, a segment or a state in it."""

from dataclasses import dataclass, field
from typing import Literal, Self

from cavvy.errors import InputError
from cavvy.references.parsing import Reference

Granularity = Literal["state", "segment", "episode", "whole"]
Provenance = Literal["offline", "online", "generated"]
_FORMS = "DATASET, DATASET/EPISODE, DATASET/EPISODE@STEP or DATASET/EPISODE@START:STOP"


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
        found = Reference.parse(str(given).strip(), "dataset")
        episode, when = found.member, found.when
        start, stop = (when.start, when.stop) if isinstance(when, range) else (when, None)
        made = cls(found.name, episode, start, stop)  # type: ignore[arg-type]
        numbers = [part for part in made.place if part is not None]
        if not (
            isinstance(given, str | Target)
            and found.name
            and found.prefix == "dataset"
            and (episode is not None or when is None)
            and all(isinstance(part, int) and part < 10**9 for part in numbers)
            and made.place == getattr(given, "place", made.place)
        ):
            raise InputError(f"{given!r} is no target. Write {_FORMS}.")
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
