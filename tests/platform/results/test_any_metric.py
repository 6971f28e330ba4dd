"""A metric in the place of the return, in either direction."""

import csv
import json

import numpy as np
import pytest
from scipy import stats

import cavvy
from cavvy import InputError
from cavvy.results import Comparison, compare, curve, show
from tests.platform.stored_runs import interval, noted, store_run

SAFE, BOLD = [1, 2, 3, 4, 10], [3, 6, 7, 8, 20]


def store_costs(name, costs, env="A", returns=None, **changes):
    returns = returns or [None if own is None else 100 + own for own in costs]
    store_run(f"{name}-{env}", name, env, returns, measured={"cost": costs}, **changes)


@pytest.fixture
def rivals():
    """The bold agent has the higher returns and the higher costs."""
    for name, costs in {"bold": BOLD, "safe": SAFE}.items():
        store_costs(name, costs, logged={"eval/cost": [{10: 50, 20: own} for own in costs]})


def test_the_lowest_cost_ranks_first_and_is_shown_as_measured(rivals):
    found = compare("*", metric="cost", direction="min")
    assert compare("*").ranking == compare("*", metric="cost").ranking == ["bold", "safe"]
    assert found.ranking == ["safe", "bold"]
    expected = {"iqm": 7, "mean": 8.8, "median": 7, "optimality_gap": 8.8 - 1}
    for statistic, value in expected.items():
        own, low, high = interval(found.aggregates, contender="bold", statistic=statistic)
        assert own == pytest.approx(value) and low < own < high
    wins = stats.mannwhitneyu(BOLD, SAFE).statistic / 25  # How often bold costs more.
    assert interval(found.improvement, contender="safe")[0] == pytest.approx(wins)
    assert interval(found.returns, contender="safe")[0] == 3
    safe = found.members.query("contender == 'safe'")
    assert safe["value"].tolist() == safe["score"].tolist() == SAFE
    assert safe["return"].tolist() == [100 + own for own in SAFE]
    assert found.curves.query("contender == 'safe'")["value"].tolist() == [50, 3]
    assert "best member, 1." in found.method


def test_an_interval_is_the_same_in_either_direction(rivals):
    lowest, highest = (compare("*", metric="cost", direction=own) for own in ("min", "max"))
    for statistic in ("iqm", "mean"):
        where = {"contender": "safe", "statistic": statistic}
        expected = interval(highest.aggregates, **where)
        assert interval(lowest.aggregates, **where) == pytest.approx(expected, abs=0.5)


def test_a_profile_counts_the_members_below_each_cost(rivals):
    profile = compare("*", metric="cost", direction="min").profiles.query("contender == 'safe'")
    assert profile["threshold"].is_monotonic_increasing
    shares = [np.mean(np.array(SAFE) < own) for own in profile["threshold"]]
    assert profile["value"].tolist() == pytest.approx(shares)
    assert (shares[0], shares[-1]) == (0, 1)


def test_the_lower_end_of_a_range_scores_one():
    store_costs("safe", [0, 20])
    store_costs("bold", [50, None])
    store_costs("safe", [2, 4], "B")
    store_costs("bold", [6, 10], "B")
    found = compare("*", metric="cost", direction="min", references={"A": "0:50"})
    assert found.members["score"].tolist() == pytest.approx([1, 0.6, 0, -0.1, 1, 0.75, 0.5, 0])
    assert found.ranking == ["safe", "bold"]
    gap = interval(found.aggregates, contender="safe", statistic="optimality_gap")[0]
    assert gap == pytest.approx((0.4 + 0.25) / 4)
    assert found.references.to_numpy().tolist() == [["A", 0, 50, "given"], ["B", 2, 10, "observed"]]
    assert "values of cost" in found.method and "A 50 to 0 (given); B 10 to 2" in found.method
    assert "Ranking by normalised score of cost over 2 environments" in repr(found)


def test_a_member_without_a_value_is_the_worst_whichever_end_that_is():
    logged = {"eval/cost": [{10: own, 20: own} for own in (1, 2, 3)] + [{10: 0}]}
    sought = {"objective": "cost", "direction": "min"}
    store_costs("lost", [1, 2, 3, None], stopped={3: 15}, logged=logged, **sought)
    store_costs("blank", [1, 2, 3, None], returns=[1, 1, 1, 1])
    store_costs("dear", [50] * 4)
    for direction, iqm, chance in [("min", 2.5, 0.75), ("max", 1.5, 0)]:
        found = compare("*", metric="cost", direction=direction, all_pairs=True)
        for name in ("lost", "blank"):
            assert interval(found.aggregates, contender=name, statistic="iqm")[0] == iqm
            assert np.isnan(interval(found.aggregates, contender=name, statistic="mean")[0])
            assert interval(found.improvement, contender=name, against="dear")[0] == chance
        assert found.curves["value"].tolist() == [1.5, iqm]
        assert noted(found, "'blank-A' has no cost for members 3")
    assert show("lost-A").metric_estimates["cost"].iqm == 2.5
    assert curve("lost-A", "eval/cost")["mean"].tolist() == [1.5, (1 + 2 + 3 + 3) / 4]


def test_a_run_in_which_all_failed_ranks_last_without_having_measured_anything():
    store_costs("dear", [50, 60])
    store_run("lost", "lost", "A", [None, None], status="failed")
    assert compare("*", metric="cost", direction="min").ranking == ["dear", "lost"]


