"""A benchmark that misses a floor or a limit says so in its exit status."""

import subprocess
import sys
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


@pytest.mark.parametrize(
    ("check", "problem"),
    [
        ("at_least('speed', 6, 6)", None),
        ("below('delay', 149, 150)", None),
        ("at_least('speed', 5.6, 6)", "speed is 5.6, below 6"),
        ("at_least('score', None, 6)", "score is missing, below 6"),
        ("at_least('score', float('nan'), 6)", "score is nan, below 6"),
        ("below('delay', 150, 150)", "delay is 150, not below 150"),
        ("finish('a run was lost')", "a run was lost"),
    ],
)
def test_the_exit_status_is_1_after_a_miss(check, problem):
    program = f"from helpers.limits import *; {check}; at_least('the rest', 2, 1); finish()"
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=BENCHMARKS, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == ((1, f"Missed: {problem}\n") if problem else (0, ""))


def test_every_script_that_notes_a_limit_reports_it():
    texts = {script.name: script.read_text() for script in BENCHMARKS.glob("*.py")}
    judged = {name for name, text in texts.items() if "    limits." in text}
    assert "speed.py" in judged
    assert {name for name in judged if "limits.finish(" not in texts[name]} == set()
