"""A loop's side of the store: recording episodes, and the queries about them."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

import numpy as np
import sqlalchemy as sa

from cavvy.contracts import Episode, Origin
from cavvy.contracts.records.targets import Target
from cavvy.contracts.sampler import Pool, Sampler
from cavvy.engine.evaluator import EvalConfig, Recorded
from cavvy.engine.learners.population import Population
from cavvy.errors import InputError, RunError
from cavvy.feedback.asking import distinct, stretches
from cavvy.feedback.dataset_cache import blind, question
from cavvy.feedback.model import RewardModel
from cavvy.runs.context import RunContext
from cavvy.specs.feedback import LoopSpec
from cavvy.store import datasets
from cavvy.store.datasets import DatasetRecord, EpisodeRecord
from cavvy.store.feedback import QueryRecord, is_answered
from cavvy.store.parts import PartWriter

_FEWEST_EPISODES = 10
_NEW = "new"
"""Stands for the dataset in targets whose episodes are not stored yet."""


class Asker:
    """Rounds count from 1. A round's episodes and queries are committed together, and once."""

    def __init__(
        self, spec: LoopSpec, population: Population, context: RunContext, sampler: Sampler
    ) -> None:
        self._spec, self._population, self._sampler = spec, population, sampler
        self._writer, self._reporter = context.writer, context.reporter
        self._workspace, self._run = context.writer.workspace, context.writer.run
        self.dataset_id: str = self._run.layout.get("dataset") or self._run.id

    def asked(self, round: int, only_open: bool = False) -> list[QueryRecord]:
        query = sa.select(QueryRecord).filter_by(run=self._run.number, round=round)
        query = query.where(~is_answered()) if only_open else query
        with self._workspace.reading() as session:
            return list(session.scalars(query.order_by(QueryRecord.member, QueryRecord.position)))

    def ask(self, round: int, count: int, models: Mapping[int, RewardModel]) -> None:
        """Put `count` queries for each member. Only episodes that are asked about are kept."""
        dataset = self._dataset()
        parts = PartWriter(datasets.folder(self._workspace, dataset.id))
        rows: dict[tuple[int, int | None], EpisodeRecord] = {}
        chosen = {}
        for member, recorded in self._record(round).items():
            episodes = [own.episode for own in recorded if own.episode is not None]
            generator = np.random.default_rng([self._spec.seed + member, round])
            chosen[member] = self._choose(episodes, count, models.get(member), generator)
            for number in sorted(
                {target.episode or 0 for pair in chosen[member] for target in pair}
            ):
                row = rows[member, number] = parts.add(episodes[number])
                row.run, row.capped = self._run.id, recorded[number].capped
        parts.flush()
        if not rows:
            raise RunError("No member could record episodes to ask about.")
        if (fewest := min(map(len, chosen.values()))) < count:
            self._reporter.warn(
                f"Round {round} found only {fewest} of {count} pairs. Raise round_episodes."
            )
        with self._writer.transaction(layout=self._run.layout | {"dataset": dataset.id}) as session:
            datasets.add(session, dataset, list(rows.values()))
            for member, pairs in chosen.items():
                for position, pair in enumerate(pairs):
                    places = [[rows[member, t.episode].index, t.start, t.stop] for t in pair]
                    digest = question("comparison", [[dataset.id, *own] for own in places], {})
                    key = {"run": self._run.number, "round": round, "member": member}
                    asked = {"dataset": dataset.id, "places": places, "question": digest}
                    session.add(QueryRecord(**key, position=position, **asked))

    def _record(self, round: int) -> dict[int, list[Recorded]]:
        spec, plan = self._spec, self._population.plan
        # Enough for a round's pairs, even if each episode is only one segment.
        needed = math.isqrt(2 * -(-spec.queries // spec.rounds)) + 2
        episodes = spec.round_episodes or max(_FEWEST_EPISODES, needed)
        eval_config = EvalConfig(
            episodes,
            stochastic=True,
            recorded_from=(round - 1) * episodes,
            random=round == 1 and not spec.start_from,
            critic="other",
            env=replace(plan.env, filmed=spec.teacher == "people" and spec.video),
        )
        running = [member.index for member in self._population.running]
        found = list(itertools.chain(*self._population.record(eval_config, running)))
        for own in found:
            if own.problem:
                self._reporter.warn(f"Member {own.member} could not play: {own.problem}.")
        failed = {own.member for own in found if own.problem}
        ordered = sorted(found, key=lambda own: (own.member, own.number))
        each = itertools.groupby(ordered, lambda own: own.member)
        return {member: list(own) for member, own in each if member not in failed}

    def _choose(
        self,
        episodes: Sequence[Episode],
        count: int,
        model: RewardModel | None,
        generator: np.random.Generator,
    ) -> list[tuple[Target, ...]]:
        targets = [
            target
            for number, own in enumerate(episodes)
            for target in stretches(
                Target(_NEW, number), len(own), own.terminated, self._spec.segment
            )
        ]
        returns = model and functools.partial(
            model.returns, read=lambda target: blind(episodes[target.episode])
        )
        proposed = self._sampler.propose(Pool(targets, 2, returns), generator)
        pairs = list(itertools.islice(distinct(proposed, 2), count))
        for stray in set(itertools.chain(*pairs)).difference(targets):
            raise InputError(f"The sampler proposed '{stray}', which is not in its pool.")
        return pairs

    def _dataset(self) -> DatasetRecord:
        if found := datasets.lookup(self._workspace, self.dataset_id):
            return found
        spec, name = self._spec, self._run.name
        return DatasetRecord(
            id=self.dataset_id,
            name=datasets.free_name(self._workspace, name),
            source=f"run:{name}",
            origin=asdict(Origin(spec.env, spec.env_args, spec.wrappers)),
            spaces=self._population.plan.spaces.to_json(),
            marks_truncation=True,
        )
