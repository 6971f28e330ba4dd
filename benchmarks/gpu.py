"""On one GPU: 64 members against one, and against one seed of Stable-Baselines3.

Each side is one process. Cavvy is timed whole, and the peer for its `learn` call alone.
"""

import argparse
from dataclasses import replace

from helpers import measure
from helpers.works import WORKS

STEPS = {"ppo-cartpole": 25_000, "sac-pendulum": 5_000}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fraction", type=float, default=1.0, help="of each budget")
    fraction = parser.parse_args().fraction
    measure.header("Work", "Steps", "Trained by", "Seconds", "Seconds a seed", "Return")
    for name, full in STEPS.items():
        steps = int(full * fraction)
        for seeds in (1, 64):
            work = replace(WORKS[name], steps=steps)
            run = measure.cavvy("train", work, "--seeds", seeds, "--device", "cuda")
            times = f"{run.seconds:.1f}", f"{run.seconds / seeds:.2f}"
            measure.row(
                name, steps, f"Cavvy, {seeds}", *times, f"{run.output['return']['iqm']:.0f}"
            )
        [peer] = measure.peer(name, steps, seeds=1, episodes=10, device="cuda")
        seconds = f"{peer.output['seconds']:.1f}"
        measure.row(name, steps, "SB3, 1", seconds, seconds, f"{peer.output['return']:.0f}")


if __name__ == "__main__":
    main()
