"""How near do the imitation methods come to their experts? Scored on 100 unseen episodes a seed.

The demonstrations and the Zoo's expert are read from the folder that CAVVY_TEST_DATA names.
"""

import argparse
import os
import tempfile
from dataclasses import dataclass, field
from typing import Any

from helpers import measure, returns

import cavvy

EPISODES = 100
CARTPOLE = {"demos": "imitation:{data}/imitation/cartpole.npz"}
PENDULUM = {"demos": "imitation:{data}/imitation/pendulum.npz"}
ZOO_EXPERT = {"expert": "zoo:{data}/zoo/a2c/MountainCar-v0_1", "max_demos": 100}
DQN_EXPERT = {"expert": "dqn", "max_demos": 100}
ILPYT_EXPERT = -101
# With the default learner, most iterations settle on a slower swing than the expert's.
EXPLORING = {
    "iterations": 6,
    "n_envs": 32,
    "batch_size": 256,
    "learning_rate": "lin_0.003",
    "ent_coef": "lin_0.05",
}
FROM_A_CLONE = {"iterations": 8, "n_envs": 32, "batch_size": 256, "learning_rate": "lin_0.0003"}
BOT = {"expert": "babyai:bot", "max_demos": 2000}
BABYAI = {"network": "babyai", "share_trunk": True, "batch_size": 128, "learning_rate": "lin_0.003"}


@dataclass(frozen=True)
class Case:
    method: str
    env: str
    examples: dict[str, Any]
    steps: int | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    starts_cloned: bool = False


CASES = {
    "apprenticeship-cartpole": Case("apprenticeship", "CartPole-v0", CARTPOLE, 200_000),
    "apprenticeship-mountaincar": Case(
        "apprenticeship", "MountainCar-v0", ZOO_EXPERT, 900_000, EXPLORING
    ),
    "apprenticeship-cloned": Case(
        "apprenticeship", "MountainCar-v0", DQN_EXPERT, 400_000, FROM_A_CLONE, starts_cloned=True
    ),
    "bc-cartpole": Case("bc", "CartPole-v1", CARTPOLE),
    "airl-cartpole": Case("airl", "CartPole-v1", CARTPOLE),
    "bc-pendulum": Case("bc", "Pendulum-v1", PENDULUM),
    "airl-pendulum": Case("airl", "Pendulum-v1", PENDULUM),
    "dagger-mountaincar": Case("dagger", "MountainCar-v0", ZOO_EXPERT),
    "bc-gotolocal": Case("bc", "babyai:GoToLocal", BOT, 150_000, BABYAI),
}


def dqn_expert(env: str) -> str:
    """Of 8 seeds of the Zoo's DQN, the best snapshot that scores most like ilpyt's expert."""
    run = cavvy.train("dqn", env, preset="zoo", seeds=8, workers=1, quiet=True)
    gaps = [abs(own - ILPYT_EXPERT) for own in returns.played(f"run:{run.name}@best")]
    return f"run:{run.name}/{gaps.index(min(gaps))}@best"


def score(name: str, seeds: int, fraction: float, workers: int | None) -> None:
    case, data = CASES[name], os.environ["CAVVY_TEST_DATA"]
    examples = {
        key: value.format(data=data) if isinstance(value, str) else value
        for key, value in case.examples.items()
    }
    if examples.get("expert") == "dqn":
        examples["expert"] = dqn_expert(case.env)
    common = {"workers": workers, "quiet": True}
    steps = case.steps if fraction == 1 else int((case.steps or 200_000) * fraction)
    if case.starts_cloned:
        cloning = {"seeds": seeds, "settings": {"normalize_observations": True}, "eval_every": 0}
        clone = examples["start_from"] = cavvy.imitate(
            "bc", case.env, **cloning | examples | common
        )
        measure.row(
            f"{name}, the clone", f"{clone.steps:,}", *returns.described(returns.played(clone))
        )
    run = cavvy.imitate(
        case.method,
        case.env,
        steps=steps,
        seeds=seeds,
        settings=case.settings,
        eval_every=0,
        **examples | common,
    )
    random = cavvy.evaluate("random", env=case.env, episodes=EPISODES, **common).score.mean
    expert = run.outcome["expert_return"]
    if case.env == "CartPole-v0":  # The demonstrations are from v1, whose episodes are longer.
        lengths = [min(len(episode), 200) for episode in cavvy.dataset(examples["demos"])]
        expert = sum(lengths) / len(lengths)
    for which in ("last", "mixture") if "conclusions" in run.outcome else ("last",):
        result = cavvy.evaluate(f"run:{run.name}@{which}", episodes=EPISODES, **common)
        success = result.metrics["success_rate"]
        measure.row(
            name + (", mixture" if which == "mixture" else ""),
            f"{run.steps:,}",
            result.score,
            ", ".join(f"{member.score:.4g}" for member in result.members),
            f"{random:.4g}",
            f"{expert:.4g}",
            f"{(result.score.iqm - random) / (expert - random):.0%}",
            "-" if success is None else f"{success:.1%}",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--fraction", type=float, default=1.0, help="of each budget")
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    measure.header("Case", "Steps", "IQM", "Each seed", "Random", "Expert", "Of the way", "Success")
    with tempfile.TemporaryDirectory() as os.environ["CAVVY_HOME"]:
        for name in options.cases:
            score(name, options.seeds, options.fraction, options.workers)


if __name__ == "__main__":
    main()
