"""Games with turns, and scores where rewards cancel out."""

import contextlib

import numpy as np
import onnxruntime
import pytest
import torch
from pettingzoo.classic import tictactoe_v3

import cavvy
from cavvy import results
from cavvy.contracts import PolicyOutput
from cavvy.engine.collector import Collector
from cavvy.engine.envs.config import EnvConfig
from cavvy.engine.games.episodes import SeatedEpisodes
from cavvy.engine.games.others import Seated
from cavvy.engine.games.seating import seatings, sides_of
from cavvy.engine.plan import Opponent
from cavvy.jobs.checking import check_env
from cavvy.registry.catalog import Catalog
from tests.plugins import games, relay
from tests.plugins.games import heuristic, named
from tests.support import lent

NIM, CPU = named("env"), torch.device("cpu")
ONE = {"workers": 1, "quiet": True}
SMALL = {"n_envs": 4, "n_steps": 8, "batch_size": 16, "n_epochs": 1}
T, F = True, False


@contextlib.contextmanager
def taking_one(seat, processes=1, **options):
    """A collection function for a seat in which everybody takes one stick at a time."""
    made = EnvConfig(NIM, options.pop("env_args"), **options)
    spaces, rule = made.spaces(Catalog()), f"{games.__file__}:take_one"
    opponent = Opponent("heuristic", {"function": rule})
    others = None, Seated.of_opponents([opponent], Catalog(), [0], spaces, 2, CPU)
    with lent(made, spaces, [0, 1], processes) as batch:
        each = seatings(spaces, sides_of(spaces.seats, []))
        episodes = SeatedEpisodes(
            batch, spaces, (1, 2), lambda *_: 0, each, lambda *_: seat, others
        )
        action = PolicyOutput(torch.zeros(1, 1, 2, 1, dtype=torch.int64))
        yield lambda length: Collector(episodes, CPU, 0).collect(lambda _: action, length)


def piles(observation):
    return observation["observation"][0, :, 0, ..., :13].argmax(-1).tolist()


@pytest.mark.parametrize("processes", [1, 2])
def test_a_transition_runs_from_a_move_to_the_next_with_the_rewards_between(processes):
    with taking_one(0, processes, env_args={"pile": 5, "toll": 0.25}) as collect:
        steps = collect(4).steps
    assert (piles(steps.observation), piles(steps.next_observation)) == ([5, 3, 1, 5], [3, 1, 0, 3])
    # It pays its toll and gets the other's, until its last move wins.
    assert steps.reward[0, :, 0].tolist() == [0, 0, 0.75, 0]
    assert steps.terminated[0, :, 0].tolist() == [F, F, T, F]
    assert steps.first[0, :, 0].tolist() == [T, F, F, T]
    assert steps.mask[0, 2, 0].tolist() == [T, F, F]


def test_the_loser_sees_the_last_reward_and_its_score_has_what_came_before_its_first_move():
    with taking_one(1, env_args={"pile": 5, "toll": 0.25}) as collect:
        collection = collect(2)
    assert piles(collection.steps.observation) == [4, 2]
    assert collection.steps.reward[0, :, 0].tolist() == [0, -1]
    assert collection.steps.terminated[0, :, 0].tolist() == [F, T]
    assert [(own.total_reward, own.length) for own in collection.endings] == [(-0.75, 2)] * 2


@pytest.mark.parametrize(("seat", "final", "last_reward"), [(0, 8, 0), (1, 8, -0.25)])
def test_a_time_limit_counts_each_players_moves_and_shows_all_the_end(seat, final, last_reward):
    with taking_one(seat, env_args={"pile": 12, "toll": 0.25}, max_episode_steps=2) as collect:
        steps = collect(2).steps
    assert (steps.truncated[0, :, 0].tolist(), steps.terminated.any()) == ([F, T], False)
    assert (piles(steps.next_observation)[1], steps.reward[0, 1, 0]) == (final, last_reward)


def test_frames_are_those_of_a_players_own_turns():
    with taking_one(0, env_args={"pile": 9}, frame_stack=3) as collect:
        assert piles(collect(3).steps.observation) == [[9, 9, 9], [9, 9, 7], [9, 7, 5]]


def test_a_nan_in_another_seat_stops_the_member_and_names_the_field():
    with taking_one(0, env_args={"pile": 9, "nan_at": 6}) as collect:
        assert collect(3).faults == {0: (0, 1, "the observation was NaN or infinite")}


