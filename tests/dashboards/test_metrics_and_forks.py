"""Held-out metrics and forks on the Run and Compare pages."""

import shlex

import pytest

import cavvy
from cavvy import results
from tests.dashboards.harness import chart, links, markdown, open_page, texts
from tests.platform.stored_runs import store_fork, store_run

COST = "**cost**"


@pytest.fixture
def rivals():
    for name, costs in {"bold": [5, 6, 7, 8], "safe": [1, 2, 3, 4]}.items():
        logged = {f"eval/{COST}": [{10: 9, 20: own} for own in costs]}
        store_run(name, name, "A", costs, measured={COST: costs}, logged=logged)


@pytest.fixture
def family():
    store_run("**old**", "ppo", "A", [4], curves=[{100: 1, 200: 2, 300: 3, 400: 4}])
    options = {"steps": 400, "name": "new", "settings": {"gamma": 0.9}, "env_args": {"g": 2}}
    store_fork("new", "**old**", 200, [9], options, curves=[{100: 1, 200: 2, 300: 7, 400: 9}])


def test_compare_ranks_by_a_metric_in_the_direction_chosen(rivals):
    page = open_page("compare", runs=["bold", "safe"], metric=COST, direction="min")
    scores = chart(page, "scores")[0]
    assert scores[["contender", "value"]].to_numpy().tolist() == [["safe", 2.5], ["bold", 6.5]]
    assert chart(page, "improvement")[0]["value"].tolist() == [1]
    assert chart(page, "curves")[0]["value"].tolist() == [9, 6.5, 9, 2.5]
    assert "further left is better" in markdown(page) and COST not in markdown(page)


def test_a_run_shows_its_metrics(rivals):
    page = open_page("run", run="safe", view="Members")
    assert any(own.startswith(f"{COST}: 2.5 [") for own in texts(page))
    assert page.dataframe[0].value[COST].tolist() == [1, 2, 3, 4]
    assert COST not in markdown(page)


def test_a_fork_branches_from_its_parents_curve(family):
    page = open_page("run", run="new")
    assert "**old** at step 200" in texts(page) and "**old**" not in markdown(page)
    assert links(page)["The run it was forked from"] == {"run": ["**old**"]}
    data, spec = chart(page, "curve-eval/return")
    assert data.groupby("run")["mean"].agg(list).to_dict() == {
        "**old**": [1, 2, 3, 4],
        "new": [2, 7, 9],
    }
    assert spec["layer"][-1]["data"]["values"] == [{"step": 200}]
    each = chart(open_page("run", run="new", members="each"), "curve-eval/return")[0]
    assert set(each["run"]) == {"**old**", "new"}


def test_a_fork_outlives_its_parent_and_is_not_tied_to_a_namesake(family):
    cavvy.delete("**old**")
    store_run("**old**", "dqn", "A", [0], curves=[{100: 0}])
    page = open_page("run", run="new")
    assert "**old** at step 200 (deleted)" in texts(page) and not links(page)
    assert chart(page, "curve-eval/return")[0]["mean"].tolist() == [1, 2, 7, 9]
    assert "has been deleted" in results.reproduction(results.show("new")).notes[0]


def test_a_fork_is_reproduced_by_cavvy_fork(family):
    found = results.reproduction(results.show("new"))
    flags = ["--steps", "1000", "--set", "gamma=0.9", "--env-arg", "g=2"]
    assert (shlex.split(found.command), found.notes) == (
        ["cavvy", "fork", "**old**@200", *flags],
        [],
    )
