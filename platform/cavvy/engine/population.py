"""All cohorts of a run, driven as one."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from cavvy.contracts.population import Member, Score
from cavvy.engine.cohort import Cohort
from cavvy.engine.evaluator import Trial
from cavvy.engine.plan import Plan
from cavvy.engine.workers import Host, call_all
from cavvy.errors import InputError
from cavvy.registry.catalog import Catalog
from cavvy.registry.choices import resolve
from cavvy.registry.hooks import Point
from cavvy.stacked import State
from cavvy.store.artifacts import Artifact
from cavvy.store.checkpoints import Checkpoint


def deal(indices: Sequence[int], cohorts: int) -> list[list[int]]:
    """Split members into consecutive cohorts of nearly equal size."""
    count = len(indices)
    return [
        list(indices[number * count // cohorts : (number + 1) * count // cohorts])
        for number in range(cohorts)
    ]


class Population:
    """Implements the `Population` contract. Whoever started the hosts closes them."""

    def __init__(
        self,
        plan: Plan,
        members: Sequence[Member],
        cohorts: Sequence[Sequence[int]],
        hosts: Sequence[Host],
        devices: Sequence[str] = ("cpu",),
        checkpoint: Checkpoint | None = None,
        weights: Mapping[int, State] | None = None,
    ) -> None:
        self.plan = plan
        self.members = copy.deepcopy(list(members))
        self.steps = checkpoint.steps if checkpoint else 0
        """The steps asked for so far. Members may be ahead, by less than one collection."""
        self._by_index = {member.index: member for member in self.members}
        self._cohorts = [list(cohort) for cohort in cohorts]
        self._hosts = [hosts[number % len(hosts)] for number in range(len(cohorts))]
        self._points: list[Point] = []
        for host in hosts:
            host.prepare([plan.names(), [member.settings for member in members]])
        call_all(
            [
                (
                    host,
                    number,
                    Cohort,
                    plan,
                    [self._by_index[index] for index in cohort],
                    devices[number % len(hosts) % len(devices)],
                    checkpoint.file(number) if checkpoint else None,
                    {index: weights[index] for index in cohort} if weights else None,
                )
                for number, (host, cohort) in enumerate(zip(self._hosts, cohorts, strict=True))
            ]
        )

    @property
    def running(self) -> list[Member]:
        return [member for member in self.members if member.status == "running"]

    def advance(self, steps: int) -> list[Point]:
        self.steps += steps
        self._everywhere("advance", self.steps)
        return self.take_points()

    def take_points(self) -> list[Point]:
        """Metrics that have not been handed over yet. Saving and retiring close a window too."""
        points, self._points = self._points, []
        return points

    def evaluate(
        self, episodes: int, *, held_out: bool = False, members: Sequence[int] | None = None
    ) -> dict[int, Score]:
        return self.play(Trial(episodes, held_out), members)

    def play(self, trial: Trial, members: Sequence[int] | None = None) -> dict[int, Score]:
        """`evaluate`, with every option."""
        return _merged(self._everywhere("evaluate", trial, self._indices(members)))

    def weights(self, members: Sequence[int] | None = None) -> dict[int, State]:
        """A policy snapshot of each member that has not failed."""
        return _merged(self._everywhere("weights", self._indices(members)))

    def copy(self, source: int, target: int) -> None:
        self._require_structure(self._by_index[source].settings, target)
        self._at(target, "adopt", self._at(source, "export"))

    def retune(self, member: int, settings: Mapping[str, Any]) -> None:
        changed = self._by_index[member].settings | dict(settings)
        self._at(member, "retune", self._require_structure(changed, member))

    def reset(self, member: int) -> None:
        self._at(member, "reset")

    def retire(self, member: int, reason: str) -> None:
        self._everywhere("retire", [member], reason)

    def save(self, files: Sequence[Artifact]) -> list[str]:
        """Have each cohort write its file, and return their digests."""
        return self._call({number: ("save", file) for number, file in enumerate(files)})

    def not_replayed(self) -> int:
        """How many environments could not be brought back to where the checkpoint left them."""
        return sum(self._everywhere("not_replayed"))

    def _require_structure(self, settings: dict[str, Any], member: int) -> dict[str, Any]:
        """`settings` in full, provided that they fit the member's cohort."""
        catalog = Catalog(self.plan.plugins)
        new = resolve(catalog, self.plan.agent, settings)
        old = resolve(catalog, self.plan.agent, self._by_index[member].settings).structure()
        for key, value in new.structure().items():
            if old.get(key) != value:
                raise InputError(
                    f"'{key}' is structural: it shapes the computation that members share, so it "
                    "cannot change during a run.",
                    f"settings.{key}",
                )
        return new.flat()

    def _indices(self, members: Sequence[int] | None) -> list[int]:
        return list(self._by_index if members is None else members)

    def _at(self, member: int, method: str, *args: Any) -> Any:
        if self._by_index[member].status != "running":
            raise InputError(f"Member {member} is no longer running.")
        number = next(n for n, cohort in enumerate(self._cohorts) if member in cohort)
        return self._call({number: (method, member, *args)})[0]

    def _everywhere(self, method: str, *args: Any) -> list[Any]:
        return self._call(dict.fromkeys(range(len(self._cohorts)), (method, *args)))

    def _call(self, calls: Mapping[int, tuple[Any, ...]]) -> list[Any]:
        reports = call_all([(self._hosts[n], n, "report", *call) for n, call in calls.items()])
        for _, members, points in reports:
            self._points += points
            for member in members:
                vars(self._by_index[member.index]).update(vars(member))
        return [answer for answer, _, _ in reports]


def _merged(answers: Sequence[dict[int, Any]]) -> dict[int, Any]:
    return dict(sorted(item for answer in answers for item in answer.items()))