def test_a_game_that_ends_before_a_players_turn_counts_in_its_score():
    options = {"env": NIM, "env_args": {"pile": 3}, "episodes": 6, **ONE}
    run = cavvy.evaluate(heuristic("nim_expert"), opponent=heuristic("nim_expert"), **options)
    assert run.members[0].returns == [1, -1] * 3
    assert run.agent_returns == {"player_0": 1, "player_1": -1}
    assert (run.metrics["win_rate"], run.metrics["draw_rate"]) == (0.5, 0)


def test_an_agent_that_never_appears_has_no_seat():
    options = {"env_args": {"spare": 1, "pile": 7}, **ONE}
    run = cavvy.train("ppo", NIM, settings=SMALL, steps=32, seeds=1, eval_episodes=6, **options)
    assert (list(run.agent_returns), run.metrics["draw_rate"]) == (["player_0", "player_1"], 0)
    [pair] = cavvy.tournament(run, "random", games=12, **ONE).outcome["pairs"]
    assert (pair["wins"] + pair["losses"], pair["draws"]) == (12, 0)


def test_a_policy_for_turns_is_exported_to_onnx(tmp_path):
    run = cavvy.train("ppo", NIM, settings=SMALL, steps=32, seeds=1, eval_episodes=2, **ONE)
    cavvy.export(run, to=f"onnx:{tmp_path}/nim.onnx")
    model, policy = onnxruntime.InferenceSession(tmp_path / "nim.onnx"), cavvy.load(run)
    seen, mask = np.eye(15, dtype=np.float32)[[2, 13]].sum(0), np.array([True, True, False])
    given = dict(
        zip([own.name for own in model.get_inputs()], [seen[None], mask[None]], strict=True)
    )
    expected = policy.predict({"player_0": seen}, mask={"player_0": mask})["player_0"]
    assert model.run(None, given)[0].item() == expected


@pytest.mark.parametrize(
    ("agent", "settings"),
    [
        ("ppo", {"n_envs": 16, "n_steps": 16, "learning_rate": 3e-3, "n_epochs": 4}),
        (
            "dqn",
            {"n_envs": 16, "train_freq": 1, "learning_rate": 3e-3, "target_update_interval": 200},
        ),
    ],
)
def test_self_play_learns_nim_and_is_scored_against_random_moves(agent, settings):
    run = cavvy.train(agent, NIM, settings=settings, steps=8000, seeds=1, eval_every=0, **ONE)
    assert run.opponent == "random" and "return against random" in repr(run)
    assert run.metrics["win_rate"] > 0.85
    policy = cavvy.load(run)
    env = policy.make_env(pile=7)
    observations, infos = env.reset()
    assert policy.predict({own: observations[own] for own in env.movers}, info=infos) == {
        "player_0": 2
    }


def test_the_best_member_of_a_zero_sum_game_is_the_one_that_does_best_against_the_opponent():
    run = cavvy.train("ppo", named("Pennies"), settings=SMALL, steps=32, seeds=6, name="a", **ONE)
    against = cavvy.evaluate("run:a", opponent=heuristic("take_one"), **ONE)
    best = cavvy.evaluate("run:a/best", opponent=heuristic("take_one"), **ONE)
    assert best.score.mean == max(own.score for own in against.members) > against.score.mean
    assert len({own.score for own in run.members}) > 1
    alone = cavvy.evaluate("run:a", opponent="SELF", **ONE)
    assert (alone.score.mean, alone.opponent) == (0, None)


def test_scores_against_different_opponents_are_not_compared():
    for name, opponent in (("a", "random"), ("b", heuristic("take_one"))):
        cavvy.evaluate("random", env=NIM, opponent=opponent, episodes=2, name=name, **ONE)
    assert len(results.compare(["a", "b"]).envs) == 2


def test_a_run_keeps_its_opponent():
    options = {"settings": SMALL, "seeds": 1, "eval_every": 0, "eval_episodes": 20, **ONE}
    cavvy.train("ppo", NIM, steps=32, name="first", **options)
    whole = cavvy.train("ppo", NIM, steps=64, opponent="run:first", **options)
    cavvy.train("ppo", NIM, steps=32, opponent="run:first", name="half", **options)
    cavvy.resume("first", steps=320, quiet=True)
    assert cavvy.resume("half", steps=64, quiet=True).members == whole.members


