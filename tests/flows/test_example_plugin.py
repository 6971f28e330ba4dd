"""The example package, really installed, and the example file, through the command line."""

import json
import os
import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def cavvy(*arguments, folder, path=""):
    command = [Path(sys.executable).with_name("cavvy"), *arguments, "--json"]
    env = os.environ | {"PYTHONPATH": str(path)}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_an_installed_package_brings_an_agent_and_a_metric(tmp_path):
    site = tmp_path / "site"
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    install = [sys.executable, "-m", "pip", "install", *offline, "--target", site]
    subprocess.run([*install, EXAMPLES / "plugin"], check=True, capture_output=True)

    train = ["train", "reinforce", "CartPole-v1", "--steps", "15000", "--seeds", "2"]
    train += ["--name", "solo", "--workers", "1", "--eval-every", "0", "--eval-episodes", "4"]
    trained = cavvy(*train, folder=tmp_path, path=site)
    assert min(member["return"] for member in trained["members"]) > 100  # Random play earns 22.
    played = cavvy(
        "evaluate", "run:solo/0", "--episodes", "2", "--workers", "1", folder=tmp_path, path=site
    )
    assert 0 < played["metrics"]["switch_rate"] < 1


def test_a_local_file_brings_an_explorer_and_a_network(tmp_path):
    settings = ["--set", "explorer=counts", "--set", "network=residual"]
    settings += ["--set", "network.width=16", "--plugin", EXAMPLES / "ideas.py"]
    train = ["train", "dqn", "CartPole-v1", "--steps", "200", "--seeds", "2", "--workers", "1"]
    result = cavvy(*train, *settings, "--eval-every", "0", folder=tmp_path)
    assert result["status"] == "completed"
    assert result["members"][0]["settings"]["explorer.bonus"] == 1
