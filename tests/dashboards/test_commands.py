"""The command that reproduces a run, through a real shell and the real command line."""

import subprocess
from dataclasses import replace

import gymnasium
import pytest

import cavvy
from cavvy import results
from cavvy.specs.catalog import find_job, job_names
from cavvy_flows.cli.commands import feedback, jobs
from tests import conftest
from tests.dashboards.sample import ODD, QUIET

command_line = conftest.cavvy
AWKWARD = ["true", "1e3", "", " x ", "a: b", "[", "-1", 'it\'s "$(so)" `x`\n;', "é😀", "null"]
EXTRAS = {
    "tags": ["-dashed", "two words", "007"],
    "seed": 7,
    "allow_import": ["*"],
    "settings": {"gamma": 1e-5, "network.hidden": [8, 8], "critic": None, "flag": False},
    "env_args": {f"k{n}": own for n, own in enumerate([*AWKWARD, AWKWARD, (1, 2), {"a": 1.0}])},
    "wrappers": ["FlattenObservation", {"TimeLimit": {"max_episode_steps": 5}}],
    "search": {"gamma": "discount:0.9:0.99", "network.hidden": [[8], [8, 8]]},
    "timeout": 0.5,
    "stochastic": True,
    "shared_buffer": True,
    "metrics": ["length"],
    "callbacks": ["my.module:Plain", {"my.module:Levels": {"start": 2, "name": "a: b"}}],
    "eval_env_args": {"level": 5},
    "log_info": ["lives"],
    "episodes": 3,
    "policies": ["random", "run:my run/1@5"],
    "sides": ["a,b", "c*"],
}


def words_of(run):
    command = results.reproduction(run).command
    script = 'cavvy() { printf "%s\\0" "$@"; }\n' + command
    return subprocess.check_output(["sh", "-c", script], text=True).split("\0")[:-1]


@pytest.mark.parametrize("job", [name for name in job_names() if name != "compare"])
def test_the_command_of_each_job_parses_to_the_same_spec(job, filled, monkeypatch, command_line):
    kind, original, parsed = find_job(job), results.show("fast"), []
    fields = kind.spec.model_fields
    given = {key: own for key, own in EXTRAS.items() if key in fields}
    given |= {key: False for key, own in fields.items() if own.default is True}
    given |= {key: f"my {key}" for key, own in fields.items() if own.is_required()}
    spec = kind.parse(given)
    run = replace(original, job=job, tags=spec.tags, spec=spec.model_dump(mode="json"))
    for module in (feedback, jobs):
        monkeypatch.setattr(module, "start_run", lambda _, own, q: parsed.append(own) or original)
    assert command_line(*words_of(run)).status == 0
    assert [own.model_dump(mode="json") for own in parsed] == [run.spec]


@pytest.mark.parametrize("name", [ODD, "herd", "apprentice", "study-score"])
def test_the_command_makes_the_same_weights_and_scores(name, filled, command_line):
    run = results.show(name)
    again = command_line(*words_of(run), "--json").json
    assert again["name"] != name and "experiment:study" not in again["tags"]
    assert again["members"] == run.to_json()["members"]


def test_a_comparison_is_reproduced_by_cavvy_compare(filled, command_line):
    given = {"runs": ["study-floor"], "tagged": ["rival"], "resample_envs": True}
    given |= {"references": {"CartPole-v1": [-5, 500]}, "metric": "rollout/return"}
    given |= {"direction": "min", "all_pairs": True, "labels": {"fast": "Ours: a=1"}}
    run = cavvy.run_job("compare", **given)
    assert command_line(*words_of(run), "--json").json == run.outcome["comparison"]


def test_show_prints_the_whole_command_on_one_line(filled, command_line):
    settings = {"n_steps": 32, "n_epochs": 1}
    run = cavvy.train(
        "ppo", "CartPole-v1", steps=1, seeds=1, settings=settings, tags=["x" * 300], **QUIET
    )
    command = results.reproduction(run).command
    assert command.startswith("cavvy train ppo CartPole-v1 --tag xxx")
    assert command in command_line("show", run.name).out.splitlines()


def test_what_a_command_cannot_say_is_noted():
    def make():
        return gymnasium.make("CartPole-v1")

    run = cavvy.train("random", make, steps=1, seeds=1, eval_wrappers=[], **QUIET)
    first, second = results.reproduction(run).notes
    assert "defined in a script or notebook" in first and "eval_wrappers=[]" in second
    assert results.reproduction(replace(run, job="gone")).command is None
