import json

import numpy as np
import pytest
from scipy import stats

import cavvy
from cavvy import InputError
from cavvy.results import Comparison, compare, estimate, show
from cavvy.results.bootstrap import Sample
from cavvy.results.contenders import group
from tests.core.stored_runs import store_run

# From rliable 1.2.0 with arch 7.2.0, on the matrices of `matrices`, after np.random.seed(0):
# get_interval_estimates of aggregate_iqm, _mean, _median and _optimality_gap with reps=20_000
# (and again with task_bootstrap=True), create_performance_profile with reps=5_000, and
# get_interval_estimates of probability_of_improvement with reps=2_000. Each is (value, low, high).
RLIABLE = {
    ("a", "iqm"): (0.5046154, 0.4296058, 0.5742308),
    ("a", "mean"): (0.4972, 0.4176, 0.5774),
    ("a", "median"): (0.492, 0.365, 0.58),
    ("a", "optimality_gap"): (0.5232, 0.4518, 0.5966),
    ("b", "iqm"): (0.4384211, 0.3731579, 0.5042105),
    ("b", "mean"): (0.4477143, 0.3745714, 0.5225786),
    ("b", "median"): (0.5057143, 0.3457143, 0.58),
    ("b", "optimality_gap"): (0.5562857, 0.4842857, 0.6274286),
}
RLIABLE_OVER_TASKS = {"iqm": (0.3296154, 0.6919231), "mean": (0.2996, 0.720405)}
RLIABLE_PROFILE = {0.255: (0.8, 0.7, 0.9), 0.505: (0.48, 0.36, 0.6), 0.755: (0.22, 0.14, 0.32)}
RLIABLE_IMPROVEMENT = (0.5428571, 0.4171071, 0.6585714)


@pytest.fixture
def matrices():
    """Two contenders' [member, environment] scores, stored as returns on five scales."""
    generator, offsets = np.random.default_rng(7), np.linspace(-0.2, 0.2, 5)
    a = generator.normal(0.6, 0.35, (10, 5)).round(2) + offsets
    b = generator.normal(0.45, 0.3, (7, 5)).round(2) + offsets
    for env in range(5):
        store_run(f"a{env}", "a", f"E{env}", a[:, env] * 2**env)
        store_run(f"b{env}", "b", f"E{env}", b[:, env] * 2**env)
    return a, {f"E{env}": (0, 2**env) for env in range(5)}


def interval(frame, **where):
    for column, value in where.items():
        frame = frame[frame[column] == value]
    [row] = frame[["value", "low", "high"]].to_numpy().tolist()
    return row


def noted(comparison, *words):
    return any(all(word in note for word in words) for note in comparison.notes)


def test_the_statistics_are_those_of_rliable(matrices):
    found = compare("*", references=matrices[1])
    for (contender, statistic), expected in RLIABLE.items():
        own = interval(found.aggregates, contender=contender, statistic=statistic)
        assert own[0] == pytest.approx(expected[0], abs=1e-7)
        assert own[1:] == pytest.approx(expected[1:], abs=0.01)
    own = interval(found.improvement, contender="a")
    assert own[0] == pytest.approx(RLIABLE_IMPROVEMENT[0], abs=1e-7)
    assert own[1:] == pytest.approx(RLIABLE_IMPROVEMENT[1:], abs=0.015)
    assert interval(found.improvement, contender="b") == pytest.approx(1 - np.array(own)[[0, 2, 1]])
    profile = found.profiles[found.profiles["contender"] == "a"]
    shares = [(matrices[0] > threshold).mean() for threshold in profile["threshold"]]
    assert profile["value"].tolist() == pytest.approx(shares)
    assert (shares[0], shares[-1]) == (1, 0)


def test_profile_bands_are_those_of_rliable(matrices):
    shares = Sample(list(matrices[0].T)).profile(np.array(list(RLIABLE_PROFILE)))
    for own, expected in zip(shares, RLIABLE_PROFILE.values(), strict=True):
        assert own == pytest.approx(expected, abs=0.021)  # One score in 50.


def test_resampling_five_environments_widens_the_intervals_of_rliable(matrices):
    factor = stats.t.ppf(0.975, 4 - 1.25) / 1.96 * np.sqrt(5 / 4)
    found = compare("a*", references=matrices[1], resample_envs=True)
    for statistic, expected in RLIABLE_OVER_TASKS.items():
        value, *ends = interval(found.aggregates, statistic=statistic)
        assert value + (np.array(ends) - value) / factor == pytest.approx(expected, abs=0.025)
    few = compare(["a0", "a1", "a2"], resample_envs=True)
    assert few.aggregates["low"].isna().all() and noted(few, "at least 4 environments")


