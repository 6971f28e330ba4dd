"""The real server, and a walk through it in Chromium."""

import csv
import http.client
import re
import shutil
from importlib.util import find_spec
from urllib.parse import parse_qs, urlsplit

import psutil
import pytest

from cavvy import Point
from cavvy.store.runs import RunWriter
from cavvy.store.workspace import Workspace
from cavvy_dashboards.pages import BUILT_IN
from tests.dashboards.browser import arrived, drawn, go_to, served, visit
from tests.dashboards.sample import ODD

UPGRADE = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
UPGRADE["Sec-WebSocket-Key"] = "AAAAAAAAAAAAAAAAAAAAAA=="


@pytest.fixture(scope="module")
def home(sample_home, tmp_path_factory):
    return shutil.copytree(sample_home, tmp_path_factory.mktemp("served") / "home")


@pytest.fixture(scope="module")
def address(home):
    with served(home) as url:
        yield url


def status(url, headers=None):
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.hostname, parts.port, timeout=60)
    try:
        connection.request("GET", parts.path, headers=headers or {})
        return connection.getresponse().status
    finally:
        connection.close()


def saved(tab, button):
    with tab.expect_download() as download:
        button.click()
    return download.value


def test_it_listens_on_loopback_and_answers_no_other_name_or_site(address):
    port = urlsplit(address).port
    listening = [own.laddr for own in psutil.net_connections() if own.status == "LISTEN"]
    assert [own.ip for own in listening if own.port == port] == ["127.0.0.1"]
    stream, rebound = f"{address}/_stcore/stream", {"Host": f"rebound.example:{port}"}
    assert (status(address), status(stream, UPGRADE | {"Origin": address})) == (200, 101)
    assert status(address, rebound) == status(stream, UPGRADE | rebound) == 403
    for origin in ("http://other.example", "http://127.0.0.1:1", "null"):
        assert status(stream, UPGRADE | {"Origin": origin}) == 403


def test_streamlit_run_on_every_address_serves_nothing_without_a_login(home):
    command = ("streamlit", "run", find_spec("cavvy_dashboards.app").origin, "--server.port")
    with served(home, "--server.address=0.0.0.0", command=command) as url:
        assert status(url) == status(f"{url}/_stcore/stream", UPGRADE) == 403


def test_below_a_base_a_page_connects_at_the_first_try_and_fetches_its_parts_ahead(tab, home):
    requested = []
    tab.on("request", lambda request: requested.append(urlsplit(request.url).path))
    with served(home, STREAMLIT_SERVER_BASE_URL_PATH="lab/rl") as url:
        visit(tab, f"{url}/lab/rl/run?run=fast")
        assert any(own.startswith("/lab/rl/static/js/DataFrame.") for own in requested)
        assert {own for own in requested if own.endswith("health")} == {"/lab/rl/_stcore/health"}
        assert urlsplit(go_to(tab, "Episodes").url).path == "/lab/rl/episodes"
        tab.wait_for_function("document.querySelector('video').duration > 0")


def test_a_walk_through_every_page(tab, address, home, monkeypatch):
    requested, crashes = [], []
    tab.on("request", lambda request: requested.append(request.url))
    tab.on("pageerror", lambda error: crashes.append(error))
    visit(tab, address)
    search = tab.get_by_placeholder("Name, tag")
    search.fill("bold")
    search.press("Enter")
    tab.get_by_text(re.compile("^1 of .* runs")).wait_for()
    assert drawn(tab).url == f"{address}/?search=bold"
    # The earlier chart stays up until the browser has drawn the new one.
    tab.locator(".stVegaLiteChart text", has_text="**bold**").first.wait_for()
    labels = tab.locator(".stVegaLiteChart text").all_text_contents()
    assert {ODD, "eval/return", "environment steps for each member"} <= set(labels)
    assert not tab.locator("b, strong, a[href='b']").count()

    table = tab.get_by_test_id("stDataFrame")
    table.hover()
    assert (
        tab.get_by_label("Download as CSV").is_hidden()
        and tab.get_by_label("Download as CSV").count()
    )
    file = saved(tab, tab.get_by_test_id("stDownloadButton").get_by_role("button").first)
    assert [row["name"] for row in csv.DictReader(file.path().open())] == [f"'{ODD}"]
    tab.locator(".stVegaLiteChart").hover()
    picture = saved(tab, tab.get_by_label("Download as PNG"))
    assert picture.path().read_bytes().startswith(b"\x89PNG")

    table.click(position={"x": 60, "y": 52}, delay=200)
    assert parse_qs(urlsplit(arrived(tab, "Run").url).query) == {"run": [ODD]}

    monkeypatch.setenv("CAVVY_HOME", str(home))
    with RunWriter.reopen(Workspace.current(), ODD) as writer:
        writer.write(status="running")
        visit(tab, tab.url)
        writer.write(points=[Point(0, 9000, "eval/return", 70_000)])
        tab.locator(".stVegaLiteChart text", has_text="60k").wait_for()
        writer.write(status="completed")

    for name in BUILT_IN[2:]:
        go_to(tab, name.title())
        assert not tab.get_by_test_id("stAlertContentError").count(), name
        shows_results = tab.locator(".stVegaLiteChart, .stDataFrame").count()
        assert shows_results or name in ("demonstrate", "feedback"), name
        if name == "episodes":
            tab.wait_for_function("document.querySelector('video').duration > 0")
            tab.locator(".stVegaLiteChart").first.click()
            tab.wait_for_function("document.querySelector('.playhead')?.x.baseVal.value > 100")
            assert tab.evaluate("document.querySelector('video').currentTime") > 0
    assert [url for url in requested if not url.startswith((address, "blob:", "data:"))] == []
    assert crashes == []
