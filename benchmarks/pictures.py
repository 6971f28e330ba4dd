"""Do GAIL, AIRL and a reward from comparisons learn Catch, which shows nothing but pixels?

Random actions get -0.78, and the expert, who reads the same pictures, gets 1.
"""

import argparse
import os
import tempfile
from typing import Any

from helpers import limits, measure, returns
from helpers.works import WORKS

import cavvy
from cavvy import feedback
from cavvy.results import estimate

ENV, STEPS, FLOOR = WORKS["ppo-pixels"].env, 50_000, 0.8
SMALL = {"convolutions": [[8, 4, 4], [16, 3, 2]], "hidden": [64]}
ENCODER = {"encoder": "cnn"} | {f"encoder.{key}": value for key, value in SMALL.items()}
LEARNER = WORKS["ppo-pixels"].settings | {f"network.{key}": value for key, value in SMALL.items()}
# With 0.01, some seeds stop trying one direction, and so miss every ball on that side.
LEARNER |= {"ent_coef": 0.05}
METHODS = ("gail", "airl", "feedback")


def expert(state: Any, picture: Any) -> tuple[None, int]:
    ball, paddle = (int(picture[..., colour].max(0).argmax()) for colour in (0, 1))
    return None, (ball > paddle) - (ball < paddle)


def learn(method: str, **options: Any) -> cavvy.results.Result:
    if method == "feedback":
        reward = {f"reward.{key}": value for key, value in ENCODER.items()}
        # A catch is rare at first, and must not be taken for a teacher's mistake.
        settings = LEARNER | reward | {"reward.mistakes": 0, "reward.updates": 500}
        asking = {"teacher": "scripted", "queries": 2000, "round_episodes": 200, "segment": 2}
        return feedback.loop("ppo", ENV, settings=settings, **asking, **options)
    shown = {"expert": f"heuristic:{__file__}:expert", "max_demos": 100}
    settings = LEARNER | ENCODER | {"disc_batch_size": 64}
    return cavvy.imitate(method, ENV, settings=settings, **shown, **options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", default=METHODS, help=", ".join(METHODS))
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--fraction", type=float, default=1.0, help="of the budget")
    given = parser.parse_args()
    options = {"steps": int(STEPS * given.fraction), "seeds": given.seeds, "seed": given.seed}
    measure.header("Method", "IQM", "Each seed")
    with tempfile.TemporaryDirectory() as os.environ["CAVVY_HOME"]:
        for method in given.methods:
            run = learn(method, eval_every=0, quiet=True, **options)
            measure.row(method, *returns.described(own := returns.played(run)))
            limits.at_least(f"the IQM of {method}", estimate(own).iqm, FLOOR)
    limits.finish()


if __name__ == "__main__":
    main()