def test_the_order_of_runs_and_a_trip_through_json_change_nothing(matrices):
    one = compare(["a0", "a1", "b0", "b1"])
    other = compare(["b1", "b0", "a1", "a0"])
    for where in ({"contender": "a", "statistic": "iqm"}, {"contender": "b", "statistic": "mean"}):
        assert interval(one.aggregates, **where) == pytest.approx(
            interval(other.aggregates, **where)
        )
    text = json.dumps(one.to_json(), allow_nan=False)
    assert repr(Comparison.from_json(json.loads(text))) == repr(one)


def test_one_environment_is_compared_in_returns():
    scores = [-500, -120, -100, -90, -80]
    store_run("slow", "ppo", "Acrobot", scores)
    store_run("lone", "dqn", "Acrobot", [-100])
    found = compare(["slow", show("lone")])
    assert not found.normalised
    iqm = interval(found.aggregates, contender="ppo", statistic="iqm")[0]
    assert iqm == pytest.approx(stats.trim_mean(scores, 0.25))
    gap = interval(found.aggregates, contender="dqn", statistic="optimality_gap")
    assert gap[0] == 20
    assert np.isnan(gap[1:]).all()
    assert interval(found.improvement, contender="ppo")[0] == pytest.approx(2.5 / 5)
    assert noted(found, "Too few members", "dqn")
    assert interval(found.aggregates, contender="ppo", statistic="median")[0] == -100
    assert interval(found.aggregates, contender="ppo", statistic="mean")[0] == -178


@pytest.mark.parametrize("scores", [[1, 2, 3, 10], [5, 1, 100], [3, 1, 4, 1, 5, 9, 2, 6, 5, 35]])
def test_the_median_of_one_environment_is_that_of_its_members(scores):
    store_run("one", "ppo", "A", scores)
    assert interval(compare("one").aggregates, statistic="median")[0] == np.median(scores)


def test_an_environment_in_which_nobody_got_anywhere_scores_nothing():
    for agent, scores in {"ppo": [1, 2], "dqn": [3, 5]}.items():
        store_run(f"{agent}-car", agent, "Car", [-200, -200])
        store_run(f"{agent}-a", agent, "A", scores)
    found = compare("*")
    assert found.members.query("env == 'Car'")["score"].tolist() == [0] * 4
    assert interval(found.aggregates, contender="dqn", statistic="mean")[0] == 0.375
    assert "No member beat another on Car" in found.method


def test_environments_weigh_alike_and_their_scales_are_stated():
    store_run("many", "ppo", "A", [10] * 12)
    store_run("few", "ppo", "B", [-200] * 4)
    store_run("rival-a", "dqn", "A", [0, 10])
    store_run("rival-b", "dqn", "B", [-200, -100])
    found = compare("*", references={"a": "-10:10"})
    assert found.references.to_numpy().tolist() == [
        ["A", -10, 10, "given"],
        ["B", -200, -100, "observed"],
    ]
    assert "A -10 to 10 (given); B -200 to -100 (observed)" in found.method
    for statistic in ("iqm", "mean", "median"):
        assert interval(found.aggregates, contender="ppo", statistic=statistic)[0] == 0.5


def test_an_agent_is_one_contender_across_environments_even_with_other_settings():
    for agent in ("ppo", "dqn"):
        store_run(f"{agent}-a", agent, "A", [1, 2], settings={"gamma": 0.9})
        store_run(f"{agent}-b", agent, "B", [1, 2])
    found = compare("*")
    assert (found.contenders, found.envs) == (["ppo", "dqn"], ["A", "B"])
    assert noted(found, "ppo differs between environments", "gamma")


