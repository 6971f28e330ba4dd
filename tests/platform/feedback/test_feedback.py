import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cavvy
from cavvy import InputError, feedback
from cavvy.contracts import Pool, Sampler
from cavvy.feedback import Target, give, records, sample_queries, undo
from cavvy.testing import ContractError, check_sampler
from cavvy_plugins.feedback.samplers import Disagreement
from tests.platform.rated import dials

A, B, C = "dials/0", "dials/1", "dials/2"


@pytest.fixture(autouse=True)
def dataset(workspace):
    dials()


def shown(queries):
    return [[str(target) for target in query.targets] for query in queries]


def test_each_kind_becomes_a_standard_record():
    answers = {
        "rating": ("dials", {"value": 4}),
        "comparison": (["dials/0@0:2", "dials/1@1:3"], {"ranks": [2, 1]}),
        "ranking": ([A, B, C], {"ranks": [5, 2, 5]}),
        "correction": ("dials/0@4", {"action": 0}),
        "demonstration": (C, {}),
        "feature_selection": ("dials/1@0", {"features": ["dial"]}),
        "feature_preference": ("dials", {"features": ["speed", "safety"]}),
        "text": (A, {"text": "too slow"}),
    }
    given = [give(kind, at, rater="ann", **answer) for kind, (at, answer) in answers.items()]
    assert records() == given
    assert [
        f"{r.intention} {r.actuality} {r.relation} {r.content} {r.granularity} "
        f"{r.targets[0].origin}"
        for r in records()
    ] == [
        "evaluate observed absolute instance whole offline",
        "evaluate observed relative instance segment offline",
        "evaluate observed relative instance episode offline",
        "instruct hypothetical relative instance state offline",
        "instruct hypothetical absolute instance episode generated",
        "describe observed absolute feature state offline",
        "describe observed relative feature whole offline",
        "describe observed absolute instance episode offline",
    ]
    assert records(kind="ranking")[0].payload == {"ranks": [2, 1, 2]}
    assert records(last=2) == given[-2:]


@pytest.mark.parametrize(
    ("kind", "targets", "answer", "message"),
    [
        ("ratin", A, {"value": 1}, "Did you mean 'rating'"),
        ("rating", A, {"value": float("nan")}, "finite number"),
        ("rating", "dials/6", {"value": 1}, "are 0 to 5, not 6"),
        ("rating", "dials/0@3:6", {"value": 1}, "past the end of its 5 steps"),
        ("rating", "dials/0@3:3", {"value": 1}, "is empty"),
        ("rating", Target("dials", -1), {"value": 1}, "is no target"),
        ("rating", Target("dials", 0, None, 3), {"value": 1}, "is no target"),
        ("rating", "dial/0", {"value": 1}, "no dataset 'dial'"),
        ("comparison", [A, A], {"ranks": [1, 2]}, "with itself"),
        ("comparison", [A, B, C], {"ranks": [1, 2, 3]}, "has 2 target"),
        ("ranking", [A, B, C], {"ranks": [1, 2]}, "each of the 3 targets"),
        ("correction", A, {"action": 1}, "is a state"),
        ("correction", "dials/0@1", {"action": 2}, "not an action"),
        ("text", A, {"text": " "}, "should be a text"),
        ("text", A, {"text": "hello", "value": 1}, "has no 'value'"),
    ],
)
def test_a_bad_answer_is_refused_with_its_cause(kind, targets, answer, message):
    with pytest.raises(InputError, match=message):
        give(kind, targets, rater="ann", **answer)
    assert records() == []


def test_two_quick_clicks_give_one_label_and_leave_the_next_pair_unlabelled():
    first, second = sample_queries("dials", "ann", count=2)
    with ThreadPoolExecutor(2) as pool:
        clicks = [
            pool.submit(give, "comparison", first.targets, rater="ann", ranks=[1, 2]) for _ in "12"
        ]
    assert [click.result() for click in clicks] == records() * 2
    assert sample_queries("dials", "ann") == [second]


def test_a_against_b_then_a_against_c_keeps_both():
    give("comparison", [A, B], rater="ann", ranks=[1, 2])
    give("comparison", [A, C], rater="ann", ranks=[2, 1])
    assert shown(records()) == [[A, B], [A, C]]


def test_a_person_cannot_correct_an_action_to_itself():
    taken = int(cavvy.dataset("dials")[0].actions[4])
    with pytest.raises(InputError, match="the action that was taken"):
        give("correction", "dials/0@4", rater="ann", action=taken)
    swing = {"observations": np.zeros((2, 3)), "actions": np.float32([[0.1]]), "rewards": [0]}
    cavvy.import_dataset([swing], "swings", env="Pendulum-v1")
    with pytest.raises(InputError, match="the action that was taken"):
        give("correction", "swings/0@0", rater="ann", action=[0.1])
    assert records() == []
    assert give("correction", "dials/0@4", rater="bot", scripted=True, action=taken).scripted


