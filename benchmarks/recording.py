"""Does recording ten times the episodes take the same memory? Random play of Pong, in pixels."""

import argparse
import sys
import tempfile

from helpers import measure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="ALE/Pong-v5")
    parser.add_argument("--episodes", type=int, default=12)
    options = parser.parse_args()
    measure.header("Episodes", "Steps", "MB")
    for episodes in (options.episodes, 10 * options.episodes):
        command = [sys.executable, "-m", "cavvy_flows", "collect", "random", "--env", options.env]
        command += ["--episodes", episodes, "--set", "max_episode_steps=200", "--json", "--quiet"]
        with tempfile.TemporaryDirectory() as home:
            done = measure.measure(command, {"CAVVY_HOME": home})
        steps = episodes * done.output["metrics"]["avg_length"]
        measure.row(episodes, f"{steps:,.0f}", f"{done.megabytes:,.0f}")


if __name__ == "__main__":
    main()