@pytest.mark.parametrize(
    ("change", "names"),
    [
        ({"settings": {"gamma": 0.9}}, ["ppo gamma=0.99", "ppo gamma=0.9"]),
        ({"settings": {"outer": {"inner": 1}}}, ["ppo", "ppo outer.inner=1"]),
        ({"steps": 5000}, ["ppo steps=1000", "ppo steps=5000"]),
        ({"preset": "zoo", "settings": {"gamma": 0.9}}, ["ppo", "ppo preset=zoo"]),
        ({"tags": ["variant:wide"], "settings": {"gamma": 0.9}}, ["ppo", "ppo/wide"]),
        ({"wrappers": [{"wrapper": "Clip", "arguments": {}}]}, ["ppo", "ppo wrappers=[Clip]"]),
        ({"files": {"env.py": "abcdef01"}}, ["ppo", "ppo files=[abcdef]"]),
        ({"job": "imitate", "method": "gail"}, ["ppo", "ppo (gail)"]),
    ],
)
def test_runs_that_were_set_up_differently_are_never_pooled(change, names):
    store_run("one", "ppo", "A", [1, 2])
    store_run("two", "ppo", "A", [3, 4], seed=2, **change)
    found = compare("*")
    assert found.contenders == names
    assert found.returns["mean"].tolist() == [1.5, 3.5]


def test_the_settings_that_differ_are_listed():
    store_run("one", "ppo", "A", [1], settings={"n_steps": 8, "clip_range": 0.2})
    store_run("two", "ppo", "A", [1], settings={"n_steps": 16, "clip_range": 0.2})
    store_run("three", "dqn", "A", [1], settings={"gamma": 0.5, "tau": 1})
    rows = compare("*").differences[["setting", "value", "same_agent"]].to_numpy().tolist()
    assert sorted(set(map(tuple, rows))) == [
        ("gamma", "0.5", False),
        ("gamma", "0.99", False),
        ("n_steps", "16", True),
        ("n_steps", "8", True),
    ]


def test_more_seeds_are_pooled_and_a_repeated_seed_counts_once():
    store_run("old", "ppo", "A", [1, 2, 3], workers=1)
    store_run("new", "ppo", "A", [30, 40], seed=2, workers=2)
    found = compare(["old", "new", "run:old", "*"])
    assert found.members["return"].tolist() == [1, 2, 30, 40]
    assert noted(found, "'old' repeats seeds", ": 2.")


def test_other_arguments_make_another_environment():
    for agent in ("ppo", "sac"):
        store_run(f"{agent}-moon", agent, "A", [1, 2], env_args={"g": 1.6})
        store_run(f"{agent}-earth", agent, "A", [3, 4])
    found = compare("*", references={"A": (0, 4), "A g=1.6": (0, 2)})
    assert found.references[["env", "high"]].to_numpy().tolist() == [["A g=1.6", 2], ["A", 4]]
    crossed = compare(["ppo-moon", "sac-earth"])
    assert crossed.envs == ["A"]
    assert noted(crossed, "not set up alike", "env_args.g")


def test_an_estimate_takes_an_array():
    assert estimate(np.array([0, 1, 3, 1000])).iqm == 2
    assert estimate(np.array([])).iqm is None


def test_a_loop_is_named_by_the_answers_that_it_used():
    for name, scripted in {"pure": 0, "helped": 2}.items():
        outcome = {"feedback": {"answers": 5, "scripted": scripted}}
        store_run(name, "ppo", "A", [1, 2], job="feedback_loop", teacher="people", outcome=outcome)
    assert compare("*").contenders == ["ppo (human feedback)", "ppo (partly scripted feedback)"]


def test_searches_count_by_their_winners():
    store_run("plain", "ppo", "A", [1, 2])
    won = {"reported": [1, 3], "winner": 3}
    store_run("evolved", "ppo", "A", [0, 10, None, 20], job="pbt", seeds=2, outcome=won)
    store_run("tuned", "ppo", "A", [99, 5, 99, 7], job="tune", outcome=won)
    found = compare("*")
    assert found.contenders == ["ppo", "ppo (pbt)", "ppo (tune)"]
    assert found.returns[["mean", "failed"]].to_numpy().tolist() == [[1.5, 0], [15, 0], [6, 0]]
    assert noted(found, "'tuned'", "4,000 steps in all")


def test_what_makes_a_comparison_unfair_is_shown():
    store_run("ppo-a", "ppo", "A", [1, None, 3])
    store_run("ppo-b", "ppo", "B", [1, 2])
    store_run("dqn-a", "dqn", "A", [1, 2], steps=9000)
    store_run("sac-a", "sac", "A", [5, 6], status="interrupted")
    found = compare("*")
    assert found.envs == ["A"]
    assert set(found.aggregates["contender"]) == {"ppo", "dqn"}
    assert found.returns[["members", "failed"]].to_numpy().tolist()[0] == [3, 1]
    assert noted(found, "'ppo-a' has 1 failed member", "NaN")
    assert noted(found, "Unequal budgets on A", "1,000", "9,000")
    assert noted(found, "B is left out", "dqn")
    assert noted(found, "'sac-a' is unfinished")
    apart = compare(["ppo-b", "dqn-a"])
    assert apart.aggregates.empty
    assert "share no environment" in repr(apart)
    with pytest.raises(InputError, match=r"None of these runs has a score.*unfinished"):
        compare("sac-a")


