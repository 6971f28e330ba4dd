"""A matrix becomes ordinary stages, and a compare stage reports on them."""

from pathlib import Path

import pytest

from cavvy import InputError
from cavvy.experiments.saved import run_stage, save_experiment
from cavvy_flows import read_experiment
from cavvy_flows.experiment_result import ExperimentResult

FILE = """\
name: study
settings: {n_steps: 8, n_envs: 1}
stages:
  grid:
    job: train
    steps: 16
    seeds: 2
    eval_every: 8
    eval_episodes: 1
    workers: 1
    matrix:
      agent: [a2c]
      env:
        CartPole-v1:
        corridor.py:Corridor: {steps: 24}
      variant:
        plain:
        short:
          gamma: 0.5
  report:
    job: compare
    runs: stage:grid
    references: {CartPole-v1: [0, 500]}
    to: [csv:out/results.csv]
"""
CELLS = [f"a2c-{env}-{own}" for env in ("CartPole-v1", "Corridor") for own in ("plain", "short")]


@pytest.fixture
def read(project):
    def read(text=FILE, overrides=None):
        (project / "study.yaml").write_text(text)
        return read_experiment(project / "study.yaml", overrides)

    return read


def specs(experiment):
    return {stage.name: stage.spec for stage in experiment.stages}


def run_all(experiment, redo=()):
    saved = save_experiment(experiment, redo=redo)
    for stage in experiment.stages:
        run_stage(saved, stage.name, quiet=True)
    return ExperimentResult.read(saved)


def test_each_cell_is_a_stage_with_its_own_options(read, project):
    *cells, report = read().stages
    assert [cell.name for cell in cells] == list(report.needs) == [f"grid-{own}" for own in CELLS]
    assert [cell.spec["steps"] for cell in cells] == [16, 16, 24, 24]
    assert cells[3].spec["env"] == f"{project}/corridor.py:Corridor"
    assert cells[3].spec["settings"] == {"n_steps": 8, "n_envs": 1, "gamma": 0.5}
    assert cells[3].spec["tags"] == ["variant:short"]
    assert report.spec["to"] == [f"csv:{project}/out/results.csv"]


def test_a_variant_adds_to_the_stages_settings_and_may_change_its_job(read):
    text = FILE.replace("gamma: 0.5", "{job: pbt, settings: {gamma: 0.5}}")
    short = read(text.replace("seeds: 2", "settings: {ent_coef: 0.1}")).stages[1]
    assert short.job == "pbt"
    assert short.spec["settings"] == {"n_steps": 8, "n_envs": 1, "ent_coef": 0.1, "gamma": 0.5}


def test_set_changes_the_matrix_an_axis_or_one_cell(read):
    overrides = {
        "grid-a2c-CartPole-v1-plain.steps": 7,
        "grid.steps": 5,
        "grid.name": "mine",
        "grid.matrix.env": ["CartPole-v1"],
    }
    plain, short, _ = read(overrides=overrides).stages
    assert (plain.spec["steps"], short.spec["steps"]) == (7, 5)
    assert short.spec["name"] == "mine-a2c-CartPole-v1-short"


