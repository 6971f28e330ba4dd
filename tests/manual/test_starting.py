"""`cavvy init`, `cavvy --version` and shell completion."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from cavvy_flows import read_experiment
from tests.manual.commands import project


def test_init_writes_an_experiment_with_its_schema_and_says_what_is_next(cavvy, tmp_path):
    folder = tmp_path / "my études" / "first"
    outcome = cavvy("init", folder)
    assert sorted(own.name for own in folder.iterdir()) == ["cavvy.schema.json", "experiment.yaml"]
    text = (folder / "experiment.yaml").read_text()
    schema = re.match(r"# yaml-language-server: \$schema=(.+)", text)[1]
    assert "stages" in json.loads((folder / schema).read_text())["properties"]
    assert [own.job for own in read_experiment(folder / "experiment.yaml").stages] == [
        "train",
        "evaluate",
    ]
    assert f"cd '{folder}'\n  cavvy run experiment.yaml" in outcome.out


def test_init_overwrites_nothing(cavvy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    experiment, schema = Path("experiment.yaml"), Path("cavvy.schema.json")
    experiment.write_text("mine")
    outcome = cavvy("init")
    assert (outcome.status, experiment.read_text(), schema.exists()) == (2, "mine", False)
    assert "experiment.yaml exists" in outcome.err

    experiment.rename(schema)
    outcome = cavvy("init")
    assert (outcome.status, schema.read_text(), experiment.exists()) == (0, "mine", True)
    assert "cd " not in outcome.out

    outcome = cavvy("init", schema)
    assert (outcome.status, schema.read_text()) == (2, "mine")


def test_the_version_is_the_projects(cavvy):
    assert cavvy("--version").out.strip() == project()["version"]


def test_bash_completes_commands_and_flags(cavvy):
    script = cavvy("completion", "bash").out

    def offered(*words):
        typed = " ".join(["cavvy", *words])
        ask = f"""
            COMP_LINE='{typed}' COMP_POINT={len(typed)} COMP_WORDS=({typed}) COMP_CWORD={len(words)}
            $(complete -p cavvy | sed -E 's/.*-F ([^ ]+).*/\\1/')
            echo "${{COMPREPLY[@]}}"
        """
        done = subprocess.run(["bash"], input=script + ask, capture_output=True, text=True)
        return set(done.stdout.split())

    assert offered("t") == {"tournament", "train", "tune"}
    assert offered("feedback", "l") == {"list", "loop"}
    assert offered("train", "ppo", "CartPole-v1", "--se") == {"--seed", "--seeds", "--set"}
    assert offered("completion", "z") == {"zsh"}


@pytest.mark.parametrize(("shell", "start"), [("zsh", "#compdef cavvy"), ("fish", "complete -c")])
def test_other_shells_get_scripts_of_their_own(cavvy, shell, start):
    script = cavvy("completion", shell).out
    assert start in script
    assert "eval-episodes" in script
