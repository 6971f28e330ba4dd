"""One seed of SAC in RLtools, with its defaults. Its compilation is not timed. Prints JSON.

PYTHONPATH=benchmarks python -m peers.rltools_peer WORK SEED STEPS
"""

import json
import os
import statistics
import sys
import time

import gymnasium
import numpy as np
import rltools
from helpers.works import WORKS


def main(name: str, seed: str, steps: str) -> None:
    def make_env() -> gymnasium.Env:
        env = gymnasium.wrappers.RescaleAction(gymnasium.make(WORKS[name].env), -1, 1)
        env.reset(seed=int(seed))
        return env

    output = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Its C++ reports progress there.
    library = rltools.SAC(make_env, STEP_LIMIT=int(steps), enable_evaluation=False)
    state, started = library.State(int(seed)), time.perf_counter()
    while not state.step():
        pass
    seconds, env, returns = time.perf_counter() - started, make_env(), []
    for episode in range(10):
        observation, total, ended = env.reset(seed=1_000_000 + episode)[0], 0.0, False
        while not ended:
            action = np.asarray(state.action(observation))
            observation, reward, terminated, truncated, _ = env.step(action)
            total, ended = total + float(reward), terminated or truncated
        returns.append(total)
    print(
        json.dumps({"seconds": seconds, "return": statistics.fmean(returns)}),
        file=output,
        flush=True,
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
