"""Answers that were undone, how an experiment was started, and which of its stages finished."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "feedback_undone",
        sa.Column("answer", sa.Text, nullable=False),
        sa.Column("time", sa.DateTime, nullable=False),
        sa.PrimaryKeyConstraint("answer", name="pk_feedback_undone"),
    )
    op.execute(
        "UPDATE feedback_targets SET origin = 'generated' "
        "WHERE dataset IN (SELECT id FROM datasets WHERE source = 'demonstrations')"
    )
    op.add_column("experiments", sa.Column("command", sa.Text))
    op.add_column(
        "stages", sa.Column("finished", sa.Boolean, nullable=False, server_default=sa.false())
    )
    op.execute(
        "UPDATE stages SET finished = TRUE "
        "WHERE run_name IN (SELECT name FROM runs WHERE status = 'completed')"
    )
