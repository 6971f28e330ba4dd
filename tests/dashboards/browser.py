"""The real dashboard in a real browser. The fixtures in conftest.py are built from these."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys

import psutil

from tests.flows.waiting import has_ended, until
from tests.servers import ROOT, free_port

OFFLINE = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
_COMMAND = ("cavvy_flows", "dashboard", "--port")
_VIEWPORT = {"width": 1440, "height": 1000}
_PATIENCE = 120_000
PATIENT = {"timeout": _PATIENCE}
_IS_DRAWN = """() => {
  const all = (selector) => [...document.querySelectorAll(selector)];
  const drawn = (box) => box.querySelector("svg.marks, canvas, svg .node");
  return document.querySelector('[data-test-script-state="notRunning"] h2')
    && !document.querySelector('[data-testid="stSkeleton"], [data-stale="true"]')
    && all('.stVegaLiteChart, .stDataFrame, .stGraphVizChart').every(drawn);
}"""


@contextlib.contextmanager
def launched():
    """Chromium, kept off the network. Its profile caches compiled scripts, as a user's does."""
    from playwright.sync_api import sync_playwright

    options = {"executable_path": shutil.which("chromium"), "args": OFFLINE}
    options["ignore_https_errors"] = True  # The tests' proxy signs its own certificate.
    with sync_playwright() as playwright:
        context = playwright.chromium.launch_persistent_context("", viewport=_VIEWPORT, **options)
        context.set_default_timeout(_PATIENCE)
        with contextlib.closing(context):
            yield context


@contextlib.contextmanager
def served(home, *words, command=_COMMAND, cwd=None, port=None, **variables):
    """Serve a workspace, and yield the address. The server must end when its parent is killed."""
    port = port or free_port()
    own = {key: value for key, value in os.environ.items() if not key.startswith("CAVVY_")}
    parent = psutil.Popen(
        [sys.executable, "-m", *command, str(port), *words],
        env=own | {"CAVVY_HOME": str(home), "PYTHONPATH": str(ROOT)} | variables,
        cwd=cwd,
        stdout=subprocess.DEVNULL,
    )

    def answers():
        assert parent.poll() is None, "the dashboard did not start"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    children = []
    try:
        until(answers)
        children = parent.children()
        yield f"http://127.0.0.1:{port}"
    finally:
        parent.kill()
        parent.wait()
    until(lambda: all(map(has_ended, children)), seconds=60)


def new_tab(chromium):
    """A tab with cookies of its own, as a second person has. Close its `context` after use."""
    tab = chromium.browser.new_context(viewport=_VIEWPORT).new_page()
    tab.set_default_timeout(_PATIENCE)
    return tab


def drawn(tab):
    """Wait until the script has ended and every chart and table has been painted."""
    tab.wait_for_function(_IS_DRAWN, polling=25)
    tab.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
    return tab


def visit(tab, address):
    tab.goto(address)
    return drawn(tab)


def button(tab, label):
    return tab.get_by_role("button").filter(has=tab.get_by_text(label, exact=True))


def choose(tab, label, option):
    """Pick from a list, by typing and a click."""
    tab.get_by_role("combobox", name=label).click()
    tab.keyboard.press("Control+a")
    tab.keyboard.type(option)
    tab.get_by_role("option").first.click()


def go_to(tab, title):
    """Follow a link of the navigation bar."""
    tab.get_by_test_id("stTopNavLink").get_by_text(title, exact=True).click()
    return arrived(tab, title)


def arrived(tab, title):
    heading = "(title) => document.querySelector('h2')?.textContent === title"
    tab.wait_for_function(heading, arg=title, polling=25)
    return drawn(tab)
