"""Each page, in Streamlit's test harness."""

import re
import sys

import numpy as np
import pytest
import streamlit as st

import cavvy
from cavvy import Point, results
from cavvy.registry import catalog
from cavvy.store import experiments
from cavvy.store.runs import RunWriter
from cavvy.store.workspace import Workspace
from cavvy_dashboards import charts
from cavvy_dashboards.pages import BUILT_IN
from tests.dashboards.harness import chart, load_page, markdown, open_page, texts
from tests.dashboards.sample import ODD
from tests.platform.stored_runs import store_run

VIEW_COLUMNS = {
    "Members": "seed",
    "Settings": "option",
    "Checkpoints": "reference",
    "Reproduce": "package",
}
"""For each view of a run, a column that only its own table has."""


def listed(page):
    return [label.partition(": ")[2] for label in page.dataframe[0].value["run"]]


def colours(spec):
    scale = spec["layer"][-1]["encoding"]["color"]["scale"]
    return dict(zip(scale["domain"], scale["range"], strict=True))


@pytest.mark.parametrize("path", [own for own in BUILT_IN if own != "plugins"])
def test_an_empty_workspace_says_what_to_run_and_stays_empty(path, workspace):
    assert open_page(path).code[0].value.startswith("cavvy ")
    assert not workspace.exists()


def test_an_unreadable_workspace_is_reported(workspace):
    workspace.mkdir()
    (workspace / "cavvy.db").write_text("not a database" * 100)
    assert "not a database" in load_page("runs").code[0].value


def test_runs_are_searched_and_filtered_through_the_address(filled):
    page = open_page("runs")
    assert listed(page) == [run.name for run in results.runs()]
    assert any(re.match("diverged: Every member failed.*NaN", text) for text in texts(page))
    page.text_input("search").set_value("nan").run()
    assert listed(page) == ["diverged"] and page.query_params["search"] in ("nan", ["nan"])
    assert listed(open_page("runs", tags="rival", status="completed")) == ["fast", ODD]
    assert listed(open_page("runs", job=["pbt", "tune"])) == ["search", "herd"]
    assert "No run matches" in open_page("runs", search="nowhere").info[0].value


def test_a_curve_has_a_band_across_members_and_keeps_its_colour(filled):
    page = open_page("runs", runs=["fast", ODD])
    data, spec = chart(page, "curve-eval/return")
    logged = results.metrics(ODD, "eval/return").query("step == 128")["value"]
    last = data[data["run"] == ODD].iloc[-1]
    assert len(logged) == 3 and (last["low"], last["high"]) == (min(logged), max(logged))
    assert last["mean"] == pytest.approx(sum(logged) / 3)
    alone = colours(chart(open_page("run", run=ODD), "curve-eval/return")[1])
    assert alone == {ODD: colours(spec)[ODD]} != {ODD: colours(spec)["fast"]}
    assert page.multiselect("runs").set_value([]).run().info[0].value == "Choose a run to draw."
    page = open_page("runs", runs=["fast", "study-floor"], metric="train/entropy")
    assert "Without this metric: study-floor" in texts(page)


def test_runs_on_one_chart_never_share_a_colour():
    assert charts.colours({"a": 1, "b": 11, "c": 2}) == {
        "a": charts.PALETTE[0],
        "b": charts.PALETTE[2],
        "c": charts.PALETTE[1],
    }


def test_a_run_draws_each_member_of_any_metric_against_time(filled):
    page = open_page("run", run=ODD, metrics="train/entropy", members="each", scale="log")
    data, _ = chart(page, "curve-train/entropy")
    assert data["value"].tolist() == results.metrics(ODD, "train/entropy")["value"].tolist()
    data, spec = chart(
        page.segmented_control("against").set_value("time").run(), "curve-train/entropy"
    )
    assert set(data["member"]) == {0, 1, 2} and data["seconds"].max() <= results.show(ODD).seconds
    encoding = spec["layer"][0]["encoding"]
    assert "seconds" in encoding["x"]["title"] and encoding["y"]["scale"]["type"] == "log"


def test_every_view_of_every_run_opens(filled):
    for run in results.runs():
        page = load_page("run", run=run.name)
        for view in page.segmented_control("view").options:
            page.segmented_control("view").set_value(view).run()
            errors = ["This run failed:"] if run.name == "diverged" else []
            assert [own.value for own in page.error] == errors, (run.name, view)
            if view == "Curves":
                assert page.get("vega_lite_chart"), run.name
            elif view == "Checkpoints" and run.job in ("evaluate", "collect"):
                assert page.info[0].value == "No policies have been saved.", run.name
            else:
                columns = {name for table in page.dataframe for name in table.value}
                assert VIEW_COLUMNS[view] in columns, (run.name, view)
        assert page.code[-1].value == results.reproduction(run).command
        assert "torch" in set(page.dataframe[0].value["package"])


