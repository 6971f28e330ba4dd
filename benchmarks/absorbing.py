"""Does GAIL without an absorbing state imitate, or does it only learn to survive?

CartPole pays for surviving, so a reward that is always positive solves it whatever the
demonstrations show. Pendulum's episodes all have the same length, so surviving pays nothing there.
Cavvy and `imitation` have the same networks and batch sizes. The `imitation` library's own
demonstrations are read from the folder that CAVVY_TEST_DATA names.
"""

import argparse
import os
import statistics
import tempfile
from pathlib import Path
from typing import Any

import torch
from helpers import measure, returns
from imitation_speed import imitation_seeds
from torch import Tensor

import cavvy
from cavvy.stacked import MLP
from cavvy_plugins.imitation.gail import GAIL, Classifier

EPISODES = 100
CASES = {
    "cartpole": ("CartPole-v1", 102_400),
    "clumsy": ("CartPole-v1", 102_400),
    "pendulum": ("Pendulum-v1", 204_800),
}


class Mortal(Classifier):
    """The absorbing state is not learned and pays nothing, as in `imitation`."""

    def absorbed(self, network: MLP) -> Tensor:
        return torch.full_like(super().absorbed(network), -100)


class MortalGAIL(GAIL):
    part = Mortal


def clumsy(state: Any, observation: Any) -> tuple[None, int]:
    """Pushes the way that the pole leans, which drops it after about 40 steps."""
    return None, int(observation[2] > 0)


def demonstrations(case: str, scratch: Path) -> Path:
    if case != "clumsy":
        return Path(os.environ["CAVVY_TEST_DATA"], "imitation", f"{case}.npz")
    policy = f"heuristic:{__file__}:clumsy"
    cavvy.collect(policy, env="CartPole-v1", episodes=100, name=case, quiet=True)
    cavvy.export(f"dataset:{case}", f"imitation:{scratch / case}")
    return scratch / case


def compare(case: str, seeds: int, fraction: float, scratch: Path) -> None:
    (env, steps), demos = CASES[case], demonstrations(case, scratch)
    steps = int(steps * fraction)
    shown = statistics.fmean(own.rewards.sum() for own in cavvy.dataset(f"imitation:{demos}"))
    methods = {"Cavvy": "gail", "Cavvy without the absorbing state": f"{__file__}:MortalGAIL"}
    options = {"demos": f"imitation:{demos}", "steps": steps, "seeds": seeds, "eval_every": 0}
    peers = imitation_seeds("gail", env, demos, steps, seeds, EPISODES)
    measure.row(case, f"{shown:.0f}", "imitation", *returns.described(peers), "")
    for name, method in list(methods.items())[: 1 if case == "pendulum" else 2]:
        own = returns.played(cavvy.imitate(method, env, quiet=True, **options), EPISODES)
        measure.row(case, "", name, *returns.described(own), returns.improvement(own, peers))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--fraction", type=float, default=1.0, help="of each budget")
    options = parser.parse_args()
    measure.header("Demonstrations", "Their return", "GAIL", "IQM", "Each seed", "Beats imitation")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["CAVVY_HOME"] = str(Path(scratch, "workspace"))
        for case in options.cases:
            compare(case, options.seeds, options.fraction, Path(scratch))


if __name__ == "__main__":
    main()
