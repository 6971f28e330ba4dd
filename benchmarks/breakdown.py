"""Where one cohort's training time goes, over a short stretch of each speed row."""

import collections
import os
import tempfile
import time
from typing import Any

import speed
from helpers import measure
from helpers.works import WORKS

import cavvy
from cavvy.engine.agents.learner import Learner
from cavvy.engine.envs.looped import Looped
from cavvy.engine.learners.cohort import Cohort

STEPS = {"ppo": 15_000, "ppo-defaults": 8_000, "ppo-one-seed": 15_000, "dqn": 4_000, "sac": 500}
spent: collections.Counter[str] = collections.Counter()


def clock(owner: type, method: str, label: str) -> None:
    original = getattr(owner, method)

    def timed(*args: Any) -> Any:
        if label != "all" and not spent["open"]:  # Evaluation steps environments too.
            return original(*args)
        spent["open"] += 1
        started = time.thread_time()
        result = original(*args)
        spent[label] += time.thread_time() - started
        spent["open"] -= 1
        return result

    setattr(owner, method, timed)


def main() -> None:
    clock(Cohort, "advance", "all")
    clock(Looped, "step", "Environments")
    clock(Looped, "reset", "Environments")
    clock(Learner, "explore", "Acting")
    clock(Learner, "learn", "Updates")
    parts = ("Environments", "Acting", "Updates")
    measure.header("Work", *parts, "The rest")
    os.environ |= measure.ONE_THREAD
    with tempfile.TemporaryDirectory() as os.environ["CAVVY_HOME"]:
        for label, steps in STEPS.items():
            work, seeds = WORKS[speed.ROWS[label].work], speed.ROWS[label].seeds
            options = {"seeds": max(1, seeds // measure.CORES), "settings": work.settings}
            options |= {"workers": 1, "eval_every": 0, "eval_episodes": 1, "quiet": True}
            cavvy.train(work.agent, work.env, steps=1100, compile="always", **options)  # Compiles.
            spent.clear()
            cavvy.train(work.agent, work.env, steps=steps, compile="always", **options)
            shares = [spent[part] / spent["all"] for part in parts]
            measure.row(label, *(f"{share:.0%}" for share in (*shares, 1 - sum(shares))))


if __name__ == "__main__":
    main()
