import numpy as np
import pytest

import cavvy
from cavvy import InputError, feedback, results
from cavvy.feedback import Target, give, open_queries, records, waiting_loops
from cavvy.feedback.dataset_cache import DatasetCache
from cavvy.feedback.ensemble import Fitter
from cavvy.feedback.teacher import scripted_answer, true_return
from cavvy.jobs.feedback import loop as feedback_loop
from cavvy.jobs.feedback.asking import Asker
from cavvy.runs.rewards import find_reward
from cavvy_plugins.feedback.reward import FromFeedback
from tests.platform.environments import Counting
from tests.platform.rated import Cliff, Dial, dials

SETTINGS = {"n_steps": 50, "batch_size": 50, "n_epochs": 4, "learning_rate": 0.01, "gamma": 0.5}
SETTINGS |= {"reward.hidden": [16], "reward.updates": 20, "reward.learning_rate": 0.03}


def loop(env=Dial, agent="ppo", **options):
    small = {"steps": 200, "queries": 8, "rounds": 2, "seeds": 2, "settings": SETTINGS}
    quick = {"teacher": "scripted", "workers": 1, "eval_every": 0, "checkpoint_every": 1000}
    return feedback.loop(agent, env, quiet=True, **small | quick | options)


def weights(run):
    return [member.weights_sha256 for member in run.members]


def answers(run):
    found = records(run.outcome["dataset"])
    return [([target.place for target in own.targets], own.payload) for own in found]


def answer(queries):
    for query in queries:
        first, second = (target.episode for target in query.targets)
        give("comparison", query.targets, rater="ann", ranks=[first + 1, second + 1])


def test_an_agent_learns_from_scripted_comparisons_which_are_marked():
    longer = SETTINGS | {"reward.updates": 60}
    run = loop(steps=1000, queries=61, segment=2, settings=longer, eval_episodes=50)
    # The best policy earns a quarter at each of five steps, and a random one nothing.
    assert all(member.score > 0.9 for member in run.members)
    assert len(records()) == len(records(scripted=True)) == 122
    assert {target.origin for own in records() for target in own.targets} == {"online"}
    assert [(own["step"], own["asked"]) for own in run.outcome["rounds"]] == [(0, 62), (500, 60)]
    assert "122 scripted" in repr(run)
    assert len(results.metrics(run.name).query("name == 'reward/accuracy'")) == 4


@pytest.mark.parametrize("pay", [1, -1])
def test_an_agent_survives_or_dies_as_the_teacher_wants(pay):
    run = loop(Cliff, env_args={"scale": pay}, steps=400, queries=30, rounds=1)
    assert [member.score for member in run.members] == [5 if pay > 0 else -1] * 2


def test_scores_and_the_teacher_see_5_where_the_learner_sees_minus_7(monkeypatch):
    monkeypatch.setattr(FromFeedback, "reward", lambda self, steps: steps.reward * 0 - 7)
    run = loop(Counting, env_args={"length": 5}, seeds=1)
    assert run.score.mean == 5
    assert {true_return(DatasetCache(), target) for own in records() for target in own.targets} == {
        5
    }
    assert set(results.metrics(run.name).query("name == 'rollout/return'")["value"]) == {5}


def test_the_teachers_noise_is_a_share_of_coin_tosses():
    best, other = sorted(range(2), key=[-e["rewards"].sum() for e in dials()].__getitem__)
    pair, cache, luck = (
        [Target("dials", best), Target("dials", other)],
        DatasetCache(),
        np.random.default_rng(0),
    )
    for noise, expected in {0: 0, 0.4: 0.2, 1: 0.5}.items():
        given = [scripted_answer(cache, pair, noise, luck).payload["ranks"] for _ in range(300)]
        assert given.count([2, 1]) / 300 == pytest.approx(expected, abs=0.07 * bool(noise))


