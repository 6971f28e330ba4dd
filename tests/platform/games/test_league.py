"""Leagues, tournaments and their ratings."""

import math

import numpy as np
import pytest

import cavvy as api
from cavvy import results
from cavvy.contracts import Callback, Candidate, Matchmaker
from cavvy.results import bradley_terry
from cavvy_plugins import matchmakers
from tests.plugins.games import heuristic, named

NIM, PENNIES = named("env"), named("Pennies")
ONE = {"workers": 1, "quiet": True}
SMALL = {"n_envs": 4, "n_steps": 4, "batch_size": 16, "n_epochs": 1}
BRIEF = {"population": 2, "steps": 64, "interval": 32, "games": 2, "eval_episodes": 2, **ONE}
EXPERT = heuristic("nim_expert")


def test_three_points_in_four_are_a_lead_of_191_and_a_draw_is_half_a_point():
    pair = np.array([[0, 1]])
    for counts in ([750, 0, 250], [500, 500, 0]):
        first, second = bradley_terry.fit(2, pair, np.array([counts]))
        assert (first - second, first + second) == pytest.approx((400 * math.log10(3), 0), abs=0.1)


def test_intervals_cover_the_truth_and_a_sweep_is_finite_and_clear():
    truth, pairs = np.array([150.0, 0, -150]), np.array([[0, 1], [0, 2], [1, 2]])
    wins = np.random.default_rng(0).binomial(
        400, 1 / (1 + 10 ** (-np.array([150, 300, 150]) / 400))
    )
    low, high = bradley_terry.intervals(3, pairs, np.stack([wins, 0 * wins, 400 - wins], axis=1))
    assert (low < truth).all() and (truth < high).all() and (high - low < 50).all()
    low, high = bradley_terry.intervals(2, pairs[:1], np.array([[20, 0, 0]]))
    assert high[1] < 0 < low[0] < high[0] < 1500


def test_a_tournament_balances_the_seats_and_reports_every_pair(cavvy):
    names = ["random", EXPERT, heuristic("take_one")]
    flags = "--env", NIM, "--env-arg", "pile=5", "--games", 40, "--workers", 1, "--name", "cup"
    done = cavvy("tournament", *names, *flags, "--json").json
    assert done["players"][0]["policy"] == EXPERT
    assert all(own["low"] < own["rating"] < own["high"] for own in done["players"])
    assert [own["wins"] + own["draws"] + own["losses"] for own in done["pairs"]] == [40] * 3
    # From 5, whoever begins and takes one leaves the expert a lost pile, but then spoils it.
    assert done["pairs"][2] == {
        "policy": EXPERT,
        "against": names[2],
        "wins": 40,
        "draws": 0,
        "losses": 0,
    }
    assert "95% interval" in cavvy("show", "cup").out
    assert results.pairs("cup").to_dict("records") == done["pairs"]


@pytest.mark.parametrize(("players", "wins"), [(2, 6), (3, 6)])
def test_equal_players_come_out_level_although_the_seats_are_not(players, wins, tmp_path):
    (tmp_path / "twin.py").write_text("def play(state, observation):\n    return None, 0\n")
    options = {"env": NIM, "env_args": {"pile": 7, "players": players}, "games": 12, **ONE}
    run = api.tournament(heuristic("take_one"), f"heuristic:{tmp_path}/twin.py:play", **options)
    assert (run.outcome["pairs"][0]["wins"], run.outcome["players"][0]["rating"]) == (wins, 0)


def test_policies_meet_whatever_their_frames_and_roles():
    options = {"steps": 16, "seeds": 1, "eval_episodes": 2, **ONE}
    stacked = api.train("ppo", NIM, settings=SMALL | {"frame_stack": 3}, **options)
    plain = api.train("ppo", NIM, settings=SMALL, **options)
    roles = api.train("ppo", NIM, settings=SMALL | {"policies": {"*0": "a", "*1": "b"}}, **options)
    run = api.tournament([EXPERT, plain, stacked, roles], games=20, **ONE)
    assert all(own["wins"] >= 16 for own in run.outcome["pairs"][:3])
    other = api.train("ppo", NIM, settings=SMALL, env_args={"toll": 1}, **options)
    with pytest.raises(api.InputError, match=r"env_args .* Say which to play with"):
        api.tournament(plain, other, **ONE)


