"""The values that a search may give a setting."""

import math
from dataclasses import dataclass
from typing import Any, Self

from numpy.random import Generator

from cavvy.errors import suggest
from cavvy.inputs import read_value

_KINDS = ("log", "uniform", "int", "discount", "choice")
_LARGEST, _LARGEST_INT = 1e300, 1e15


@dataclass(frozen=True)
class Range:
    """`log:1e-5:1e-2`, `uniform:0:1`, `int:1:10`, `choice:32,64`, or `discount:0.9:0.999`.

    A discount is searched on the logarithm of 1 - x, so 0.99 lies halfway in that example.
    """

    kind: str
    low: float
    high: float
    choices: tuple[Any, ...] = ()

    @classmethod
    def parse(cls, given: Any) -> Self:
        """Read a range, or a list of choices. Raises ValueError with the cause."""
        if isinstance(given, list | tuple):
            if not given:
                raise ValueError("a choice needs at least one value")
            return cls("choice", 0, len(given) - 1, tuple(given))
        kind, _, rest = str(given).partition(":")
        kind = kind.strip().lower()
        if kind not in _KINDS:
            raise ValueError(f"'{kind}' is no kind of range.{suggest(kind, _KINDS)}".rstrip("."))
        try:
            if kind == "choice":
                choices = read_value(f"[{rest}]")
            else:
                low, high = map(float, rest.split(":"))
        except ValueError:
            form = "choice:32,64,128" if kind == "choice" else f"{kind}:LOW:HIGH"
            raise ValueError(f"'{given}' should look like {form}") from None
        if kind == "choice":
            return cls.parse(choices)
        if not -math.inf < low < high < math.inf:
            raise ValueError(f"in '{given}', the low end should be a number below the high one")
        if max(-low, high) > (_LARGEST_INT if kind == "int" else _LARGEST):
            raise ValueError(f"the ends of '{given}' are too far from 0")
        if kind == "log" and low <= 0:
            raise ValueError(f"a log range must stay above 0, and '{given}' does not")
        if kind == "discount" and high >= 1:
            raise ValueError(f"a discount range must stay below 1, and '{given}' does not")
        if kind == "int" and not (low.is_integer() and high.is_integer()):
            raise ValueError(f"the ends of '{given}' should be whole numbers")
        return cls(kind, int(low), int(high)) if kind == "int" else cls(kind, low, high)

    @property
    def is_discrete(self) -> bool:
        return self.kind in ("int", "choice")

    @property
    def examples(self) -> tuple[Any, ...]:
        """The values to check a setting against: every choice, or both ends."""
        return self.choices or (self.low, self.high)

    def __contains__(self, value: Any) -> bool:
        if self.choices:
            return value in self.choices
        is_number = isinstance(value, int if self.kind == "int" else int | float)
        return is_number and self.low <= value <= self.high

    def position(self, value: Any) -> float:
        """Where a value lies on the scale on which this range is even."""
        if self.choices:
            return self.choices.index(value)
        if self.kind == "discount":
            return -math.log1p(-value)
        return math.log(value) if self.kind == "log" else float(value)

    def at(self, position: float) -> Any:
        """The value at a position, or the nearest one in the range."""
        if self.is_discrete:
            whole = int(self._clip(round(position)))
            return self.choices[whole] if self.choices else whole
        position = min(max(position, self.position(self.low)), self.position(self.high))
        if self.kind == "discount":
            return self._clip(-math.expm1(-position))
        return self._clip(math.exp(position) if self.kind == "log" else position)

    def sample(self, generator: Generator) -> Any:
        if self.is_discrete:
            return self.at(int(generator.integers(int(self.low), int(self.high) + 1)))
        return self.at(generator.uniform(self.position(self.low), self.position(self.high)))

    def scale(self, value: Any, factor: float) -> Any:
        """A value times a factor, within the range.

        A discount's 1 - x is what is scaled. An integer or a choice moves by at least one place,
        and a zero by a share of the range, so that none is stuck.
        """
        if self.is_discrete:
            place = self.position(value)
            moved = place if self.choices else round(place * factor)
            return self.at(moved if moved != place else place + math.copysign(1, factor - 1))
        if self.kind == "discount":
            return self._clip(1 - (1 - value) * factor)
        if value == 0:
            shift = (factor - 1) * (self.high - self.low)
            return self._clip(shift if self.low <= shift <= self.high else -shift)
        return self._clip(value * factor)

    def _clip(self, value: float) -> float:
        return min(max(value, self.low), self.high)