def test_a_loop_waits_for_people_and_goes_on_once_enough_is_answered():
    run = loop(teacher="people", name="mine", queries=10, seeds=1)
    assert (run.status, run.steps) == ("waiting", 0)
    assert all(episode.video for episode in cavvy.dataset(run))
    queries = open_queries("ann")
    assert len(queries) == 5
    assert set(open_queries("bob", "mine")) == set(queries)
    answer(queries[:3])
    assert cavvy.resume(run).status == "waiting"
    assert open_queries("ann") == queries[3:]
    assert waiting_loops() == [
        {"name": "mine", "dataset": "mine", "round": 1, "rounds": 2}
        | {"asked": 5, "needed": 4, "answered": 3}
    ]
    give("comparison", queries[3].targets, rater="bob", skip=True)
    second = cavvy.resume(run)
    assert (second.status, second.steps) == ("waiting", 100)
    assert len(set(open_queries("ann")) - set(queries)) == 5
    answer(open_queries("ann"))
    done = cavvy.resume(run)
    assert (done.status, done.steps, waiting_loops()) == ("completed", 200, [])
    assert [done.outcome["feedback"][key] for key in ("answers", "scripted")] == [8, 0]


def test_a_comparison_across_members_is_learned_from():
    run = loop(teacher="people", video=False, name="two", rounds=1, queries=1, steps=50)
    ours, theirs = (query.targets for query in open_queries("ann"))
    for pair in (ours, theirs):
        give("comparison", pair, rater="ann", skip=True)
    give("comparison", [ours[0], theirs[0]], rater="ann", ranks=[1, 2])
    cavvy.resume(run)
    assert len(find_reward("run:two").weights) == 2


def test_the_true_reward_steers_nothing():
    def taught(scale):
        settings = SETTINGS | {"scale_rewards": "deviation"}
        options = {"teacher": "people", "video": False, "settings": settings, "eval_every": 50}
        run = loop(env_args={"scale": scale}, seeds=1, **options)
        while run.status == "waiting":
            answer(sorted(open_queries("ann"), key=lambda query: [t.place for t in query.targets]))
            run = cavvy.resume(run)
        return run

    one, opposite = taught(1), taught(-1000)
    assert weights(one) == weights(opposite)
    assert opposite.score.mean == pytest.approx(-1000 * one.score.mean, rel=1e-4)


def test_a_kill_at_any_point_asks_nothing_twice_and_changes_nothing(monkeypatch):
    whole = loop(seeds=1)
    points = [(Asker, "_choose"), (feedback_loop, "scripted_answer"), (Fitter, "fit")]
    points += [(feedback_loop, "save_reward"), (feedback_loop.Loop, "after_advance")]
    for number, (owner, name) in enumerate(points):
        real = getattr(owner, name)

        def die_in_round_two(*args, real=real, run=f"killed-{number}"):
            if results.show(run).steps >= 100:
                raise SystemExit  # Nothing catches it, so the store is left as a kill leaves it.
            return real(*args)

        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr(owner, name, die_in_round_two)
            loop(name=f"killed-{number}", seeds=1)
        resumed = cavvy.resume(f"killed-{number}", quiet=True)
        assert (weights(resumed), answers(resumed)) == (weights(whole), answers(whole)), name
        assert resumed.outcome["rounds"] == whole.outcome["rounds"]


def test_an_agent_with_a_replay_buffer_also_learns_from_earlier_feedback():
    dials(expert=True)
    give("demonstration", "dials", rater="ann")
    settings = {"learning_starts": 20, "reward.updates": 5}
    run = loop(agent="dqn", settings=settings, datasets=["dials"], seeds=1, steps=60)
    assert run.outcome["feedback"]["kinds"] == {"demonstration": 1, "comparison": 8}
    assert cavvy.resume(run, steps=100).steps == 100


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"teacher": "people", "noise": 0.1}, "Only the scripted"),
        ({"teacher": "people", "env": Counting}, "--no-video"),
        ({"env": "pettingzoo:mpe2.simple_spread_v4"}, "several agents"),
        ({"sampler": "manual"}, "new episodes"),
        ({"settings": {"sampler.candidate": 5}}, "sampler.candidates"),
        ({"settings": {"reward": "clip"}}, "supplies the reward"),
        ({"datasets": ["none"]}, "no dataset 'none'"),
    ],
)
def test_a_bad_loop_is_refused_before_it_stores_anything(options, message):
    with pytest.raises(InputError, match=message):
        loop(**options)
    assert len(results.runs()) == 0
