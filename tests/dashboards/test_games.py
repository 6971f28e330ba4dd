"""The Games page, and a person against a policy."""

import numpy as np
import pytest

import cavvy
from cavvy import feedback, results
from cavvy_dashboards import playing
from tests.dashboards.harness import chart, links, open_page, texts
from tests.plugins.games import heuristic, named

NIM, ONE = named("env"), {"workers": 1, "quiet": True}
SMALL = {"n_envs": 2, "n_steps": 8, "batch_size": 16, "n_epochs": 1}


def test_a_leagues_ratings_and_games_are_drawn_and_its_winner_can_be_played(monkeypatch):
    monkeypatch.setattr(playing, "_seats", {})
    options = {"population": 2, "steps": 32, "interval": 16, "games": 4, "eval_episodes": 2}
    settings = SMALL | {"frame_stack": 2}
    cavvy.league("ppo", NIM, name="nim", settings=settings, **options, **ONE)
    page = open_page("games")
    drawn = chart(page, "ratings")[0]
    assert drawn["rating"].tolist() == results.ratings("nim")["rating"].tolist()
    assert sorted(set(drawn["step"])) == [0, 16, 32]
    shares = chart(page, "who-beats-whom")[0].set_index(["policy", "against"])["share"]
    assert shares["member 0", "member 1"] + shares["member 1", "member 0"] == pytest.approx(1)
    assert links(open_page("run"))["Ratings and who beats whom"] == {"run": ["nim"]}

    page = open_page("demonstrate", seat="player_1")
    assert page.selectbox("against").options == ["run:nim", "random"]
    [start] = [own for own in page.button if own.label == "Start playing"]
    assert not start.click().run().error
    [seat] = playing._seats.values()
    try:
        assert any("as player_1 against run:nim" in own for own in texts(page))
        assert seat.session.now.observation["observation"].shape == (15,)
        assert seat.answer("step", 0, 0)["steps"] == 1
    finally:
        playing.leave(seat.token)


def test_a_tournament_is_drawn_with_its_intervals():
    expert = heuristic("nim_expert")
    run = cavvy.tournament("random", expert, env=NIM, games=20, **ONE)
    page, [pair] = open_page("games"), run.outcome["pairs"]
    assert chart(page, "ratings")[0]["low"].tolist() == [
        own["low"] for own in run.outcome["players"]
    ]
    shares = chart(page, "who-beats-whom")[0].set_index("policy")["share"]
    assert shares.index[0].startswith("1. …") and shares.index[0].endswith("nim_expert")
    assert shares.iloc[0] == pair["losses"] / 20 > 0.5
    assert open_page("run").code == open_page("run", view="Settings").code


def test_a_person_loses_to_the_expert_and_the_game_can_be_imitated():
    options = {"env_args": {"pile": 9}, "opponent": heuristic("nim_expert"), "seat": "PLAYER_1"}
    with feedback.open_session(NIM, "mine", **options) as session:
        piles = [session.now.observation["observation"][:13].argmax()]
        while not session.now.done:
            piles.append(session.step(0).observation["observation"][:13].argmax())
        session.keep()
    assert (piles, session.total_reward) == ([8, 4, 0], -1)
    run = cavvy.imitate("bc", NIM, demos="mine", steps=64, seeds=1, eval_episodes=2, **ONE)
    assert run.status == "completed"


def test_a_person_takes_one_of_several_policies_where_all_act_at_once():
    settings = SMALL | {"policies": {"caller": heuristic("honest_caller"), "runner": "listener"}}
    run = cavvy.train("ppo", named("Signal"), settings=settings, steps=16, seeds=1, **ONE)
    with feedback.open_session(named("Signal"), "mine", opponent=run, seat="runner") as session:
        word = session.step(np.zeros(2)).observation["observation"]
        assert session.step([1 if word == 6 else -1, 0]).reward == 1
        session.keep()
    assert cavvy.dataset("mine")[0].agent == "runner"
