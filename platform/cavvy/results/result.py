"""A run's result, as an object, as JSON and as a table."""

import html
import statistics
from dataclasses import asdict, dataclass
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any

from cavvy.results.statistics import Estimate, estimate, number

if TYPE_CHECKING:
    from rich.console import RenderableType


@dataclass(frozen=True)
class MemberResult:
    index: int
    seed: int
    status: str
    reason: str | None
    steps: int
    episodes: int
    """How many training episodes it finished."""
    returns: list[float]
    """The true return of each held-out episode of the final policy."""
    capped: int
    """How many of those were cut off because the environment would not end them."""
    metrics: dict[str, float | None]
    settings: dict[str, Any]
    weights_sha256: str | None

    @property
    def score(self) -> float | None:
        """The mean of `returns`. JSON calls it `return`."""
        return statistics.fmean(self.returns) if self.returns else None


@dataclass(frozen=True, repr=False)
class Result:
    id: str
    name: str
    job: str
    status: str
    """`running`, `completed`, `interrupted` or `failed`."""
    error: str | None
    agent: str
    env: str
    tags: list[str]
    created_at: datetime
    seconds: float
    members: list[MemberResult]
    spec: dict[str, Any]
    provenance: dict[str, Any]

    @cached_property
    def score(self) -> Estimate:
        """The return across the members that have one. JSON calls it `return`."""
        return estimate([member.score for member in self.members if member.score is not None])

    @property
    def steps(self) -> int:
        """The most steps that any member has taken."""
        return max(member.steps for member in self.members)

    @property
    def metrics(self) -> dict[str, float | None]:
        """Each metric processor's mean over members."""
        found: dict[str, list[float]] = {}
        for member in self.members:
            for name, value in member.metrics.items():
                found.setdefault(name, []).extend([] if value is None else [value])
        return {name: statistics.fmean(own) if own else None for name, own in found.items()}

    def to_json(self) -> dict[str, Any]:
        document = asdict(self) | {"created_at": self.created_at.isoformat(timespec="seconds")}
        for member, own in zip(self.members, document["members"], strict=True):
            own["return"] = member.score
        return document | {
            "steps": self.steps,
            "return": asdict(self.score),
            "metrics": self.metrics,
        }

    def __repr__(self) -> str:
        from rich.console import Console

        console = Console(color_system=None, force_jupyter=False, width=100)
        with console.capture() as captured:
            console.print(self)
        return captured.get().rstrip()

    def __rich__(self) -> "RenderableType":
        from rich import box
        from rich.console import Group
        from rich.table import Table
        from rich.text import Text

        header, *rows = self._rows()
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
        for name in header:
            table.add_column(name, justify="left" if name in ("status", "note") else "right")
        for row in rows:
            table.add_row(*map(Text, row))
        return Group(Text(self._title(), style="bold"), table, *map(Text, self._summary()))

    def _repr_html_(self) -> str:
        def cells(tag: str, texts: list[str]) -> str:
            return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

        header, *rows = self._rows()
        body = "".join(f"<tr>{cells('td', row)}</tr>" for row in rows)
        table = f"<table><tr>{cells('th', header)}</tr>{body}</table>"
        return cells("b", [self._title()]) + table + cells("div", self._summary())

    def _title(self) -> str:
        return f"{self.name}: {self.agent} on {self.env}, {self.status}"

    def _rows(self) -> list[list[str]]:
        rows = [["member", "seed", "status", "steps", "return", "episodes", "note"]]
        for member in self.members:
            capped = f"{member.capped} episodes capped" if member.capped else None
            spread = statistics.pstdev(member.returns) if len(member.returns) > 1 else None
            rows.append(
                [
                    str(member.index),
                    str(member.seed),
                    member.status,
                    f"{member.steps:,}",
                    number(member.score) + ("" if spread is None else f" ± {number(spread)}"),
                    str(len(member.returns)),
                    "; ".join(filter(None, [member.reason, capped])),
                ]
            )
        return rows if any(row[-1] for row in rows[1:]) else [row[:-1] for row in rows]

    def _summary(self) -> list[str]:
        lines = [self.error] if self.error else []
        scored = sum(member.score is not None for member in self.members)
        if scored > 1:
            lines.append(f"return: {self.score} (IQM of {scored} members, with its 95% interval)")
        elif scored:
            lines.append(f"return: {self.score}")
        return lines + [f"{name}: {number(value)}" for name, value in self.metrics.items()]