def test_the_direction_is_what_the_runs_sought():
    store_costs("safe", SAFE, objective="cost", direction="min")
    store_costs("bold", BOLD, objective="return", direction="max")
    assert compare("*", metric="cost").direction == "min"
    assert compare("*", metric="eval/cost").ranking == ["safe", "bold"]
    assert compare("*").direction == compare("bold-A", metric="cost").direction == "max"
    store_costs("again", SAFE, job="evaluate", provenance={"source_run": show("safe-A").id})
    assert compare("again-A", metric="cost").direction == "min"
    store_costs("other", BOLD, objective="cost", direction="max")
    found = compare("*", metric="cost")
    assert found.direction == "max" and noted(found, "some the min")


def test_a_logged_metric_still_chooses_only_the_curves():
    store_costs("safe", [1], logged={"train/loss": [{10: 7}]})
    found = compare("*", metric="train/loss")
    assert (found.ranked_by, found.curves["value"].tolist()) == ("return", [7])
    with pytest.raises(InputError, match="only chooses the curves"):
        compare("*", metric="train/loss", direction="min")


def test_a_run_that_lacks_the_metric_is_told_how_to_get_it(rivals):
    store_run("my run", "old", "A", [1])
    store_costs("blank", [None], returns=[1])
    for runs in (["safe-A", "my run"], ["my run"]):
        with pytest.raises(InputError, match="cavvy evaluate 'run:my run' --metric cost"):
            compare(runs, metric="cost")
    with pytest.raises(InputError, match="'blank-A' has no value of 'cost'"):
        compare(["safe-A", "blank-A"], metric="cost")
    with pytest.raises(InputError, match="Did you mean 'cost'"):
        compare("safe-A", metric="cots")
    with pytest.raises(InputError, match="max or min"):
        compare("safe-A", metric="cost", direction="up")


def test_a_processor_goes_by_the_name_of_its_file(tmp_path):
    for agent in ("a", "b"):
        name = f"{tmp_path}/{agent}/mine.py:Jerk"
        store_run(agent, agent, "A", [1], measured={name: [4]}, logged={f"eval/{name}": [{9: 5}]})
    found = compare("*", metric="mine.py:Jerk")
    assert (found.ranked_by, found.metric) == ("mine.py:Jerk", "eval/mine.py:Jerk")
    assert (found.returns["value"].tolist(), found.curves["value"].tolist()) == ([4, 4], [5, 5])
    assert str(tmp_path) not in repr(found) + repr(show("a"))


def test_every_file_names_the_metric_and_keeps_it_as_text():
    name = "=a_b<i>"
    for agent, values in {"safe": SAFE, "bold": BOLD}.items():
        store_run(agent, agent, "A", [0] * 5, measured={name: values})
    found = compare("*", metric=name, direction="min")
    assert f"Ranking by {name} on A, lowest first" in repr(found)
    assert r"Ranking by =a\_b\textless{}i" in found.render("latex").decode()
    assert "<i>" not in found._repr_html_()
    first = next(csv.DictReader(found.render("csv").decode().splitlines()))
    assert (first["value"], first["metric"], first["direction"]) == ("3.0", f"'{name}", "min")
    pytest.importorskip("matplotlib")
    assert b"Share of members below" in found.render("profiles", ".svg")
    assert b"=a_b&lt;i&gt; on A, lower is better" in found.render("intervals", ".svg")


def test_a_stored_comparison_keeps_its_direction_and_an_older_one_is_of_returns(rivals):
    run = cavvy.run_job("compare", runs=["*"], metric="cost", direction="min")
    assert "Ranking by cost on A, lowest first" in repr(show(run.name))
    older = json.loads(json.dumps(compare("*-A").to_json()))
    del older["ranked_by"], older["direction"]
    for row in older["members"]:
        del row["value"]
    assert repr(Comparison.from_json(older)) == repr(compare("*-A"))


def test_a_result_shows_a_metric_as_it_does_the_return():
    store_run("one", "ppo", "A", SAFE, measured={"cost": SAFE, "steps": BOLD, "none": [None] * 5})
    run = show("one")
    assert run.metric_estimates["cost"] == run.score
    assert run.to_json()["metrics"] == {"cost": 4, "steps": 8.8, "none": None}
    assert run.to_json()["metric_estimates"]["steps"]["iqm"] == 7
    lines = [" ".join(line.split()) for line in repr(run).splitlines()]
    assert "member seed status steps return cost eval/steps" in lines
    assert "4 4 completed 1,000 10.0 10.0 20.0" in lines
    assert f"cost: {run.score}, the IQM of 5 members, with its 95% interval" in lines


def test_a_terminal_has_columns_for_few_metrics_and_a_notebook_for_all():
    many = {name: [1] for name in ("m1", "m2", "m3", "m4")}
    store_run("one", "ppo", "A", [1], measured=many, objective="m3", direction="min")
    assert "return m3 -" in " ".join(repr(show("one")).replace("─", "-").split())
    assert "<th>m1</th>" in show("one")._repr_html_()


def test_the_metrics_of_a_search_are_those_of_its_winners():
    store_costs("herd", [1, 50, 3, 70], job="pbt", seeds=2, outcome={"reported": [0, 2]})
    run = show("herd-A")
    assert (run.metrics["cost"], run.metric_estimates["cost"].iqm) == (2, 2)
