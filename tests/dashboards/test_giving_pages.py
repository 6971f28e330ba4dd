"""The Feedback page in Streamlit's test harness, and the controls of each kind of action space."""

import numpy as np
import pytest
from gymnasium import spaces
from starlette.applications import Starlette
from starlette.testclient import TestClient

import cavvy
from cavvy import feedback
from cavvy.spaces import Spaces
from cavvy.video import decode_video, encode_video
from cavvy_dashboards import access, controls, playing
from tests.dashboards.harness import load_page, markdown, open_page, switch, texts
from tests.dashboards.sample import ODD, QUIET, SMALL
from tests.platform.rated import dials
from tests.platform.stored_runs import store_run

SEEN = spaces.Box(0, 1, (2,))


def press(page, label):
    [button] = [own for own in page.button if own.label == label]
    assert not button.click().run().exception and not page.error
    return page


def swings(name, **fields):
    steps = {"observations": np.zeros((21, 3)), "actions": np.ones((20, 1)), "rewards": [7] * 20}
    cavvy.import_dataset([steps | fields] * 2, name, env="Pendulum-v1")


def test_a_waiting_loop_is_answered_until_it_has_enough():
    options = {"settings": SMALL, "eval_episodes": 1, "seeds": 1, "video": False, **QUIET}
    feedback.loop("ppo", "CartPole-v1", name="it's", queries=2, rounds=1, steps=32, **options)
    page = open_page("feedback", rater="ada")
    asked = feedback.open_queries("ada")
    assert len(asked) == 2 and "true return" not in markdown(page)
    feedback.give("comparison", asked[0].targets, rater="bob", ranks=[1, 2])
    press(press(page, "Tie"), "B is better")
    given = [(own.targets, own.payload["ranks"]) for own in feedback.records(rater="ada")]
    assert given == [(asked[0].targets, [1, 1]), (asked[1].targets, [2, 1])]
    assert page.success and page.code[0].value == """cavvy resume 'it'"'"'s'"""


def test_a_segment_of_a_list_is_corrected_with_a_slider_and_others_can_be_skipped():
    name = ODD.replace("<b>", "")
    swings(name)
    listed = f"{name}/1@5:15; {name}/0"
    page = open_page("feedback", kind="correction", sampler="manual", queries=listed, reward="True")
    assert "10 steps, true return 70" in markdown(page) and "bold" not in markdown(page)
    page.slider[0].set_value(8).run()
    page.slider[1].set_value(-1.5)
    [record] = press(page, "Save") and feedback.records()
    assert (str(record.targets[0]), record.payload) == (f"{name}/1@8", {"action": [-1.5]})
    assert f"{name}/1@5:15" in texts(page) and f"{name}/0" in texts(press(page, "Next"))


def test_the_page_says_truly_why_there_is_no_query():
    swings("swings")
    assert "too few episodes" in open_page("feedback", kind="ranking").info[0].value
    page = press(press(open_page("feedback", kind="rating"), "Skip"), "Good")
    assert "what you skipped: 1" in page.info[0].value and not page.success
    assert "answered all" in press(press(page, "Ask those again"), "Good").success[0].value


def test_every_sampler_opens_without_an_error_whatever_else_is_stored():
    dials()
    feedback.give("comparison", ["dials/0", "dials/1"], rater="ann", ranks=[1, 2])
    feedback.fit(["dials"], name="taste", settings={"reward.updates": 1}, quiet=True)
    swings("swings")
    for sampler in feedback.sampler_names():
        page = open_page("feedback", sampler=sampler)
        if sampler == "manual":
            assert "List the queries" in page.info[0].value
        else:
            assert "swings/0" in texts(page), sampler
    page = open_page("feedback", sampler="disagreement", datasets="dials")
    assert page.selectbox("model").value == "taste"
    assert "Choose a dataset" in page.multiselect("datasets").set_value([]).run().info[0].value


def test_sliders_that_were_not_moved_are_no_correction():
    swings("swings")
    page = open_page("feedback", kind="correction")
    [save] = [own for own in page.button if own.label == "Save"]
    assert "the action that was taken" in save.click().run().code[0].value
    assert feedback.records() == []


