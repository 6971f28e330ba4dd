"""The tables of datasets. An episode exists once its row does, and its files come first."""

import uuid
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, Session, mapped_column

from cavvy.errors import InputError
from cavvy.references.parsing import bare_name
from cavvy.store import names
from cavvy.store.artifacts import Artifact
from cavvy.store.models import Base, now
from cavvy.store.workspace import Workspace


class DatasetRecord(Base):
    __tablename__ = "datasets"

    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)
    source: Mapped[str]
    """The policy that played it, or what it was imported or merged from."""
    origin: Mapped[dict[str, Any] | None] = mapped_column(sa.JSON(none_as_null=True))
    spaces: Mapped[dict[str, Any]]
    marks_truncation: Mapped[bool]
    created_at: Mapped[datetime] = mapped_column(default=now)


class EpisodeRecord(Base):
    """Where an episode is, and what a list of episodes shows of it."""

    __tablename__ = "episodes"

    dataset: Mapped[str] = mapped_column(
        sa.ForeignKey("datasets.id", ondelete="CASCADE"), primary_key=True
    )
    index: Mapped[int] = mapped_column(primary_key=True)
    part: Mapped[str]
    row: Mapped[int]
    length: Mapped[int]
    total_reward: Mapped[float | None]
    terminated: Mapped[bool]
    capped: Mapped[bool]
    run: Mapped[str | None]
    """The id of the run that collected it."""
    member: Mapped[int | None]
    step: Mapped[int | None] = mapped_column(sa.BigInteger)
    agent: Mapped[str | None]
    video: Mapped[str | None]


def new_id() -> str:
    return uuid.uuid4().hex


def folder(workspace: Workspace, dataset_id: str) -> Artifact:
    return workspace.artifacts / "datasets" / dataset_id


def lookup(workspace: Workspace, name: str) -> DatasetRecord | None:
    """The dataset with this name or id, with or without `dataset:` before it."""
    name = bare_name(name, "dataset")
    if not workspace.exists:
        return None
    with workspace.reading() as session:
        is_it = (DatasetRecord.name == name) | (DatasetRecord.id == name)
        return session.scalar(sa.select(DatasetRecord).where(is_it))


def find(workspace: Workspace, name: str) -> DatasetRecord:
    if found := lookup(workspace, name):
        return found
    raise names.unknown(workspace, "dataset", name, DatasetRecord.name)


def free_name(workspace: Workspace, stem: str) -> str:
    with workspace.reading() as session:
        return names.first_free(session, stem, DatasetRecord.name)


def require_free(workspace: Workspace, name: str | None) -> None:
    if name is not None and lookup(workspace, name):
        raise _taken(name)


def episodes(workspace: Workspace, dataset_id: str) -> list[EpisodeRecord]:
    query = sa.select(EpisodeRecord).where(EpisodeRecord.dataset == dataset_id)
    with workspace.reading() as session:
        return list(session.scalars(query.order_by(EpisodeRecord.index)))


def add(session: Session, dataset: DatasetRecord, rows: Sequence[EpisodeRecord]) -> None:
    """Put episodes after those that the dataset has, and make it if it is new."""
    is_it = DatasetRecord.id == dataset.id
    # The row is locked so that two writers cannot give out the same numbers.
    if session.scalar(sa.select(DatasetRecord).where(is_it).with_for_update()) is None:
        if not sa.inspect(dataset).transient:
            raise InputError(f"The dataset '{dataset.name}' has been deleted.")
        if session.scalar(sa.select(DatasetRecord.id).where(DatasetRecord.name == dataset.name)):
            raise _taken(dataset.name)
        session.add(dataset)
        session.flush()
    own = EpisodeRecord.dataset == dataset.id
    count = session.scalar(sa.select(sa.func.count()).select_from(EpisodeRecord).where(own)) or 0
    for index, row in enumerate(rows, start=count):
        row.dataset, row.index = dataset.id, index
    session.add_all(rows)


def delete(workspace: Workspace, dataset: DatasetRecord) -> None:
    try:
        with workspace.writing() as session:
            session.execute(sa.delete(DatasetRecord).where(DatasetRecord.id == dataset.id))
    except sa.exc.IntegrityError:
        message = f"Feedback refers to the episodes of '{dataset.name}', so it cannot be deleted."
        raise InputError(message) from None
    folder(workspace, dataset.id).remove()


def _taken(name: str) -> InputError:
    return InputError(f"A dataset named '{name}' already exists. Choose another name.", "name")
