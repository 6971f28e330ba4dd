"""One seed of the `imitation` library's BC or GAIL. It runs in that library's Python.

imitation_peer.py METHOD ENV DEMONSTRATIONS STEPS SEED EPISODES    prints the mean return as JSON
"""

import contextlib
import json
import sys
import tempfile

import numpy as np
import torch
from imitation.algorithms.adversarial.gail import GAIL
from imitation.algorithms.bc import BC
from imitation.data import rollout, serialize
from imitation.rewards.reward_nets import BasicRewardNet
from imitation.util import logger, networks, util
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy


def train(method, name, episodes, steps, seed, log):
    generator = np.random.default_rng(seed)
    torch.manual_seed(seed)
    env = util.make_vec_env(name, rng=generator, n_envs=8)
    if method == "bc":
        trainer = BC(
            observation_space=env.observation_space,
            action_space=env.action_space,
            demonstrations=rollout.flatten_trajectories(episodes),
            rng=generator,
            custom_logger=log,
        )
        trainer.train(n_batches=steps // 32, progress_bar=False)
        return trainer.policy
    learner = PPO(
        "MlpPolicy",
        env,
        n_steps=128,
        batch_size=256,
        learning_rate=1e-3,  # Its GAIL calls `learn` once a round, which would restart a schedule.
        gamma=0.95,
        seed=seed,
    )
    reward = BasicRewardNet(
        env.observation_space, env.action_space, normalize_input_layer=networks.RunningNorm
    )
    GAIL(
        demonstrations=episodes,
        demo_batch_size=256,
        n_disc_updates_per_round=8,
        venv=env,
        gen_algo=learner,
        reward_net=reward,
        allow_variable_horizon=True,
        custom_logger=log,
    ).train(steps)
    return learner.policy


def main():
    method, name, path, steps, seed, count = *sys.argv[1:4], *map(int, sys.argv[4:])
    with contextlib.redirect_stdout(sys.stderr), tempfile.TemporaryDirectory() as folder:
        policy = train(
            method, name, serialize.load(path), steps, seed, logger.configure(folder, [])
        )
        env = util.make_vec_env(name, rng=np.random.default_rng(seed + 1000), n_envs=10)
        mean, _ = evaluate_policy(policy, env, count)
    print(json.dumps({"return": float(mean)}))


if __name__ == "__main__":
    main()
