"""The table of environments that have been added to a workspace."""

from typing import Any

from sqlalchemy.orm import Mapped, mapped_column

from cavvy.store.models import Base


class EnvironmentRecord(Base):
    __tablename__ = "environments"

    name: Mapped[str] = mapped_column(primary_key=True)
    env: Mapped[str]
    env_args: Mapped[dict[str, Any]]
    wrappers: Mapped[list[Any]]
    plugins: Mapped[list[Any]]
    folders: Mapped[list[Any]]
    """Where its own modules are imported from."""
    spaces: Mapped[dict[str, Any]]
