"""Feedback, its targets, and the queries of loops."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    dimensions = ("intention", "actuality", "relation", "content", "granularity")
    op.create_table(
        "feedback",
        sa.Column("number", sa.Integer, nullable=False),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("question", sa.Text, nullable=False),
        sa.Column("time", sa.DateTime, nullable=False),
        sa.Column("rater", sa.Text, nullable=False),
        sa.Column("scripted", sa.Boolean, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("payload", sa.JSON, nullable=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in dimensions),
        sa.PrimaryKeyConstraint("number", name="pk_feedback"),
        sa.UniqueConstraint("id", name="uq_feedback_id"),
    )
    op.create_index("ix_feedback_question", "feedback", ["question"])
    op.create_table(
        "feedback_targets",
        sa.Column("feedback", sa.Integer, nullable=False),
        sa.Column("position", sa.Integer, nullable=False),
        sa.Column("dataset", sa.Text, nullable=False),
        *(sa.Column(name, sa.Integer) for name in ("episode", "start", "stop")),
        sa.Column("origin", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("feedback", "position", name="pk_feedback_targets"),
        sa.ForeignKeyConstraint(
            ["feedback"], ["feedback.number"], "fk_feedback_targets_feedback", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(["dataset"], ["datasets.id"], "fk_feedback_targets_dataset"),
    )
    op.create_index("ix_feedback_targets_dataset", "feedback_targets", ["dataset"])
    key = ("run", "round", "member", "position")
    op.create_table(
        "feedback_queries",
        *(sa.Column(name, sa.Integer, nullable=False) for name in key),
        sa.Column("dataset", sa.Text, nullable=False),
        sa.Column("places", sa.JSON, nullable=False),
        sa.Column("question", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint(*key, name="pk_feedback_queries"),
        sa.ForeignKeyConstraint(
            ["run"], ["runs.number"], "fk_feedback_queries_run", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["dataset"], ["datasets.id"], "fk_feedback_queries_dataset", ondelete="CASCADE"
        ),
    )
    op.create_index("ix_feedback_queries_dataset", "feedback_queries", ["dataset"])