def test_undo_takes_back_only_the_answer_of_whoever_is_there():
    swings("swings")
    page = press(open_page("feedback", kind="rating", rater="ada"), "Good")
    page.text_input("rater").set_value("bob")
    [undo] = [own for own in page.button if own.label == "Undo"]
    assert "by 'bob' to undo" in undo.click().run().code[0].value
    assert [own.rater for own in feedback.records()] == ["ada"]


def test_the_address_names_no_code_and_no_file(tmp_path):
    swings("swings")
    code = tmp_path / "sampler.py"
    code.write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    named = f"{code}:Thing"
    page = open_page("feedback", sampler=named, model=named, datasets=["swings", str(code)])
    assert {"swings/0", "swings/1"} <= set(texts(page))
    assert load_page("feedback", sampler="manual", queries=f"{code}/0 {code}/1").error
    assert load_page("feedback", **{"from": named}).error
    feedback.add_environment("CartPole-v1")
    assert load_page("demonstrate", env=named).error and not (tmp_path / "ran").exists()


def test_a_segments_video_has_just_its_frames():
    swings("films", video=encode_video(np.full((16, 16, 3), 10 * n, np.uint8) for n in range(21)))
    clip = feedback.clip("films/1@5:8")
    greys = [frame.mean() for frame in decode_video(clip.video)]
    assert greys == pytest.approx([50, 60, 70, 80], abs=4)
    assert clip.frame(7).mean() == pytest.approx(70, abs=4)


def test_a_session_is_played_only_by_the_user_who_opened_it(monkeypatch):
    monkeypatch.setenv(access.PASSWORD, "correct horse")
    monkeypatch.setattr(access, "_admitted", {})
    monkeypatch.setattr(playing, "_seats", {})
    ada, bob = (access.admit(access.issue_ticket(name)) for name in ("ada", "bob"))
    with feedback.open_session("tests.platform.playable:Path", "walks") as session:
        move = {
            "session": playing.seat(session, "ada").token,
            "call": "step",
            "turn": 0,
            "action": 0,
        }
        answers = [
            TestClient(Starlette(routes=playing.ROUTES), cookies={access.COOKIE: browser}).post(
                f"/under/a/base{playing.PATH}", json=move
            )
            for browser in ("stranger", bob, ada, ada)
        ]
    assert [own.status_code for own in answers] == [403, 403, 200, 200] and session.steps == 1
    view = answers[2].json()
    assert view["picture"] is None and view["text"].startswith("observation: [")


def test_the_runs_are_listed_in_a_tab_that_has_started_a_session(monkeypatch):
    monkeypatch.setattr(playing, "_seats", {})
    store_run("earlier", "ppo", "Maze", [1, 2])
    feedback.add_environment("tests.platform.playable:Path")
    page = press(open_page("demonstrate"), "Start playing")
    assert not switch(page, "runs").error and len(page.dataframe[0].value) == 1
    press(switch(page, "demonstrate"), "End")


def test_keys_follow_the_names_of_actions():
    def keys(count, names=None, start=0):
        made = Spaces(SEEN, spaces.Discrete(count, start=start))
        made.action_names = names
        return [(own.action, *own.keys) for own in controls.buttons(made)]

    assert keys(2, start=-1) == [(-1, "ArrowLeft", "0"), (0, "ArrowRight", "1")]
    assert keys(3, ["NOOP", "FIRE", "UP"]) == [(0, "0"), (1, " ", "1"), (2, "ArrowUp", "2")]
    many = [key for _, *own in keys(40) for key in own]
    assert len(set(many)) == len(many) and not {"k", "x"} & set(many)
    assert keys(1000) == []


@pytest.mark.parametrize(
    ("space", "spans"),
    [
        (spaces.Box(np.float32([2, -np.inf]), np.float32([10, 0])), [(2, 10, 2), (None, 0, 0)]),
        (spaces.MultiDiscrete([2, 3], start=[-1, 5]), [(-1, 0, 0), (5, 7, 5)]),
        (spaces.MultiBinary(2), [(0, 1, 0), (0, 1, 0)]),
        (spaces.Discrete(1000), [(0, 999, 0)]),
    ],
)
def test_sliders_span_the_action_space(space, spans):
    made = Spaces(SEEN, space)
    sliders = controls.sliders(made)
    assert [(own.low, own.high, own.start) for own in sliders] == spans
    assert not controls.buttons(made)
    made.actions.checked([own.start for own in sliders])