@pytest.mark.parametrize(
    ("env", "cancels"),
    [(NIM, T), (named("Pennies"), T), (named("TwoStep"), F), (relay.ENV, F)],
)
def test_only_a_game_whose_rewards_cancel_gets_an_opponent(env, cancels):
    assert cavvy.evaluate("random", env=env, **ONE).opponent == ("random" if cancels else None)


@pytest.mark.parametrize(
    ("agent", "settings"),
    [
        ("ppo", SMALL | {"network": "gru", "sequence_length": 4}),
        ("dqn", {"n_envs": 2, "learning_starts": 8, "batch_size": 8, "buffer_size": 200}),
    ],
)
def test_a_resume_in_the_middle_of_three_players_games_is_exact(agent, settings):
    options = {"settings": settings, "env_args": {"players": 3}, "eval_episodes": 3, **ONE}
    cavvy.train(agent, NIM, steps=128, seeds=2, name="whole", checkpoint_every=64, **options)
    forked = cavvy.fork("whole@64", quiet=True)
    assert forked.members == results.show("whole").members
    alone = cavvy.train(agent, NIM, steps=128, seeds=1, seed=1, **options)
    assert alone.members[0].weights_sha256 == forked.members[1].weights_sha256


def test_each_seat_has_a_memory_of_its_own():
    settings = SMALL | {"network": "lstm"}
    run = cavvy.train("ppo", NIM, settings=settings, steps=32, seeds=1, eval_episodes=2, **ONE)
    recorded = cavvy.dataset(cavvy.collect(run, episodes=2, env_args={"pile": 12}, **ONE))
    policy, moves = cavvy.load(run), {"player_0": [], "player_1": []}
    env = policy.make_env(pile=12)
    observations, infos = env.reset()
    while env.agents:
        actions = policy.predict({own: observations[own] for own in env.movers}, info=infos)
        moves[env.movers[0]] += actions.values()
        observations, *_, infos = env.step(actions)
    assert sorted(own.actions.tolist() for own in recorded) == sorted(moves.values())


def test_a_game_in_a_file_is_tidy():
    report = check_env(f"pettingzoo:{games.__file__}")
    assert (report.carries_state, report.replayable, report.problems) == (False, True, [])


def test_a_module_with_only_env_works_and_a_policy_takes_pettingzoos_own_observations():
    name = "pettingzoo:pettingzoo.classic.tictactoe_v3"
    report = check_env(name)
    assert (report.team, report.masked, report.problems) == (["player_1", "player_2"], True, [])
    policy, env, moves = cavvy.load("random", env=name), tictactoe_v3.env(), []
    env.reset()
    for agent in env.agent_iter():
        observation, _, is_over, _, _ = env.last()
        moves += [] if is_over else [policy.predict({agent: observation})[agent]]
        env.step(None if is_over else moves[-1])
    assert len(set(moves)) == len(moves) >= 5


def test_an_expert_can_be_cloned_and_filmed():
    options = {"seeds": 1, "steps": 20_000, "eval_every": 0, **ONE}
    run = cavvy.imitate("bc", NIM, expert=heuristic("nim_expert"), **options)
    assert run.metrics["win_rate"] > 0.85
    filmed = cavvy.dataset(cavvy.collect(run, episodes=2, video=True, **ONE))
    assert all(own.video for own in filmed)


def test_sides_follow_the_names_or_the_user():
    seats = ["red_0", "red_1", "blue_0"]
    assert sides_of(seats, []) == [["red_0", "red_1"], ["blue_0"]]
    assert sides_of(seats[:2], []) == [["red_0"], ["red_1"]]
    assert sides_of(seats, ["*_0", "RED_1"]) == [["red_0", "blue_0"], ["red_1"]]
    with pytest.raises(cavvy.InputError, match="'red_0' is on 2 sides"):
        sides_of(seats, ["red*", "*_0"])


def test_unequal_sides_are_seated_equally_often():
    spaces = EnvConfig(NIM, {"players": 3}).spaces(Catalog())
    each = seatings(spaces, [["player_0", "player_2"], ["player_1"]])
    assert [int(np.argmax(own.driven)) for own in each] == [0, 1, 2, 1]


def test_one_agent_has_no_opponent():
    with pytest.raises(cavvy.InputError, match="CartPole-v1 has one agent"):
        cavvy.train("ppo", "CartPole-v1", opponent="random", **ONE)