def test_a_stage_follows_the_matrix_that_it_reads(read):
    found = specs(
        read(
            FILE
            + "  score: {job: evaluate, policy: stage:grid/best}\n"
            + "  more: {job: train, start_from: stage:grid, matrix: {env: [CartPole-v1]}}\n"
        )
    )
    policies = [found[f"score-{own}"]["policy"] for own in CELLS]
    assert policies == [f"stage:grid-{own}/best" for own in CELLS]
    assert [name for name in found if "more" in name] == [f"more-{own}" for own in CELLS[:2]]
    more = found[f"more-{CELLS[1]}"]
    assert (more["agent"], more["start_from"]) == ("a2c", f"stage:grid-{CELLS[1]}")
    assert more["tags"] == ["variant:short"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("agent: [a2c]", "agents: [a2c]", "line 12: .*Did you mean 'agent'"),
        ("agent: [a2c]", "agent: []", "line 12: .*no values"),
        ("agent: [a2c]", "agent: [a2c, a2c]", "line 12: .*the same cell"),
        ("agent: [a2c]", "agent:\n      - a2c\n      - ppp", "line 14: In grid-ppp-.*'ppo'"),
        ("agent: [a2c]", f"agent: {[f'a{n}' for n in range(65)]}", "line 11: .*260 cells, and 256"),
        ("        CartPole-v1:", "        CartPol-v1:", "line 14: In grid-a2c-CartPol-v1-plain"),
        ("{steps: 24}", "{steps: -1}", "line 15: In grid-a2c-Corridor-plain: .*steps"),
        ("gamma: 0.5", "gama: 0.5", "line 19: In grid-a2c-CartPole-v1-short: .*'gamma'"),
        ("gamma: 0.5", "settings:\n            gamma: 5", "line 20: .*gamma"),
        ("gamma: 0.5", "seed: 5", "line 19: All cells share 'seed'"),
        ("gamma: 0.5", "job: trian", "line 19: .*Did you mean 'train'"),
        ("gamma: 0.5", "start_from: stage:grid", "line 19: .*name one cell"),
        ("seeds: 2", "seeds: 0", "line 7: .*seeds"),
        ("seeds: 2", "agent: ppo", "line 7: The matrix varies 'agent'"),
        ("n_envs: 1", "n_env: 1", "line 2: .*Did you mean 'n_envs'"),
        ("  report:", "  grid-a2c-Corridor-plain:", "line 11: .*Two stages"),
        ("stage:grid", "stage:gird", "line 22: .*Did you mean 'grid'"),
        ("stage:grid", "stage:grid/best", "line 22: .*whole stages"),
        ("{CartPole-v1: [", "{Cartpole-v0: [", "line 23: .*Did you mean 'CartPole-v1'"),
        ("[0, 500]", "[500, 0]", "line 23: .*lower first"),
        ("csv:out", "xls:out", "line 24: Cannot write 'xls'"),
        ("    runs:", "    matrix: {env: [A]}\n    runs:", "line 22: .*takes no 'env'"),
    ],
)
def test_a_fault_is_reported_at_its_line(read, old, new, message):
    with pytest.raises(InputError, match=message):
        read(FILE.replace(old, new))


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("grid.gamma", 5, "--set grid.gamma: "),
        (f"grid-{CELLS[1]}.gamma", 5, f"--set grid-{CELLS[1]}.gamma: "),
        ("grid.matrix.agent", ["ppp"], "--set grid.matrix.agent: "),
        ("grid.env", "CartPole-v1", "--set grid.env: .*matrix.env"),
        ("grid-a2c-Corridor.steps", 5, "--set: There is no stage .*Did you mean"),
    ],
)
def test_a_fault_in_set_is_reported_there(read, path, value, message):
    with pytest.raises(InputError, match=message):
        read(overrides={path: value})


def test_cells_are_skipped_and_redone_one_by_one_and_the_report_follows(read, project, cavvy):
    def names(result):
        return {run.name for run in result.stages.values()}

    experiment, table = read(), project / "out" / "results.csv"
    first = run_all(experiment)
    *cells, report = first.stages.values()
    assert {tuple(member.seed for member in run.members) for run in cells} == {(0, 1)}
    comparison = first.to_json()["stages"]["report"]["comparison"]
    assert comparison["contenders"] == ["a2c/plain", "a2c/short"]
    assert [own["return"] for own in comparison["members"]] == [
        member.score for run in cells for member in run.members
    ]
    assert "P(beats first)" in cavvy("show", report.name).out

    written = table.read_text()
    table.unlink()
    assert names(run_all(experiment)) == names(first)
    assert table.read_text() == written
    one = run_all(experiment, redo=[f"grid-{CELLS[0]}"])
    assert names(one) - names(first) == {f"study-grid-{CELLS[0]}-2", "study-report-2"}
    assert not names(run_all(experiment, redo=["grid"])) & names(one)

    arguments = ["--tag", "experiment:study", "--reference", "CartPole-v1=0:500"]
    again = cavvy("compare", *arguments, "--to", f"latex:{project}/a.tex", "--json").json
    assert again["aggregates"] == comparison["aggregates"]
    assert "a2c/short" in (project / "a.tex").read_text()
    refused = cavvy("compare", "study-grid-*", "--reference", "0:500")
    assert (refused.status, refused.out) == (2, "")
    assert "ENV=LOW:HIGH" in refused.err


def test_the_example_is_valid():
    example = read_experiment(Path(__file__).parents[2] / "examples" / "comparison.yaml")
    assert len(example.matrices["grid"]) == 8
