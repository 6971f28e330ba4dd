"""Runs, their members, metrics, policy snapshots and generations."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _required(**types: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name, kind in types.items()]


def _optional(**types: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name, kind in types.items()]


def _create_for_run(table: str, key: list[str], *columns: sa.Column[Any], **options: Any) -> None:
    op.create_table(
        table,
        *_required(run=sa.Integer),
        *columns,
        sa.PrimaryKeyConstraint("run", *key, name=f"pk_{table}"),
        sa.ForeignKeyConstraint(["run"], ["runs.number"], f"fk_{table}_run", ondelete="CASCADE"),
        **options,
    )


def upgrade() -> None:
    op.create_table(
        "runs",
        *_required(number=sa.Integer, id=sa.Text, name=sa.Text, job=sa.Text, status=sa.Text),
        *_optional(error=sa.Text),
        *_required(agent=sa.Text, env=sa.Text, spec=sa.JSON, spaces=sa.JSON, layout=sa.JSON),
        *_required(provenance=sa.JSON, outcome=sa.JSON, seconds=sa.Double),
        *_required(created_at=sa.DateTime, updated_at=sa.DateTime),
        sa.PrimaryKeyConstraint("number", name="pk_runs"),
        sa.UniqueConstraint("id", name="uq_runs_id"),
        sa.UniqueConstraint("name", name="uq_runs_name"),
    )
    _create_for_run(
        "members",
        ["index"],
        *_required(index=sa.Integer, seed=sa.BigInteger, status=sa.Text),
        *_required(steps=sa.BigInteger, episodes=sa.BigInteger, settings=sa.JSON),
        *_optional(group=sa.Integer, reason=sa.Text, score=sa.JSON, weights_sha256=sa.Text),
    )
    _create_for_run(
        "metrics",
        ["name", "member", "step"],
        *_required(name=sa.Text, member=sa.Integer, step=sa.BigInteger),
        *_required(value=sa.Double, seconds=sa.Double),
        sqlite_with_rowid=False,
    )
    _create_for_run(
        "snapshots",
        ["member", "step"],
        *_required(member=sa.Integer, step=sa.BigInteger, weights_sha256=sa.Text),
        *_optional(score=sa.Double),
    )
    _create_for_run(
        "generations",
        ["number"],
        *_required(number=sa.Integer, step=sa.BigInteger, members=sa.JSON, lineage=sa.JSON),
    )
