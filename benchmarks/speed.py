"""How much sooner does Cavvy finish than its peers, given the same work and cores?

Cavvy is timed as a whole process, with its store, checkpoints and final evaluation. A peer runs one
seed on each core, and only its training is timed; that time is multiplied up to the number of
seeds. Run nothing else meanwhile.
"""

import argparse
import functools
import math
import statistics
import sys
import tempfile
from dataclasses import replace
from typing import NamedTuple

from helpers import arithmetic, limits, measure
from helpers.works import WORKS


class Row(NamedTuple):
    work: str
    seeds: int
    steps: int
    floor: float
    peer: str = "sb3"
    episodes: int = 10
    """For the final return. Cavvy plays them twice, in its time, and a peer after its time."""


ROWS = {
    "ppo": Row("ppo-cartpole", 16, 100_000, 8),
    "ppo-defaults": Row("ppo-defaults", 16, 50_000, 13),
    "ppo-one-seed": Row("ppo-cartpole", 1, 100_000, 3.5),
    "lunarlander": Row("ppo-lunarlander", 8, 65_536, 4.5),
    "hopper": Row("ppo-hopper", 8, 20_480, 3),
    "recurrent": Row("ppo-recurrent", 8, 5_120, 6),
    "pong": Row("ppo-pong", 2, 10_240, 1.5, episodes=1),  # Twenty would outlast its training.
    "dqn": Row("dqn-cartpole", 8, 50_000, 3.5),
    "sac": Row("sac-pendulum", 4, 20_000, 2.6),
    "sac-sbx": Row("sac-pendulum", 2, 5_000, 1.3, "sbx"),
    "sac-rltools": Row("sac-narrow", 8, 10_000, 0.6, "rltools"),
}
NEVER_COMPILED = ("pong",)
"""Convolutions take nearly all of its update."""


@functools.cache
def compiling(name: str, cache: str) -> float:
    """The seconds that a first run spends on compiling: a short one's, less its repetition's."""
    work = WORKS[name]
    short = replace(work, steps=work.settings.get("learning_starts", 100) + 1)
    flags = ["--seeds", measure.CORES, "--compile=always", "--eval-every=0", "--eval-episodes=1"]
    first, again = (measure.cavvy("train", short, *flags, CAVVY_CACHE=cache) for _ in range(2))
    return first.seconds - again.seconds


def compare(label: str, options: argparse.Namespace, cache: str) -> None:
    row = ROWS[label]
    work = replace(WORKS[row.work], steps=int(row.steps * options.fraction))
    python = sys.executable if row.peer == "sb3" else getattr(options, row.peer)
    if python is None:
        limits.require(False, f"{label} needs --{row.peer}")
        return
    flags = ["--seeds", row.seeds, "--eval-every=0", "--eval-episodes", row.episodes]
    extra = 0.0 if label in NEVER_COMPILED else compiling(row.work, cache)
    default = ours = measure.cavvy("train", work, *flags, CAVVY_CACHE=cache)
    if not (label in NEVER_COMPILED or default.output["provenance"]["compiled"]):
        ours = measure.cavvy("train", work, *flags, "--compile=always", CAVVY_CACHE=cache)
    at_once = min(row.seeds, measure.CORES)
    if row.peer == "sb3":
        peers = measure.peer(row.work, work.steps, at_once, row.episodes)
    else:
        if row.peer == "rltools":  # Its processes would all compile into one folder.
            measure.seeds_of(python, "rltools_peer", row.work, work.steps, 1)
        peers = measure.seeds_of(python, f"{row.peer}_peer", row.work, work.steps, at_once)
    rounds = math.ceil(row.seeds / measure.CORES)
    theirs = statistics.fmean(peer.output["seconds"] for peer in peers) * rounds
    measure.row(
        label,
        f"{ours.seconds:.1f}",
        f"{theirs:.1f}",
        f"{theirs / ours.seconds:.2f}",
        row.floor,
        f"{theirs / default.seconds:.2f}",
        f"{ours.seconds + extra:.0f}",
        f"{arithmetic.core_seconds(work) * rounds / ours.seconds:.0%}",
        f"{ours.megabytes:,.0f}",
        f"{ours.output['return']['iqm']:.0f}",
        ", ".join(f"{peer.output['return']:.0f}" for peer in peers),
    )
    limits.at_least(f"the ratio of {label}", theirs / ours.seconds, row.floor)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=list(ROWS), help=", ".join(ROWS))
    parser.add_argument("--fraction", type=float, default=1.0, help="of each budget")
    for name, needs in (("sbx", "sbx-rl"), ("rltools", "rltools[mkl]")):
        parser.add_argument(f"--{name}", metavar="PYTHON", help=f"an interpreter that has {needs}")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        # The kernels are compiled once for a machine, and not for each shape of update.
        measure.cavvy("train", replace(WORKS["ppo-cartpole"], steps=1), CAVVY_CACHE=cache)
        names = ["Work", "Cavvy, s", "Peer, s", "Ratio", "Floor", "By default", "First run, s"]
        measure.header(*names, "Arithmetic", "MB", "Cavvy's IQM", "Peer's returns")
        for label in options.rows:
            compare(label, options, cache)
    limits.finish()


if __name__ == "__main__":
    main()
