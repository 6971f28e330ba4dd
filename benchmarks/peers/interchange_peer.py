"""The other half of `interchange.py`, for the real `imitation`'s environment. Prints JSON."""

import contextlib
import dataclasses
import json
import pickle
import sys
from pathlib import Path
from typing import Any

import datasets
import numpy as np
from gymnasium import spaces
from imitation.algorithms import bc
from imitation.data import huggingface_utils, rollout, serialize, types
from imitation.util import logger


def visit(folder: str) -> dict[str, Any]:
    """Load a folder, sum it up, save it again in each way that imitation has, and train on it."""
    loaded = [dataclasses.replace(t, infos=np.array(t.infos[:])) for t in serialize.load(folder)]
    is_dict = loaded[0].obs.dtype == object
    if is_dict:
        loaded = [dataclasses.replace(t, obs=_dict_obs(t.obs)) for t in loaded]
    leaves = [a for t in loaded for a in (t.obs.values() if is_dict else [t.obs])]
    copies = [f"{folder}.pkl"]
    Path(copies[0]).write_bytes(pickle.dumps(loaded))
    if not is_dict:  # imitation refuses to save those in its current format.
        copies += [f"{folder}-saved", f"{folder}-shards"]
        serialize.save(copies[1], loaded)
        huggingface_utils.trajectories_to_dataset(loaded).save_to_disk(copies[2], num_shards=3)
    return {
        "episodes": len(loaded),
        "steps": sum(map(len, loaded)),
        "rewards": sum(t.rews.sum() for t in loaded),
        "actions": sum(t.acts.sum(dtype=float) for t in loaded),
        "observations": sum(leaf.sum(dtype=float) for leaf in leaves),
        "copies": copies,
        "trained": "not tried" if is_dict else _trains(serialize.load(folder), f"{folder}-log"),
    }


def _dict_obs(steps: Any) -> Any:
    return types.DictObs({key: np.array([step[key] for step in steps]) for key in steps[0]})


def _trains(trajectories: Any, logs: str) -> bool:
    steps = rollout.flatten_trajectories(trajectories)
    seen, acted = (
        spaces.Box(-np.inf, np.inf, a.shape[1:]) if a.ndim > 1 else spaces.Discrete(a.max() + 1)
        for a in (steps.obs, steps.acts)
    )
    trainer = bc.BC(
        observation_space=seen,
        action_space=spaces.Box(-2, 2, acted.shape) if acted.shape else acted,
        demonstrations=steps,
        rng=np.random.default_rng(0),
        custom_logger=logger.configure(logs, []),
    )
    trainer.train(n_epochs=1, progress_bar=False)
    return all(weight.isfinite().all() for weight in trainer.policy.parameters())


if __name__ == "__main__":
    datasets.disable_progress_bar()
    with contextlib.redirect_stdout(sys.stderr):
        found = {folder: visit(folder) for folder in sys.argv[1:]}
    print(json.dumps(found))
