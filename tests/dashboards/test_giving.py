"""Demonstrating and giving feedback, in Chromium. The tests share one server and its workspace."""

import csv
import json
import shlex

import gymnasium
import pytest
from minigrid.utils.baby_ai_bot import BabyAIBot
from playwright.sync_api import expect

import cavvy
from cavvy import feedback, results
from cavvy.engine.envs.config import TRAINING, episode_seed
from cavvy.video import decode_video
from tests.dashboards.browser import PATIENT, button, choose, drawn, go_to, new_tab, served, visit
from tests.dashboards.sample import ODD, QUIET, inside
from tests.flows.waiting import until
from tests.servers import free_port

ARROWS = ["ArrowLeft", "ArrowRight", "ArrowUp"]
ACTIONS = ["left", "right"]
LAPTOP = {"width": 1280, "height": 800}
BETWEEN_ANSWERS = 650
NOTE_INPUTS = """["click", "keydown"].forEach((kind) =>
  addEventListener(kind, () => (window.lastInput = performance.now()), true))"""
HAS_TAKEN_EFFECT = """(effect) => location.search.includes(effect)
  && !document.activeElement.matches("input:not([type=checkbox])")"""
KEY_THEN_CLICK = """button => {
  document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "s", bubbles: true }));
  button.click();
}"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    home = tmp_path_factory.mktemp("giving")
    with inside(home):
        feedback.add_environment("babyai:GoToLocal")
        feedback.add_environment("Pendulum-v1", ODD)
        short = {"env_args": {"max_episode_steps": 6}, "video": True, **QUIET}
        cavvy.collect("random", env="CartPole-v1", name="poles", episodes=6, **short)
    with served(home) as url:
        yield home, url


def shows(tab, name, value):
    expect(tab.locator(f"[data-shows={name}]")).to_have_text(str(value), **PATIENT)


def shown(tab):
    """The targets on the screen."""
    cards = drawn(tab).locator('[class*="st-key-target-"]')
    return tuple(map(feedback.Target.parse, cards.get_by_text("poles/").all_inner_texts()))


def stored(rater, count):
    """A rater's answers, once there are so many."""
    until(lambda: len(feedback.records(rater=rater)) >= count)
    return feedback.records(rater=rater)


def settled(tab, record):
    tab.locator(f".st-key-undo-{record.id}").wait_for()
    drawn(tab).wait_for_function(f"performance.now() - window.lastInput > {BETWEEN_ANSWERS}")


def start_giving(tab, address):
    visit(tab, address).evaluate(NOTE_INPUTS)


def solution(seed):
    """The mission of a session's first episode, and the actions of MiniGrid's own bot."""
    env, actions, is_over = gymnasium.make("BabyAI-GoToLocal-v0"), [], False
    mission = env.reset(seed=episode_seed(TRAINING, seed, 0))[0]["mission"]
    bot = BabyAIBot(env)
    while not is_over:
        actions.append(int(bot.replan()))
        _, reward, is_over, *_ = env.step(actions[-1])
    return mission, actions, reward


