"""Bringing the rows of runs and datasets from one database to another."""

import contextlib
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session, lazyload

from cavvy.store import leases
from cavvy.store.datasets import DatasetRecord, EpisodeRecord
from cavvy.store.feedback import FeedbackRecord, QueryRecord, UndoneRecord
from cavvy.store.models import Base, Generation, LeaseRecord, Metric, Run, RunMember, Snapshot
from cavvy.store.workspace import Workspace
from cavvy.workspaces.renaming import Names, renamed

_ROWS_AT_ONCE = 5000


class Transfer:
    """It reads one state of `source`. Bring datasets first, then runs, and then answers.

    Runs and datasets are known by their ids, and each arrives in one transaction.
    """

    def __init__(self, source: Workspace, session: Session, target: Workspace) -> None:
        self.source, self.session, self.target = source, session, target
        in_order = sa.select(Run).options(lazyload(Run.members)).order_by(Run.number)
        self.runs = {own.id: own for own in session.scalars(in_order)}
        self.datasets = {own.id: own for own in session.scalars(sa.select(DatasetRecord))}
        with target.reading() as ours:
            self.names = {
                prefix: Names(_names(session, table), _names(ours, table))
                for prefix, table in (("run", Run), ("dataset", DatasetRecord))
            }
        self._places: dict[str, dict[int, int]] = {}
        """For each dataset that has been brought, each episode's index here."""

    @classmethod
    @contextlib.contextmanager
    def between(cls, source: Workspace, target: Workspace) -> Iterator["Transfer"]:
        with source.reading() as session:
            yield cls(source, session, target)

    def bring_all(self, runs: Collection[str], datasets: Collection[str]) -> None:
        """The runs replace any copies of them here."""
        for id in datasets:
            self.bring_dataset(id)
        for id in self.runs:
            if id in runs:
                self.bring_run(id)
        self.bring_answers()

    def new_episodes(self, id: str, without: Collection[str] = ()) -> list[dict[str, Any]]:
        """Those of a dataset that are not here, except for the episodes of some runs."""
        with self.target.reading() as session:
            return self._match(session, id, without)

    def bring_dataset(self, id: str, without: Collection[str] = ()) -> None:
        """Its new episodes go after those that it has here."""
        theirs = self.datasets[id]
        with self.target.writing() as session:
            if session.get(DatasetRecord, id) is None:
                own = {"name": self.names["dataset"].here[theirs.name]}
                own["source"] = renamed(theirs.source, self.names)
                session.execute(sa.insert(DatasetRecord), [columns_of(theirs) | own])
            if rows := self._match(session, id, without):
                session.connection().execute(sa.insert(EpisodeRecord), rows)

    def bring_run(self, id: str) -> str:
        """Add a run, or replace its copy. Returns its name here."""
        theirs = self.runs[id]
        fields = columns_of(theirs, "number")
        fields["name"] = self.names["run"].here[theirs.name]
        for key in ("spec", "outcome", "provenance"):
            fields[key] = renamed(fields[key], self.names)
        if fields["spec"].get("name"):
            fields["spec"]["name"] = fields["name"]
        with self._with_study(theirs, fields["name"]) as session:
            if ours := session.scalar(sa.select(Run).where(Run.id == id)):
                number, since = ours.number, self._alike_until(session, theirs, ours)
                session.connection().execute(sa.update(Run).where(Run.id == id).values(fields))
            else:
                adding = sa.insert(Run).values(fields).returning(Run.number)
                number, since = session.connection().execute(adding).scalar_one(), None
            for table in (RunMember, Snapshot, Generation, QueryRecord):
                self._replace(session, table, theirs.number, number)
            later = [] if since is None else [Metric.seconds >= since]
            self._replace(session, Metric, theirs.number, number, *later)
            if lease := self.session.get(LeaseRecord, id):
                leases.catch_up(session, lease)
        return str(fields["name"])

    def bring_answers(self) -> int:
        """Those on the episodes that are here, unless a rater has since changed or undone them."""
        if not self.session.scalar(sa.select(FeedbackRecord.number).limit(1)):
            return 0
        from cavvy.feedback import ledger  # numpy and the plugins are slow to import.
        from cavvy.feedback.dataset_cache import DatasetCache

        with self.target.reading() as session:
            known, undone = ledger.ids_in_use(session), ledger.undone(session)
        cache, new = DatasetCache(self.target), []
        here = self.names["dataset"].here
        places: dict[str, dict[Any, Any]] = {
            self.datasets[id].name: own | {None: None} for id, own in self._places.items() if own
        }
        for answer in ledger.history(self.session):
            if answer.id in known or any(
                own.episode not in places.get(own.dataset, ()) for own in answer.targets
            ):
                continue
            targets = tuple(
                replace(own, dataset=here[own.dataset], episode=places[own.dataset][own.episode])
                for own in answer.targets
            )
            answer = replace(answer, targets=targets)
            digest = ledger.digest(answer, cache.question(answer.kind, targets, answer.payload))
            if digest not in undone or undone[digest] < answer.time:
                new.append(answer)
        saved = ledger.save(cache, new, keep_later=True)
        with self.target.writing() as session:
            for own in self.session.scalars(sa.select(UndoneRecord)):
                if own.answer not in undone:
                    session.merge(UndoneRecord(**columns_of(own)))
        return len({own.id for own in saved} - known)

    def _match(self, session: Session, id: str, without: Collection[str]) -> list[dict[str, Any]]:
        ours, new = _episodes(session, id), list[dict[str, Any]]()
        places = self._places[id] = {}
        for key, row in _episodes(self.session, id).items():
            if key in ours:
                places[row["index"]] = ours[key]["index"]
            elif row["run"] not in without:
                places[row["index"]] = len(ours) + len(new)
                new.append(row | {"index": places[row["index"]]})
        return new

    @contextlib.contextmanager
    def _with_study(self, run: Run, name: str) -> Iterator[Session]:
        """A transaction in which the run's Optuna study, if it has one, arrives too."""
        if "confirm_seeds" not in run.spec:
            with self.target.writing() as session:
                yield session
            return
        import optuna

        from cavvy.store import studies

        with (
            studies.storage(self.source) as theirs,
            studies.storage(self.target) as ours,
            studies.transaction(self.target, ours) as session,
        ):
            yield session
            if name in optuna.get_all_study_names(ours):
                optuna.delete_study(study_name=name, storage=ours)
            if run.name in optuna.get_all_study_names(theirs):
                optuna.copy_study(
                    from_study_name=run.name,
                    from_storage=theirs,
                    to_storage=ours,
                    to_study_name=name,
                )

    def _alike_until(self, session: Session, theirs: Run, ours: Run) -> float | None:
        """Of a run that is still in the same sitting, the time before which no metric is new."""
        sittings = [own.layout.get("resumed") for own in (theirs, ours)]
        if {theirs.status, ours.status} != {"running"} or sittings[0] != sittings[1]:
            return None
        count = sa.select(sa.func.count()).where(Metric.seconds < ours.seconds)
        there = self.session.scalar(count.where(Metric.run == theirs.number))
        here = session.scalar(count.where(Metric.run == ours.number))
        return ours.seconds if there == here else None

    def _replace(self, session: Session, table: Any, theirs: int, ours: int, *where: Any) -> None:
        connection = session.connection()
        connection.execute(sa.delete(table).where(table.run == ours, *where))
        query = sa.select(table.__table__).where(table.run == theirs, *where)
        found = self.session.execute(query.execution_options(yield_per=_ROWS_AT_ONCE)).mappings()
        for some in found.partitions():
            rows = [dict(row, run=ours) for row in some]
            if table is QueryRecord:
                rows = list(map(self._moved, rows))
            connection.execute(sa.insert(table.__table__), rows)

    def _moved(self, query: dict[str, Any]) -> dict[str, Any]:
        """A loop's question, about its episodes where they are here."""
        from cavvy.feedback.dataset_cache import question

        dataset = query["dataset"]
        places = [[self._places[dataset][episode], *rest] for episode, *rest in query["places"]]
        digest = question("comparison", [[dataset, *own] for own in places], {})
        return query | {"places": places, "question": digest}


def comes_from(later: Run, earlier: Run) -> bool:
    """Whether one copy of a run is the other, or what the other has become."""
    longer, shorter = (own.layout.get("resumed", []) for own in (later, earlier))
    if longer[: len(shorter)] != shorter:
        return False
    rest = longer[len(shorter) :]
    return earlier.updated_at <= (datetime.fromisoformat(rest[0][0]) if rest else later.updated_at)


def columns_of(record: Base, *left_out: str) -> dict[str, Any]:
    names = (column.name for column in record.__table__.columns)
    return {name: getattr(record, name) for name in names if name not in left_out}


def _names(session: Session, table: Any) -> dict[str, str]:
    return dict(session.execute(sa.select(table.id, table.name)).all())


def _episodes(session: Session, id: str) -> dict[tuple[Any, ...], dict[str, Any]]:
    """By what tells an episode from others. One file may have been added more than once."""
    query = sa.select(EpisodeRecord.__table__).where(EpisodeRecord.dataset == id)
    found, seen = {}, Counter[tuple[Any, ...]]()
    for row in session.execute(query.order_by(EpisodeRecord.index)).mappings():
        seen[key := (row["part"], row["row"], row["run"])] += 1
        found[*key, seen[key]] = dict(row)
    return found
