"""The tables of feedback, and of what loops have asked."""

from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, aliased, mapped_column, relationship

from cavvy.store.datasets import DatasetRecord
from cavvy.store.models import Base


class TargetRecord(Base):
    """Its key to the dataset has no cascade, so a dataset with feedback cannot be deleted."""

    __tablename__ = "feedback_targets"

    feedback: Mapped[int] = mapped_column(
        sa.ForeignKey("feedback.number", ondelete="CASCADE"), primary_key=True
    )
    position: Mapped[int] = mapped_column(primary_key=True)
    dataset: Mapped[str] = mapped_column(sa.ForeignKey(DatasetRecord.id), index=True)
    episode: Mapped[int | None]
    start: Mapped[int | None]
    stop: Mapped[int | None]
    origin: Mapped[str]


class FeedbackRecord(Base):
    """An answer that a later one has replaced stays, so that undoing the later brings it back."""

    __tablename__ = "feedback"

    number: Mapped[int] = mapped_column(primary_key=True)
    id: Mapped[str] = mapped_column(unique=True)
    question: Mapped[str] = mapped_column(index=True)
    """A digest of what was asked, whatever the order in which its targets were shown."""
    time: Mapped[datetime]
    rater: Mapped[str]
    scripted: Mapped[bool]
    kind: Mapped[str]
    payload: Mapped[dict[str, Any]]
    intention: Mapped[str]
    actuality: Mapped[str]
    relation: Mapped[str]
    content: Mapped[str]
    granularity: Mapped[str]
    targets: Mapped[list[TargetRecord]] = relationship(
        order_by=TargetRecord.position, lazy="selectin", cascade="all, delete-orphan"
    )


class UndoneRecord(Base):
    """All that stays of an answer that was undone, so that an older file cannot bring it back."""

    __tablename__ = "feedback_undone"

    answer: Mapped[str] = mapped_column(primary_key=True)
    """A digest of the question, the rater and what they said."""
    time: Mapped[datetime]


class QueryRecord(Base):
    """A pair that a loop has asked about. It is committed together with its episodes."""

    __tablename__ = "feedback_queries"

    run: Mapped[int] = mapped_column(
        sa.ForeignKey("runs.number", ondelete="CASCADE"), primary_key=True
    )
    round: Mapped[int] = mapped_column(primary_key=True)
    member: Mapped[int] = mapped_column(primary_key=True)
    position: Mapped[int] = mapped_column(primary_key=True)
    dataset: Mapped[str] = mapped_column(
        sa.ForeignKey(DatasetRecord.id, ondelete="CASCADE"), index=True
    )
    places: Mapped[list[Any]]
    """Each target's episode, start and stop."""
    question: Mapped[str]


def is_standing() -> sa.ColumnElement[bool]:
    """Whether a record is its rater's latest answer to its question."""
    own, other = FeedbackRecord, aliased(FeedbackRecord)
    return ~sa.exists().where(
        other.question == own.question,
        other.rater == own.rater,
        other.scripted == own.scripted,
        other.number > own.number,
    )


def is_answered() -> sa.ColumnElement[bool]:
    """Whether anybody has answered or skipped a query."""
    return sa.exists().where(FeedbackRecord.question == QueryRecord.question)
