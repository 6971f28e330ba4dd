"""Optuna studies, kept in the workspace's own database so that optuna-dashboard opens them."""

from collections.abc import Iterator
from contextlib import contextmanager

import optuna

from cavvy.store import locks
from cavvy.store.workspace import BUSY_SECONDS, Workspace


@contextmanager
def storage(workspace: Workspace) -> Iterator[optuna.storages.RDBStorage]:
    is_sqlite = workspace.url.get_backend_name() == "sqlite"
    options = {"connect_args": {"timeout": BUSY_SECONDS}} if is_sqlite else {}
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with locks.hold(workspace.home / "locks" / "migration", patience=BUSY_SECONDS):
        url = workspace.url.render_as_string(hide_password=False)
        opened = optuna.storages.RDBStorage(url, engine_kwargs=options)
    try:
        yield opened
    finally:
        opened.engine.dispose()
        optuna.logging.set_verbosity(verbosity)
