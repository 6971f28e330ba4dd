"""Does every Zoo preset for classic control, Box2D, MuJoCo, MiniGrid and Atari start training?

Each keeps its networks, wrappers and batch size. Only its waits and episodes are shortened.
"""

import argparse
import os
import re
import tempfile
import warnings

import gymnasium
from helpers import limits

import cavvy
from cavvy import results
from cavvy_plugins.connectors.gymnasium import registration
from cavvy_plugins.connectors.zoo.files.documents import read_yaml
from cavvy_plugins.connectors.zoo.settings.algorithms import AGENTS
from cavvy_plugins.connectors.zoo.settings.presets import zoo_folder

GAMES = ("BreakoutNoFrameskip-v4", "ALE/Pong-v5")
STEPS = 64
SHORT = {"max_episode_steps": 20}
ROLLOUTS = {"ppo": {"n_steps": 16, "n_epochs": 1}, "a2c": {}}
REPLAY = {"learning_starts": 32, "gradient_steps": 2, "buffer_size": 1000}


def environments(entry: str) -> tuple[str, ...]:
    """Where an entry can run. A version that Gymnasium has retired gives way to its newest."""
    if entry == "atari":
        return GAMES
    spec = registration(entry)
    if spec is not None and not (entry.endswith("-v2") and callable(spec.entry_point)):
        return (entry,)
    family = re.sub(r"-v\d+$", "", entry)
    return tuple(sorted(own.id for own in gymnasium.registry.values() if own.name == family)[-1:])


def start(algorithm: str, entry: str, env: str) -> str:
    agent = AGENTS[algorithm]
    try:
        run = cavvy.train(
            agent,
            env,
            preset=f"zoo:{algorithm}/{entry}",
            settings=SHORT | ROLLOUTS.get(agent, REPLAY),
            steps=STEPS,
            seeds=1,
            workers=1,
            eval_episodes=1,
            eval_every=0,
            quiet=True,
        )
    except cavvy.InputError as error:
        return f"refused: {' '.join(str(error).split())}"
    except cavvy.RunError as error:
        return f"failed: {error}"
    has_learned = any("loss" in name for name in results.metric_names(run.name))
    return "started" if has_learned else "failed: no update was made"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("algorithms", nargs="*", default=list(AGENTS))
    parser.add_argument("--entries", default="", help="A pattern that entries must contain.")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", DeprecationWarning)
    outcomes = []
    with tempfile.TemporaryDirectory() as home:
        os.environ["CAVVY_HOME"] = home
        for algorithm in arguments.algorithms:
            for entry in read_yaml(zoo_folder() / f"{algorithm}.yml"):
                for env in environments(entry) if re.search(arguments.entries, entry) else ():
                    outcomes.append(start(algorithm, entry, env))
                    print(f"{algorithm:9}{entry:34}{env:34}{outcomes[-1]}", flush=True)
    kinds = [outcome.partition(":")[0] for outcome in outcomes]
    print(", ".join(f"{kinds.count(kind)} {kind}" for kind in ("started", "refused", "failed")))
    limits.require("failed" not in kinds, f"{kinds.count('failed')} presets failed to start")
    limits.finish()


if __name__ == "__main__":
    main()
