"""A page shows and downloads what was asked for, and says what to do next. In the test harness."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest

import cavvy
from cavvy import results
from cavvy.experiments.saved import run_stage
from cavvy.store import experiments, studies
from cavvy.store.runs import RunWriter
from cavvy.store.workspace import Workspace
from cavvy_dashboards import elements
from cavvy_flows.experiment_file import read_experiment
from tests import conftest
from tests.dashboards.harness import chart, links, load_page, markdown, open_page, texts
from tests.dashboards.sample import ODD, QUIET, SEARCH, SMALL
from tests.platform.stored_runs import store_run

command_line = conftest.cavvy


@pytest.fixture
def downloads(monkeypatch):
    """What each file of the pages that were drawn would hold."""
    files = {}
    monkeypatch.setattr(elements, "download_file", lambda file, own, _: files.update({file: own}))
    return files


def compared(page):
    return {run for own in page.dataframe[0].value["runs"] for run in own.split(", ")}


def test_every_run_of_the_table_goes_to_compare_and_tags_mean_the_same_on_both():
    tags = {"a": ["x"], "b": ["x", "y"], "c": ["y"], "d": ["x", "y"], "e": [], "f": []}
    for name, own in tags.items():
        store_run(name, name, "Maze" if name != "f" else "Other", [1, 2], tags=own)
    assert links(open_page("runs", env="Maze"))["Compare these runs"] == {"runs": list("edcba")}
    both = links(open_page("runs", tags=["x", "y"]))["Compare these runs"]["runs"]
    assert set(both) == compared(open_page("compare", tags=["x", "y"])) == {"b", "d"}
    assert "No run matches" in open_page("runs", tags="gone").info[0].value


def test_a_tag_takes_the_place_of_preselected_runs_and_joins_chosen_ones():
    for name, tags in {"old": ["x"], "new": [], "newer": []}.items():
        store_run(name, name, "Maze", [1, 2], tags=tags)
    page = open_page("compare")
    store_run("newest", "ppo", "Maze", [1, 2])
    assert compared(page.run()) == {"old", "new", "newer"}
    assert compared(page.multiselect("tags").select("x").run()) == {"old"}
    assert compared(page.multiselect("runs").select("new").run()) == {"old", "new"}
    page.multiselect("tags").set_value([]).run().multiselect("runs").set_value([]).run()
    assert page.info[0].value == "Choose some runs, or a tag."


def test_what_an_address_names_and_a_page_lacks_is_never_passed_over(filled):
    for path in ("runs", "compare"):
        page = open_page(path, runs=["fast", "gone"])
        assert "Not among the choices for Runs: 'gone'" in texts(page)
    assert not open_page("compare", runs="gone").dataframe
    assert "No run has all of these tags: gone" in texts(open_page("compare", tags="gone"))
    for path, query in [
        ("episodes", {"episode": "99"}),
        ("episodes", {"other_episode": "99"}),
        ("run", {"run": "fast", "member": "99"}),
        ("imitation", {"run": "apprentice", "member": "99"}),
    ]:
        page = load_page(path, **query)
        assert "'99' here" in page.code[0].value and not page.get("video")


def test_a_run_without_the_chosen_metric_says_so_and_draws_its_own(filled):
    page = open_page("run", run="fast", metrics="train/entropy", member="1")
    assert not page.selectbox("run").select("study-floor").run().error
    assert "Not among the choices for Metrics: 'train/entropy'" in texts(page)
    assert len(chart(page, "curve-eval/return")[0]) and "member" not in page.query_params


def test_one_member_or_one_trial_is_picked_in_every_view(filled, downloads):
    assert set(chart(open_page("run", run=ODD, member="2"), "curve-eval/return")[0]["member"]) == {
        2
    }
    assert {row.split(",")[1] for row in downloads["metrics.csv"]().splitlines()[1:]} == {"2"}
    for view in ("Members", "Checkpoints"):
        table = open_page("run", run=ODD, member="2", view=view).dataframe[0].value
        assert set(table["member"]) == {2}
    [member] = [own for own in results.show("search").members if own.group == 3]
    page = open_page("run", run="search", trial="3", metrics="train/entropy")
    assert set(chart(page, "curve-train/entropy")[0]["member"]) == {member.index}
    settings = open_page("run", run="search", trial="3", view="Settings").dataframe[1].value
    assert float(settings.set_index("setting")["value"]["gamma"]) == member.settings["gamma"]


def test_compare_scales_scores_by_the_ranges_that_are_typed():
    store_run("one", "ppo", "Maze", [10, 30])
    page = open_page("compare", runs="one").text_input("range.Maze").set_value("-20:60").run()
    assert chart(page, "scores")[0]["value"].tolist() == [0.5]
    assert chart(open_page("compare", **page.query_params), "scores")[0]["value"].tolist() == [0.5]
    page.text_input("range.Maze").set_value("60").run()
    assert "LOW:HIGH" in page.code[0].value and page.text_input("range.Maze").value == "60"


def test_a_range_is_asked_for_the_environment_in_which_a_run_is_scored():
    store_run("moved", "ppo", "Maze", [10, 30], eval_env="Cave")
    page = open_page("compare", runs="moved", **{"range.Cave": "0:80", "range.Moon": "0:1"})
    assert chart(page, "scores")[0]["value"].tolist() == [0.25]
    assert "There is a range for 'Moon', which is not here." in texts(page)


def test_a_label_names_a_contender_everywhere_and_whoever_its_rivals_are(downloads):
    store_run("ours", "ppo", "Maze", [10, 30], curves=[{1: 1}] * 2)
    store_run("theirs", "a2c", "Maze", [1, 3])
    store_run("variant", "ppo", "Maze", [5, 7], settings={"gamma": 0.5})
    page = open_page("compare", runs=["ours", "theirs"], contender="ppo")
    page.text_input("label.ours").set_value("**Ours**").run()
    assert chart(page, "scores")[0]["contender"].tolist() == ["**Ours**", "a2c"]
    assert set(chart(page, "curves")[0]["contender"]) == {"**Ours**"}
    assert b"Ours" in downloads["comparison.tex"]() and "Ours" not in markdown(page)
    assert not any("Not among" in own for own in texts(page))
    page = open_page("compare", runs=["ours", "variant"], **{"label.ours": "Ours"})
    assert chart(page, "scores")[0]["contender"].tolist() == ["Ours", "ppo gamma=0.5"]
    page.text_input("label.variant").set_value("Ours").run()
    assert "both be called 'Ours'" in page.code[0].value
    page = open_page("compare", runs="theirs", **{"label.a2c": "Theirs", "label.ours": "Ours"})
    assert chart(page, "scores")[0]["contender"].tolist() == ["Theirs"]


def test_any_contender_is_set_against_all_of_its_rivals():
    for name, scores in {"best": [8, 9], "middle": [4, 5], "worst": [1, 4]}.items():
        store_run(name, name, "Maze", scores)
    page = open_page("compare").selectbox("contender").select("middle").run()
    chances, _ = chart(page, "improvement")
    assert dict(chances[["against", "value"]].to_numpy()) == {"best": 0, "worst": 0.875}


def test_each_population_has_its_own_schedule_and_says_what_was_copied(downloads):
    options = {"settings": SMALL, "search": SEARCH, "eval_episodes": 1, **QUIET}
    run = cavvy.pbt("ppo", "CartPole-v1", steps=192, interval=32, population=2, seeds=2, **options)
    for group, winner in enumerate(run.reported):
        page = open_page("population", population=str(group))
        schedule = json.loads(downloads[f"schedule-population-{group}.json"]())
        path = page.dataframe[0].value
        assert schedule[-1]["settings"]["gamma"] == winner.settings["gamma"]
        assert f"{schedule[0]['settings']['gamma']:.4g}" == path["gamma"].iloc[0]
        assert str(results.Estimate(winner.score)) in texts(page)
        before = path["member"].shift().where(path["member"].diff().fillna(0) != 0)
        assert path["copied from"].fillna(-1).tolist() == before.fillna(-1).tolist()


def test_tuning_puts_the_winner_first_with_one_confirmed_score_and_all_its_settings(
    filled, downloads
):
    searched = results.trials("search").query("state == 'complete'").nlargest(2, "value")
    lucky, winner = searched["trial"]
    with RunWriter.reopen(Workspace.current(), "search") as writer:
        each = {own["trial"]: own for own in writer.run.outcome["confirmed"]}
        confirmed = [each[winner] | {"confirmed": 77.0}, each[lucky] | {"confirmed": 11.0}]
        writer.write(outcome=writer.run.outcome | {"confirmed": confirmed, "best": confirmed[0]})
    page = open_page("tuning")
    trials, settings = (own.value for own in page.dataframe)
    assert trials[["trial", "winner", "confirmed"]][:2].to_numpy().tolist() == [
        [winner, "★ winner", 77],
        [lucky, "", 11],
    ]
    assert trials["confirmed"][2:].isna().all()
    assert downloads["trials.csv"]().splitlines()[1].startswith(f"{winner},True,complete,")
    assert "77.0" in texts(page) and str(results.show("search").score) not in texts(page)
    assert list(settings["setting"]) == list(confirmed[0]["settings"])


@pytest.mark.parametrize(("name", "path"), [("search", "tuning"), ("herd", "population")])
def test_a_search_without_a_winner_marks_none_and_still_has_curves(name, path, filled):
    with RunWriter.reopen(Workspace.current(), name) as writer:
        kept = writer.run.outcome.keys() - {"best", "winner"}
        writer.write(outcome={key: writer.run.outcome[key] for key in kept} | {"reported": []})
    for page in (open_page(path), open_page("run", run=name)):
        assert "no winner" in page.warning[0].value and page.get("vega_lite_chart")
        assert "★" not in str([own.value.to_numpy().tolist() for own in page.dataframe])


def test_an_interrupted_study_has_no_running_trial_and_says_how_to_go_on(filled):
    import optuna

    with studies.storage(Workspace.current()) as storage:
        optuna.load_study(study_name="search", storage=storage).ask().set_user_attr("settings", {})
    with RunWriter.reopen(Workspace.current(), "search") as writer:
        writer.write(status="running", outcome={})
        assert any("1 running" in own for own in texts(open_page("tuning")))
    page = open_page("tuning")
    assert any("1 interrupted" in own for own in texts(page)) and "running" not in str(texts(page))
    assert page.code[0].value == "cavvy resume search"


def test_an_interrupted_experiment_gives_the_command_that_goes_on(
    prefect_api, command_line, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    stages = {"floor": {"job": "train", "agent": "random", "env": "CartPole-v1", "workers": 1}}
    Path("my plan.yaml").write_text(json.dumps({"stages": stages}))
    assert read_experiment("my plan.yaml").command.endswith("&& cavvy run 'my plan.yaml'")
    assert command_line("run", "my plan.yaml", "--set", "floor.steps=8").status == 0
    [run] = results.runs()
    with RunWriter.reopen(Workspace.current(), run.id) as writer:
        writer.write(status="interrupted")
    _, folder, _, _, *words = shlex.split(open_page("experiments").code[0].value)
    assert Path(folder) == tmp_path and command_line(*words).status == 0
    assert [(own.id, own.status) for own in results.runs()] == [(run.id, "completed")]

    firing = {"deployment": "plan/cavvy", "flow_run": "f-1"}
    experiments.note(Workspace.current(), id := results.experiments()["id"][0], None, **firing)
    assert results.experiment(id).command == "prefect flow-run retry f-1"


def test_a_finished_experiment_stays_so_when_a_run_is_deleted(filled):
    [id] = results.experiments()["id"]
    run_stage(id, "later", quiet=True)
    cavvy.delete("study-score")
    page = open_page("experiments")
    assert "[completed]" in markdown(page) and "4 of 4 completed" in texts(page) and not page.code
    states = [own for [own] in page.dataframe[0].value["status"]]
    assert states == ["completed", "deleted", "completed", "completed"]


def test_episodes_share_their_axes_and_name_their_extremes_actions_and_mission():
    short = {"observations": np.zeros((3, 4)), "actions": [1, 1], "rewards": [-2.0, 1.0]}
    long = {"observations": np.zeros((4, 4)), "actions": [0, 1, 1], "rewards": [0.0, 5.0, 1.0]}
    cavvy.import_dataset(
        [short, long | {"values": np.array([2.0, 9.5, -1])}], "two", env="CartPole-v1"
    )
    page = open_page("episodes", show="side by side")
    for side in ("left", "right"):
        axes = chart(page, f"reward-{side}")[1]["encoding"]
        assert axes["x"]["scale"]["domain"] == [0, 3]
        assert axes["y"]["scale"]["domain"] == axes["y"]["axis"]["values"] == [-2, 5]
    stretches = chart(page, "action-right")[0][["step", "end", "action"]]
    assert stretches.to_numpy().tolist() == [[0, 1, "left"], [1, 3, "right"]]
    assert "lowest value is -1 at step 2, and its highest 9.5 at step 1" in markdown(page)
    cavvy.collect("random", env="babyai:GoToRedBall", name="ball", episodes=1, **QUIET)
    assert any(own.startswith("Mission: go to ") for own in texts(open_page("episodes")))
