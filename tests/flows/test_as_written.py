"""However people write a file or a name, it means what the clean one does, within limits."""

import json
import re
import unicodedata

import pytest

import cavvy
from cavvy import InputError
from cavvy.contracts import Settings
from cavvy.jobs.training.presets import schedule_of
from cavvy.references.objects import Imports
from cavvy.specs.jobs import TrainSpec
from cavvy_flows import read_experiment
from cavvy_plugins.connectors.zoo.settings.presets import read_preset

CLEAN = """\
name: étude
env: CartPole-v1
stages:
  élève:
    job: train
    steps: 1000
    eval_every: 500
    tags: [été]
    resources: {cpus: 1}
    matrix: {agent: [a2c]}
    settings: {gamma: 0.9, network: lstm}
  score:
    job: evaluate
    policy: stage:élève-a2c/best
    metrics: [avg_entropy]
  local:
    job: collect
    policy: random
    env: côté/corridor.py:Corridor
"""
SHOUTED = {
    **{word: word.upper() for word in ("name:", "stages:", "job:", "train", "a2c", "matrix")},
    **{word: word.title() for word in ("env:", "gamma", "agent", "cpus", "random", "entropy")},
    "CartPole-v1": "cartpole-V1",
    "eval_every": "Eval-Every",
    "stage:élève-A2C/best": "Stage:ÉLÈVE-A2C/Best",
}
ANCHORED = "common: &common\n  job: train  # Shared.\n  steps: 1000\n"


def replaced(text, changes):
    for old, new in changes.items():
        assert old in text
        text = text.replace(old, new)
    return text


FORMS = {
    "windows": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "decomposed": unicodedata.normalize("NFD", CLEAN).encode("utf-8-sig"),
    "shouted": replaced(CLEAN, SHOUTED).encode(),
    "quoted": replaced(CLEAN, {"1000": '"1e3"', "500": "'500'", "cpus: 1": "cpus: '1'"}).encode(),
    "anchored": (
        ANCHORED + replaced(CLEAN, {"job: train\n    steps: 1000": "<<: *common"})
    ).encode(),
}


