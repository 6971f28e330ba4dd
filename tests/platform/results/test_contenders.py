"""Which runs a comparison takes, which it pools, and what it calls them."""

import pytest

import cavvy
from cavvy import InputError
from cavvy.results import compare, show
from cavvy.results.comparisons.contenders import group
from tests.platform.stored_runs import noted, store_fork, store_run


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


def test_imported_runs_are_pooled_aloud():
    store_run("one", "tqc", "A", [1], job="import", source="zoo:a")
    store_run("two", "tqc", "A", [3], job="import", source="zoo:b", seed=1)
    found = compare("*")
    assert found.members["return"].tolist() == [1, 3]
    assert noted(found, "pools imported runs", "one, two")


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


def test_what_is_measured_or_kept_makes_no_other_contender(tmp_path):
    store_run("older", "ppo", "A", [1])
    usual = {"callbacks": [], "eval_env_args": {}, "objective": "return", "direction": "max"}
    store_run("newer", "ppo", "A", [2], seed=1, metrics=[], keep_checkpoints=2, **usual)
    file = str(tmp_path.resolve() / "mine.py")
    asked = {"metrics": [f"{file}:Jerk"], "objective": "cost", "direction": "min"}
    store_run("measured", "ppo", "A", [3], seed=2, files={file: "abcdef01"}, **asked)
    assert compare("*").returns[["contender", "members"]].to_numpy().tolist() == [["ppo", 3]]


def test_a_callback_makes_another_contender():
    store_run("plain", "ppo", "A", [1])
    callback = {"callback": "/some/mine.py:Levels", "arguments": {"start": 2}}
    store_run("steered", "ppo", "A", [2], callbacks=[callback])
    assert compare("*").contenders == ["ppo", "ppo callbacks=[mine.py:Levels(start=2)]"]


def test_an_environment_is_the_one_that_a_run_was_scored_in():
    store_run("hard", "ppo", "A", [1], env_args={"level": 5})
    store_run("same", "ppo", "A", [2], seed=1, env_args={"level": 5}, eval_env_args={"level": 5})
    store_run("eased", "ppo", "A", [3], env_args={"level": 1}, eval_env_args={"level": 5})
    store_run("easy", "ppo", "A", [4], env_args={"level": 1})
    assert compare("*").returns[["contender", "env", "members"]].to_numpy().tolist() == [
        ["ppo", "A level=5", 2],
        ["ppo trained_with.level=1", "A level=5", 1],
        ["ppo", "A level=1", 1],
    ]


def test_a_fork_is_its_own_contender_and_the_shared_steps_are_noted():
    store_run("parent", "ppo", "A", [1, 2])
    store_run("straight", "ppo", "A", [3, 4], settings={"gamma": 0.9})
    store_fork("changed", "parent", 500, [5, 6], settings={"gamma": 0.9})
    store_fork("same", "parent", 500, [1, 2])
    store_fork("later", "changed", 800, [7, 8], settings={"gamma": 0.9})
    store_fork("moved", "parent", 500, [9, 9], env_args={"level": 2})
    found = compare(["parent", "straight", "changed", "same"])
    assert found.returns[["contender", "mean"]].to_numpy().tolist() == [
        ["ppo gamma=0.99", 1.5],
        ["ppo gamma=0.9", 3.5],
        ["ppo (forked at 500) gamma=0.9", 5.5],
        ["ppo (forked at 500) gamma=0.99", 1.5],
    ]
    assert noted(found, "'parent', 'changed', 'same' share their first 500 steps")
    assert noted(compare(["changed", "later"]), "share their first 800 steps")
    assert noted(compare(["same", "later"]), "share their first 500 steps")
    assert not noted(compare(["straight", "changed"]), "share")
    assert compare(["parent", "moved"]).contenders == ["ppo", "ppo (forked at 500)"]


def test_forks_of_different_parents_are_not_pooled():
    for name, gamma in {"far": 0.99, "near": 0.5}.items():
        store_run(name, "ppo", "A", [1], settings={"gamma": gamma})
        store_fork(f"fork-{name}", name, 500, [2], settings={"gamma": 0.9})
    assert len(compare("fork-*").contenders) == 2