def test_a_changed_mind_replaces_an_answer_and_undo_brings_it_back():
    first = give("comparison", [A, B], rater="ann", ranks=[1, 2])
    assert give("comparison", [B, A], rater="ann", ranks=[2, 1]) == first
    second = give("comparison", [B, A], rater="ann", ranks=[1, 2])
    other = give("comparison", [A, B], rater="bob", skip=True)
    assert records() == [second, other]
    assert undo(rater="ann") == second
    assert records() == [first, other]
    with pytest.raises(InputError, match="no answer"):
        undo(first.id, rater="bob")


def test_two_raters_at_once_lose_nothing():
    pairs = list(itertools.combinations([f"dials/{n}" for n in range(6)], 2))

    def answer(rater):
        return [give("comparison", pair, rater=rater, ranks=[1, 1]) for pair in pairs]

    with ThreadPoolExecutor(2) as pool:
        ann, bob = pool.map(answer, ["ann", "bob"])
    assert (records(rater="ann"), records(rater="bob"), len(records())) == (ann, bob, 30)


def test_a_dataset_with_feedback_cannot_be_deleted():
    record = give("text", "dials", rater="ann", text="keep these")
    with pytest.raises(InputError, match="Feedback refers"):
        cavvy.jobs.delete_dataset("dials")
    assert len(cavvy.dataset("dials")[5]) == 5
    undo(record.id)
    cavvy.jobs.delete_dataset("dials")


def test_episodes_of_different_spaces_are_not_compared():
    cavvy.import_dataset([{"observations": np.zeros((3, 2)), "actions": [0, 1]}], "wide")
    with pytest.raises(InputError, match="cannot be compared"):
        give("comparison", [A, "wide/0"], rater="ann", ranks=[1, 2])
    with pytest.raises(InputError, match="cannot be compared"):
        sample_queries(["dials", "wide"], "ann")


def test_a_person_cannot_take_the_scripted_teachers_name():
    with pytest.raises(InputError, match="scripted teacher"):
        give("rating", A, rater="Scripted", value=1)


@pytest.mark.parametrize("sampler", ["sequential", "random", "disagreement"])
def test_a_sampler_asks_every_pair_across_datasets_once(sampler):
    dials("few", episodes=2), dials("more", episodes=3)
    asked = []
    while queries := sample_queries(["few", "more"], "ann", sampler=sampler):
        asked.append(frozenset(queries[0].targets))
        give("comparison", queries[0].targets, rater="ann", skip=True)
    assert len(asked) == len(set(asked)) == 10
    assert len(sample_queries(["few", "more"], "bob", sampler=sampler, count=99)) == 10


def test_segments_are_full_length_and_a_corrected_one_is_not_asked_again():
    options = {"kind": "correction", "sampler": "sequential", "segment": 3, "count": 2}
    assert shown(sample_queries("dials", "ann", **options)) == [["dials/0@0:3"], ["dials/0@2:5"]]
    give("correction", "dials/0@1", rater="ann", action=0)
    assert shown(sample_queries("dials", "ann", **options)) == [["dials/0@2:5"], ["dials/1@0:3"]]


def test_the_manual_sampler_follows_its_list():
    options = {"sampler": "manual", "settings": {"queries": [[C, A], [A, B], [A, C]]}, "count": 9}
    assert shown(sample_queries("dials", "ann", **options)) == [[C, A], [A, B]]
    give("comparison", [A, C], rater="ann", ranks=[1, 2])
    assert shown(sample_queries("dials", "ann", **options)) == [[A, B]]


def test_disagreement_asks_first_where_the_networks_differ():

    # Both networks put 0 last and 3 first, and differ on 1 against 2.
    predicted = np.array([[-20.0, -3, 3, 20], [-20, 3, -3, 20]])
    targets = [Target("dials", number) for number in range(4)]
    pool = Pool(targets, 2, lambda some: predicted[:, [own.episode for own in some]])
    first = next(Disagreement(Disagreement.Settings()).propose(pool, np.random.default_rng(0)))
    assert set(first) == set(targets[1:3])


def test_the_samplers_keep_their_contract_and_a_bad_one_is_caught():
    class Twice(Sampler):
        def propose(self, pool, generator):
            yield from ([target] * pool.size for target in pool.targets)

    for name in ("sequential", "random", "disagreement"):
        check_sampler(name)
    check_sampler("manual", {"queries": [[A, B]]})
    with pytest.raises(ContractError, match="not 2 different"):
        check_sampler(Twice)


def test_the_package_imports_neither_torch_nor_the_database():
    code = "import sys, cavvy.feedback; assert not {'torch', 'sqlalchemy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert all(getattr(feedback, name) for name in feedback.__all__)
