"""How soon a demonstration step is answered in Chromium, from key press to painted frame.

    python benchmarks/demonstration.py [--steps 300] [ENV...]

The browser's own clock runs from the key event's time stamp until the step's picture has been
decoded and the next screen frame has been drawn. Every step counts, the first included.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
from helpers import limits

from cavvy import feedback

sys.path.append(str(Path(__file__).parents[1]))
from tests.dashboards import browser

LIMIT = 150
ENVIRONMENTS = ["babyai:GoToLocal", "CartPole-v1", "Pendulum-v1", "LunarLander-v3"]
WATCH = """player => {
  let pressed;
  addEventListener("keydown", (event) => {
    pressed = event.timeStamp;
    window.answer = new Promise((resolve) => (window.answered = resolve));
  }, true);
  const painted = () => answered([performance.now() - pressed, player.player.view.done]);
  new MutationObserver(() => requestAnimationFrame(() => setTimeout(painted)))
    .observe(player, { attributeFilter: ["data-turn"] });
}"""


def play(tab, address: str, env: str, steps: int) -> list[float]:
    browser.visit(tab, f"{address}/demonstrate?{urlencode({'env': env})}")
    tab.get_by_role("button", name="Start playing").click()
    tab.locator(".player[data-turn]").evaluate(WATCH)
    keys, times = ["Space"] if tab.get_by_role("slider").count() else ["0", "1"], []
    for step in range(steps):
        tab.keyboard.press(keys[step % len(keys)])
        milliseconds, is_over = tab.evaluate("answer")
        times.append(milliseconds)
        if is_over:
            tab.keyboard.press("x")
            tab.evaluate("answer")
    tab.get_by_role("button", name="End session").click()
    tab.get_by_role("button", name="Start playing").wait_for()
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("environments", nargs="*", default=ENVIRONMENTS)
    parser.add_argument("--steps", type=int, default=300)
    given, slowest = parser.parse_args(), 0.0
    with tempfile.TemporaryDirectory() as home:
        os.environ["CAVVY_HOME"] = home
        for name in ("CAVVY_DATABASE_URL", "CAVVY_ARTIFACTS"):
            os.environ.pop(name, None)
        names = [feedback.add_environment(env).name for env in given.environments]
        with browser.served(home) as address, browser.launched() as chromium:
            tab = browser.new_tab(chromium)
            print(f"{'milliseconds':24}{'median':>8}{'95%':>8}{'most':>8}")
            for name in names:
                times = play(tab, address, name, given.steps)
                figures = np.percentile(times, [50, 95, 100])
                print(f"{name:24}" + "".join(f"{own:8.0f}" for own in figures), flush=True)
                slowest = max(slowest, *times)
    print(f"The slowest step took {slowest:.0f} ms, and the limit is {LIMIT} ms.")
    limits.below("the slowest step, in ms,", slowest, LIMIT)
    limits.finish()


if __name__ == "__main__":
    main()
