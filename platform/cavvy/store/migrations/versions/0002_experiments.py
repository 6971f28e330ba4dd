"""Experiments and their stages."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "experiments",
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("series", sa.Text, nullable=False),
        sa.Column("folder", sa.Text, nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_experiments"),
    )
    op.create_table(
        "stages",
        sa.Column("number", sa.Integer, nullable=False),
        sa.Column("experiment", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("job", sa.Text, nullable=False),
        sa.Column("spec", sa.JSON, nullable=False),
        sa.Column("redo", sa.Boolean, nullable=False),
        sa.Column("fingerprint", sa.Text),
        sa.Column("run_name", sa.Text),
        sa.PrimaryKeyConstraint("number", name="pk_stages"),
        sa.UniqueConstraint("experiment", "name", name="uq_stages_experiment"),
        sa.ForeignKeyConstraint(
            ["experiment"], ["experiments.id"], "fk_stages_experiment", ondelete="CASCADE"
        ),
    )
    op.create_index("ix_stages_fingerprint", "stages", ["fingerprint"])
