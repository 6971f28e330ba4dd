"""Optuna studies, kept in the workspace's own database so that optuna-dashboard opens them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import optuna
import sqlalchemy as sa

from cavvy.store import database, postgres
from cavvy.store.models import LeaseRecord
from cavvy.store.workspace import Workspace


@contextmanager
def storage(workspace: Workspace) -> Iterator[optuna.storages.RDBStorage]:
    """Optuna's writes are under the workspace's lease too, if it has one."""
    options: dict[str, Any] = {"connect_args": {"timeout": database.BUSY_SECONDS}}
    url = workspace.url.render_as_string()
    if not database.is_sqlite(workspace.url):
        url, options = postgres.public(workspace.url), postgres.engine_options(workspace.url)
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with database.changing_tables(workspace.home, workspace.url):
        opened = optuna.storages.RDBStorage(url, engine_kwargs=options)

    @sa.event.listens_for(opened.engine, "before_execute")
    def fence(connection: sa.Connection, statement: Any, *_: Any) -> None:
        writes = isinstance(statement, sa.UpdateBase)
        if workspace.lease and writes and statement.table.name != LeaseRecord.__tablename__:
            if not database.is_sqlite(workspace.url):
                postgres.begin_writing(connection, alone=False)
            workspace.lease.renew(connection)

    try:
        yield opened
    finally:
        opened.engine.dispose()
        optuna.logging.set_verbosity(verbosity)
