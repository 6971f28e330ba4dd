"""What do iql and td3bc make of random and middling episodes, beside bc and d3rlpy?

Every policy is scored on 30 episodes. d3rlpy needs a virtual environment of its own, whose Python
is given as --d3rlpy. Without one, its rows are left out.
"""

import argparse
import json
import os
import statistics
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from helpers import limits, measure

import cavvy
import cavvy.jobs
from cavvy.results.statistics import estimate

SEEDS, EPISODES, UPDATES = 4, 30, 6000
HERE: dict[str, Any] = {"workers": 1, "quiet": True}
NETWORK = {"network.hidden": [64, 64], "network.activation": "relu"}
# Both libraries get these. The papers take a million updates of wider networks, at lower rates.
SHARED = {"batch_size": 128, "learning_rate": 1e-3, "tau": 0.02, "gamma": 0.98}
# A small grid chose these, on seeds from 100 up.
PENDULUM = {"gamma": 0.95, "normalize_observations": True}


@dataclass(frozen=True)
class Task:
    """The middling policy is `teacher`, stopped once an evaluation reaches `middling`."""

    env: str
    teacher: str
    settings: dict[str, Any]
    middling: float
    episodes: tuple[int, int]
    """How many are random, and how many middling."""
    agents: dict[str, dict[str, Any]]


TASKS = {
    "pendulum": Task(
        "Pendulum-v1",
        "sac",
        NETWORK | {"learning_rate": 1e-3, "batch_size": 128},
        -900,
        (50, 50),
        {"iql": PENDULUM | {"expectile": 0.9}, "td3bc": PENDULUM | {"alpha": 40}},
    ),
    "cartpole": Task("CartPole-v1", "ppo", {"n_steps": 128}, 150, (300, 100), {"iql": {}}),
}


def record(task: Task, file: Path) -> None:
    options: dict[str, Any] = {"seeds": 1, "steps": 20_000, "eval_every": 125, "compile": "never"}
    teacher = cavvy.train(
        task.teacher,
        task.env,
        settings=task.settings,
        target_return=task.middling,
        **options,
        **HERE,
    )
    random = cavvy.collect("random", env=task.env, episodes=task.episodes[0], **HERE)
    middling = cavvy.collect(teacher, episodes=task.episodes[1], stochastic=True, seed=1, **HERE)
    measure.row(task.env, "random episodes", f"{random.score.mean:.0f}", "")
    measure.row(task.env, "middling episodes", f"{middling.score.mean:.0f}", "")
    cavvy.export(cavvy.jobs.merge_datasets([random, middling], file.stem), f"npz:{file}")


def report(task: Task, learner: str, returns: list[Any]) -> float:
    iqm = estimate(returns).iqm
    assert iqm is not None
    measure.row(task.env, learner, f"{iqm:.0f}", ", ".join(f"{own:.0f}" for own in returns))
    return iqm


def ours(task: Task, file: Path, updates: int) -> None:
    mean = statistics.fmean(own.total_reward or 0 for own in cavvy.dataset(file))
    measure.row(task.env, "the data's mean", f"{mean:.0f}", "")
    options: dict[str, Any] = {"seeds": SEEDS, "eval_every": 0, "eval_episodes": EPISODES, **HERE}
    clone = cavvy.imitate("bc", task.env, demos=file, settings=NETWORK, **options)
    floor = max(mean, report(task, "bc", [own.score for own in clone.members]))
    for agent, settings in task.agents.items():
        settings = NETWORK | SHARED | settings
        run = cavvy.offline(
            agent, env=task.env, data=file, steps=updates, settings=settings, **options
        )
        iqm = report(task, agent, [own.score for own in run.members])
        limits.at_least(f"{agent} on {task.env}", iqm, floor)


def theirs(task: Task, file: Path, updates: int, python: str) -> None:
    script = Path(__file__).parent / "peers" / "d3rlpy_peer.py"
    for agent, settings in task.agents.items():
        command = [python, script, agent, task.env, file, updates, SEEDS, EPISODES]
        command.append(json.dumps(SHARED | settings))
        done = measure.measure(command, measure.ONE_THREAD).output
        report(task, f"d3rlpy's {done['algorithm']}", done["returns"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), help=", ".join(TASKS))
    parser.add_argument("--updates", type=int, default=UPDATES)
    parser.add_argument("--folder", type=Path, help="keeps the data for the next time")
    parser.add_argument("--d3rlpy", metavar="PYTHON")
    parser.add_argument("--only-d3rlpy", action="store_true")
    options = parser.parse_args()
    measure.header("Environment", "Learner", "Return", "Each seed")
    with tempfile.TemporaryDirectory() as home:
        os.environ["CAVVY_HOME"] = home
        for name in options.tasks:
            task, file = TASKS[name], (options.folder or Path(home)).absolute() / f"{name}.npz"
            if not file.exists():
                record(task, file)
            if not options.only_d3rlpy:
                ours(task, file, options.updates)
            if options.d3rlpy:
                theirs(task, file, options.updates, options.d3rlpy)
    limits.finish()


if __name__ == "__main__":
    main()
