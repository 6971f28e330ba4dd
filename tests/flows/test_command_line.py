"""The `cavvy` command, as a person and as a script use it."""

import json
import signal
import subprocess
import sys

import pytest

from cavvy import results
from tests.flows.waiting import until

SMALL = ["--workers", 1, "--seeds", 2, "--set", "n_steps=16", "--set", "batch_size=16"]


def test_flags_reach_the_run_and_every_command_agrees_on_its_result(cavvy, project, monkeypatch):
    monkeypatch.chdir(project)
    trained = cavvy(
        *["train", "ppo", "corridor.py:Corridor", *SMALL, "--steps", "3.2e1", "--name", "007"],
        *["--set", "learning_rate=3e-4", "--set", "network.hidden=[8,8]", "--seed", "1_0"],
        *["--env-arg", "length=5", "--env-arg", "prize=-2", "--tag", "[a]", "--tag", "b"],
        *["--wrapper", "{TimeLimit: {max_episode_steps: 4}}", "--quiet", "--json"],
    )
    assert (trained.status, trained.err) == (0, "")
    run, no_interval = trained.json, {"low": None, "high": None}
    assert (run["name"], run["status"], run["tags"]) == ("007", "completed", ["[a]", "b"])
    assert run["return"] == {"iqm": -8, "mean": -8, "members": 2, "failed": 0} | no_interval
    assert [(own["seed"], own["steps"]) for own in run["members"]] == [(10, 32), (11, 32)]
    settings = run["members"][0]["settings"]
    assert (settings["learning_rate"], settings["network.hidden"]) == (0.0003, [8, 8])
    assert cavvy("show", "007", "--json").json == run
    assert cavvy("runs", "--json").json == [run]

    monkeypatch.chdir(project.parent)
    played = cavvy("evaluate", "run:007/1", "--episodes", 3, "--stochastic", "--json").json
    assert [own["returns"] for own in played["members"]] == [[-8, -8, -8]]
    assert cavvy("resume", "007", "--steps", "6_4", "--json").json["steps"] == 64


def test_names_are_shown_as_text(cavvy):
    name = "[bold]:smile:"
    assert name in cavvy("evaluate", "random", "--env", "CartPole-v1", "--name", name).out
    assert name in cavvy("runs").out
    assert "'[/red]'" in cavvy("show", "[/red]").err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train ppp CartPole-v1", "Did you mean 'ppo'?"),
        ("train ppo CartPol-v1", "Did you mean 'CartPole-v1'?"),
        ("train ppo CartPole-v1 --set learning_rat=1", "Did you mean 'learning_rate'?"),
        ("train ppo CartPole-v1 --set gamma=1.5", "'gamma' should be less than or equal to 1"),
        ("train ppo CartPole-v1 --set gamma=0.9 --set gamma=0.8", "'gamma' twice"),
        ("train ppo CartPole-v1 --steps many", "'steps' should be a valid integer"),
        ("train ppo CartPole-v1 --steps 1.5", "'steps' should be a valid integer"),
        ("train ppo CartPole-v1 --steps true", "'steps' should be a valid integer"),
        ("train ppo CartPole-v1 --steps -5", "'steps' should be greater than"),
        ("train ppo CartPole-v1 --steps 1 --steps 2", "--steps"),
        ("train ppo CartPole-v1 --stpes 5", "--steps"),
        ("train ppo CartPole-v1 --env-arg colour=red", "colour"),
        ("train ppo", "ENV"),
        ("trian ppo CartPole-v1", "train"),
        ("evaluate run:nothing", "There is no run 'nothing'"),
        ("resume nothing", "There is no run 'nothing'"),
        ("plugins pppo", "Did you mean 'ppo'?"),
        ("run missing.yaml", "Could not read missing.yaml"),
        ("dashboard --port 70000", "between 1 and 65535"),
    ],
)
def test_bad_input_exits_with_2_and_leaves_nothing(arguments, message, cavvy, workspace):
    one_process = ["--workers", 1] if arguments.startswith("train") else []
    outcome = cavvy(*arguments.split(), *one_process)
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err and len(outcome.err.splitlines()) == 1
    assert not workspace.exists()


def test_a_failed_run_exits_with_1_and_still_prints_its_result(cavvy, project):
    outcome = cavvy("train", "ppo", f"{project}/corridor.py:Broken", *SMALL, "--json")
    assert (outcome.status, outcome.json["status"]) == (1, "failed")
    assert "the [/red] wire came loose" in outcome.err and "Traceback" not in outcome.err


def test_json_is_alone_on_standard_output_whatever_an_environment_prints(start, project):
    arguments = ["corridor.py:Noisy", "--workers", 2, *SMALL[2:], "--steps", 16, "--json"]
    out, err = start("train", "ppo", *arguments, cwd=project).communicate(timeout=120)
    assert json.loads(out)["return"]["mean"] == 3
    assert all(f"from {source}" in err for source in ("Python", "a descriptor", "C"))


def test_ctrl_c_checkpoints_and_exits_with_130(start, project, monkeypatch):
    monkeypatch.setenv("TRIPWIRE", str(marker := project / "tripped"))
    arguments = ["random", "corridor.py:Tripwire", "--workers", 1, "--seeds", 1, "--steps", "1e4"]
    process = start("train", *arguments, "--name", "a b", "--checkpoint-every", 20, cwd=project)
    until(lambda: marker.exists() or process.poll() is not None)
    process.send_signal(signal.SIGINT)
    _, err = process.communicate(timeout=120)
    assert process.returncode == 130
    assert err.endswith("Continue with: cavvy resume 'a b'\n")
    assert results.show("a b").status == "interrupted"


def test_plugins_are_listed_with_their_source_and_settings(cavvy):
    [row] = [line for line in cavvy("plugins").out.splitlines() if line.split()[1:2] == ["ppo"]]
    assert row.split()[:3] == ["agent", "ppo", "cavvy"]
    [row] = [line for line in cavvy("plugins", "ppo").out.splitlines() if " gae_lambda " in line]
    assert row.split()[:3] == ["gae_lambda", "0.95", "yes"] and len(row.split()) > 5


def test_check_reports_on_an_environment(cavvy, project):
    arguments = ["check", f"{project}/corridor.py:Corridor", "--env-arg", "length=7"]
    report = cavvy(*arguments, "--json").json
    assert (report["random_return"], report["replayable"]) == (7, True)
    assert "Discrete(2)" in cavvy(*arguments).out


@pytest.mark.parametrize("arguments", ["--help", "train --help", "runs", "show seen"])
def test_light_commands_import_neither_torch_nor_prefect(arguments, cavvy):
    cavvy("evaluate", "random", "--env", "CartPole-v1", "--episodes", 1, "--name", "seen")
    command = [sys.executable, "-X", "importtime", "-m", "cavvy_flows", *arguments.split()]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "cyclopts" in imported
    assert not imported & {"torch", "prefect", "streamlit", "pandas"}
