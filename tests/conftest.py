import gc
import json
import logging
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic import command

from cavvy.references import objects


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    """Every test gets an empty workspace."""
    home = tmp_path / "workspace"
    monkeypatch.setenv("CAVVY_HOME", str(home))
    for name in ("CAVVY_DATABASE_URL", "CAVVY_ARTIFACTS"):
        monkeypatch.delenv(name, raising=False)
    return home


@pytest.fixture(autouse=True)
def _leave_nothing_behind(tmp_path):
    """No test meets another's modules, such as `game`, or its closed standard error."""
    for handler in logging.root.handlers:
        if hasattr(handler, "console"):  # Prefect's. With no file, it takes that of the moment.
            handler.console.file, handler.console.stderr = None, True
    known = set(sys.modules)
    yield
    files = [
        getattr(sys.modules[name], "__dict__", {}).get("__file__")
        for name in {*sys.modules} - known
    ]
    if own := {file for file in files if str(file).startswith(f"{tmp_path}/")}:
        objects.unload(own)
    # Every later run would record the searched ones, and every resume would bring them back.
    for folders in (sys.path, objects._folders):
        folders[:] = [folder for folder in folders if not Path(folder).is_relative_to(tmp_path)]


@pytest.fixture(autouse=True)
def _no_trace_log(monkeypatch):
    """Torch renders every graph for this log if it has a handler, and pytest gives it one."""
    monkeypatch.setattr(logging.getLogger("torch.__trace"), "addHandler", lambda handler: None)


@pytest.fixture(autouse=True, scope="module")
def _spare_the_collector():
    """What earlier files imported stays for good, so that no collection need look at it."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def _migrate_once():
    """A new SQLite file gets the tables that the migrations made in this process's first one."""
    upgrade, statements = command.upgrade, []

    def replay(settings, revision):
        connection = settings.attributes["connection"]
        own = connection.connection.driver_connection
        if connection.dialect.name != "sqlite" or sa.inspect(connection).get_table_names():
            upgrade(settings, revision)
        elif statements:
            for statement in statements:
                connection.exec_driver_sql(statement)
        else:
            upgrade(settings, revision)
            statements.extend([*own.iterdump()][1:-1])  # Without BEGIN and COMMIT.

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(command, "upgrade", replay)
        yield


def pytest_configure(config):
    gc.set_threshold(100_000)  # As the command line does. The libraries' objects are millions.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    for name in [name for name in os.environ if name.startswith(("MLFLOW_", "WANDB_"))]:
        del os.environ[name]  # No test may reach a user's own trackers.
    os.environ.update(
        MLFLOW_DISABLE_TELEMETRY="true", WANDB_MODE="offline", WANDB_ERROR_REPORTING="false"
    )


def pytest_collection_finish(session):
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    return report if item.get_closest_marker("gpu") else _failed_if_skipped_in_ci(report)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _failed_if_skipped_in_ci((yield))


def _failed_if_skipped_in_ci(report):
    """Users may lack a program, an extra or the sample data. CI may lack only a GPU."""
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        file, line, reason = report.longrepr
        report.outcome = "failed"
        report.longrepr = f"{file}:{line}: {reason}\nIn CI, only a test that needs a GPU may skip."
    return report


@pytest.fixture
def data():
    """Real files from other tools, in the folder that CAVVY_TEST_DATA names."""
    folder = os.environ.get("CAVVY_TEST_DATA")
    if not folder:
        pytest.skip("needs sample files from the Zoo and imitation: set CAVVY_TEST_DATA")
    return Path(folder)


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cavvy(capfd):
    """The command line in this process, which saves importing torch for each call."""

    from cavvy_flows.cli import main

    def call(*arguments):
        stdout = os.dup(1)
        try:
            status = main([str(argument) for argument in arguments])
        finally:
            os.dup2(stdout, 1)
            os.close(stdout)
        return Outcome(status, *capfd.readouterr())

    return call


@pytest.fixture(scope="session")
def prefect_api(tmp_path_factory):
    """One real Prefect server on loopback, for this process and those that it starts."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("PREFECT_")]:
            patch.delenv(name)
        patch.setenv("PREFECT_HOME", str(tmp_path_factory.mktemp("prefect")))
        from cavvy_flows import prefect_server

        with prefect_server():
            from prefect.settings import get_current_settings

            patch.setenv("PREFECT_API_URL", get_current_settings().api.url)
            yield os.environ["PREFECT_API_URL"]
