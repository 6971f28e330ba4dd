"""Batched environments on two cores, and whole runs on one GPU.

Cavvy and rejax are timed as whole processes, and Stable-Baselines3 for its `learn` call alone.
Without a GPU, `--device cpu --fraction 0.02` tries the GPU's rows, and judges none of them.
"""

import argparse
import contextlib
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from helpers import limits, measure
from helpers.works import WORKS, Work

WIDE = {"n_envs": 256, "n_steps": 32, "batch_size": 2048, "n_epochs": 4}
Side = tuple[float, float]
"""Seconds, and the final return."""


@contextlib.contextmanager
def two_cores() -> Iterator[None]:
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, cores[:2])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def ours(work: Work, steps: float, seeds: int, *flags: Any) -> Side:
    work = replace(work, steps=int(steps))
    run = measure.cavvy("train", work, "--seeds", seeds, "--eval-every=0", *flags)
    return run.seconds, run.output["return"]["iqm"]


def report(name: str, first: Side, second: Side, floor: float | None) -> None:
    """The ratio is the second side's time over the first's."""
    ratio = second[0] / first[0]
    times = f"{first[0]:.1f}", f"{second[0]:.1f}", f"{ratio:.2f}"
    measure.row(name, *times, floor or "", f"{first[1]:.0f}", f"{second[1]:.0f}")
    if floor:
        limits.at_least(f"the ratio of '{name}'", ratio, floor)


def on_two_cores(fraction: float, rejax: str | None) -> None:
    sides = [
        ours(Work("ppo", env, 0, WIDE), 1e6 * fraction, 4)
        for env in ("vector:CartPole-v1", "CartPole-v1")
    ]
    report("vector:CartPole-v1 against CartPole-v1", *sides, 2)
    if rejax is None:
        limits.require(False, "the row against rejax needs --rejax")
        return
    work, steps = replace(WORKS["ppo-cartpole"], env="torch:CartPole-v1"), int(1e5 * fraction)
    ours(work, 1, 2, "--compile=always")  # So that the update's code is on disk.
    peer = measure.measure([rejax, Path(__file__).parent / "peers/rejax_peer.py", 16, steps, 2])
    own = ours(work, steps, 16, "--compile=always")
    report("torch:CartPole-v1 against rejax", own, (peer.seconds, peer.output["iqm"]), 2)


def on_device(fraction: float, device: str) -> None:
    there = "--device", device
    judged = device != "cpu"
    ppo, steps = replace(WORKS["ppo-cartpole"], env="torch:CartPole-v1"), 1e5 * fraction
    many, one = (ours(ppo, steps, seeds, *there) for seeds in (256, 1))
    report("256 members of PPO against one", many, one, 0.5 * judged)
    sac, steps = WORKS["sac-pendulum"], 5000 * fraction
    sides = [ours(sac, steps, 64, "--device", own) for own in (device, "cpu")]
    report(f"64 members of SAC against {measure.CORES} cores", *sides, 5 * judged)
    steps = int(51_200 * fraction)
    [peer] = measure.peer("ppo-pong", steps, seeds=1, episodes=1, device=device)
    pong = ours(WORKS["ppo-pong"], steps, 1, "--eval-episodes=1", *there)
    report("Pong against SB3", pong, (peer.output["seconds"], peer.output["return"]), 3 * judged)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fraction", type=float, default=1.0, help="of each budget")
    parser.add_argument("--rejax", metavar="PYTHON", help="an interpreter with rejax and gymnax")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else None)
    options = parser.parse_args()
    measure.header("Work", "Seconds", "Other, s", "Ratio", "Floor", "Return", "Other's return")
    with two_cores():
        on_two_cores(options.fraction, options.rejax)
    if options.device:
        on_device(options.fraction, options.device)
    limits.require(options.device not in (None, "cpu"), "the GPU's rows, since there is no GPU")
    limits.finish()


if __name__ == "__main__":
    main()
