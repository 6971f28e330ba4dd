"""BC and GAIL beside the `imitation` library, on the same CartPole demonstrations and cores.

Both sides have the same networks, batch sizes, steps and evaluation episodes, and are timed as
whole processes. The demonstrations are read from the folder that CAVVY_TEST_DATA names.
"""

import argparse
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from helpers import measure
from peers.imitation_env import VARIABLES, imitation_python

from cavvy.results import estimate

EPISODES = 20
STEPS = {"bc": 102_400, "gail": 102_400}
# The library's own defaults for BC. Its GAIL is given Cavvy's.
SETTINGS = {
    "bc": ["network.hidden=[32,32]", "batch_size=32", "validation=0"],
    "gail": [],
}


def compare(method: str, seeds: int, peer_seeds: int, fraction: float) -> None:
    demos, steps = Path(os.environ["CAVVY_TEST_DATA"], "imitation", "cartpole.npz"), STEPS[method]
    steps, python = int(steps * fraction), imitation_python()
    command = [sys.executable, "-m", "cavvy_flows", "imitate", method, "CartPole-v1", "--json"]
    command += ["--demos", f"imitation:{demos}", "--steps", steps, "--seeds", seeds, "--quiet"]
    command += ["--eval-every", 0, "--eval-episodes", EPISODES]
    with tempfile.TemporaryDirectory() as home:
        flags = [f"--set={setting}" for setting in SETTINGS[method]]
        ours = measure.measure([*command, *flags], {"CAVVY_HOME": home})

    def peer(seed: int) -> measure.Measured:
        script = Path(__file__).parent / "peers/imitation_peer.py"
        own = [python, "-W", "ignore", script, method, demos, steps, seed, EPISODES]
        return measure.measure(own, measure.ONE_THREAD | VARIABLES | {"TQDM_DISABLE": "1"})

    started = time.perf_counter()
    with ThreadPoolExecutor(measure.CORES) as pool:
        peers = list(pool.map(peer, range(peer_seeds)))
    theirs = (time.perf_counter() - started) * seeds / peer_seeds
    measure.row(
        method,
        f"{steps:,}",
        f"{ours.seconds:.1f}",
        f"{theirs:.1f}",
        f"{theirs / ours.seconds:.1f}",
        estimate([member["return"] for member in ours.output["members"]]),
        estimate([own.output["return"] for own in peers]),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", default=list(STEPS))
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--peer-seeds", type=int, default=8, help="fewer are scaled up")
    parser.add_argument("--fraction", type=float, default=1.0, help="of each budget")
    options = parser.parse_args()
    measure.header("Method", "Steps", "Cavvy, s", "imitation, s", "Ratio", "Cavvy", "imitation")
    for method in options.methods:
        compare(method, options.seeds, options.peer_seeds, options.fraction)


if __name__ == "__main__":
    main()
