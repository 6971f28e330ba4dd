"""What the jobs in which policies play each other are asked to do."""

from typing import Any, ClassVar, Self

from pydantic import Field, model_validator

from cavvy.specs.base import SIDES, EngineSpec
from cavvy.specs.fields import Names, Reference, RunReference, RunReferences, Values, option
from cavvy.specs.jobs import BESIDE, PBTSpec

GENERATIONS, MOST_SNAPSHOTS, MOST_PLAYERS = 20, 4000, 100
_GAME = "A game: pettingzoo:MODULE, pettingzoo:file.py, or file.py:Class."


class LeagueSpec(PBTSpec):
    """Train a population whose members play each other, and snapshots of the past."""

    # A league learns from its own games, keeps every snapshot, and seeks the highest rating.
    data: ClassVar[None] = None  # type: ignore[misc]
    online: ClassVar[bool] = False  # type: ignore[misc]
    validation: ClassVar[float] = 0.0  # type: ignore[misc]
    shared_buffer: ClassVar[bool] = False  # type: ignore[misc]
    keep_snapshots: ClassVar[int] = MOST_SNAPSHOTS  # type: ignore[misc]
    objective: ClassVar[str] = "return"  # type: ignore[misc]
    direction: ClassVar[Any] = "max"  # type: ignore[misc]

    env: Reference = Field(description=_GAME)
    seeds: int = option(1, "How many separate leagues to train.", ge=1)
    population: int = option(4, "Members in a league.", ge=1)
    interval: int | None = option(
        None, "Steps between a member's snapshots: by default a twentieth of all.", ge=1
    )
    matchmaker: Reference = option(
        "prioritized", "How opponents are drawn: latest, uniform, prioritized or file.py:Class."
    )
    games: int = option(20, "Games in each match that a new snapshot is rated by.", ge=2)
    search: Values = option({}, "A setting's range, as for pbt. It adds PBT by rating.")
    opponent: RunReference | None = option(
        None, "The policy that returns are measured against: by default random."
    )
    eval_every: int | None = option(
        None, "Steps between evaluations: by default two generations. 0 means never.", ge=0
    )

    @property
    def agent_settings(self) -> dict[str, Any]:
        return {key: own for key, own in self.settings.items() if not key.startswith(BESIDE)}

    @model_validator(mode="after")
    def _limit_snapshots(self) -> Self:
        count = self.population * (
            -(-(self.budget or 1) // self.interval) if self.interval else GENERATIONS
        )
        if count > MOST_SNAPSHOTS:
            raise ValueError(
                f"That makes {count:,} snapshots to rate, and {MOST_SNAPSHOTS:,} is the most. "
                "Raise the interval, or lower the population"
            )
        return self


class TournamentSpec(EngineSpec):
    """Play policies against each other, and rate them."""

    positional = ("policies",)
    settings: ClassVar[dict[str, Any]] = {}  # type: ignore[misc]

    policies: RunReferences = option(
        [], "Two or more: run:NAME[/MEMBER][@STEP], random, heuristic:file.py:name or FILE.cavvy."
    )
    env: Reference | None = option(None, "The game: by default where the policies were trained.")
    games: int = option(100, "Games for each pair, with the seats taken in turn.", ge=1, le=10**6)
    greedy: bool = option(False, "Take the best actions, and sample none. Games may then repeat.")
    sides: Names = option([], SIDES)
