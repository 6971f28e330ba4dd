"""A test that lacks something is skipped for users, and fails in CI."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = """
import pytest

def test_data(data): ...

def test_program():
    pytest.skip("needs a program")
"""


@pytest.mark.parametrize(
    ("ci", "status", "summary"), [("", 0, "3 skipped"), ("true", 1, "1 failed, 2 errors")]
)
def test_missing_data_programs_and_extras(ci, status, summary, tmp_path):
    shutil.copy(Path(__file__).with_name("conftest.py"), tmp_path)
    (tmp_path / "test_lacking.py").write_text(TESTS)
    (tmp_path / "test_extra.py").write_text("import pytest\npytest.importorskip('an_extra')")
    variables = {"CI": ci, "CAVVY_TEST_DATA": "", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-rs", "--continue-on-collection-errors"]
    done = subprocess.run(
        command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True
    )
    assert (done.returncode, re.findall(r"= (.*) in [\d.]+s", done.stdout)) == (status, [summary])
    assert "set CAVVY_TEST_DATA" in done.stdout
