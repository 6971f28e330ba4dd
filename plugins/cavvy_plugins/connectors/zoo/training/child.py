"""The process in which the Zoo trains one seed: `python -m THIS FOLDER`.

The Zoo's own command line evaluates its arguments as Python. So the request comes as JSON, and
goes straight to the Zoo's `ExperimentManager`.
"""

import argparse
import json
import signal
import sys
from pathlib import Path
from typing import Any

REQUEST, LOG, DONE, LOGS = "request.json", "output.txt", "done", "logs"


def train(folder: Path) -> None:
    import gymnasium
    import rl_zoo3.import_envs  # noqa: F401
    import torch
    from rl_zoo3.exp_manager import ExperimentManager
    from stable_baselines3.common.utils import set_random_seed

    from cavvy.references.objects import load_module
    from cavvy_plugins.connectors.gymnasium import Gymnasium
    from cavvy_plugins.connectors.zoo.files.classes import from_plain

    request = json.loads((folder / REQUEST).read_text())
    sys.path.append(str(Path.cwd()))
    for plugin in request["plugins"]:
        load_module(plugin)
    agent, name, seed = request["agent"], request["id"], request["seed"]

    def make(**arguments: Any) -> Any:
        return Gymnasium().environment(request["env"], arguments)

    make(**request["hyperparameters"].get("env_kwargs") or {}).close()
    if name not in gymnasium.registry:
        gymnasium.register(name, make)
    torch.set_num_threads(1)
    set_random_seed(seed)
    # The Zoo wants a file with an entry, and lays the request's values over that.
    (folder / "entry.yml").write_text(json.dumps({name: {}}))
    hyperparameters = from_plain(request["hyperparameters"])
    manager = ExperimentManager(
        argparse.Namespace(algo=agent, env=request["env"], seed=seed),
        agent,
        name,
        str(folder / LOGS),
        eval_freq=request["eval_every"],
        n_eval_episodes=request["eval_episodes"],
        save_freq=request["checkpoint_every"],
        hyperparams=hyperparameters,
        env_kwargs=hyperparameters.get("env_kwargs"),
        seed=seed,
        log_interval=-1,
        device="cpu",
        config=str(folder / "entry.yml"),
    )
    model, _ = manager.setup_experiment()
    for callback in manager.callbacks:
        if hasattr(callback, "save_vecnormalize"):  # So that each checkpoint has its own.
            callback.save_vecnormalize = True
    manager.learn(model)
    manager.save_trained_model(model)
    (folder / DONE).touch()


if __name__ == "__main__":
    # Left to the Zoo, an interrupt would save a half-trained model as the final one.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    train(Path(sys.argv[1]))
