"""What PostgreSQL needs to behave as SQLite does, and to be restarted under a run."""

import json
import re
import time
from typing import Any

import sqlalchemy as sa

from cavvy.outages import Outage
from cavvy.store.backends.addresses import scrubbed, shown

PATIENCE_SECONDS = 600.0
"""How long to wait for a server that is known to be there."""
DISK_FULL, READ_ONLY = "53100", "25006"
_WRITING_LOCK, _TABLES_LOCK = 0x636176767901, 0x636176767902
_NAN = "0e999"
_SPELLINGS = {"NaN": _NAN, "Infinity": "1e999"}
_STRING_OR_CONSTANT = re.compile(r'"(?:[^"\\]|\\.)*"|NaN|Infinity')
_CONNECTION = {
    "connect_timeout": 10,
    "keepalives_idle": 30,
    "tcp_user_timeout": 60_000,
    "client_encoding": "utf8",
}
_expected: set[sa.URL] = set()
_down_since: dict[sa.URL, float] = {}


def engine_options(url: sa.URL) -> dict[str, Any]:
    """For `create_engine`, with `public(url)`. Only the function that connects has the password."""
    return {
        "creator": lambda: _connect(url),
        "pool_pre_ping": True,
        "pool_size": 2,
        "max_overflow": -1,
    }


def public(url: sa.URL) -> str:
    return shown(url).replace("postgresql", url.drivername, 1)


def expect(url: sa.URL) -> None:
    """From now on, take a server that does not answer to be restarting."""
    _expected.add(url)


def begin_writing(connection: sa.Connection, alone: bool) -> None:
    """`alone` waits for every other such transaction, as all of SQLite's do."""
    # A process that freezes in a transaction would otherwise hold its locks for ever.
    columns = [sa.func.set_config("idle_in_transaction_session_timeout", "30s", True)]
    if alone:
        columns.append(sa.func.pg_advisory_xact_lock(_WRITING_LOCK))
    connection.execute(sa.select(*columns))


def lock_tables(connection: sa.Connection) -> None:
    connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_TABLES_LOCK)))


def _connect(url: sa.URL) -> Any:
    import psycopg
    from psycopg.types.json import set_json_dumps, set_json_loads

    _, given = url.get_dialect()().create_connect_args(url)
    options: dict[str, Any] = _CONNECTION | dict(given)
    while True:
        try:
            connection = psycopg.connect(**options)
        except psycopg.Error as error:
            cause = scrubbed(error, url)
        else:
            set_json_dumps(_write_json, connection)
            set_json_loads(read_json, connection)
            _expected.add(url)
            _down_since.pop(url, None)
            return connection
        waited = time.monotonic() - _down_since.setdefault(url, time.monotonic())
        if url not in _expected or waited > PATIENCE_SECONDS:
            raise Outage(f"Could not open the workspace database {shown(url)}: {cause}")
        time.sleep(min(0.1 + waited / 4, 5))


def _write_json(data: Any) -> str:
    """PostgreSQL refuses NaN and Infinity, but keeps any number as it is spelt."""
    return _STRING_OR_CONSTANT.sub(lambda one: _SPELLINGS.get(one[0], one[0]), json.dumps(data))


def read_json(text: str | bytes) -> Any:
    return json.loads(text, parse_float=lambda number: float("nan" if number == _NAN else number))
