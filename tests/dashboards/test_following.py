"""Open pages follow the workspace, and the browser's own buttons work. One server serves all."""

from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest
from playwright.sync_api import expect

import cavvy
from cavvy import Point, feedback
from cavvy.experiments.planning import plan_experiment
from cavvy.experiments.saved import run_stage, save_experiment
from cavvy.store.runs import RunWriter
from cavvy.store.workspace import Workspace
from cavvy.video import encode_video
from tests.dashboards.browser import PATIENT, arrived, button, choose, drawn, go_to, served, visit
from tests.dashboards.sample import QUIET, SMALL
from tests.flows.waiting import until
from tests.platform.stored_runs import store_run

FRAMES = """() => [...document.querySelectorAll("video")].map((video) => {
  const canvas = document.createElement("canvas").getContext("2d");
  canvas.drawImage(video, 0, 0);
  return Math.round(canvas.getImageData(4, 4, 1, 1).data[0] / 10);
})"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    home = tmp_path_factory.mktemp("following") / "home"
    with served(home) as url:
        yield home, url


def selection(tab):
    parts = urlsplit(tab.url)
    return parts.path, parse_qs(parts.query)


def ticks(tab):
    return sorted(tab.locator(".stVegaLiteChart .role-axis-label text").all_text_contents())


def test_empty_pages_fill_and_a_stages_box_opens_its_run(chromium, tab, address):
    assert "cavvy init" in visit(tab, f"{address}/experiments").locator("code").inner_text()
    with chromium.new_page() as other:
        visit(other, f"{address}/compare").get_by_text("No run has a score yet").wait_for()
        stages = {"floor": {"job": "train", "agent": "random", "steps": 64, "seeds": 2}}
        data = {"name": "R&D 1", "env": "CartPole-v1", "workers": 1, "stages": stages}
        experiment = save_experiment(plan_experiment(data, Path.cwd()))
        run = run_stage(experiment, "floor", quiet=True)
        other.get_by_text("IQM of the return").wait_for()
    tab.locator(".stGraphVizChart .node", has_text="completed").click()
    assert selection(arrived(tab, "Run")) == ("/run", {"run": [run.name]})


def test_a_resumed_run_is_followed_with_its_members_and_its_zoom(chromium, tab, address):
    curves = [{step: step for step in range(0, 101, 10)}] * 2
    store_run("paused", "ppo", "Maze", [1, 2], curves=curves, status="interrupted", steps=100)
    visit(tab, f"{address}/run?run=paused").get_by_text("cavvy resume paused").wait_for()
    whole = ticks(tab)
    tab.locator(".stVegaLiteChart").hover()
    tab.keyboard.down("Shift")
    tab.mouse.wheel(0, -1000)
    tab.keyboard.up("Shift")
    until(lambda: ticks(tab) != whole)
    zoomed, line = ticks(drawn(tab)), tab.locator(".mark-line path")
    with chromium.new_page() as members, RunWriter.reopen(Workspace.current(), "paused") as writer:
        visit(members, f"{address}/run?run=paused&view=Members")
        writer.write(status="running")
        tab.get_by_text("running", exact=True).wait_for()
        before = line.get_attribute("d")
        writer.write([{"index": 0, "episodes": 4321}], [Point(0, 55, "eval/return", 5000)])
        expect(line).not_to_have_attribute("d", before, **PATIENT)
        members.locator("td", has_text="4321").wait_for(state="attached")
        writer.write(status="completed")
    tab.get_by_text("completed", exact=True).wait_for()
    assert ticks(drawn(tab)) == zoomed and not tab.get_by_text("cavvy resume").count()
    tab.locator(".stVegaLiteChart").dblclick()
    tab.locator(".stVegaLiteChart text", has_text="4k").wait_for()


def test_back_takes_one_press_and_keeps_the_filters(tab, address):
    for number in range(5):
        store_run(f"five-{number}", "ppo", "Five", [number, 9], settings={"number": number})
    search = visit(tab, f"{address}/plugins") and go_to(tab, "Runs").get_by_placeholder("Name, tag")
    search.fill("five")
    with RunWriter.reopen(Workspace.current(), "five-0") as writer:
        writer.write(error="An update while somebody types")
    tab.get_by_text("five-0: An update").wait_for()
    search.press("Enter")
    tab.get_by_text("5 of ").wait_for()

    def back():
        tab.go_back()
        assert selection(arrived(tab, "Runs")) == ("/", {"search": ["five"]})
        expect(search).to_have_value("five")

    drawn(tab).get_by_test_id("stDataFrame").click(position={"x": 60, "y": 52}, delay=200)
    assert selection(arrived(tab, "Run")) == ("/run", {"run": ["five-4"]})
    back()
    for title in ("Run", "Compare"):
        assert selection(go_to(tab, title))[1]
        back()
    tab.get_by_text("Compare these runs").click()
    assert len(selection(arrived(tab, "Compare"))[1]["runs"]) == 5
    back()
    tab.go_back()
    expect(search).to_have_value("", **PATIENT)
    drawn(tab).goto(f"{address}/run")
    arrived(tab, "Run").go_back()
    arrived(tab, "Runs")


def test_one_of_64_members_is_found_in_the_legend_and_picked(tab, address):
    curves = [{0: member, 10: member + 1} for member in range(64)]
    store_run("crowd", "ppo", "Maze", range(64), curves=curves)
    visit(tab, f"{address}/run?run=crowd&members=each")
    labels, lines = tab.locator(".role-legend-label text"), tab.locator(".mark-line path")
    assert sorted(map(int, labels.all_text_contents())) == list(range(64))
    assert len(set(lines.evaluate_all("all => all.map((own) => own.getAttribute('stroke'))"))) == 64
    labels.get_by_text("63", exact=True).click(force=True)
    expect(tab.locator(".mark-line path[opacity='1']")).to_have_count(1, **PATIENT)
    choose(tab, "Member", "Member 41")
    expect(labels).to_have_text(["41"], **PATIENT)
    assert selection(tab)[1]["member"] == ["41"]


def test_failed_members_are_counted_beside_every_iqm_and_a_label_is_typed(tab, address):
    curves = [{0: 0, 10: 1}] * 5
    store_run("shaky", "shaky", "Ice", [None, 2, 3, 4, 5], curves=curves)
    store_run("pair", "pair", "Ice", [1, 2], curves=curves[:2])
    visit(tab, f"{address}/?env=Ice").get_by_text("1 of 5", exact=True).wait_for(state="attached")
    assert visit(tab, f"{address}/run?run=shaky").get_by_text("(1 of 5 failed)").count() == 1
    button(visit(tab, f"{address}/compare?runs=shaky&runs=pair"), "Labels").click()
    tab.get_by_role("textbox", name="Label").first.fill("Ours")
    tab.keyboard.press("Enter")
    tab.get_by_text("Ours: 1 of 5 failed").wait_for()
    expect(tab.locator(".mark-text.role-mark text")).to_have_text(["1 of 5 failed"], **PATIENT)
    assert selection(tab)[1]["label.shaky"] == ["Ours"]


def test_episodes_go_to_the_step_that_was_clicked_and_play_together(tab, address):
    def episode(steps, rate):
        frames = (np.full((16, 16, 3), 10 * n, np.uint8) for n in range(steps + 1))
        played = {"actions": np.arange(steps) % 2, "rewards": np.arange(steps) * 1.0}
        return played | {
            "observations": np.zeros((steps + 1, 4)),
            "video": encode_video(frames, rate),
        }

    def click(step):
        frame = tab.locator(".st-key-episode-right .role-frame > g > path.background").first
        frame.scroll_into_view_if_needed()
        box = frame.bounding_box()
        tab.mouse.click(box["x"] + box["width"] * step / 20, box["y"] + 10)

    def rest_at(frames, captions):
        expect(tab.locator(".present-step")).to_have_text(captions, **PATIENT)
        tab.wait_for_function(f"String(({FRAMES})()) === '{frames[0]},{frames[1]}'")

    cavvy.import_dataset([episode(8, 30), episode(20, 10)], "greys", env="CartPole-v1")
    visit(tab, f"{address}/episodes?dataset=greys&show=side by side")
    tab.wait_for_function("[...document.querySelectorAll('video')].every((v) => v.readyState > 1)")
    click(5.9)
    rest_at([5, 5], ["Step 5 of 8: right", "Step 5 of 20: right"])
    click(18.9)
    rest_at([8, 18], ["The end", "Step 18 of 20: left"])
    tab.locator("video").first.evaluate("video => { video.currentTime = 2.5 / 30 }")
    rest_at([2, 2], ["Step 2 of 8: left", "Step 2 of 20: left"])
    tab.locator("video").last.evaluate("video => video.play()")
    rest_at([8, 20], ["The end", "The end"])
    assert tab.locator("video").first.evaluate("v => v.playbackRate") == pytest.approx(1 / 3, 0.01)


def test_a_loop_is_followed_from_round_to_round_and_to_its_end(tab, address):
    options = {"settings": SMALL, "eval_episodes": 1, "seeds": 1, "video": False, **QUIET}
    feedback.loop("ppo", "CartPole-v1", name="asks", queries=2, rounds=2, steps=512, **options)
    visit(tab, f"{address}/run?run=asks").get_by_text("Answer on Feedback").click()
    for round in (1, 2):
        tab.get_by_text(f"Round {round} of 2: 0 of the 1 answers").wait_for()
        button(drawn(tab), "Tie").click()
        tab.get_by_text("cavvy resume asks").wait_for()
        cavvy.resume("asks", **QUIET)
    tab.get_by_text("This loop has finished").wait_for()
    assert not tab.get_by_test_id("stAlertContentError").count()
