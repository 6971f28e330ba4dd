"""One seed of one work in Stable-Baselines3, on one thread. Prints JSON.

PYTHONPATH=benchmarks python -m peers.peer WORK SEED STEPS EPISODES [DEVICE]
"""

import argparse
import contextlib
import io
import json
import sys
import tempfile
import time
from typing import Any

import numpy as np
import stable_baselines3
import torch
from helpers.works import WORKS, Work
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize, sync_envs_normalization


def build(work: Work, seed: int, device: str = "cpu") -> Any:
    """The model with the same settings as Cavvy's run."""
    settings = dict(work.settings)
    settings.pop("scale_actions", None)
    env: Any = make_vec_env(work.env, settings.pop("n_envs", 1), seed=seed)
    if hidden := settings.pop("network.hidden", None):
        settings["policy_kwargs"] = {"net_arch": hidden}
    for key, value in settings.items():
        if isinstance(value, str) and value.startswith("lin_"):
            settings[key] = lambda remaining, start=float(value[4:]): max(remaining, 0) * start
    algorithm = getattr(stable_baselines3, work.agent.upper())
    return algorithm("MlpPolicy", env, seed=seed, device=device, **settings)


def from_zoo(work: Work, seed: int, steps: int, folder: str) -> tuple[Any, Any]:
    """The model as the Zoo's trainer makes it, and a function that makes its evaluation env."""
    import rl_zoo3.import_envs  # noqa: F401
    from rl_zoo3.exp_manager import ExperimentManager

    options = {"n_timesteps": steps, "eval_freq": -1, "seed": seed, "verbose": 0, "device": "cpu"}
    manager = ExperimentManager(argparse.Namespace(), work.preset, work.env, folder, **options)
    return manager.setup_experiment()[0], lambda: manager.create_envs(1, eval_env=True)


def score(model: Any, work: Work, seed: int, episodes: int) -> float:
    env: Any = make_vec_env(work.env, min(episodes, 10), seed=1_000_000 + 100 * seed)
    if trained := model.get_vec_normalize_env():
        env = VecNormalize(env, training=False, norm_reward=False)
        env.obs_rms = trained.obs_rms
    return float(np.mean(evaluate_policy(model, env, episodes)[0]))


def main(name: str, seed: str, steps: str, episodes: str, device: str = "cpu") -> None:
    torch.set_num_threads(1)
    work = WORKS[name]
    with contextlib.redirect_stdout(io.StringIO()), tempfile.TemporaryDirectory() as folder:
        if work.preset:
            model, make_env = from_zoo(work, int(seed), int(steps), folder)
        else:
            model = build(work, int(seed), device)
        started = time.perf_counter()
        model.learn(int(steps))
        seconds = time.perf_counter() - started
        if work.preset:
            env = make_env()
            if model.get_vec_normalize_env():
                sync_envs_normalization(model.env, env)
            result = float(evaluate_policy(model, env, int(episodes))[0])
        else:
            result = score(model, work, int(seed), int(episodes))
    print(json.dumps({"seconds": seconds, "return": result}))


if __name__ == "__main__":
    main(*sys.argv[1:])
