"""The unit in which metrics are logged."""

from typing import NamedTuple


class Point(NamedTuple):
    """One value of one member's metric."""

    member: int
    step: int
    name: str
    value: float
