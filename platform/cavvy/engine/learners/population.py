"""All cohorts of a run, driven as one."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from cavvy.contracts import Agent, Episode
from cavvy.contracts.population import Member, Score
from cavvy.contracts.records.point import Point
from cavvy.engine.envs.batches import Spares
from cavvy.engine.envs.steering import Request
from cavvy.engine.evaluator import EvalConfig, Recorded
from cavvy.engine.learners.cohort import Cohort
from cavvy.engine.learners.isolation import require_isolation
from cavvy.engine.learners.metric_window import Latest
from cavvy.engine.meter import with_defaults
from cavvy.engine.plan import Plan
from cavvy.engine.processes.workers import Host, Kept, Worker, call_all
from cavvy.errors import InputError
from cavvy.registry.catalog import Catalog
from cavvy.registry.choices import Choice, resolve
from cavvy.stacked import State
from cavvy.store.checkpoints import Checkpoint
from cavvy.store.pieces import StateFile, StoredState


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
        self._catalog = Catalog(plan.plugins)
        if checkpoint is None:
            cohorts = self._checked(plan, members, cohorts)
        memories = {(host.machine, devices[n % len(devices)]) for n, host in enumerate(hosts)}
        self.plan = plan = replace(plan, neighbours=-(-len(cohorts) // len(memories)))
        self.members = copy.deepcopy(list(members))
        self.steps = checkpoint.steps if checkpoint else 0
        """The steps asked for so far. Members may be ahead, by less than one collection."""
        self.restored = checkpoint is not None
        self._by_index = {member.index: member for member in self.members}
        self.cohorts = [list(cohort) for cohort in cohorts]
        self._hosts = [hosts[number % len(hosts)] for number in range(len(cohorts))]
        self._points: list[Point] = []
        self.latest: dict[int, Latest] = {}
        """If callbacks follow the run: what the last `advance` brought."""
        for host in hosts[: len(cohorts)]:
            host.prepare(
                [plan.names(), [member.settings for member in members]],
                plan.env.live if plan.has_one_instance else None,
            )
        call_all(
            [
                (
                    host,
                    number,
                    Cohort,
                    plan.nearby() if isinstance(host, Worker) else plan,
                    [self._by_index[index] for index in cohort],
                    devices[number % len(hosts) % len(devices)],
                    checkpoint.file(number) if checkpoint else None,
                    {index: weights[index] for index in cohort} if weights else None,
                    Kept(Spares),
                )
                for number, (host, cohort) in enumerate(zip(self._hosts, cohorts, strict=True))
            ]
        )

    @property
    def running(self) -> list[Member]:
        return [member for member in self.members if member.status == "running"]

    def advance(self, steps: int) -> list[Point]:
        self.steps += steps
        self.latest = _merged(self._everywhere("advance", self.steps))
        return self.take_points()

    def take_points(self) -> list[Point]:
        """Metrics that have not been handed over yet. Retiring closes a window too."""
        points, self._points = self._points, []
        return points

    def flush(self) -> list[Point]:
        """Close every window of metrics, and hand them over."""
        self._everywhere("flush")
        return self.take_points()

    def evaluate(
        self, episodes: int, *, held_out: bool = False, members: Sequence[int] | None = None
    ) -> dict[int, Score]:
        return self.play(EvalConfig(episodes, held_out), members)

    def play(
        self,
        eval_config: EvalConfig,
        members: Sequence[int] | None = None,
        weights: Mapping[int, State] | None = None,
    ) -> dict[int, Score]:
        """`evaluate`, with every option. With `weights`, even members that have failed can play."""
        scores = _merged(self._everywhere("evaluate", eval_config, self._indices(members), weights))
        with_defaults(self._catalog, [own.metrics for own in scores.values() if own.returns])
        return scores

    def collect(
        self, episodes: int, *, stochastic: bool = False, random: bool = False
    ) -> dict[int, list[Episode]]:
        first = max(member.steps for member in self.members)  # So that each call has new starts.
        eval_config = EvalConfig(
            episodes, stochastic=stochastic, recorded_from=first, random=random, opponents={}
        )
        if self.plan.env != self.plan.eval_env:  # What a method learns from is no evaluation.
            eval_config = replace(eval_config, env=self.plan.env)
        found = self.recorded(eval_config, [member.index for member in self.running])
        failed = {own.member for own in found if own.problem}
        collected: dict[int, list[Episode]] = {}
        for own in sorted(found, key=lambda own: (own.member, own.number)):
            if own.episode is not None and own.member not in failed:
                collected.setdefault(own.member, []).append(own.episode)
        return collected

    def recorded(
        self, eval_config: EvalConfig, members: Sequence[int] | None = None
    ) -> list[Recorded]:
        """`record`, all at once."""
        found = [own for some in self.record(eval_config, members) for own in some]
        if any(own.is_recall for own in found):
            return self.recorded(replace(eval_config, in_order=True), members)
        return found

    def record(
        self, eval_config: EvalConfig, members: Sequence[int] | None = None
    ) -> Iterator[list[Recorded]]:
        """`collect`, with every option, and a few episodes at a time."""
        self._everywhere("begin_recording", eval_config, self._indices(members))
        while found := [some for some in self._everywhere("recorded") if some is not None]:
            yield [own for some in found for own in some]

    def weights(self, members: Sequence[int] | None = None) -> dict[int, State]:
        """A policy snapshot of each member that has not failed."""
        return _merged(self._everywhere("weights", self._indices(members)))

    def copy(self, source: int, target: int) -> None:
        self._choice(target).require_same_structure(self._choice(source))
        self._at(target, "adopt", self._at(source, "export"))

    def face(self, opponents: Mapping[int, Sequence[State]]) -> None:
        """In a league: the weights that each member trains against from now on."""
        each = enumerate(self.cohorts)
        self._call(
            {n: ("face", {i: opponents[i] for i in own if i in opponents}) for n, own in each}
        )

    def share_buffers(self, since: int) -> dict[int, int]:
        """Show each cohort the steps past `since` of the others in its group.

        Returns the size of each group's buffer.
        """
        groups = [self._by_index[cohort[0]].group or 0 for cohort in self.cohorts]
        partners = [
            [other for other, theirs in enumerate(groups) if theirs == group and other != number]
            for number, group in enumerate(groups)
        ]
        newest = self._everywhere("newest", since) if any(partners) else []
        calls = {n: ("absorb", [newest[other] for other in own]) for n, own in enumerate(partners)}
        return dict(zip(groups, self._call(calls), strict=True))

    def retune(self, member: int, settings: Mapping[str, Any]) -> None:
        old = self._choice(member)
        new = old.changed(self._catalog, settings)
        old.require_same_structure(new)
        self._at(member, "retune", new.flat())

    def steer(self, member: int, request: Request) -> list[Any]:
        """Each of a member's training environments' answer."""
        answers: list[Any] = self._at(member, "steer", request)
        return answers

    def reset(self, member: int) -> None:
        self._at(member, "reset")

    def restart(self, steps: int, weights: Mapping[int, State] | None = None) -> None:
        """Give every running member a fresh learner, whose schedules span `steps`."""
        self._everywhere("restart", steps, weights)

    def set_reward(self, member: int, weights: State) -> None:
        self._at(member, "set_reward", weights)

    def rewards(self) -> dict[int, State]:
        """The weights of each running member's reward source."""
        return _merged(self._everywhere("rewards"))

    def retire(self, member: int, reason: str) -> None:
        self.retire_all([member], reason)

    def retire_all(self, members: Sequence[int], reason: str, final: State | None = None) -> None:
        if any(self._by_index[index].status == "running" for index in members):
            self._everywhere("retire", list(members), reason, final)

    def save(self, files: Sequence[StateFile]) -> list[StoredState]:
        """Have each cohort write its file."""
        return self._call({number: ("save", file) for number, file in enumerate(files)})

    def why_uncompiled(self) -> set[str]:
        return (
            set(filter(None, self._everywhere("why_uncompiled"))) if self.plan.compiles else set()
        )

    def losses(self) -> tuple[int, list[str]]:
        """How many episodes a checkpoint did not bring back, and which other state."""
        counts, names = zip(*self._everywhere("losses"), strict=True)
        return sum(counts), sorted(set().union(*names))

    def close(self) -> None:
        """Free the cohorts, so that the hosts can take others."""
        for number in reversed(range(len(self.cohorts))):
            call_all([(self._hosts[number], number, "close")])

    def _checked(
        self, plan: Plan, members: Sequence[Member], cohorts: Sequence[Sequence[int]]
    ) -> Sequence[Sequence[int]]:
        """The cohorts in which members can train without affecting one another."""
        if sum(member.status == "running" for member in members) < 2:
            return cohorts
        settings = {member.index: member.settings for member in members}
        choices = [resolve(self._catalog, plan.agent, settings[own[0]]) for own in cohorts]
        for name, own in choices[0].learners().items():
            spaces = plan.spaces.roles[name].spaces if name else plan.spaces
            require_isolation(self._catalog, own, spaces)
        checked: list[Sequence[int]] = []
        for cohort, choice in zip(cohorts, choices, strict=True):
            alone = any(
                issubclass(own.plugin, Agent) and own.plugin.trains_alone(own.settings)
                for own in choice.learners().values()
            )
            checked += [[index] for index in cohort] if alone else [cohort]
        return checked

    def _choice(self, member: int) -> Choice:
        return resolve(self._catalog, self.plan.agent, self._by_index[member].settings)

    def _indices(self, members: Sequence[int] | None) -> list[int]:
        return list(self._by_index if members is None else members)

    def _at(self, member: int, method: str, *args: Any) -> Any:
        status = self._by_index[member].status
        if status != "running" and not (method == "adopt" and self.plan.revivable):
            raise InputError(f"Member {member} is no longer running.")
        number = next(n for n, cohort in enumerate(self.cohorts) if member in cohort)
        return self._call({number: (method, member, *args)})[0]

    def _everywhere(self, method: str, *args: Any) -> list[Any]:
        return self._call(dict.fromkeys(range(len(self.cohorts)), (method, *args)))

    def _call(self, calls: Mapping[int, tuple[Any, ...]]) -> list[Any]:
        reports = call_all([(self._hosts[n], n, "report", *call) for n, call in calls.items()])
        for _, members, points in reports:
            self._points += points
            for member in members:
                vars(self._by_index[member.index]).update(vars(member))
        return [answer for answer, _, _ in reports]


def _merged(answers: Sequence[dict[int, Any]]) -> dict[int, Any]:
    return dict(sorted(item for answer in answers for item in answer.items()))
