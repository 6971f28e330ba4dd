"""The first row of the speed benchmark in rejax, whose environments are compiled with it.

It needs an environment of its own: pip install rejax==0.1.3 gymnax==0.0.9
rejax has no schedules, so the learning rate and the clip range stay at their first values.

python benchmarks/peers/rejax_peer.py SEEDS STEPS CORES
"""

import json
import os
import sys

seeds, steps, cores = map(int, sys.argv[1:])
os.environ["XLA_FLAGS"] = f"--xla_force_host_platform_device_count={cores}"
os.environ["JAX_PLATFORMS"] = "cpu"


def main() -> None:
    import jax
    import numpy as np
    from rejax import PPO
    from rejax.evaluate import evaluate

    def score(agent, state, key):
        return evaluate(agent.make_act(state), key, agent.env, agent.env_params, 10, 500)

    agent = PPO.create(
        env="CartPole-v1",
        agent_kwargs={"activation": "tanh"},
        total_timesteps=steps,
        eval_freq=steps,
        skip_initial_evaluation=True,
        num_envs=8,
        num_steps=32,
        num_minibatches=1,
        num_epochs=20,
        gamma=0.98,
        gae_lambda=0.8,
        ent_coef=0.0,
        learning_rate=1e-3,
        clip_eps=0.2,
        max_grad_norm=0.5,
    ).replace(eval_callback=score)
    keys = jax.random.split(jax.random.PRNGKey(0), seeds).reshape(cores, -1, 2)
    returns = jax.pmap(jax.vmap(lambda key: agent.train(key)[1][1]))(keys)
    ranked = np.sort(np.asarray(returns).reshape(seeds, -1).mean(1))
    print(json.dumps({"iqm": float(ranked[seeds // 4 : seeds - seeds // 4].mean())}))


if __name__ == "__main__":
    main()
