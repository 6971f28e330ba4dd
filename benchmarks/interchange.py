"""The real `imitation` loads what Cavvy exports, and Cavvy loads what it writes back.

python benchmarks/interchange.py [FOLDER_OF_ITS_VIRTUAL_ENVIRONMENT]
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from helpers import limits
from helpers.measure import header, row
from peers.imitation_env import VARIABLES, imitation_python

import cavvy
from cavvy.contracts import Dataset

ENVS = ("CartPole-v1", "Pendulum-v1", "FrozenLake-v1", "babyai:GoToObj")
EPISODES = 12


def figures(dataset: Dataset) -> dict[str, float]:
    """The same sums as `interchange_peer.py` takes."""
    episodes = list(dataset)
    return {
        "episodes": len(episodes),
        "steps": sum(map(len, episodes)),
        "rewards": sum(e.total_reward for e in episodes),
        "actions": sum(e.actions.sum(dtype=float) for e in episodes),
        "observations": sum(a.sum(dtype=float) for e in episodes for a in e.observations.values()),
    }


def agree(ours: dict[str, float], theirs: dict[str, float]) -> bool:
    return all(np.isclose(ours[name], theirs[name], rtol=1e-6) for name in ours)


def main(venv: str | None = None) -> None:
    python = imitation_python(venv)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["CAVVY_HOME"] = f"{scratch}/workspace"
        folders = {env: f"{scratch}/{number}" for number, env in enumerate(ENVS)}
        ours = {}
        for env, folder in folders.items():
            run = cavvy.collect("random", env=env, episodes=EPISODES, workers=1, quiet=True)
            cavvy.export(run, f"imitation:{folder}")
            ours[env] = figures(cavvy.dataset(run))
        command = [python, Path(__file__).parent / "peers/interchange_peer.py", *folders.values()]
        theirs = json.loads(subprocess.check_output(command, env=os.environ | VARIABLES))
        header("Environment", "Episodes", "Steps", "It loads ours", "We load its", "Its BC trains")
        for env, folder in folders.items():
            copies = [cavvy.dataset(f"imitation:{c}", env=env) for c in theirs[folder]["copies"]]
            there = agree(ours[env], theirs[folder])
            back = all(agree(ours[env], figures(copy)) for copy in copies)
            limits.require(there, f"imitation reads other figures from our {env}")
            limits.require(back, f"we read other figures from its {env}")
            row(env, EPISODES, ours[env]["steps"], there, back, theirs[folder]["trained"])
    limits.finish()


if __name__ == "__main__":
    main(*sys.argv[1:])
