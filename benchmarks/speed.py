"""How much sooner does Cavvy finish than Stable-Baselines3, given the same work and cores?

Cavvy is timed as a whole process, with its store, checkpoints and final evaluation.
Stable-Baselines3 runs one seed on each core, and only its `learn` call is timed; that time is
multiplied up to the number of seeds. Run nothing else meanwhile.
"""

import argparse
import math
import statistics
from dataclasses import replace
from pathlib import Path

from helpers import limits, measure
from helpers.works import WORKS

ROWS = {
    "ppo": ("ppo-cartpole", 16),
    "ppo-defaults": ("ppo-defaults", 16),
    "ppo-one-seed": ("ppo-cartpole", 1),
    "dqn": ("dqn-cartpole", 8),
    "sac": ("sac-pendulum", 4),
}
FLOORS = {"ppo": 6, "ppo-defaults": 10, "ppo-one-seed": 2, "dqn": 2.5, "sac": 1.3}


def compare(label: str, fraction: float, rejax_python: str | None) -> None:
    name, seeds = ROWS[label]
    work = replace(WORKS[name], steps=int(WORKS[name].steps * fraction))
    ours = measure.cavvy("train", work, "--seeds", seeds, "--eval-every=0")
    peers = measure.peer(name, work.steps, min(seeds, measure.CORES), episodes=10)
    rounds = math.ceil(seeds / measure.CORES)
    theirs = statistics.fmean(peer.output["seconds"] for peer in peers) * rounds

    def report(title: str, run: measure.Measured, reached: float) -> None:
        measure.row(
            title,
            seeds,
            f"{run.seconds:.1f}",
            f"{theirs:.1f}",
            f"{theirs / run.seconds:.1f}",
            f"{run.megabytes:,.0f}",
            f"{reached:.1f}",
            ", ".join(f"{peer.output['return']:.1f}" for peer in peers),
        )

    report(label, ours, ours.output["return"]["iqm"])
    limits.at_least(f"the ratio of {label}", theirs / ours.seconds, FLOORS[label])
    if label == "ppo" and rejax_python:
        script = Path(__file__).parent / "peers/rejax_peer.py"
        rejax = measure.measure([rejax_python, script, seeds, work.steps, measure.CORES])
        report("ppo, by rejax", rejax, rejax.output["iqm"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=list(ROWS), help=", ".join(ROWS))
    parser.add_argument("--fraction", type=float, default=1.0, help="of each budget")
    parser.add_argument(
        "--rejax", metavar="PYTHON", help="an interpreter that has rejax and gymnax"
    )
    options = parser.parse_args()
    measure.cavvy("train", replace(WORKS["ppo-cartpole"], steps=1))  # Warms the kernel cache.
    measure.header("Work", "Seeds", "Seconds", "SB3 seconds", "Ratio", "MB", "IQM", "SB3 returns")
    for label in options.rows:
        compare(label, options.fraction, options.rejax)
    limits.finish()


if __name__ == "__main__":
    main()
