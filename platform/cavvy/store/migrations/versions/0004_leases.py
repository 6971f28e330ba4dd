"""Leases, and what an experiment needs to run on other machines."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "leases",
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("sitting", sa.Integer, nullable=False),
        sa.Column("holder", sa.Text),
        sa.Column("renewed", sa.Double, nullable=False),
        sa.Column("seconds", sa.Double, nullable=False),
        sa.Column("checkpoint", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_leases"),
    )
    op.execute(  # Every checkpoint that a run has from before counts.
        "INSERT INTO leases (name, sitting, renewed, seconds, checkpoint) "
        "SELECT id, 0, 0, 0, 999999999 FROM runs"
    )
    op.add_column("snapshots", sa.Column("sitting", sa.Integer, nullable=False, server_default="0"))
    for name in ("flow_run", "prefect_ui", "deployment", "schedule"):
        op.add_column("experiments", sa.Column(name, sa.Text))
    op.add_column("experiments", sa.Column("files", sa.JSON(none_as_null=True)))
    for name in ("error", "resources", "flow_run"):
        op.add_column("stages", sa.Column(name, sa.Text))
    op.add_column("stages", sa.Column("demand", sa.JSON(none_as_null=True)))
