"""Make a workspace with everything that this version stores, and note what it holds.

Run `python -m tests.promises.make_workspace` when a stored format changes, and commit the new
archive beside the older ones, which never change.
"""

import contextlib
import json
import os
import shutil
import signal
import sqlite3
import sys
import tarfile
import tempfile
from importlib.metadata import version
from pathlib import Path
from unittest import mock

import cavvy
from cavvy import feedback, results
from cavvy.experiments.planning import plan_experiment
from cavvy.experiments.saved import run_stage, save_experiment
from cavvy.runs.context import RunContext
from tests.promises import contents

POLE, SWING = "CartPole-v1", "Pendulum-v1"
TEAM, LEVEL = "pettingzoo:mpe2.simple_spread_v4", "babyai:GoToObj"
HERE = {"workers": 1, "quiet": True}
BRIEF = {"steps": 96, "seeds": 2, "checkpoint_every": 32, "eval_every": 32, "eval_episodes": 1}
SMALL = {"network.hidden": [4], "max_episode_steps": 12}
A2C = SMALL | {"n_steps": 16, "n_envs": 1}
PPO = A2C | {"batch_size": 16, "n_epochs": 1}
REPLAY = SMALL | {"learning_starts": 8, "batch_size": 4, "train_freq": 8, "buffer_size": 64}
MEMORY = {"network.branch": [4], "network.memory": 4}
RECURRENT = (
    PPO | MEMORY | {"network": "lstm", "normalize_observations": True, "scale_rewards": "deviation"}
)
MISSIONS = PPO | {"network": "babyai", "network.channels": 4, "network.blocks": 1}
MISSIONS |= {"share_trunk": True}
TRAINED = {
    "ppo": ("ppo", POLE, PPO | {"learning_rate": "lin_0.001"}),
    "lstm": ("ppo", POLE, RECURRENT),
    "sde": ("ppo", SWING, PPO | {"use_sde": True, "frame_stack": 2}),
    "missions": ("ppo", LEVEL, MISSIONS),
    "a2c": ("a2c", POLE, A2C),
    "vdqn": ("vdqn", POLE, REPLAY | MEMORY | {"network": "gru"}),
    "dqn": ("dqn", POLE, REPLAY | {"buffer": "prioritized", "duelling": True, "n_steps": 2}),
    "ddpg": ("ddpg", SWING, REPLAY | {"explorer": "ornstein-uhlenbeck"}),
    "td3": ("td3", SWING, REPLAY),
    "sac": ("sac", SWING, REPLAY),
    "mappo": ("mappo", TEAM, PPO),
    "mat": ("mat", TEAM, PPO | {"width": 4}),
    "vdn": ("vdn", TEAM, REPLAY | {"n_envs": 1}),
}
ADVERSARIAL = PPO | {"hidden": [4], "disc_batch_size": 8}
IMITATED = {
    "bc": {"demos": "demos", "settings": SMALL | {"batch_size": 16, "validate_every": 16}},
    "dagger": {"expert": "run:experiment-learn", "settings": SMALL | {"round_steps": 16}},
    "gail": {"demos": "demos", "settings": ADVERSARIAL},
    "airl": {"demos": "demos", "settings": ADVERSARIAL},
    "apprenticeship": {
        "demos": "demos",
        "settings": PPO | {"iterations": 3, "episodes": 2, "centres": 4, "epsilon": 0},
    },
}
REWARD = {"reward.hidden": [4], "reward.updates": 2, "reward.ensemble": 2}
EXPERIMENT = {
    "name": "experiment",
    "stages": {
        "learn": {"job": "train", "agent": "ppo", "env": POLE, "settings": PPO, "workers": 1}
        | BRIEF,
        "score": {"job": "evaluate", "policy": "stage:learn/best", "episodes": 2, "workers": 1},
        "table": {"job": "compare", "runs": "stage:learn"},
    },
}
PATHS = {"runs": "provenance", "experiments": "folder", "environments": "folders"}
PLACE = "/project"
"""Stands for the folder in which the workspace was made."""


def interrupted(job, *arguments, **options):
    """As if somebody pressed Ctrl-C once a third of the steps were saved."""
    hook, pressed = RunContext.hook, []

    def pressing(context, name, **given):
        hook(context, name, **given)
        if name == "cavvy_checkpoint_saved" and given["step"] >= 32 and not pressed:
            pressed.append(signal.raise_signal(signal.SIGINT))

    with mock.patch.object(RunContext, "hook", pressing), contextlib.suppress(cavvy.Interrupted):
        job(*arguments, **BRIEF | HERE | options)
    assert results.show(options["name"]).status == "interrupted", options["name"]


