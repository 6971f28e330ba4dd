"""Does MAPPO reach -21 on simple_spread_v4, and how do shared PPO, MAT, VDN and QMIX compare?

A return is one agent's, as a mean over the three. Each member's last policy acts greedily on
episodes that training never saw. PPO has MAPPO's settings, so that the two differ only in what the
critic sees. The others have their defaults.
"""

import argparse
import os
import tempfile

from helpers import limits, measure

import cavvy

ENV = "pettingzoo:mpe2.simple_spread_v4"
TARGET = -21
EPISODES = 200
LIKE_MAPPO = {
    "n_envs": 16,
    "n_steps": 32,
    "batch_size": 384,
    "n_epochs": 5,
    "learning_rate": 7e-4,
    "gamma": 0.95,
    "gae_lambda": 0.9,
    "ent_coef": 0.01,
    "normalize_observations": True,
    "normalize_values": "moments",
    "network.hidden": [128, 128],
    "network.activation": "relu",
}
AGENTS = {"mappo": {}, "ppo": LIKE_MAPPO, "mat": {}, "vdn": {}, "qmix": {}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agents", nargs="*", default=[*AGENTS, "random"])
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--steps", type=int, default=200_000)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--workspace", help="keep the runs in this folder")
    options = parser.parse_args()
    common = {"workers": options.workers, "quiet": True}
    budget = {"steps": options.steps, "seeds": options.seeds, "eval_episodes": EPISODES}
    budget |= {"eval_every": 0, "env_workers": options.workers}
    measure.header("Agent", "Steps", "Return", "Each seed", f"Seeds at {TARGET}")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["CAVVY_HOME"] = options.workspace or scratch
        for agent in options.agents:
            if agent == "random":
                run = cavvy.evaluate(agent, env=ENV, episodes=EPISODES, **common)
            else:
                settings = AGENTS[agent]
                run = cavvy.train(agent, ENV, settings=settings, **budget, **common)
            scores = [member.score for member in run.members]
            measure.row(
                agent,
                f"{run.steps:,}",
                f"{run.score.mean:.1f}",
                ", ".join(f"{score:.1f}" for score in scores),
                f"{sum(score >= TARGET for score in scores)} of {len(scores)}",
            )
            if agent == "mappo":
                limits.at_least("MAPPO's mean return", run.score.mean, TARGET)
    limits.finish()


if __name__ == "__main__":
    main()
