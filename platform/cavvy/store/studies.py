"""Optuna studies, kept in the workspace's own database so that optuna-dashboard opens them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import optuna
import sqlalchemy as sa
from optuna.storages import RDBStorage
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from cavvy.errors import InputError
from cavvy.outages import Unwritable
from cavvy.store.backends import connections, postgres
from cavvy.store.models import LeaseRecord
from cavvy.store.workspace import Workspace


@contextmanager
def storage(workspace: Workspace) -> Iterator[RDBStorage]:
    """Optuna's writes are under the workspace's lease too, if it has one."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        workspace.open()
        with connections.changing_tables(workspace.home, workspace.url):
            opened = _open(workspace.url, untouched=False)
    except Unwritable:
        if workspace.lease:
            raise
        opened = _open(workspace.url, untouched=True)

    @sa.event.listens_for(opened.engine, "handle_error")
    def explain(seen: Any) -> None:
        connections.explain(seen.original_exception, workspace.url)

    @sa.event.listens_for(opened.engine, "before_execute")
    def fence(connection: sa.Connection, statement: Any, *_: Any) -> None:
        writes = isinstance(statement, sa.UpdateBase)
        if workspace.lease and writes and statement.table.name != LeaseRecord.__tablename__:
            if not connections.is_sqlite(workspace.url):
                postgres.begin_writing(connection, alone=False)
            workspace.lease.renew(connection)

    try:
        yield opened
    finally:
        opened.engine.dispose()
        optuna.logging.set_verbosity(verbosity)


@contextmanager
def transaction(workspace: Workspace, opened: RDBStorage) -> Iterator[Session]:
    """Commit all that Optuna writes in the block, or none. By itself it commits each value."""
    usual = opened.scoped_session
    with workspace.writing() as session:
        within = sessionmaker(session.connection(), join_transaction_mode="create_savepoint")
        opened.scoped_session = scoped_session(within)
        try:
            yield session
        finally:
            opened.scoped_session = usual


def _open(url: sa.URL, untouched: bool) -> RDBStorage:
    address, options = connections.engine_options(url, untouched)
    try:
        return RDBStorage(address, engine_kwargs=options)
    except RuntimeError as error:  # Another version of Optuna made its tables.
        raise InputError(str(error)) from error
    except (sa.exc.DBAPIError, optuna.exceptions.StorageInternalError) as error:
        cause = error if isinstance(error, sa.exc.DBAPIError) else error.__cause__
        connections.explain(getattr(cause, "orig", error), url)
        raise