def test_tags_narrow_globs_but_not_names():
    store_run("x[1]", "a", "A", [1])
    store_run("x2", "b", "A", [1], tags=["paper"])
    store_run("y", "c", "A", [1], tags=["paper", "final"])
    assert compare(tags="paper").contenders == ["b", "c"]
    assert compare(tags=["paper", "final"]).contenders == ["c"]
    assert compare("x*", tags="paper").contenders == ["b"]
    assert compare("x[1]", tags="final").contenders == ["a", "c"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"runs": []}, "Name the runs"),
        ({"runs": "pol"}, "Did you mean 'pole'"),
        ({"runs": "z*"}, r"No run matches 'z\*'"),
        ({"tags": "papr"}, "Did you mean 'paper'"),
        ({"references": {"Pol": "0:1"}}, "Did you mean 'Pole'"),
        ({"references": {"Pole": "5:5"}}, "lower first"),
        ({"references": {"Pole": "0:inf"}}, "LOW:HIGH"),
        ({"references": {"Pole": 3}}, "LOW:HIGH"),
        ({"metric": "nope"}, "logged 'nope'"),
    ],
)
def test_bad_requests_name_their_cause(arguments, message):
    store_run("pole", "ppo", "Pole", [1], tags=["paper"])
    with pytest.raises(InputError, match=message):
        compare(**{"runs": "pole"} | arguments)


def test_curves_join_members_that_logged_at_other_steps_or_stopped_early():
    curves = [{100: 0, 200: 10, 300: 20}, {100: 2, 300: 6}, {100: 4, 200: 7}, {100: 1e6}]
    store_run("short", "ppo", "A", [1, 1, 1, 1], curves=curves)
    store_run("long", "dqn", "A", [1], curves=[{step: step % 2 for step in range(1, 5001)}])
    store_run("none", "sac", "A", [1])
    found = compare("*")
    short = found.curves[found.curves["contender"] == "ppo"]
    assert short["value"].tolist() == pytest.approx([3, 8.5, 13.5])
    assert (short["low"] < short["value"]).all()
    long = found.curves[found.curves["contender"] == "dqn"]
    assert len(long) == 100
    assert long["value"][1:].tolist() == pytest.approx([0.5] * 99, abs=0.02)
    assert noted(found, "no eval/return", "none")


def test_imported_runs_are_pooled_aloud():
    store_run("one", "tqc", "A", [1], job="import", source="zoo:a")
    store_run("two", "tqc", "A", [3], job="import", source="zoo:b", seed=1)
    found = compare("*")
    assert found.members["return"].tolist() == [1, 3]
    assert noted(found, "pools imported runs", "one, two")


def sweep(count):
    """Contenders that get better with their learning rate."""
    for place in range(count):
        settings = {"learning_rate": 0.000312345678 * (place + 1), "n_steps": 8 + place}
        store_run(f"run{place}", "ppo", "A", place + np.arange(4) / 2, settings=settings)


def test_contenders_are_ranked_and_set_against_the_first():
    sweep(12)
    found = compare("*")
    best, second = "ppo learning_rate=0.00375", "ppo learning_rate=0.00344"
    assert found.ranking == found.contenders[::-1] and found.ranking[:2] == [best, second]
    assert len(found.improvement) == 2 * 11
    lines = [" ".join(line.split()) for line in repr(found).splitlines()]
    assert lines[4].startswith(f"1 {best} 11.8 [")
    assert lines[5].startswith(f"2 {second} 10.8 [") and " 4 0 0.12 [" in lines[5]
    assert f"{best} A n_steps=19" in lines
    assert len(lines) < 3 * 12 + 20


def test_all_pairs_are_given_on_request_and_change_no_number():
    sweep(6)
    some, every = compare("*"), compare("*", all_pairs=True)
    assert len(every.improvement) == 6 * 5
    assert every.improvement[:10].equals(some.improvement)
    assert "Against" in repr(every) and "Against" not in repr(some)


