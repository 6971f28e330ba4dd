"""The `collect` job. Episodes are committed a wave at a time, and a resume redoes only the last."""

import statistics
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from cavvy.contracts import Job
from cavvy.contracts.population import Score
from cavvy.datasets.reading import OpenDataset, StoredEpisodes
from cavvy.engine.learners.population import Population
from cavvy.engine.meter import Meter, with_defaults
from cavvy.engine.scores import agent_means
from cavvy.errors import InputError, RunError
from cavvy.policies import playing
from cavvy.policies.finding import find_policies, with_every_snapshot
from cavvy.policies.playing import Checked
from cavvy.results import Result
from cavvy.runs import planning, provenance
from cavvy.runs.context import Paused, RunContext
from cavvy.runs.launching import Launch
from cavvy.runs.reporter import Reporter
from cavvy.specs.jobs import CollectSpec
from cavvy.store import datasets, formats, runs
from cavvy.store.datasets import DatasetRecord, EpisodeRecord
from cavvy.store.parts import PartWriter
from cavvy.store.runs import RunWriter
from cavvy.store.workspace import Workspace

_WAVE = 64
"""Episodes of each member."""


@dataclass
class _Played:
    """One played episode, with the row of each agent that took part. A single agent is None."""

    seed: int | None
    rows: dict[str | None, EpisodeRecord]


def _tally(played: list[_Played], row: EpisodeRecord, seed: int | None) -> None:
    """Agents are stored in the order in which they joined, so under one seed a name recurs."""
    if not played or played[-1].seed != seed or row.agent in played[-1].rows:
        played.append(_Played(seed, {}))
    played[-1].rows[row.agent] = row


def _score(played: list[_Played], agents: Sequence[str]) -> Score:
    returns = [{name: row.total_reward or 0.0 for name, row in one.rows.items()} for one in played]
    return Score(
        [statistics.fmean(each.values()) for each in returns],
        [max(row.length for row in one.rows.values()) for one in played],
        sum(any(row.capped for row in one.rows.values()) for one in played),
        agent_returns=agent_means(agents, returns),
    )


class Recording:
    def __init__(
        self, spec: CollectSpec, checked: Checked, population: Population, context: RunContext
    ) -> None:
        self._spec, self._checked, self._population = spec, checked, population
        self._context, self._run = context, context.writer.run
        self._workspace = context.writer.workspace
        self._dataset = self._find_dataset()

    def run(self) -> None:
        """Where state carries over, one recording has all episodes, and a resume plays them all."""
        total, carries = self._spec.episodes, self._checked.plan.env.traits.carries_state
        self._in_order = carries or "in_order" in self._run.outcome
        while (done := self._run.outcome.get("episodes", 0)) < total:
            first, count = (0, total) if self._in_order else (done, min(_WAVE, total - done))
            self._record(first, count, done)
        self._measure()

    def _find_dataset(self) -> DatasetRecord:
        dataset_id = self._run.layout["dataset"]
        if found := datasets.lookup(self._workspace, dataset_id):
            return found
        if self._spec.append or self._run.outcome:
            raise InputError(f"The dataset of '{self._run.name}' has been deleted.")
        return DatasetRecord(
            id=dataset_id,
            name=datasets.free_name(self._workspace, self._run.name),
            source=self._spec.policy,
            origin=asdict(self._checked.origin),
            spaces=self._checked.plan.spaces.to_json(),
            marks_truncation=True,
        )

    def _record(self, first: int, count: int, done: int) -> None:
        """Play `count` episodes from number `first`, and store those from number `done`."""
        spec, members = self._spec, len(self._population.members)
        eval_config = replace(
            self._checked.eval_config,
            episodes=count,
            recorded_from=self._run.layout["first"] + first,
            same_start=spec.same_start,
            in_order=self._in_order,
        )
        writer = PartWriter(datasets.folder(self._workspace, self._dataset.id))
        rows: dict[tuple[int, int], list[EpisodeRecord]] = defaultdict(list)
        for some in self._population.record(eval_config):
            for own in some:
                if own.is_recall:
                    self._in_order = True
                    return
                if own.episode is None:
                    raise RunError(f"Member {own.member} could not play: {own.problem}.")
                if first + own.number >= done:
                    row = writer.add(own.episode)
                    row.run, row.capped = self._run.id, own.capped
                    rows[first + own.number, own.member].append(row)
            while self._in_order and sum(n < done + _WAVE for n, _ in rows) == _WAVE * members:
                self._commit(writer, rows, done := done + _WAVE)
            if self._context.signals:
                raise Paused(f"stopped after {done} episodes")
            played = done + len(rows) / members
            self._context.show_progress(played / spec.episodes, f"{played:,.0f} episodes")
        self._commit(writer, rows, first + count)

    def _commit(
        self, writer: PartWriter, rows: dict[tuple[int, int], list[EpisodeRecord]], done: int
    ) -> None:
        writer.flush()
        ready = [row for place in sorted(rows) if place[0] < done for row in rows.pop(place)]
        outcome = {"dataset": self._dataset.name, "episodes": done}
        outcome |= {"first_episode": self._run.layout["first"]} if self._spec.append else {}
        outcome |= {"in_order": True} if self._in_order else {}
        with self._context.writer.transaction(outcome=outcome) as session:
            datasets.add(session, self._dataset, ready)

    def _measure(self) -> None:
        """From what is stored, so that no processor can lose an episode."""
        checked, members = self._checked, self._population.members
        stored = StoredEpisodes(self._workspace, self._dataset.id)
        indices = {(m.index if m.group is None else m.group, m.steps): m.index for m in members}
        meters = {
            m.index: Meter(checked.catalog, checked.eval_config.metrics, checked.plan.spaces)
            for m in members
        }
        played: dict[int, list[_Played]] = defaultdict(list)
        for number, row in enumerate(stored.rows):
            if row.run == self._run.id:
                index = indices[row.member or 0, row.step or 0]
                meters[index].add(episode := stored[number])
                _tally(played[index], row, episode.seed)
        scores = {index: _score(played[index], checked.plan.spaces.agents) for index in meters}
        for note in dict.fromkeys(note for meter in meters.values() for note in meter.notes):
            self._context.reporter.warn(note)
        outcome: dict[str, Any] = dict(self._run.outcome)
        if self._spec.each_checkpoint:
            outcome["reported"] = list({member.group: member.index for member in members}.values())
        means = {index: meter.means() for index, meter in meters.items()}
        with_defaults(checked.catalog, list(means.values()))
        rows = [
            {"index": i, "score": planning.stored_score(replace(scores[i], metrics=own))}
            for i, own in means.items()
        ]
        self._context.writer.write(rows, outcome=outcome)


