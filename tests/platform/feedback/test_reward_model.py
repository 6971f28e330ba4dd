import itertools
import math

import numpy as np
import pytest
import torch

import cavvy
from cavvy import InputError, feedback, results
from cavvy.feedback import RewardModel, give
from cavvy.feedback.ensemble import preference_loss, split
from cavvy.feedback.preferences import Preference, Span
from cavvy.registry.catalog import Catalog
from cavvy.registry.choices import resolve_part
from cavvy.runs.rewards import find_reward
from tests.platform.rated import Cliff, Dial, dials

SMALL = {"reward.hidden": [16], "reward.updates": 100, "reward.learning_rate": 0.02}


def fit(datasets="dials", **options):
    return feedback.fit(datasets, settings=SMALL, quiet=True, **options)


def learned(run, seen, actions):
    reward = find_reward(run.name)
    choice = resolve_part(Catalog(), "reward", "feedback", {"hidden": [16]})
    model = RewardModel.alone(choice, reward.spaces, reward.weights[0])
    observation = {"observation": torch.tensor(seen).float().view(1, -1, 1)}
    return model.reward(observation, torch.tensor(actions).view(1, -1, 1))[0].numpy()


def best_actions(run):
    seen = [-0.9, -0.5, 0.5, 0.9]
    return (learned(run, seen, [1] * 4) > learned(run, seen, [0] * 4)).astype(int).tolist()


def ranks(returns):
    return [1 + sum(other > own for other in returns) for own in returns]


def teach(kind, name="dials"):
    """Answer from the true reward of `Dial`, in one kind only."""
    episodes = dials(name, episodes=60, length=2, seed=len(kind), expert=kind == "demonstration")
    targets, returns = [f"{name}/{n}" for n in range(60)], [e["rewards"].sum() for e in episodes]
    if kind == "demonstration":
        give(kind, name, rater="test", scripted=True)
    for n, target in enumerate(targets):
        answer = None
        if kind == "rating":  # Two raters, whose scales have nothing in common.
            value = returns[n] if n % 2 else 100 + 10 * returns[n]
            give(kind, target, rater=f"test {n % 2}", scripted=True, value=value)
        elif kind == "correction":
            target, answer = f"{target}@0", {"action": int(episodes[n]["observations"][0, 0] > 0)}
        elif kind != "demonstration" and n + (size := 2 + (kind == "ranking")) <= 60:
            target, answer = targets[n : n + size], {"ranks": ranks(returns[n : n + size])}
        if answer:
            give(kind, target, rater="test", scripted=True, **answer)


def test_the_loss_is_bradley_terrys_with_a_tie_as_half_a_win():
    odds, shares = torch.tensor([math.log(3)] * 3), torch.tensor([1.0, 0.0, 0.5])
    win, loss = -math.log(0.75), -math.log(0.25)
    assert preference_loss(odds, shares, 0).tolist() == pytest.approx([win, loss, (win + loss) / 2])
    sure = preference_loss(torch.tensor([1000.0]), torch.tensor([0.0]), mistakes=0.1)
    assert sure.item() == pytest.approx(-math.log(0.05))


@pytest.mark.parametrize("kind", ["comparison", "ranking", "rating", "correction", "demonstration"])
def test_each_kind_alone_teaches_the_best_action(kind):
    teach(kind)
    run = fit()
    assert best_actions(run) == [0, 0, 1, 1]
    assert list(run.outcome["feedback"]["kinds"]) == [kind]


def test_kinds_are_learned_together_and_an_agent_trains_on_the_reward():
    teach("comparison"), teach("demonstration", "shown")
    give("text", "dials", rater="ann", text="This trains nothing.")
    give("rating", "dials/0", rater="ann", value=1), give("rating", "dials/1", rater="ann", value=2)
    run = fit(["dials", "shown"])
    told = run.outcome["feedback"]
    assert told["kinds"] == {"comparison": 59, "demonstration": 1, "rating": 2}
    assert told["accuracy"] > 0.85
    assert "60 scripted and 2 by people" in repr(run)
    assert fit(labels="people").outcome["feedback"]["answers"] == 2
    # The environment pays the opposite of what was taught, so a return below 0 shows whom it heard.
    settings = {"n_steps": 100, "batch_size": 50, "learning_rate": 0.01, "gamma": 0.1}
    options = {"steps": 500, "seeds": 2, "workers": 1, "eval_every": 0, "settings": settings}
    options |= {"eval_episodes": 50}
    trained = cavvy.train("ppo", Dial, env_args={"scale": -1}, reward_from=run, **options)
    assert all(member.score < -0.8 for member in trained.members)
    sampled = feedback.sample_queries("dials", "ann", sampler="disagreement", reward_from=run)
    assert sampled != feedback.sample_queries("dials", "ann", sampler="random")