@pytest.mark.parametrize(
    ("policies", "options", "words"),
    [
        (["random"], {"env": NIM}, "2 to 100 policies"),
        (["random", "random"], {"env": NIM}, "twice"),
        (["random", EXPERT], {}, "Name one"),
        (["random", EXPERT], {"env": "CartPole-v1"}, "has one agent"),
    ],
)
def test_a_tournament_that_cannot_be_played_is_refused(policies, options, words):
    with pytest.raises(api.InputError, match=words):
        api.tournament(*policies, **options, **ONE)


def test_agents_with_unlike_spaces_have_a_random_baseline(tmp_path):
    roles = {"policies": {"caller": "a", "runner": "b"}}
    run = api.train("ppo", named("Signal"), settings=SMALL | roles, steps=16, seeds=1, **ONE)
    assert api.tournament(run, "random", games=4, **ONE).outcome["pairs"][0]["draws"] == 4
    chance = api.evaluate("random", env=named("Signal"), settings=roles, episodes=100, **ONE)
    assert 0.3 < chance.score.mean < 0.7


def test_where_one_side_always_wins_the_better_player_is_still_found():
    options = {"env": PENNIES, "env_args": {"bonus": 5}, "games": 10, **ONE}
    [pair] = api.tournament(heuristic("always_two"), heuristic("take_one"), **options).outcome[
        "pairs"
    ]
    assert (pair["wins"], pair["losses"]) == (10, 0)


def test_a_fixed_policy_takes_its_seat_in_rated_games():
    settings = SMALL | {"policies": {"player_0": "first", "player_1": "random"}}
    run = api.league("ppo", NIM, settings=settings, env_args={"pile": 1}, **BRIEF)
    assert run.outcome["ratings"] == [0, 0]
    assert api.tournament(run, "random", games=6, **ONE).outcome["pairs"][0]["wins"] == 3


def test_a_mixture_plays_its_snapshots_on_either_side_of_a_game_without_turns():
    api.league("ppo", PENNIES, name="a", settings=SMALL | {"learning_rate": 0}, **BRIEF)
    rule, options = heuristic("always_two"), {"episodes": 6, "env": PENNIES, **ONE}

    def returns(policy, opponent):
        return api.evaluate(policy, opponent=opponent, **options).members[0].returns

    assert returns("run:a/0@mixture", rule) == returns("run:a/0", rule)
    assert returns(rule, "run:a/0@mixture") == returns(rule, "run:a/0")


def test_a_league_learns_and_its_best_is_the_highest_rated():
    options = {"steps": 8192, "interval": 2048, "population": 3, "eval_every": 0}
    run = api.league("ppo", NIM, name="nim", settings={"n_steps": 16}, **options, **ONE)
    ratings = results.ratings("nim")
    by_step = ratings.groupby("step")["rating"].mean()
    assert list(by_step.index) == [0, 2048, 4096, 6144, 8192]
    assert abs(by_step[0]) < 100 and by_step[8192] > 300
    last = ratings[ratings["step"] == 8192].set_index("member")["rating"]
    assert run.outcome["ratings"] == pytest.approx(last.tolist())
    best = api.evaluate("run:nim/best", **ONE)
    assert best.members[0].index == last.idxmax() == run.winner.index
    assert run.metrics["win_rate"] > 0.85 and not run.outcome["lineage"]
    assert results.checkpoints("nim")["score"].dropna().tolist() == pytest.approx(
        ratings["rating"].tolist()
    )
    assert api.tournament("run:nim", "run:nim@mixture", **ONE).outcome["pairs"][0]["wins"] > 55


class Oldest(Matchmaker):
    def weights(self, member, pool):
        return [own.generation == 0 for own in pool]


class Nobody(Matchmaker):
    def weights(self, member, pool):
        return [0] * len(pool)


def test_members_train_against_the_snapshots_that_a_matchmaker_of_ones_own_draws():
    options = {"steps": 2048, "interval": 512, "settings": {"n_steps": 4}, "eval_every": 0}

    def last_return(matchmaker):
        run = api.league("ppo", PENNIES, matchmaker=matchmaker, **BRIEF | options)
        return results.metrics(run.name, "rollout/return").query("step > 1700")["value"].mean()

    # The best play earns 3 against untrained snapshots, and 0 against itself.
    assert last_return(Oldest) > 2.3 and abs(last_return("latest")) < 0.5
    with pytest.raises(api.RunError, match="should give 2 weights"):
        last_return(Nobody)