@pytest.fixture
def read(project):
    (project / "côté").mkdir()
    (project / "corridor.py").rename(project / "côté" / "corridor.py")

    def read(content, overrides=None, name="my study.yaml"):
        (project / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        experiment = read_experiment(project / name, overrides)
        stages = {s.name: (s.job, s.kind.parse(s.spec), s.resources) for s in experiment.stages}
        return experiment.name, stages

    return read


def test_every_form_of_an_experiment_means_the_same(read):
    name, stages = clean = read(CLEAN)
    assert (name, list(stages)) == ("étude", ["élève-a2c", "score", "local"])
    for form, content in FORMS.items():
        assert read(content) == clean, form


def test_a_path_with_decomposed_accents_is_taken_as_written(read, project):
    folder = unicodedata.normalize("NFD", "côté")
    (project / "côté").rename(project / folder)
    _, stages = read(FORMS["decomposed"])
    assert stages["local"][1].env.endswith(f"/{folder}/corridor.py:Corridor")


def test_an_override_in_another_case_replaces_the_value(read):
    text = "stages: {learn: {job: train, agent: a2c, env: CartPole-v1, settings: {Gamma: 0.9}}}"
    _, stages = read(text, {"LEARN.gamma": 0.5, "Learn.Steps": 7})
    assert (stages["learn"][1].settings, stages["learn"][1].steps) == ({"gamma": 0.5}, 7)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"eval_every": "Steps"}, "line 6: 'steps' and 'Steps' are the same key"),
        ({"gamma: 0.9": "GAMMA: 2"}, "line 11: .*'gamma' should be less"),
        ({"steps: 1000": "STEPS: 1,000"}, "line 6: .*'steps' should be a valid integer"),
        ({"name: étude": "common: &unused {steps: 5}"}, "line 1: An experiment has no 'common'"),
        ({"env: CartPole-v1": "enb: &e CartPole-v1"}, "line 2: .*Did you mean 'env'"),
        ({"name: étude": "name: ../up"}, "line 1: 'name'"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_refused_with_its_line(changes, message, read):
    with pytest.raises(InputError, match=message):
        read(replaced(CLEAN, changes))


def test_a_run_is_recorded_in_cavvys_spelling():
    settings = {"N-Steps": "8", "Network": {"Name": "MLP", "Hidden": ["4"], "Activation": "ReLU"}}
    options = {"steps": "1e1", "seeds": 1, "workers": 1, "eval_episodes": 1, "quiet": True}
    options["device"] = "CPU"
    run = cavvy.train("A2C", "cartpole-v1", name="cafe\u0301", settings=settings, **options)
    assert (run.name, run.agent, run.env) == ("caf\xe9", "a2c", "CartPole-v1")
    wanted = {"n_steps": 8, "network": "mlp", "network.hidden": [4], "network.activation": "relu"}
    assert wanted.items() <= run.members[0].settings.items()
    assert cavvy.load("RUN:cafe\u0301/Best").predict([0, 0, 0, 0]) in (0, 1)


def test_a_setting_cannot_be_declared_with_capitals():
    with pytest.raises(TypeError, match="'K' in lower case"):
        type("Mine", (Settings,), {"__annotations__": {"K": int}})


def test_a_preset_as_people_write_it(tmp_path):
    path = tmp_path / "mes réglages.yml"
    text = (
        "base: &base\n  N_Timesteps: '1e4'\n  Policy: mlppolicy\n"
        "cartpole-v1:\n  <<: *base\n  Normalize: 'true'  # Both.\n  gamma: '0.9'\n"
        "  Policy_Kwargs: {Net_Arch: ['8', 8]}\n"
    )
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    preset = read_preset(str(path), "ppo", "CartPole-v1", Imports())
    wanted = {"gamma": 0.9, "normalize_observations": True, "network.hidden": [8, 8]}
    assert preset.steps == 10_000 and wanted.items() <= preset.settings.items()
    path.write_text(text + "  gama: 1\n")
    with pytest.raises(InputError, match=r"Did you mean 'gamma'\? \(line 9\)"):
        read_preset(str(path), "ppo", "CartPole-v1", Imports())
    path.write_text(text.replace("'0.9'", "2"))
    with pytest.raises(InputError, match=r"réglages.yml, line 7: .*'gamma' should be less"):
        cavvy.train("ppo", "CartPole-v1", preset=path, workers=1)


def test_a_schedule_as_people_write_it(tmp_path):
    spec, path = TrainSpec.parse({"agent": "ppo", "env": "CartPole-v1"}), tmp_path / "s.json"
    text = json.dumps([{"Step": "0", "settings": {"Gamma": 0.9}}], indent=1)
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    assert schedule_of(str(path), spec) == [{"step": 0, "settings": {"gamma": 0.9}}]
    path.write_text(text.replace("0.9", "0,9"))
    with pytest.raises(InputError, match="not JSON, on line 5"):
        schedule_of(str(path), spec)


def stages(count, matrix=""):
    stage = f"{{job: train, {matrix}}}"
    return f"stages:\n  s: &s {stage}\n" + "".join(f"  s{n}: *s\n" for n in range(1, count))


def axis(count):
    return f"[{', '.join(f'a{n}' for n in range(count))}]"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#" * (2**20 + 1), "over 1 MiB"),
        ("a: " + "[" * 41, "line 1: .* more than 40 deep"),
        (f"a: &a {'x' * 10**5}\nb: [{'*a,' * 200}]", "expands to over 16 MiB"),
        (stages(257), "257 stages, and 256 is the most"),
        (stages(1, f"matrix: {{agent: {axis(17)}, env: {axis(16)}}}"), "272 cells"),
        (stages(9, f"matrix: {{agent: {axis(16)}, env: {axis(16)}}}"), "line 10: .*2,048 cells"),
    ],
    ids=["size", "depth", "aliases", "stages", "matrix", "cells"],
)
def test_a_file_past_a_limit_is_refused_before_any_stage_is_looked_at(text, message, read):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("job", "options", "message"),
    [
        ("train", {"seeds": 10_001}, "less than or equal to 10000"),
        ("pbt", {"population": 101, "seeds": 100}, "10,100 members"),
        ("tune", {"trials": 10**9}, "3,000,000,000 members"),
        ("tune", {"confirm_seeds": 10_000}, "30,000 members"),
    ],
)
def test_too_many_members_are_refused(job, options, message, workspace):
    with pytest.raises(InputError, match=message):
        getattr(cavvy, job)("ppo", "CartPole-v1", **options)
    assert not workspace.exists()


@pytest.mark.parametrize("name", ["../up", "/tmp/x", "a\0b", "a\nb", "x" * 201, "Stage:a"])
def test_a_name_that_could_be_misread_is_refused(name, read):
    with pytest.raises(InputError, match="'name'"):
        cavvy.collect("random", env="CartPole-v1", name=name)
    with pytest.raises(InputError, match="'name'"):
        cavvy.import_dataset([], name)
    for key in (f"name: {json.dumps(name)}\nstages:\n  a", f"stages:\n  {json.dumps(name)}"):
        with pytest.raises(InputError, match=r"line \d: .*name"):
            read(f"{key}: {{job: evaluate, policy: random, env: CartPole-v1}}")


def test_no_name_or_tag_becomes_a_path(tmp_path, monkeypatch):
    home = tmp_path / "a" / "b" / "workspace"
    monkeypatch.setenv("CAVVY_HOME", str(home))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    common = {"workers": 1, "quiet": True, "tags": ["../../../tag", str(tmp_path / "tag")]}
    small = {"steps": 8, "seeds": 1, "eval_episodes": 1, "track": "tensorboard"}
    cavvy.train("a2c", "CartPole-v1", name="..", **small, **common)
    cavvy.collect("run:..", episodes=1, name="..\\..\\~", **common)
    cavvy.import_dataset("dataset:..\\..\\~", "..")
    cavvy.feedback.give("rating", "../0", rater="../../rater", value=1)
    made = [path for path in tmp_path.rglob("*") if path not in home.parents]
    assert all(path.is_relative_to(home) for path in made)
    assert any(path.parent.name == "member-0" for path in made)
    assert not [path for path in made if re.search(r"\.\.|~|tag|rater", path.name)]
