"""How near does an agent that sees only comparisons come to one that sees the true reward?

The teacher is scripted. Each policy is the last of its run, scored on 100 unseen episodes.
"""

import argparse
import os
import tempfile
from typing import Any

from helpers import limits, measure, returns
from helpers.works import WORKS

import cavvy
from cavvy import feedback
from cavvy.results import Result

EPISODES, TARGET = 100, 0.8
ENOUGH = 1000
"""The comparisons with which a learned reward must reach the target."""
WORK = WORKS["ppo-pendulum"]
LOOP = {"teacher": "scripted", "rounds": 10, "segment": 25}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--queries", type=int, nargs="+", default=[ENOUGH], help="for each seed")
    parser.add_argument("--samplers", nargs="+", default=["disagreement", "random"])
    parser.add_argument("--noise", type=float, default=0.0, help="the share of coin tosses")
    parser.add_argument("--steps", type=int, default=WORK.steps)
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    common = {"seed": options.seed, "workers": options.workers, "quiet": True}
    training = common | {"steps": options.steps, "seeds": options.seeds, "eval_every": 0}

    def played(policy: Any, **more: Any) -> Result:
        return cavvy.evaluate(policy, episodes=EPISODES, **common, **more)

    def row(name: str, result: Result, answers: float = 0, accuracy: str = "-") -> None:
        way = (result.score.iqm - low.score.iqm) / (high.score.iqm - low.score.iqm)
        each = ", ".join(f"{member.score:.0f}" for member in result.members)
        measure.row(name, f"{answers:,.0f}", result.score, each, f"{way:.1%}", accuracy)
        if answers >= ENOUGH:
            limits.at_least(f"the share of the way for a reward {name}", way, TARGET)

    measure.header(
        "Reward", "Scripted comparisons a seed", "IQM", "Each seed", "Of the way", "Last accuracy"
    )
    with tempfile.TemporaryDirectory() as os.environ["CAVVY_HOME"]:
        low = played("random", env=WORK.env)
        high = played(cavvy.train(WORK.agent, WORK.env, settings=WORK.settings, **training))
        row("none: random actions", low)
        row("true", high)
        for queries in options.queries:
            each = []
            for sampler in options.samplers:
                asking = LOOP | {"queries": queries, "sampler": sampler, "noise": options.noise}
                run = feedback.loop(
                    WORK.agent, WORK.env, settings=WORK.settings, **training, **asking
                )
                answers = len(feedback.records(run.outcome["dataset"])) / options.seeds
                accuracy = f"{run.outcome['feedback']['accuracy']:.1%}"
                row(f"learned, by {sampler} sampling", result := played(run), answers, accuracy)
                each.append([member.score for member in result.members])
            if len(each) == 2:
                print("The first sampler beats the second:", returns.improvement(*each))
    limits.finish()


if __name__ == "__main__":
    main()