def test_a_babyai_episode_is_played_by_keyboard_kept_and_cloned(tab, address):
    mission, actions, reward = solution(seed=3)
    visit(tab, f"{address}/demonstrate?env=babyai:GoToLocal&into=played&rater=ada")
    tab.get_by_label("Seed").fill("3")
    button(tab, "Start playing").dblclick()
    shows(tab, "steps", 0)
    expect(tab.locator(".mission")).to_have_text(mission)
    first = tab.locator(".stage img").get_attribute("src")

    tab.evaluate(
        "document.body.append(Object.assign(document.createElement('input'), {id: 'own'}))"
    )
    tab.locator("#own").press_sequentially("2 kx")
    tab.locator("#own").blur()
    turns = [0, 0, 1, 1] * 5
    for action in turns:
        tab.keyboard.press(str(action))
    shows(tab, "steps", 20)
    tab.reload()
    shows(tab, "steps", 20)
    for action in [*actions, 0, 0]:
        tab.keyboard.press(ARROWS[action])
    tab.get_by_text("The episode has ended").wait_for()
    assert tab.locator(".stage img").get_attribute("src") != first
    assert results.datasets()[0]["name"] != "played"
    button(tab, "Keep episode").dblclick()
    shows(tab, "kept", 1)
    for key in ("ArrowLeft", "x"):
        tab.keyboard.press(key)
    shows(tab, "episode", 3)

    [episode] = cavvy.dataset("dataset:played")
    assert episode.actions.tolist() == turns + actions and episode.terminated
    assert episode.total_reward == pytest.approx(reward - 0.9 * 20 / 64)
    assert len(list(decode_video(episode.video))) == len(episode) + 1
    [record] = feedback.records("played")
    assert (record.kind, record.rater, record.scripted) == ("demonstration", "ada", False)
    _, job, method, env, _, demos = shlex.split(tab.locator("code").inner_text())
    result = getattr(cavvy, job)(
        method, env, demos=demos, seeds=1, steps=64, eval_episodes=1, **QUIET
    )
    assert result.status == "completed" and results.metric_names(result.name).count("train/loss")

    button(tab, "End session").click()
    button(tab, "Start playing").wait_for()
    assert not button(drawn(tab), "Resume").count()
    visit(tab, f"{address}/feedback?datasets=played&kind=rating")
    assert tab.get_by_text(mission).count() == 1


def test_sliders_play_and_only_known_environments_and_own_moves_count(tab, address):
    visit(tab, f"{address}/demonstrate?env=tests.platform.playable:Path")
    assert (
        tab.get_by_text("There is no environment").count()
        and not button(tab, "Start playing").count()
    )
    visit(tab, f"{address}/demonstrate?into=swings")
    button(tab, "Start playing").click()
    shows(tab, "steps", 0)
    assert tab.get_by_text(f"plays {ODD} with").count() == 1
    for key in ("ArrowRight", "ArrowRight", "Space"):
        tab.keyboard.press(key)
    tab.get_by_role("slider").fill("-2")
    button(tab, "Step").click()
    shows(tab, "steps", 2)

    def post(**move):
        session = {"session": tab.url.rpartition("session=")[2], "call": "step"}
        return tab.request.post(f"{address}/app/play", data=session | move)

    assert "too late" in post(turn=1, action=[1]).json()["problem"]
    assert "cannot be played" in post(turn=2, action=[2.5]).json()["problem"]
    assert post(session="CartPole-v1").status == 404
    tab.keyboard.press("k")
    shows(tab, "kept", 1)
    [episode] = cavvy.dataset("dataset:swings")
    assert episode.actions.ravel().tolist() == pytest.approx([0.8, -2]) and episode.truncated

    for steps, output in enumerate(["Play on", "Keep it and end"], start=1):
        button(tab, "Step").click()
        shows(tab, "steps", steps)
        button(tab, "End session").click()
        button(tab, output).click()
        button(tab, output).wait_for(state="detached")
    button(tab, "Start playing").wait_for()
    assert list(map(len, cavvy.dataset("dataset:swings"))) == [2, 2]
    rating = feedback.give("rating", "swings/0", rater="gus", value=1)
    assert rating.to_json()["targets"] == [{"target": "swings/0", "origin": "generated"}]


