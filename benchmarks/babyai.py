"""Does the bot solve 98% of GoToLocal, and PPO with the BabyAI network 90% of GoToObj?

Each is scored on episodes that training never saw, and PPO by its last policy, acting greedily.
"""

import argparse
import os
import tempfile

from helpers import limits, measure

import cavvy
from cavvy.results import Result

EPISODES = 500
SETTINGS = {
    "network": "babyai",
    "share_trunk": True,
    "n_envs": 16,
    "n_steps": 32,
    "batch_size": 128,
    "n_epochs": 4,
    "learning_rate": 1e-3,
    "ent_coef": 0.01,
    "gamma": 0.95,
    "gae_lambda": 0.9,
}


def report(policy: str, steps: str, result: Result, target: float) -> None:
    each = ", ".join(f"{member.metrics['success_rate']:.1%}" for member in result.members)
    success = f"{result.metrics['success_rate']:.1%}"
    measure.row(policy, result.env, steps, success, each, f"{target:.0%}", result.score)
    limits.at_least(f"the success rate of {policy}", result.metrics["success_rate"], target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--steps", type=int, default=60_000)
    parser.add_argument("--workers", type=int, default=1)
    options = parser.parse_args()
    common = {"workers": options.workers, "quiet": True}
    measure.header("Policy", "Level", "Steps", "Success", "Each seed", "Target", "Return")
    with tempfile.TemporaryDirectory() as os.environ["CAVVY_HOME"]:
        bot = cavvy.evaluate("babyai:bot", env="babyai:GoToLocal", episodes=EPISODES, **common)
        report("babyai:bot", "-", bot, 0.98)
        budget = {"steps": options.steps, "seeds": options.seeds}
        run = cavvy.train("ppo", "babyai:GoToObj", settings=SETTINGS, **budget, **common)
        report("ppo", f"{run.steps:,}", cavvy.evaluate(run, episodes=EPISODES, **common), 0.9)
    limits.finish()


if __name__ == "__main__":
    main()