def test_the_address_always_names_the_run_and_a_wrong_name_is_not_replaced(filled):
    assert open_page("population").query_params["run"] in ("herd", ["herd"])
    page = load_page("run", run="gone")
    assert "no run 'gone'" in page.code[0].value and not page.get("vega_lite_chart")
    assert not page.selectbox("run").select("fast").run().error
    assert open_page("run", run="fast", view="nonsense", smoothing="2").get("vega_lite_chart")


def test_a_running_run_shows_its_progress_and_a_dead_one_how_to_resume(filled):
    with RunWriter.reopen(Workspace.current(), "fast") as writer:
        writer.write(status="running", spec=writer.run.spec | {"steps": 512})
        assert open_page("run", run="fast").progress[0].value == 25
        assert listed(open_page("runs"))[0] == "fast"
    assert open_page("run", run="fast").code[0].value == "cavvy resume fast"


def test_a_reward_from_scripted_answers_is_marked():
    answers = {"answers": 3, "scripted": 3}
    store_run("reward", "", "Maze", [], job="feedback_fit", outcome={"feedback": answers})
    store_run("pupil", "ppo", "Maze", [1, 2], reward_from="run:reward")
    store_run("plain", "ppo", "Maze", [1, 2])
    assert open_page("runs").dataframe[0].value["labels"].tolist() == ["", "scripted", "scripted"]
    assert "scripted" in texts(open_page("run", run="pupil"))
    assert "scripted" not in texts(open_page("run", run="plain"))


def test_names_and_errors_are_never_markdown(filled):
    with RunWriter.reopen(Workspace.current(), ODD) as writer:
        writer.write(points=[Point(0, 1, "**bold**", 1)], error="**bold** ![x](y)", status="failed")
    shown = [load_page("runs"), load_page("run", run=ODD, metrics="**bold**")]
    shown += [load_page("run", run="**bold**"), load_page("compare", runs=[ODD, "fast"])]
    assert shown[1].code[0].value == "**bold** ![x](y)"
    assert not any("bold" in markdown(page) for page in shown)


def test_compare_shows_the_platforms_statistics_and_the_settings_that_differ(filled):
    page, expected = open_page("compare", tags="rival"), results.compare(tags="rival")
    assert chart(page, "scores")[0].equals(expected.aggregates.query("statistic == 'iqm'"))
    assert len(chart(page, "improvement")[0]) == 1
    assert chart(page, "profiles")[0].equals(expected.profiles)
    assert set(page.dataframe[1].value.iloc[0]) == {
        "CartPole-v1",
        "learning_rate",
        "0.0003",
        "0.01",
    }
    saved = chart(open_page("compare", saved="study-versus"), "scores")[0]
    assert set(saved["contender"]) == {"random", "ppo"}
    assert len(chart(open_page("compare", runs="herd"), "scores")[0]) == 1
    assert open_page("compare").multiselect("runs").value == ["study-floor", "fast", ODD]


def test_population_draws_the_tree_and_each_schedule(filled):
    page, winner = open_page("population"), results.show("herd").winner
    assert len(chart(page, "family")[0]) == 4 * 4 and f"member {winner.index}" in texts(page)
    for key in ("learning_rate", "gamma"):
        data = chart(page, f"schedule-{key}")[0]
        assert data[data["winning"]]["value"].iloc[-1] == winner.settings[key]


def test_tuning_draws_every_trial_and_the_confirmation(filled):
    page, best = open_page("tuning"), results.show("search").outcome["best"]
    assert chart(page, "history")[0]["state"].tolist() == results.trials("search")["state"].tolist()
    assert set(chart(page, "coordinates")[0]["axis"]) == {"learning_rate", "gamma", "return"}
    assert set(chart(page, "importances")[0]["setting"]) == {"learning_rate", "gamma"}
    confirmed = chart(page, "confirmed")[0].query(f"trial == {best['trial']}")
    assert confirmed["value"].tolist() == [best["searched"], best["confirmed"]]


def test_imitation_draws_margins_weights_and_the_student_against_the_expert(filled):
    page, run = open_page("imitation", run="apprentice", member="1"), results.show("apprentice")
    returns = chart(page, "returns")[0].set_index("policy")["value"]
    assert list(returns.index) == ["expert", "student", "mixture", "random"]
    assert returns["expert"] == results.episodes("films")["return"].mean()
    assert returns["student"] == run.score.iqm
    margins = chart(page, "margin")[0].query("member == 1")["margin"].tolist()
    logged = results.metrics("apprentice", "imitation/margin").query("member == 1")["value"]
    assert margins == [run.outcome["first_margins"]["1"], *logged]
    first = chart(page, "weights")[0].query("iteration == 1")
    stored = next(own for own in run.outcome["iterations"] if own["member"] == 1)["weights"]
    assert first["feature"].tolist() == run.outcome["features"]
    assert (first["weight"] * margins[0]).tolist() == pytest.approx(stored)
    assert len(chart(open_page("imitation", run="clone"), "curve-train/loss")[0])