@pytest.mark.parametrize(
    ("values", "shown"),
    [
        ([0.000312345678, 1.23456789e-05], ["0.000312", "1.23e-05"]),
        ([0.1234561, 0.1234589], ["0.123456", "0.123459"]),
        ([0.99987654321, 0.5], ["0.999877", "0.5"]),
        ([12345.678901, 0.0125], ["12346", "0.0125"]),
        ([1e30, 1e6], ["1e+30", "1000000"]),
    ],
)
def test_long_floats_are_shortened_only_so_far_that_names_stay_apart(values, shown):
    for place, value in enumerate(values):
        store_run(f"run{place}", "ppo", "A", [place], settings={"x": value})
    assert compare("*").contenders == [f"ppo x={own}" for own in shown]


def test_a_label_names_a_contender_everywhere_and_changes_no_number():
    curves = [{10: member} for member in range(4)]
    store_run("one", "ppo", "A", [1, 2, 3, 5], curves=curves)
    store_run("two", "ppo", "A", [3, 4, None, 9], settings={"gamma": 0.9}, curves=curves)
    plain = compare("*")
    found = compare("*", labels={"ppo gamma=0.9": "g=0.9", "one": "Ours"})
    assert found.contenders == ["Ours", "g=0.9"]
    assert "ppo" not in json.dumps(found.to_json()) + found.render("latex").decode()
    assert found.aggregates.iloc[:, 1:].equals(plain.aggregates.iloc[:, 1:])
    assert repr(compare("*", labels=["ppo gamma=0.9=g=0.9", "one=Ours"])) == repr(found)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ({"pppo": "A"}, "Did you mean 'ppo'"),
        ({"ppo": "dqn"}, "would both be called 'dqn'"),
        ({"ppo": "A", "one": "B"}, "two labels"),
        ({"ppo": " "}, "should be text"),
        ({"ppo": "\x1b[2J"}, "should be text"),
        (["ppo"], "NAME=TEXT"),
    ],
)
def test_a_label_that_would_mislead_is_refused(labels, message):
    store_run("one", "ppo", "A", [1])
    store_run("two", "dqn", "A", [1])
    with pytest.raises(InputError, match=message):
        compare("*", labels=labels)


def test_an_evaluation_is_of_the_variant_that_it_plays():
    here = {"workers": 1, "quiet": True}
    for name in ("wide", "deep"):
        options = {"steps": 8, "seeds": 1, "eval_episodes": 1, "tags": [f"variant:{name}", "mine"]}
        cavvy.train("random", "CartPole-v1", name=name, **options, **here)
        played = cavvy.evaluate(f"run:{name}", episodes=1, name=f"played-{name}", **here)
        assert played.tags == [f"variant:{name}"]
    assert compare("played-*").contenders == ["random/wide", "random/deep"]


def imitated(name, env, method, **changes):
    store_run(name, "ppo", env, [1, 2], job="imitate", method=method, demos=env, **changes)


def test_an_imitation_method_is_one_contender_whatever_each_environment_learned_from():
    for env in ("A", "B"):
        imitated(f"bc-{env}", env, "bc")
        imitated(f"mine-{env}", env, "/home/me/mine.py:Mine", expert=f"run:{env}")
    found = compare("*")
    assert sorted(found.contenders) == ["ppo (bc)", "ppo (mine.py:Mine)"]
    assert sorted(found.envs) == ["A", "B"] and not noted(found, "differs")


def test_a_methods_own_settings_tell_contenders_apart():
    for epochs in (1, 2):
        spec = {"job": "imitate", "method": "bc", "settings": {"method.epochs": epochs}}
        store_run(f"bc{epochs}", "ppo", "A", [1, 2], **spec)
    runs = [show("bc1"), show("bc2")]
    for member in (member for run in runs for member in run.members):
        del member.settings["method.epochs"]  # A real member has only its agent's settings.
    assert [entry.contender for entry in group(runs)] == [
        "ppo (bc) method.epochs=1",
        "ppo (bc) method.epochs=2",
    ]


def test_a_scripted_teacher_is_marked_even_with_nothing_to_tell_it_from():
    for teacher in ("scripted", "people"):
        store_run(teacher, "ppo", "A", [1, 2], job="feedback_loop", teacher=teacher)
    assert compare("scripted").contenders == ["ppo (scripted feedback)"]
    assert compare("people").contenders == ["ppo (human feedback)"]
