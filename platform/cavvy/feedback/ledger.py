"""Saving, listing and undoing answers."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import fields
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from cavvy.contracts.records.targets import Target
from cavvy.errors import InputError
from cavvy.feedback.dataset_cache import DatasetCache
from cavvy.feedback.translators import Feedback, rater_name, translate, translator
from cavvy.store.backends.connections import persistent
from cavvy.store.datasets import DatasetRecord
from cavvy.store.feedback import FeedbackRecord, TargetRecord, UndoneRecord, is_standing
from cavvy.store.models import now
from cavvy.store.workspace import Workspace

_COPIED = [field.name for field in fields(Feedback) if field.name not in ("time", "targets")]
_AT_ONCE = 500


def give(kind: str, targets: Any, *, rater: str, scripted: bool = False, **answer: Any) -> Feedback:
    """Save an answer about one target or several, and return its record.

    The answer is `value` for a rating; `ranks` or `skip=True` for a comparison or ranking;
    `action` for a correction; `features` for the two kinds about features; and `text`.
    Giving it again changes nothing, and another answer to the same question replaces it.
    """
    cache = DatasetCache()
    record = cache.checked(translate(kind, targets, rater, scripted, answer))
    cache.require_a_change(record)
    return save(cache, [record])[0]


@persistent
def save(
    cache: DatasetCache, checked: Sequence[Feedback], keep_later: bool = False
) -> list[Feedback]:
    """Store all or none. For each, returns itself or else the stored record that stands for it.

    With `keep_later`, an answer does not replace one that was given after it.
    """
    questions = [cache.question(own.kind, own.targets, own.payload) for own in checked]
    ids = {t.dataset: cache.record(t.dataset).id for own in checked for t in own.targets}
    saved = []
    try:
        with cache.workspace.writing() as session:
            earlier = answers_to(session, questions)
            for record, question in zip(checked, questions, strict=True):
                history = [own for own in earlier[question] if _by(own) == _by(record)]
                same = [own for own in history if own.id == record.id] or [
                    own
                    for own in history[-1:]
                    if meaning(own) == meaning(record) or (keep_later and own.time > record.time)
                ]
                if not same:
                    session.add(_row(record, question, ids))
                    earlier[question].append(record)
                saved.append(same[0] if same else record)
    except sa.exc.IntegrityError:
        raise InputError(
            "A dataset was deleted or an id taken meanwhile. Nothing was saved."
        ) from None
    return saved


def answers_to(session: Session, questions: Sequence[str]) -> dict[str, list[Feedback]]:
    """Every stored answer to each of these questions, oldest first."""
    found, distinct = defaultdict(list), list(set(questions))
    names = _names(session)
    for first in range(0, len(distinct), _AT_ONCE):
        chosen = FeedbackRecord.question.in_(distinct[first : first + _AT_ONCE])
        for row in session.scalars(_in_order().where(chosen)):
            found[row.question].append(_record(row, names))
    return found


def history(session: Session) -> list[Feedback]:
    """Every stored answer, oldest first, with those that later ones have replaced."""
    names = _names(session)
    return [_record(row, names) for row in session.scalars(_in_order())]


def ids_in_use(session: Session) -> set[str]:
    return set(session.scalars(sa.select(FeedbackRecord.id)))


def undone(session: Session) -> dict[str, datetime]:
    """When each answer was last undone, by its `digest`."""
    rows = session.scalars(sa.select(UndoneRecord))
    return {row.answer: row.time.replace(tzinfo=UTC) for row in rows}


def digest(record: Feedback, question: str) -> str:
    """The same whenever one rater gives one answer to a question."""
    said = {str(key): own for key, own in meaning(record).items()}
    text = json.dumps([question, *_by(record), said], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def meaning(record: Feedback) -> Any:
    """What an answer says, whatever the order of its targets."""
    if ranks := record.payload.get("ranks"):
        return dict(zip(record.targets, ranks, strict=True))
    return record.payload


def records(
    datasets: str | Sequence[str] = (),
    *,
    rater: str | None = None,
    kind: str | None = None,
    scripted: bool | None = None,
    last: int | None = None,
) -> list[Feedback]:
    """The answers that stand, oldest first: all, or those with a target in these datasets."""
    cache, query = DatasetCache(), _in_order().where(is_standing())
    if kind is not None:
        translator(kind)
    if datasets:
        names = [datasets] if isinstance(datasets, str) else datasets
        within = TargetRecord.dataset.in_([cache.record(name).id for name in names])
        query = query.where(FeedbackRecord.targets.any(within))
    wanted = {"rater": rater and rater_name(rater), "kind": kind, "scripted": scripted}
    query = query.filter_by(**{key: value for key, value in wanted.items() if value is not None})
    if last is not None:
        query = query.order_by(None).order_by(FeedbackRecord.number.desc()).limit(max(0, last))
    if not cache.workspace.exists:
        return []
    with cache.workspace.reading() as session:
        known = _names(session)
        rows = sorted(session.scalars(query), key=lambda row: row.number)
        return [_record(row, known) for row in rows]


def undo(id: str | None = None, *, rater: str | None = None) -> Feedback:
    """Take back the answer with this id, or a rater's latest. One that it replaced stands again."""
    if id is None and rater is None:
        raise InputError("Name the answer to undo by its id, or its rater for their latest.")
    workspace, wanted = Workspace.current(), {"id": id, "rater": rater and rater_name(rater)}
    query = sa.select(FeedbackRecord).order_by(FeedbackRecord.number.desc()).limit(1)
    query = query.filter_by(**{key: value for key, value in wanted.items() if value is not None})
    if workspace.exists:
        with workspace.writing() as session:
            if row := session.scalar(query):
                record = _record(row, _names(session))
                time = max(now(), row.time)
                session.merge(UndoneRecord(answer=digest(record, row.question), time=time))
                session.delete(row)
                return record
    which = (f" '{id}'" if id else "") + (f" by '{rater}'" if rater else "")
    raise InputError(f"There is no answer{which} to undo.")


def _by(record: Feedback) -> tuple[str, bool]:
    return record.rater, record.scripted


def _in_order() -> Any:
    return sa.select(FeedbackRecord).order_by(FeedbackRecord.number)


def _names(session: Session) -> dict[str, str]:
    rows = session.execute(sa.select(DatasetRecord.id, DatasetRecord.name))
    return {row.id: row.name for row in rows}


def _row(record: Feedback, question: str, ids: Mapping[str, str]) -> FeedbackRecord:
    return FeedbackRecord(
        question=question,
        time=record.time.astimezone(UTC).replace(tzinfo=None),
        targets=[
            TargetRecord(**vars(own) | {"position": position, "dataset": ids[own.dataset]})
            for position, own in enumerate(record.targets)
        ],
        **{name: getattr(record, name) for name in _COPIED},
    )


def _record(row: Any, names: Mapping[str, str]) -> Feedback:
    return Feedback(
        time=row.time.replace(tzinfo=UTC),
        targets=tuple(
            Target(names[own.dataset], own.episode, own.start, own.stop, own.origin)
            for own in row.targets
        ),
        **{name: getattr(row, name) for name in _COPIED},
    )
