"""Copying a whole workspace: every table that its database has, and every artifact."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import sqlalchemy as sa

from cavvy.errors import InputError, RunError
from cavvy.store import leases
from cavvy.store.backends import addresses, connections, postgres
from cavvy.store.models import LeaseRecord
from cavvy.store.workspace import Workspace
from cavvy.workspaces.files import copy_files

_OWN_VERSIONS = (connections.VERSION_TABLE, "alembic_version", "version_info")
"""Making the tables fills these."""
_ROWS_AT_ONCE = 5000


@dataclass(frozen=True)
class Copied:
    """Where to, without passwords, and how much."""

    database: str | None
    artifacts: str | None
    rows: dict[str, int]
    files: int
    bytes: int


def copy_workspace(*, database: str | None = None, artifacts: str | None = None) -> Copied:
    """Copy the current workspace's database, its artifacts, or both. It stays as it is.

    The rows arrive last and all at once, so a copy that is cut short can be made again.
    """
    source = target = Workspace.current()
    if not database and not artifacts:
        raise InputError("Say where to copy to: give a database, a place for artifacts, or both.")
    if not source.exists:
        raise InputError(f"There is no workspace in {source}.")
    if database:
        target = replace(target, url=addresses.read_database(database, "The database"))
    if artifacts:
        target = replace(
            target, artifacts=addresses.read_artifacts(artifacts, "The artifacts' URL")
        )
        if f"{target.artifacts.root}/".startswith(f"{source.artifacts.root}/"):
            raise InputError(f"{target.artifacts} is within the workspace's own artifacts.")
        target.artifacts.require_reachable()
    if any(leases.survey(source).values()):
        raise InputError("A run or a worker is using this workspace. Stop it, and copy again.")
    if database:
        _make_tables(source, target)
    with source.reading() as session:
        before = _sittings(session.connection())
        sizes = copy_files(source.artifacts, target.artifacts) if artifacts else []
        with source.reading() as later:
            if _sittings(later.connection()) != before:
                raise RunError("A run was written during the copy. Copy again.")
        rows = _copy_rows(session.connection(), target) if database else {}
    places = addresses.shown(target.url), str(target.artifacts)
    return Copied(database and places[0], artifacts and places[1], rows, len(sizes), sum(sizes))


def _sittings(connection: sa.Connection) -> set[Any]:
    return set(connection.execute(sa.select(LeaseRecord.name, LeaseRecord.sitting)))


def _make_tables(source: Workspace, target: Workspace) -> None:
    if target.url == source.url:
        raise InputError(f"{target} is the workspace's own database.")
    with target.reading() as session:
        _require_empty(session.connection(), target)
    if sa.inspect(source.engine).has_table("studies"):
        from cavvy.store import studies

        for workspace in (source, target):  # Optuna refuses tables of another version.
            with studies.storage(workspace):
                pass


def _require_empty(connection: sa.Connection, target: Workspace) -> None:
    for table in _tables(connection):
        if connection.scalar(sa.select(sa.literal(1)).select_from(table).limit(1)):
            raise InputError(f"{target} is not empty: its table '{table.name}' has rows.")


def _tables(connection: sa.Connection) -> list[sa.Table]:
    """Each after those that it refers to."""
    metadata = sa.MetaData()
    metadata.reflect(connection)
    return [table for table in metadata.sorted_tables if table.name not in _OWN_VERSIONS]


def _copy_rows(source: sa.Connection, target: Workspace) -> dict[str, int]:
    counts = {}
    with target.writing() as session:
        connection = session.connection()
        if not connections.is_sqlite(target.url):  # Reading a large table may keep it waiting.
            connection.execute(sa.text("SET LOCAL idle_in_transaction_session_timeout = 0"))
        _require_empty(connection, target)
        tables = _tables(source)
        _add_missing(tables, connection)
        twins = {table.name: table for table in _tables(connection)}
        for table in tables:
            twin, counts[table.name] = twins[table.name], 0
            for column in twin.columns:
                if isinstance(column.type, sa.JSON):
                    column.type = sa.JSON(none_as_null=True)
            for rows in _rows(source, table):
                connection.execute(sa.insert(twin), rows)
                counts[table.name] += len(rows)
            _catch_up_sequence(connection, twin)
    return counts


def _add_missing(tables: list[sa.Table], connection: sa.Connection) -> None:
    """Tables that neither Cavvy nor Optuna made, such as a plugin's."""
    metadata = sa.MetaData()
    for table in tables:
        for column in table.to_metadata(metadata).columns:
            if not isinstance(column.type, sa.types.NullType):
                column.type = column.type.as_generic()
            column.server_default = None
    present = sa.inspect(connection).get_table_names()
    for table in metadata.sorted_tables:
        if table.name not in present:
            table.create(connection)


def _rows(source: sa.Connection, table: sa.Table) -> Iterator[list[dict[str, Any]]]:
    """JSON is read as text, which tells its `null` from SQL's."""
    documents = [column.name for column in table.columns if isinstance(column.type, sa.JSON)]
    columns = [
        sa.cast(column, sa.Text).label(column.name) if column.name in documents else column
        for column in table.columns
    ]
    query = sa.select(*columns).order_by(*table.primary_key)
    found = source.execute(query.execution_options(yield_per=_ROWS_AT_ONCE)).mappings()
    for some in found.partitions():
        yield [dict(row) | {name: _document(row[name]) for name in documents} for row in some]


def _document(text: str | None) -> Any:
    if text is None:
        return None
    return sa.JSON.NULL if text == "null" else postgres.read_json(text)


def _catch_up_sequence(connection: sa.Connection, table: sa.Table) -> None:
    """Or PostgreSQL would number the next row 1."""
    column = table.autoincrement_column
    if connection.dialect.name == "postgresql" and column is not None:
        name = connection.dialect.identifier_preparer.format_table(table)
        sequence = sa.func.pg_get_serial_sequence(name, column.name)
        highest = sa.func.greatest(sa.func.max(column), 0)
        connection.execute(sa.select(sa.func.setval(sequence, highest + 1, False)))