class Collect(Job):
    """Record a policy's episodes as a dataset, which takes the run's name."""

    Spec = CollectSpec

    def check(self, spec: CollectSpec) -> None:
        playing.check(spec)

    def makes(self, spec: CollectSpec) -> set[str]:
        return {"dataset", "scores"}

    def start(self, spec: CollectSpec, launch: Launch) -> Result:
        workspace, started, checked = Workspace.current(), time.monotonic(), _prepare(spec)
        layout = {"dataset": datasets.new_id(), "first": 0}
        if spec.append:
            record = runs.find_dataset(workspace, spec.append)
            formats.require_known_episodes(workspace, record.id)
            existing = OpenDataset.stored(workspace, record)
            if reason := existing.spaces.mismatch(checked.plan.spaces):
                raise InputError(f"Cannot add to '{record.name}': {reason}.", "append")
            layout = {"dataset": record.id, "first": len(existing)}
        elif spec.name and datasets.lookup(workspace, spec.name):
            raise InputError(
                f"A dataset named '{spec.name}' already exists. Choose another name, or give it as "
                "'append'.",
                "name",
            )
        checked.warn(launch.reporter)
        population = checked.populate(checked.workers(launch.workers), None)
        new = checked.new_run(launch.job, population)
        new.layout, new.seconds = new.layout | layout, time.monotonic() - started
        with RunWriter.create(workspace, new, checked.stem(launch.job)) as writer:
            provenance.keep_files(new.provenance, writer.folder)
            return _drive(spec, checked, population, writer, launch.reporter)

    def resume(self, spec: CollectSpec, writer: RunWriter, launch: Launch) -> Result:
        checked, cohorts = _prepare(spec), writer.run.layout["cohorts"]
        then = [(member.index, member.steps) for member in writer.run.members]
        if then != [(member.index, member.steps) for member in checked.policies.members]:
            raise InputError(f"{spec.policy} has trained further since '{writer.run.name}' began.")
        population = checked.populate(
            launch.workers(len(cohorts)), cohorts, writer.run.layout["threads"]
        )
        writer.go_on()
        return _drive(spec, checked, population, writer, launch.reporter)


def _prepare(spec: CollectSpec) -> Checked:
    policies = find_policies(spec.policy, spec)
    return playing.prepare(
        spec, with_every_snapshot(policies) if spec.each_checkpoint else policies
    )


def _drive(
    spec: CollectSpec,
    checked: Checked,
    population: Population,
    writer: RunWriter,
    reporter: Reporter,
) -> Result:
    context = RunContext(writer, checked.catalog, reporter, population.members[0].settings)
    return context.run(lambda: Recording(spec, checked, population, context).run())
