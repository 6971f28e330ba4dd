"""The runs page, in Streamlit's test harness and in a real browser."""

import os
import shutil
import socket
import subprocess
import sys
from importlib.util import find_spec

import psutil
import pyarrow
import pytest
from streamlit.testing.v1 import AppTest

import cavvy
from cavvy import results
from tests.flows.waiting import has_ended, until

ODD_NAME = "**bold** <b>x [a](b)"


@pytest.fixture
def trained():
    options = {"steps": 256, "workers": 1, "eval_episodes": 1, "quiet": True}
    settings = {"n_steps": 64, "n_epochs": 1}
    cavvy.train("ppo", "CartPole-v1", name=ODD_NAME, seeds=3, settings=settings, **options)
    cavvy.train("random", "CartPole-v1", name="floor", seeds=1, **options)
    cavvy.evaluate("run:floor", name="played", episodes=1, quiet=True)


def open_page():
    page = AppTest.from_file(find_spec("cavvy_dashboards.app").origin, default_timeout=120).run()
    assert not page.exception
    return page


def drawn(page):
    [chart] = page.get("vega_lite_chart")
    data = chart.proto.datasets[0].data.data if chart.proto.datasets else chart.proto.data.data
    return pyarrow.ipc.open_stream(data).read_pandas(), chart.proto.spec


def test_an_empty_workspace_says_what_to_run_and_stays_empty(workspace):
    assert open_page().code[0].value == "cavvy train ppo CartPole-v1"
    assert not workspace.exists()


def test_an_unreadable_workspace_is_reported(workspace):
    workspace.mkdir()
    (workspace / "cavvy.db").write_text("not a database" * 100)
    assert "not a database" in open_page().text[0].value


def test_the_page_lists_runs_and_draws_a_band_across_members(trained):
    page = open_page()
    assert list(page.dataframe[0].value["run"]) == ["played", "floor", ODD_NAME]
    assert page.multiselect("runs").value == ["floor", ODD_NAME]
    assert page.selectbox("metric").value == "rollout/return"

    data, spec = drawn(page.selectbox("metric").select("eval/return").run())
    logged = results.metrics(ODD_NAME, "eval/return").query("step == 256")["value"]
    last = data[data["run"] == ODD_NAME].iloc[-1]
    assert len(logged) == 3
    assert (last["low"], last["high"]) == (min(logged), max(logged))
    assert last["mean"] == pytest.approx(sum(logged) / 3)
    assert "eval/return" in spec and "environment steps" in spec

    only_ppo = next(name for name in page.selectbox("metric").options if "entropy" in name)
    page.selectbox("metric").select(only_ppo).run()
    assert page.text[0].value == "Without this metric: floor"
    assert page.multiselect("runs").set_value([]).run().info[0].value == "Choose a training run."


@pytest.fixture
def chromium():
    path = shutil.which("chromium")
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    offline = [
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=offline)


def test_a_browser_sees_the_curves_and_the_server_ends_with_its_parent(chromium, trained):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "cavvy_flows", "dashboard", "--port", str(port)]
    parent = subprocess.Popen(command)
    try:
        [server] = until(psutil.Process(parent.pid).children)
        [listening] = until(lambda: [c for c in server.net_connections() if c.status == "LISTEN"])
        assert tuple(listening.laddr) == ("127.0.0.1", port)
        page, requested = chromium.new_page(), []
        page.on("request", lambda request: requested.append(request.url))
        page.goto(f"http://127.0.0.1:{port}")
        chart = page.get_by_test_id("stVegaLiteChart")
        chart.locator(".mark-area path").first.wait_for(state="attached", timeout=120_000)
        texts = chart.locator("text").all_text_contents()
        assert {"rollout/return", "environment steps for each member", ODD_NAME} <= set(texts)
        assert ODD_NAME in page.get_by_test_id("stMultiSelect").text_content()
        own = (f"http://127.0.0.1:{port}/", "blob:", "data:")
        assert [url for url in requested if not url.startswith(own)] == []
    finally:
        parent.kill()
        parent.wait()
    until(lambda: has_ended(server), seconds=60)
