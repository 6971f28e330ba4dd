"""Do the agents learn as well as the Zoo's? Each is scored on 100 unseen episodes a seed.

Where the IQM is more than 10% short of the Zoo's figure, Stable-Baselines3 runs on as many seeds.
The benchmark fails if the IQM is more than 10% short of that too.
"""

import argparse
import os
import tempfile

from helpers import limits, measure
from helpers.works import WORKS

import cavvy
from cavvy.results import estimate

EPISODES = 100
# Single runs, from the Zoo's benchmark.md. None means that there is no published figure to meet.
PUBLISHED = {
    "ppo-acrobot": -73.5,
    "ddpg-pendulum": -152,
    "td3-pendulum": -152,
    "sac-pendulum": -157,
    "ppo-lunarlander": None,
    "ppo-pixels": None,
}


def floor(figure: float) -> float:
    return figure - 0.1 * abs(figure)


def score(name: str, seeds: int, fraction: float, device: str) -> None:
    work, published = WORKS[name], PUBLISHED[name]
    steps = int(work.steps * fraction)
    run = cavvy.train(
        work.agent,
        work.env,
        steps=steps,
        seeds=seeds,
        settings=work.settings,
        device=device,
        quiet=True,
    )
    result = cavvy.evaluate(run, episodes=EPISODES, quiet=True)
    ours, theirs = result.score, "not run"
    if published is not None and ours.iqm < floor(published):
        peers = measure.peer(name, steps, seeds, EPISODES)
        reached = estimate([peer.output["return"] for peer in peers])
        limits.at_least(f"the IQM of {name}", ours.iqm, floor(min(published, reached.iqm)))
        theirs = str(reached)
    each = ", ".join(f"{member.score:.4g}" for member in result.members)
    measure.row(name, f"{steps:,}", ours, each, published or "-", theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="*", default=list(PUBLISHED), help=", ".join(PUBLISHED))
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--fraction", type=float, default=1.0, help="of each budget")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    measure.header("Work", "Steps", "IQM", "Each seed", "Zoo", "Stable-Baselines3")
    with tempfile.TemporaryDirectory() as os.environ["CAVVY_HOME"]:
        for name in options.works:
            score(name, options.seeds, options.fraction, options.device)
    limits.finish()


if __name__ == "__main__":
    main()
