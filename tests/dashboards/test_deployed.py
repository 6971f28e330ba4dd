"""`inside.py`, which needs a network of its own for the ports of docker/compose.yaml."""

import sys
import tempfile
from pathlib import Path

import pytest

from tests import servers
from tests.cluster.services import in_namespace


def test_the_dashboard_on_postgresql_and_s3_beside_a_lasting_prefect_server():
    for name in ("postgres", "weed", "docker-compose", "chromium"):
        servers.program(name)
    with tempfile.TemporaryDirectory(prefix="cv") as home:
        Path(home).chmod(0o755)  # PostgreSQL's user has to pass through.
        if (trial := in_namespace(["true"], home)).returncode:
            pytest.skip(f"needs a network namespace: {trial.stdout}")
        command = [sys.executable, "-m", "pytest", "-x", "--tb=short", "-p", "no:cacheprovider"]
        inner = in_namespace([*command, "tests/dashboards/inside.py"], home)
        logs = [f"{log.name}\n{log.read_text()[-3000:]}" for log in Path(home).glob("logs/*.log")]
        assert inner.returncode == 0, "\n".join([*logs, inner.stdout])
