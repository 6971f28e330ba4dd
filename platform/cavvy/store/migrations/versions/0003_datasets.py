"""Datasets and their episodes."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "datasets",
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("source", sa.Text, nullable=False),
        sa.Column("origin", sa.JSON(none_as_null=True)),
        sa.Column("spaces", sa.JSON, nullable=False),
        sa.Column("marks_truncation", sa.Boolean, nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_datasets"),
        sa.UniqueConstraint("name", name="uq_datasets_name"),
    )
    op.create_table(
        "episodes",
        sa.Column("dataset", sa.Text, nullable=False),
        sa.Column("index", sa.Integer, nullable=False),
        sa.Column("part", sa.Text, nullable=False),
        sa.Column("row", sa.Integer, nullable=False),
        sa.Column("length", sa.Integer, nullable=False),
        sa.Column("total_reward", sa.Double),
        sa.Column("terminated", sa.Boolean, nullable=False),
        sa.Column("capped", sa.Boolean, nullable=False),
        sa.Column("run", sa.Text),
        sa.Column("member", sa.Integer),
        sa.Column("step", sa.BigInteger),
        sa.Column("agent", sa.Text),
        sa.Column("video", sa.Text),
        sa.PrimaryKeyConstraint("dataset", "index", name="pk_episodes"),
        sa.ForeignKeyConstraint(
            ["dataset"], ["datasets.id"], "fk_episodes_dataset", ondelete="CASCADE"
        ),
    )