def test_the_built_in_matchmakers():
    pool = [Candidate(0, 0, 0.0, 0.9), Candidate(0, 1, 0.0, 0.5), Candidate(1, 1, 0.0, 0.0)]
    kinds = matchmakers.Latest, matchmakers.Uniform, matchmakers.Prioritized
    latest, uniform, hard = (kind(kind.Settings()).weights(0, pool) for kind in kinds)
    assert (latest, uniform, hard) == ([0, 1, 1], [1, 1, 1], pytest.approx([0.1, 0.5, 1]))


@pytest.mark.parametrize(
    ("env", "options"),
    [
        (NIM, {"settings": SMALL | {"network": "gru", "sequence_length": 4}}),
        (NIM, {"settings": SMALL, "env_args": {"players": 3}, "search": {"gamma": "uniform:0:1"}}),
        (PENNIES, {"settings": SMALL | {"policies": {"high": "a", "low": "b"}}, "seeds": 2}),
    ],
)
def test_a_league_resumes_exactly(env, options):
    options = BRIEF | {"steps": 96, "checkpoint_every": 48} | options
    whole = api.league("ppo", env, name="whole", **options)
    forked = api.fork("whole@48", quiet=True)
    assert (forked.members, forked.outcome["ratings"]) == (whole.members, whole.outcome["ratings"])
    assert bool(whole.outcome["lineage"]) == ("search" in options)


def test_search_replaces_the_lowest_rated_and_cohorts_change_nothing(cavvy):
    flags = ["--population", 3, "--steps", 64, "--interval", 32, "--games", 16, "--quiet", "--json"]
    flags += ["--search", "learning_rate=log:1e-4:1e-2", "--set", "matchmaker.power=2"]
    flags += ["--eval-episodes", 2, *(f"--set={key}={value}" for key, value in SMALL.items())]
    done, apart = (cavvy("league", "ppo", NIM, *flags, "--workers", n).json for n in (1, 2))
    first = [own["objective"] for own in done["generations"][0]["members"]]
    [move] = done["lineage"]
    assert (first[move["member"]], first[move["source"]]) == (min(first), max(first))
    assert min(first) < max(first)
    assert (apart["members"], apart["ratings"]) == (done["members"], done["ratings"])


@pytest.mark.parametrize(
    ("env", "options", "words"),
    [
        ("CartPole-v1", {}, "A league needs a game"),
        (NIM, {"matchmaker": "latets"}, "Did you mean 'latest'"),
        (NIM, {"interval": 1, "steps": 10_000}, "4,000 is the most"),
        (NIM, {"objective": "length"}, "no option 'objective'"),
    ],
)
def test_a_league_that_cannot_be_played_is_refused(env, options, words):
    with pytest.raises(api.InputError, match=words):
        api.league("ppo", env, **BRIEF | options)


@pytest.mark.parametrize(("agent", "best"), [("qmix", 8), ("vdn", 7)])
def test_only_qmix_finds_the_better_branch_of_the_two_step_game(agent, best):
    settings = {"exploration_final_eps": 1.0, "target_update_interval": 200, "train_freq": 1}
    settings |= {"learning_starts": 200, "batch_size": 128, "learning_rate": 3e-3}
    options = {"steps": 4000, "seeds": 2, "eval_every": 0, **ONE}
    run = api.train(agent, named("TwoStep"), settings=settings, **options)
    assert [own.score for own in run.members] == [best] * 2


def test_a_member_that_diverges_is_replaced_and_the_league_goes_on():
    class Spoil(Callback):
        def on_start(self, run):
            run.members[0].retune({"learning_rate": 1e30})

        def on_evaluation(self, run):
            for member in run.members:
                member.retune({"learning_rate": 1e-3})

    options = {"settings": SMALL | {"n_epochs": 4}, "callbacks": [Spoil()], "eval_every": 32}
    run = api.league("ppo", NIM, **BRIEF | options)
    first = run.outcome["generations"][0]["members"]
    assert "NaN" in first[0]["failure"] and first[0]["objective"] is None
    assert [(own["member"], own["source"]) for own in run.outcome["lineage"]] == [(0, 1)]
    assert run.status == "completed" and run.outcome["ratings"][1] is not None
