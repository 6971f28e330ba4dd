"""One seed of SAC in SBX, on one core, with JAX's compilation included. Prints JSON.

PYTHONPATH=benchmarks python -m peers.sbx_peer WORK SEED STEPS
"""

import json
import os
import sys
import time

from helpers.works import WORKS


def main(name: str, seed: str, steps: str) -> None:
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [cores[int(seed) % len(cores)]])  # JAX has no limit on its threads.
    import sbx
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    work = WORKS[name]
    model = sbx.SAC("MlpPolicy", work.env, seed=int(seed), **work.settings)
    started = time.perf_counter()
    model.learn(int(steps))
    seconds = time.perf_counter() - started
    result = evaluate_policy(model, make_vec_env(work.env, 10, seed=1_000_000), 10)[0]
    print(json.dumps({"seconds": seconds, "return": float(result)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