def test_episodes_puts_the_first_and_last_checkpoints_side_by_side(filled):
    page, (first, last) = open_page("episodes"), cavvy.dataset("dataset:films")
    assert len(page.get("video")) == 2 and first.step < last.step
    for side, episode in (("left", first), ("right", last)):
        chances = chart(page, f"probability-{side}")[0].query("series == 'right'")["value"]
        assert chances.tolist()[:-1] == episode.probabilities[:, 1].tolist()
        assert (
            chart(page, f"entropy-{side}")[0]["value"].tolist()[:-1] == episode.entropies.tolist()
        )
    assert len(open_page("episodes", show="one episode", episode="1").get("video")) == 1


def test_episodes_from_elsewhere_show_what_they_have():
    bare = {"observations": {"observation": np.zeros((4, 2))}, "truncated": True}
    cavvy.import_dataset([bare], "bare")
    cavvy.import_dataset([bare | {"actions": np.array([[0.5], [-1.0], [2.0]])}], "moves")
    page = open_page("episodes", show="side by side", other_dataset="bare")
    assert chart(page, "action-left")[0]["value"].tolist() == [0.5, -1, 2, 2]
    assert len(page.get("vega_lite_chart")) == 1 and not page.get("video")


@pytest.mark.parametrize("name", ["herd", "search", "apprentice"])
def test_a_search_or_a_student_can_be_watched_before_it_has_an_outcome(name, filled):
    path = {"herd": "population", "search": "tuning", "apprentice": "imitation"}[name]
    with RunWriter.reopen(Workspace.current(), name) as writer:
        unscored = [{"index": own.index, "score": None} for own in writer.run.members]
        writer.write(unscored, status="running", outcome={})
        assert open_page(path, run=name).get("vega_lite_chart")


def test_an_experiment_is_a_graph_with_states_a_schedule_and_links(filled):
    [id], workspace = results.experiments()["id"], Workspace.current()
    page = open_page("experiments")
    graph = page.get("graphviz_chart")[0].proto.spec
    assert re.findall(r"\d -> \d", graph) == ["0 -> 1", "0 -> 2", "0 -> 3"]
    assert re.findall(r'· (\w+)"', graph) == ["completed"] * 3 + ["pending"]
    assert not page.link_button

    prefect = {"flow_run": "f-1", "prefect_ui": "http://127.0.0.1:4200/", "schedule": "0 3 * * *"}
    experiments.note(workspace, id, None, **prefect)
    experiments.note(workspace, id, "floor", run_name=None, error="No GPU is free.")
    page = load_page("experiments")
    assert page.link_button[0].proto.url == "http://127.0.0.1:4200/runs/flow-run/f-1"
    assert "0 3 * * *" in texts(page) and page.code[-1].value == "floor: No GPU is free."
    states = [own for [own] in page.dataframe[0].value["status"]]
    assert states == ["failed", "completed", "completed", "blocked"]
    experiments.note(workspace, id, None, prefect_ui="javascript:alert(1)//")
    assert not load_page("experiments").link_button


PAGES = """
import cavvy

def hello():
    import streamlit as st
    from cavvy_dashboards import user
    st.text(f"Hello, {user()}")

def quits():
    raise SystemExit("**gone**")

@cavvy.hookimpl
def cavvy_pages():
    named = {"hello": hello, "quits": quits, "runs": hello, "absent": "no_such_module:page"}
    return [cavvy.Plugin(*own) for own in named.items()]
"""


@pytest.fixture
def third_parties(tmp_path, monkeypatch):
    for package, source in {"more_pages": PAGES, "torn": "raise OSError('no luck')"}.items():
        record = tmp_path / f"{package}-1.0.dist-info"
        record.mkdir()
        (record / "METADATA").write_text(f"Name: {package}\nVersion: 1.0\n")
        (record / "entry_points.txt").write_text(f"[cavvy]\nown = {package}\n")
        (tmp_path / f"{package}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("LOGNAME", "ada")
    catalog._entry_points.cache_clear()
    yield
    catalog._entry_points.cache_clear()
    st.cache_resource.clear()
    sys.modules.pop("more_pages", None)


def test_a_package_adds_pages_and_a_broken_one_harms_no_other(third_parties):
    assert texts(open_page("hello")) == texts(open_page("runs-plugin")) == ["Hello, ada"]
    assert load_page("quits").code[0].value == "SystemExit: **gone**"
    assert "no_such_module" in load_page("absent").code[0].value
    assert open_page("runs").code[0].value == "cavvy train ppo CartPole-v1"


def test_plugins_lists_settings_and_what_failed_to_load(third_parties):
    st.cache_resource.clear()
    page = load_page("plugins", plugin="ppo (agent)")
    assert "torn: OSError: no luck" in page.code[0].value
    unusable, installed, settings = (own.value for own in page.dataframe)
    assert "absent" in set(unusable["name"]) and {"ppo", "hello"} <= set(installed["name"])
    assert settings.set_index("setting")["default"]["clip_range"] == "0.2"
