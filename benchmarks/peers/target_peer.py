"""The steps that one seed of a Zoo preset takes to reach a return. Prints JSON, or null.

PYTHONPATH=benchmarks python -m peers.target_peer WORK SEED STEPS EPISODES EVERY RETURN
"""

import contextlib
import io
import json
import sys
import tempfile

import torch
from helpers.works import WORKS

from peers.peer import from_zoo, score


def steps_to(name: str, seed: int, steps: int, episodes: int, every: int, goal: int) -> int | None:
    torch.set_num_threads(1)
    with contextlib.redirect_stdout(io.StringIO()), tempfile.TemporaryDirectory() as folder:
        model, _ = from_zoo(WORKS[name], seed, steps, folder)
        while model.num_timesteps < steps:
            model.learn(every, reset_num_timesteps=False)
            if score(model, WORKS[name], seed, episodes) >= goal:
                return int(model.num_timesteps)
    return None


if __name__ == "__main__":
    print(json.dumps(steps_to(sys.argv[1], *map(int, sys.argv[2:]))))
