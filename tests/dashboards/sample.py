"""A small workspace that real runs have made."""

import contextlib
from pathlib import Path

import pytest

import cavvy
from cavvy.experiments.planning import plan_experiment
from cavvy.experiments.saved import run_stage, save_experiment
from tests.plugins.games import heuristic, named

ODD = '=1+1 **bold** <b>x [a](b) "it\'s" $HOME'
SMALL = {"n_steps": 32, "batch_size": 32, "n_epochs": 1}
QUIET = {"workers": 1, "quiet": True}
SEARCH = {"learning_rate": "log:1e-4:1e-1", "gamma": "discount:0.9:0.999"}


@contextlib.contextmanager
def inside(home):
    """Use this workspace, in a fixture that outlasts a test's own."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CAVVY_HOME", str(home))
        for name in ("CAVVY_DATABASE_URL", "CAVVY_ARTIFACTS"):
            patch.delenv(name, raising=False)
        yield


def fill():
    options = {"settings": SMALL, "eval_episodes": 1, **QUIET}
    cavvy.train("ppo", "CartPole-v1", name=ODD, steps=128, seeds=3, tags=["rival"], **options)
    faster = options | {"settings": SMALL | {"learning_rate": 0.01}, "keep_snapshots": 2}
    cavvy.train("ppo", "CartPole-v1", name="fast", steps=128, seeds=2, tags=["rival"], **faster)
    with contextlib.suppress(cavvy.RunError):
        wild = options | {"settings": SMALL | {"learning_rate": 1e30, "n_epochs": 10}}
        cavvy.train("ppo", "CartPole-v1", name="diverged", steps=320, seeds=1, **wild)
    cavvy.tournament(
        "random", heuristic("take_one"), env=named("env"), games=4, name="cup", **QUIET
    )
    options["search"] = SEARCH
    cavvy.pbt("ppo", "CartPole-v1", name="herd", steps=128, interval=32, population=4, **options)
    few = {"seeds": 1, "confirm": 2, "confirm_seeds": 1, "batch": 6, "eval_every": 32}
    cavvy.tune("ppo", "CartPole-v1", name="search", steps=96, trials=12, **few, **options)
    filmed = {"video": True, "each_checkpoint": True, "env_args": {"max_episode_steps": 20}}
    cavvy.collect("run:fast/0", name="films", episodes=1, **filmed, **QUIET)
    taught = {"demos": "films", "steps": 64, "seeds": 2, "eval_episodes": 1, **QUIET}
    brief = SMALL | {"n_envs": 1, "iterations": 2, "episodes": 2, "epsilon": 0}
    brief["features"] = "standardised"
    cavvy.imitate("apprenticeship", "CartPole-v1", name="apprentice", settings=brief, **taught)
    cavvy.imitate("bc", "CartPole-v1", name="clone", **taught)
    stages = {
        "floor": {"job": "train", "agent": "random", "steps": 64, "seeds": 2},
        "score": {"job": "evaluate", "policy": "stage:floor", "episodes": 1},
        "versus": {"job": "compare", "runs": ["stage:floor", "fast"]},
        "later": {"job": "collect", "policy": "stage:floor/0"},
    }
    data = {"name": "study", "env": "CartPole-v1", "workers": 1, "stages": stages}
    experiment = save_experiment(plan_experiment(data, Path.cwd()))
    for name in ("floor", "score", "versus"):
        run_stage(experiment, name, quiet=True)
