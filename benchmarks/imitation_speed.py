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


def imitation_seeds(
    method: str, env: str, demos: Path, steps: int, seeds: int, episodes: int
) -> list[float]:
    """The library's return with each seed, with one single-threaded process on each core."""
    script = [imitation_python(), "-W", "ignore", Path(__file__).parent / "peers/imitation_peer.py"]
    commands = [[*script, method, env, demos, steps, seed, episodes] for seed in range(seeds)]
    variables = measure.ONE_THREAD | VARIABLES | {"TQDM_DISABLE": "1"}
    with ThreadPoolExecutor(measure.CORES) as pool:
        done = pool.map(lambda command: measure.measure(command, variables), commands)
        return [own.output["return"] for own in done]


def compare(method: str, seeds: int, peer_seeds: int, fraction: float) -> None:
    demos, steps = Path(os.environ["CAVVY_TEST_DATA"], "imitation", "cartpole.npz"), STEPS[method]
    steps = int(steps * fraction)
    imitation_python()  # Its first use installs it, which must not be timed.
    command = [sys.executable, "-m", "cavvy_flows", "imitate", method, "CartPole-v1", "--json"]
    command += ["--demos", f"imitation:{demos}", "--steps", steps, "--seeds", seeds, "--quiet"]
    command += ["--eval-every", 0, "--eval-episodes", EPISODES]
    with tempfile.TemporaryDirectory() as home:
        flags = [f"--set={setting}" for setting in SETTINGS[method]]
        ours = measure.measure([*command, *flags], {"CAVVY_HOME": home})
    started = time.perf_counter()
    peers = imitation_seeds(method, "CartPole-v1", demos, steps, peer_seeds, EPISODES)
    theirs = (time.perf_counter() - started) * seeds / peer_seeds
    measure.row(
        method,
        f"{steps:,}",
        f"{ours.seconds:.1f}",
        f"{theirs:.1f}",
        f"{theirs / ours.seconds:.1f}",
        estimate([member["return"] for member in ours.output["members"]]),
        estimate(peers),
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