def test_a_run_says_whose_answers_its_reward_came_from_wherever_it_is_shown():
    dials()
    give("comparison", ["dials/0", "dials/1"], rater="test", scripted=True, ranks=[1, 2])
    give("comparison", ["dials/2", "dials/3"], rater="ann", ranks=[1, 2])
    options = {"steps": 4, "seeds": 1, "eval_episodes": 1, "workers": 1, "quiet": True}
    options["settings"] = {"n_steps": 4, "n_epochs": 1}
    cavvy.train("ppo", Dial, name="plain", **options)
    for labels, name in {"scripted": "a", "people": "b", "all": "c"}.items():
        source = fit(labels=labels, name=f"{name}-reward")
        given = source if name == "a" else f"run:{source.name}/0"
        cavvy.train("ppo", Dial, name=name, reward_from=given, **options)
    expected = {"plain": None, "a": "scripted", "b": "people", "c": "mixed"}
    assert {name: results.show(name).to_json()["labels"] for name in expected} == expected
    assert "reward of run:a-reward\nanswers learned from: 1 scripted\n" in repr(results.show("a"))
    assert results.overview("scripted")["name"].tolist() == ["a", "a-reward"]
    assert results.compare(list(expected)).contenders == [
        "ppo",
        "ppo (reward from scripted feedback)",
        "ppo (reward from human feedback)",
        "ppo (reward from partly scripted feedback)",
    ]


def test_accuracy_is_on_episodes_that_the_fit_never_saw():
    spans = [Span(number, 1, False, number) for number in range(30)]
    pairs = [Preference(*two, 1.0) for two in itertools.combinations(spans, 2)]
    kept, held = split(pairs, np.random.default_rng(0))
    episodes = [{c.episode for p in own for c in (p.left, p.right)} for own in (kept, held)]
    assert episodes[0].isdisjoint(episodes[1])
    assert 0.2 <= len(held) / (len(held) + len(kept)) < 0.35


def test_answers_that_are_noise_score_like_a_coin():
    dials(episodes=200, length=2)
    for n, toss in enumerate(np.random.default_rng(0).integers(2, size=100).tolist()):
        pair = [f"dials/{2 * n}", f"dials/{2 * n + 1}"]
        give("comparison", pair, rater="coin", scripted=True, ranks=[1 + toss, 2 - toss])
    told = fit().outcome["feedback"]
    assert told["held_out"] == 20
    assert told["accuracy"] <= 0.75


@pytest.mark.parametrize("pay", [1, -1])
def test_being_alive_is_worth_what_the_answers_say(pay):
    cavvy.collect(
        "random", env=Cliff, env_args={"scale": pay}, episodes=24, name="cliff", workers=1
    )
    episodes = list(cavvy.dataset("cliff"))
    for n in range(23):
        returns = [episode.total_reward for episode in episodes[n : n + 2]]
        give("ranking", [f"cliff/{n}", f"cliff/{n + 1}"], rater="test", ranks=ranks(returns))
    seen = np.linspace(-1, 1, 20).tolist()
    assert pay * learned(fit("cliff"), seen, [0] * 20).mean() > 0.5


def test_being_alive_is_worth_nothing_if_no_answer_speaks_of_it():
    episodes = dials(episodes=20)
    for n in range(0, 20, 2):
        give("comparison", [f"dials/{n}", f"dials/{n + 1}@0:3"], rater="test", ranks=[1, 2])
    steps = [
        (e["observations"][t, 0], e["actions"][t])
        for n, e in enumerate(episodes)
        for t in range(3 if n % 2 else 5)
    ]
    rewards = learned(fit(), *map(list, zip(*steps, strict=True)))
    assert (rewards.mean(), rewards.std()) == pytest.approx((0, 1), abs=1e-4)


def test_a_fit_with_nothing_to_learn_is_refused_and_as_a_stage_waits():
    dials()
    give("comparison", ["dials/0", "dials/1"], rater="ann", skip=True)
    with pytest.raises(InputError, match="No feedback on dials can teach"):
        fit()
    stage = fit(tags=["experiment:mine"])
    assert stage.status == "waiting"
    give("comparison", ["dials/0", "dials/1"], rater="ann", ranks=[1, 2])
    done = cavvy.resume(stage)
    assert (done.status, done.outcome["feedback"]["accuracy"]) == ("completed", None)