def test_each_kind_of_feedback_is_given_and_found_in_the_store(tab, address):
    def pick(label, *options):
        for option in options:
            choose(tab, label, option)
            drawn(tab).locator("h5").click()

    def rank():
        for place, own in enumerate("212"):
            tab.locator(f".st-key-target-{place}").get_by_text(own, exact=True).click()

    def correct():
        tab.get_by_role("slider", name="Step").press("ArrowRight")
        tab.get_by_text("Before step 1").wait_for()
        [target] = shown(tab)
        other = 1 - int(cavvy.dataset("poles")[target.episode].actions[1])
        tab.get_by_role("combobox", name="It should have chosen").click()
        expect(tab.get_by_role("option")).to_have_text([ACTIONS[other]], **PATIENT)
        tab.get_by_role("option").click()
        forms["correction"][2]["action"] = other

    features = ["observation[2]", "speed"]
    forms = {
        "comparison": (None, "B is better", {"ranks": [2, 1]}),
        "ranking": (rank, "Save", {"ranks": [2, 1, 2]}),
        "rating": (None, "Good", {"value": 4}),
        "correction": (correct, "Save", {}),
        "demonstration": (None, "Save as a demonstration", {}),
        "feature_selection": (lambda: pick("Features", "speed"), "Save", {"features": ["speed"]}),
        "feature_preference": (
            lambda: pick("Features", *features),
            "Save",
            {"features": features},
        ),
        "text": (lambda: tab.get_by_label("Comment").fill(ODD), "Save", {"text": ODD}),
    }
    assert set(forms) == set(feedback.KINDS)
    tab.set_viewport_size(LAPTOP)
    start_giving(tab, f"{address}/feedback?datasets=poles&rater=cy")
    for count, (kind, (fill, label, payload)) in enumerate(forms.items(), start=1):
        if count > 1:
            before = tab.locator("h5").inner_text()
            tab.get_by_role("combobox", name="Kind").click()
            tab.get_by_role("option", name=kind.replace("_", " ")).click()
            expect(tab.locator("h5")).not_to_have_text(before, **PATIENT)
        targets = shown(tab)
        assert "return" not in tab.locator("body").inner_text()
        tab.get_by_test_id("stMain").evaluate("page => page.scrollTo(0, 0)")
        for own in tab.locator('[class*="st-key-answers-"] button, .stButtonGroup').all():
            expect(own).to_be_in_viewport(ratio=1)
        if fill:
            fill()
        button(tab, label).click()
        record = stored("cy", count)[-1]
        if kind == "correction":
            targets = (feedback.Target("poles", targets[0].episode, 1),)
        assert (record.kind, record.payload, record.targets) == (kind, payload, targets)
        settled(tab, record)
        if kind == "correction":
            assert tab.get_by_text(f"should be {ACTIONS[payload['action']]}").count() == 1
    assert tab.get_by_text(ODD).count() == 1 and not tab.locator("b, a[href='b']").count()
    tab.get_by_text("Show the true reward").click()
    tab.get_by_text("6 steps, true return 6").wait_for()
    button(tab, "Undo").click()
    until(lambda: len(feedback.records(rater="cy")) == 7)


def test_two_raters_lose_nothing_and_a_double_click_gives_one_label(chromium, tab, address):
    tabs = {"dee": tab, "eli": new_tab(chromium)}
    for rater, own in tabs.items():
        start_giving(own, f"{address}/feedback?datasets=poles&sampler=sequential&rater={rater}")
    for count, labels in enumerate([("A is better", "Tie"), ("Skip", "B is better")], start=1):
        for own, label in zip(tabs.values(), labels, strict=True):
            button(own, label).dblclick(delay=20)
        for rater, own in tabs.items():
            settled(own, stored(rater, count)[-1])
    tabs["eli"].context.close()
    pairs = [tuple(feedback.Target("poles", n) for n in pair) for pair in [(0, 1), (2, 3), (4, 5)]]
    answers = {
        "dee": [{"ranks": [1, 2]}, {"skip": True}],
        "eli": [{"ranks": [1, 1]}, {"ranks": [2, 1]}],
    }
    for rater, payloads in answers.items():
        found = [(own.targets, own.payload) for own in feedback.records(rater=rater)]
        assert found == list(zip(pairs, payloads, strict=False))
    assert shown(tab) == pairs[2]

    tab.keyboard.press("a")
    settled(tab, stored("dee", 3)[-1])
    # By the browser's clock this click comes at once after a key.
    following = shown(tab)
    button(tab, "Tie").evaluate(KEY_THEN_CLICK)
    settled(tab, record := stored("dee", 4)[-1])
    assert (record.targets, record.payload) == (following, {"skip": True})
    assert len(feedback.records(rater="dee")) == 4
    button(tab, "Undo").click()
    settled(tab, feedback.records(rater="dee")[2])
    button(tab, "Undo").dblclick()
    settled(tab, feedback.records(rater="dee")[1])
    assert shown(tab) == pairs[2] and len(feedback.records(rater="dee")) == 2