def fill():
    submitted = save_experiment(plan_experiment(EXPERIMENT, Path.cwd()))
    for stage in EXPERIMENT["stages"]:
        run_stage(submitted, stage, quiet=True)
    cavvy.export("run:experiment-learn", "cavvy:policy.cavvy")
    cavvy.collect("run:experiment-learn/0", name="demos", episodes=4, stochastic=True, **HERE)
    cavvy.collect("random", env=POLE, name="film", episodes=1, video=True, **HERE)
    for name, (agent, env, settings) in TRAINED.items():
        seeds = 1 if env == LEVEL else 2  # Its vocabulary takes much room.
        options = {"name": name, "settings": settings, "seeds": seeds, "tags": ["año 1"]}
        interrupted(cavvy.train, agent, env, **options)
    normalized = {"settings": PPO, "wrappers": ["NormalizeObservation", "NormalizeReward"]}
    interrupted(cavvy.train, "ppo", SWING, name="normalized", **normalized)
    with (  # As a large buffer of pictures is stored.
        mock.patch("cavvy.stacked.pages.PIECE_BYTES", 512),
        mock.patch("cavvy_plugins.buffers.stacked_ring._SMALLEST_FRAME", 1),
    ):
        interrupted(cavvy.train, "dqn", POLE, name="pieces", settings=REPLAY | {"frame_stack": 2})
    for method, options in IMITATED.items():
        interrupted(cavvy.imitate, method, POLE, name=method, **options)
    search = {"settings": PPO, "search": {"gamma": "uniform:0.9:0.99"}, "seeds": 1}
    interrupted(cavvy.pbt, "ppo", POLE, name="pbt", population=2, interval=16, **search)
    study = {"trials": 2, "confirm": 1, "confirm_seeds": 1}
    cavvy.tune("ppo", POLE, name="tuned", **BRIEF | HERE | search | study)
    interrupted(cavvy.tune, "ppo", POLE, name="tune", **search | study)

    feedback.add_environment(POLE, name="pole")
    feedback.give("rating", ["demos/0"], rater="first", value=4)
    feedback.give("rating", ["demos/1"], rater="first", value=1)
    feedback.give("comparison", ["demos/0@0:4", "demos/2@2:6"], rater="second", ranks=[2, 1])
    other = 1 - int(cavvy.dataset("demos")[3].actions[1])
    feedback.give("correction", ["demos/3@1"], rater="second", action=other)
    feedback.give("text", ["demos"], rater="second", text="=Trop lent, déjà")
    feedback.export_records("feedback.jsonl")
    feedback.fit("demos", name="taste", settings=REWARD, quiet=True)
    interrupted(cavvy.train, "ppo", POLE, name="pleaser", settings=PPO, reward_from="run:taste")
    asking = {"queries": 2, "rounds": 1, "segment": 4, "video": False, "settings": PPO | REWARD}
    feedback.loop("ppo", POLE, name="loop", **BRIEF | HERE | asking)


def pack(folder, archive):
    """Without the name of the folder, of the machine or of its user."""
    home = folder / "workspace"
    with contextlib.closing(sqlite3.connect(home / "cavvy.db", isolation_level=None)) as database:
        for table, column in PATHS.items():
            change = f"UPDATE {table} SET {column} = replace({column}, ?, ?)"
            database.execute(change, (str(folder), PLACE))
        database.execute("VACUUM")
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    shutil.rmtree(home / "locks", ignore_errors=True)
    expected = {"experiment": EXPERIMENT, "stored": contents.stored(), "acts": contents.acts()}
    (folder / "expected.json").write_text(json.dumps(expected))
    with tarfile.open(archive, "x:xz") as packed:
        for file in sorted(folder.rglob("*")):
            if file.is_file() and not file.name.endswith(("-wal", "-shm")):
                assert os.fsencode(folder) not in file.read_bytes(), file
                entry = tarfile.TarInfo(str(file.relative_to(folder)))
                entry.size = file.stat().st_size
                with file.open("rb") as opened:
                    packed.addfile(entry, opened)


def main():
    name = sys.argv[1] if len(sys.argv) > 1 else version("cavvy")
    archive = Path(__file__).with_name("workspaces").resolve() / f"{name}.tar.xz"
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["CAVVY_HOME"] = f"{folder}/workspace"
        for variable in ("CAVVY_DATABASE_URL", "CAVVY_ARTIFACTS"):
            os.environ.pop(variable, None)
        fill()
        pack(Path(folder), archive)
    print(f"Wrote {archive}")


if __name__ == "__main__":
    main()
