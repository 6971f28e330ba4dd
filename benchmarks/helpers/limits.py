"""A benchmark notes each floor or limit as it goes, and exits with 1 if it missed any."""

import sys
from typing import NoReturn

_missed: list[str] = []


def at_least(what: str, value: float | None, floor: float) -> None:
    require(value is not None and value >= floor, f"{what} is {_shown(value)}, below {floor:g}")


def below(what: str, value: float | None, limit: float) -> None:
    require(value is not None and value < limit, f"{what} is {_shown(value)}, not below {limit:g}")


def require(holds: bool, problem: str) -> None:
    if not holds:
        _missed.append(problem)


def finish(*problems: str) -> NoReturn:
    """Print all that was missed, with any further problems, and exit."""
    for problem in (*_missed, *problems):
        print(f"Missed: {problem}", file=sys.stderr)
    sys.exit(1 if _missed or problems else 0)


def _shown(value: float | None) -> str:
    return "missing" if value is None else f"{value:g}"