def test_a_name_counts_from_the_click_and_wipes_no_comment(tab, address):
    start_giving(tab, f"{address}/feedback?datasets=poles&rater=hal")
    targets = shown(tab)
    tab.get_by_label("Your name").fill("ida")
    button(tab, "A is better").click()
    [record] = stored("ida", 1)
    assert record.targets == targets and not feedback.records(rater="hal")
    settled(tab, record)
    choose(tab, "Kind", "text")
    tab.get_by_label("Comment").fill("It wobbles.")
    targets = shown(tab)
    tab.get_by_label("Your name").fill("jo")
    tab.keyboard.press("Enter")
    button(tab, "Undo").wait_for(state="detached")
    button(drawn(tab), "Save").click()
    [record] = stored("jo", 1)
    assert (record.targets, record.payload) == (targets, {"text": "It wobbles."})
    expect(go_to(tab, "Demonstrate").get_by_label("Your name")).to_have_value("jo")


def test_keys_answer_after_any_control_and_never_while_typing(tab, address):
    def name():
        tab.get_by_label("Your name").press_sequentially("kat1")
        tab.keyboard.press("Enter")

    def segments():
        button(tab, "Sampling").click()
        choose(tab, "Show", "segments of 10")

    def datasets():
        tab.get_by_role("combobox", name="Datasets").click()
        tab.keyboard.press("Escape")

    controls = {
        "rater=kat1": name,
        "reward=True": tab.get_by_text("Show the true reward").click,
        "datasets=poles": datasets,
        "kind=rating": lambda: choose(tab, "Kind", "rating"),
        "segment=10": segments,
    }
    start_giving(tab, f"{address}/feedback?datasets=poles")
    for count, (effect, key) in enumerate(zip(controls, "abt12", strict=True), start=1):
        controls[effect]()
        tab.wait_for_function(HAS_TAKEN_EFFECT, arg=effect)
        drawn(tab).keyboard.press(key)
        settled(tab, stored("kat1", count)[-1])
    said = [[*own.payload.values()] for own in feedback.records(rater="kat1")]
    assert said == [[[1, 2]], [[2, 1]], [[1, 1]], [1], [2]]


def test_the_first_answer_after_a_restart_is_saved_for_what_was_on_screen(tab, address, server):
    port = free_port()
    with served(server[0], port=port) as url:
        start_giving(tab, f"{url}/feedback?datasets=poles&kind=text&rater=lee")
        first = shown(tab)
        button(tab, "Skip").click()
        until(lambda: shown(tab) != first)
        targets = shown(tab)
        tab.get_by_label("Comment").fill("Typed before.")
    expect(button(tab, "Save")).to_be_disabled(**PATIENT)
    with served(server[0], port=port):
        button(tab, "Save").click()
        [record] = stored("lee", 1)
    assert (record.targets, record.payload) == (targets, {"text": "Typed before."})


def test_stored_feedback_is_downloaded_and_uploaded_whole_or_not_at_all(tab, address):
    def upload(*values):
        rows = [
            {"kind": "rating", "targets": f"poles/{n}", "value": v} for n, v in enumerate(values)
        ]
        text = "\n".join(map(json.dumps, rows))
        file = {"name": f"{len(text)}.jsonl", "mimeType": "text/plain", "buffer": text.encode()}
        tab.locator("input[type=file]").set_input_files(file)
        tab.get_by_text(file["name"]).wait_for()
        button(drawn(tab), "Import").click()

    feedback.give("text", "poles/0", rater="scripted", scripted=True, text=ODD)
    visit(tab, f"{address}/feedback?view=stored feedback&rater=fay&by=the scripted teacher")
    assert tab.get_by_text("0 from people and 1 scripted").count()
    with tab.expect_download() as download:
        button(tab, "CSV").click()
    [row] = csv.DictReader(download.value.path().open(encoding="utf-8-sig"))
    assert (row["text"], row["scripted"].lower()) == (f"'{ODD}", "true")
    upload(1, "much")
    tab.get_by_text("line 2").wait_for()
    assert feedback.records(rater="fay") == []
    visit(tab, tab.url)
    upload(1, 5)
    tab.get_by_text("Imported 2 new answers").wait_for()
    assert [own.payload["value"] for own in feedback.records(rater="fay")] == [1, 5]
