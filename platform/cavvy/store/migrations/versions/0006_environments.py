"""The environments that have been added to a workspace."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "environments",
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("env", sa.Text, nullable=False),
        *(
            sa.Column(name, sa.JSON, nullable=False)
            for name in ("env_args", "wrappers", "plugins", "folders", "spaces")
        ),
        sa.PrimaryKeyConstraint("name", name="pk_environments"),
    )
