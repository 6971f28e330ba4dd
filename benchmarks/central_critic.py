"""Does MAPPO's critic help where it knows what no single agent sees?

In Windfall, each agent sees only its own share of the luck that is added to the team's reward. The
policies are scored without luck: random actions get 1, and the best get 4. PPO has MAPPO's
settings, so that the two differ only in what the critic sees.
"""

import argparse
import os
import tempfile
from pathlib import Path

from helpers import limits, measure, returns
from multi_agent import AGENTS

import cavvy
from cavvy.results import estimate

ENV = f"pettingzoo:{Path(__file__).parents[1] / 'tests/plugins/games.py'}:Windfall"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--steps", type=int, default=10_000)
    given = parser.parse_args()
    options = {"steps": given.steps, "seeds": given.seeds, "eval_every": 0, "quiet": True}
    measure.header("Luck", "Agent", "IQM", "Each seed", "Beats PPO")
    with tempfile.TemporaryDirectory() as os.environ["CAVVY_HOME"]:
        for spread in (0, 10):
            luck = {"env_args": {"spread": spread}, "eval_env_args": {"spread": 0}}
            ppo, mappo = (
                returns.played(cavvy.train(agent, ENV, settings=AGENTS[agent], **luck, **options))
                for agent in ("ppo", "mappo")
            )
            measure.row(spread, "ppo", *returns.described(ppo), "")
            measure.row(spread, "mappo", *returns.described(mappo), returns.improvement(mappo, ppo))
        limits.at_least("MAPPO's IQM under luck", estimate(mappo).iqm, estimate(ppo).high)
    limits.finish()


if __name__ == "__main__":
    main()
