"""Do the agents that `sb3.yaml` leaves out learn as well as published?

Each seed's last policy is scored on 100 unseen episodes. In a race, a seed stops once 100 episodes
average -200 on Pendulum. `fetch` needs gymnasium-robotics with MuJoCo 3.3, and `pqn-minatar` needs
minatar. `--times` only measures speed against sb3-contrib. Run nothing else meanwhile.
"""

import argparse
import os
import statistics
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from helpers import limits, measure
from helpers.works import WORKS

import cavvy
from cavvy import results

EPISODES, GOAL, EVERY, LONGEST_RACE = 100, -200, 500, 10_000
TASKS = Path(__file__).parent / "helpers" / "tasks.py"


class Task(NamedTuple):
    agent: str
    env: str
    steps: int
    settings: dict[str, Any]
    preset: str | None = None
    published: float | None = None
    """A return to come within 10% of."""
    success: tuple[float, float] | None = None
    """The range that the share of successes must be in."""
    points: int = 0
    """How many evaluations make its curve."""


# Stable-Baselines3's own test of HER has these settings, and CleanRL those of PQN on CartPole.
BITS = {"learning_rate": 5e-4, "train_freq": 1, "target_update_interval": 500}
BITS |= {"exploration_final_eps": 0.02}
HER = {"buffer": "her", "n_sampled_goal": 5}
MINATAR = {"network": "cnn", "network.convolutions": [[16, 3, 1]], "network.hidden": [128]}
MINATAR |= {"n_envs": 32, "n_steps": 32, "n_epochs": 2, "learning_rate": "lin_0.0005"}
MINATAR |= {"exploration_fraction": 0.1}
RAINBOW = {"double": True, "duelling": True, "n_steps": 3, "buffer": "prioritized"}
RAINBOW |= {"explorer": "noisy"}
FETCH, PIXELS = "gymnasium_robotics:FetchReach-v4", WORKS["ppo-pixels"]
SCORED = {
    "ddpg-pendulum": Task("ddpg", "Pendulum-v1", 20_000, {}, "zoo", -152),
    "ppo-pixels": Task(PIXELS.agent, PIXELS.env, PIXELS.steps, PIXELS.settings),
    "bits-her": Task("dqn", f"{TASKS}:ten_bits", 5000, BITS | HER, success=(0.9, 1)),
    "bits-replay": Task("dqn", f"{TASKS}:ten_bits", 5000, BITS, success=(0, 0.5)),
    "pqn-cartpole": Task(
        "pqn", "CartPole-v1", 500_000, {"learning_rate": "lin_0.00025"}, None, 495
    ),
    "fetch": Task("tqc", FETCH, 20_000, {}, "zoo:tqc/FetchReach-v1", -1.66),
    "pqn-minatar": Task("pqn", f"{TASKS}:minatar_breakout", 300_000, MINATAR, points=5),
    "rainbow-cartpole": Task("qrdqn", "CartPole-v1", 50_000, RAINBOW, "zoo"),
    "qrdqn-acrobot": Task("qrdqn", "Acrobot-v1", 100_000, {}, "zoo", -73),
    "tqc-pendulum": Task("tqc", "Pendulum-v1", 20_000, {}, "zoo", -151),
}
DROQ = {"gradient_steps": 10, "policy_delay": 10, "target_dropout": True}
DROQ |= {"critic.norm": "layer", "critic.dropout": 0.01}
RACES = {"sac": ("sac", {}), "crossq": ("crossq", {}), "droq": ("sac", DROQ)}
PEER = "sb3-crossq"
TIMED = {"tqc-pendulum": 1500, "crossq-pendulum": 1000, "qrdqn-acrobot": 4000}


def train(task: Task, options: argparse.Namespace, **more: Any) -> Any:
    common = {"seeds": options.seeds, "workers": options.workers, "device": options.device}
    own = {"settings": task.settings, "preset": task.preset, "eval_episodes": EPISODES}
    steps = int(task.steps * options.fraction)
    return cavvy.train(task.agent, task.env, steps=steps, quiet=True, **common, **own, **more)


def score(name: str, options: argparse.Namespace) -> None:
    task = SCORED[name]
    every = int(task.steps * options.fraction / task.points) if task.points else 0
    run = train(task, options, eval_every=every)
    each = ", ".join(f"{member.score:.4g}" for member in run.members)
    measure.row(name, f"{run.members[0].steps:,}", "return", run.score, each, task.published or "-")
    if task.published is not None:
        floor = task.published - 0.1 * abs(task.published)
        limits.at_least(f"the IQM of {name}", run.score.iqm, floor)
    if "success_rate" in run.members[0].metrics:
        rates = [member.metrics["success_rate"] for member in run.members]
        rate, (least, most) = results.estimate(rates), task.success or (0, 1)
        measure.row("", "", "success", rate, ", ".join(map(str, rates)), "-")
        limits.require(least <= rate.iqm <= most, f"the success of {name} is {rate}")
    if task.points:
        for step, own in results.metrics(run.name, "eval/return").groupby("step")["value"]:
            measure.row("", f"{step:,}", "return", results.estimate(own.tolist()), "", "-")


def race(name: str, options: argparse.Namespace) -> float:
    """The IQM of the steps taken. A seed that never gets there counts as the whole budget."""
    budget = int(LONGEST_RACE * options.fraction)
    if name == PEER:
        arguments = "crossq-pendulum", budget, options.seeds, EPISODES, EVERY, GOAL
        steps = [own.output for own in measure.seeds_of(sys.executable, "target_peer", *arguments)]
    else:
        agent, settings = RACES[name]
        task = Task(agent, "Pendulum-v1", LONGEST_RACE, settings, "zoo")
        run = train(task, options, eval_every=EVERY, target_return=GOAL)
        steps = [member.steps if member.steps < budget else None for member in run.members]
    taken = results.estimate([own or budget for own in steps])
    each = ", ".join(str(own or "never") for own in steps)
    measure.row(name, f"{budget:,}", f"steps to {GOAL}", taken, each, "-")
    return float(taken.iqm)


def compare_times(fraction: float) -> None:
    """One seed on each core. Cavvy is timed as a whole process, and the peer only as it trains."""
    measure.header("Work", "Steps", "Seeds", "Cavvy, s", "sb3-contrib, s", "Ratio")
    flags = ["--seeds", measure.CORES, "--compile=always", "--eval-every=0", "--eval-episodes=1"]
    for name, steps in TIMED.items():
        work = replace(WORKS[name], steps=int(steps * fraction))
        measure.cavvy("train", replace(work, steps=110), *flags)  # It leaves the compiled update.
        ours = measure.cavvy("train", work, *flags).seconds
        peers = measure.peer(name, work.steps, measure.CORES, 1)
        theirs = statistics.fmean(peer.output["seconds"] for peer in peers)
        times = f"{ours:.1f}", f"{theirs:.1f}", f"{theirs / ours:.2f}"
        measure.row(name, f"{work.steps:,}", measure.CORES, *times)


def main() -> None:
    names = [*SCORED, *RACES, PEER]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=names, help=", ".join(names))
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--fraction", type=float, default=1.0, help="of each budget")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--times", action="store_true")
    options, taken = parser.parse_args(), {}
    if options.times:
        compare_times(options.fraction)
        return
    measure.header("Row", "Steps", "Measure", "IQM", "Each seed", "Published")
    with tempfile.TemporaryDirectory() as os.environ["CAVVY_HOME"]:
        for name in options.rows:
            if name in SCORED:
                score(name, options)
            else:
                taken[name] = race(name, options)
    for name in ("crossq", "droq") if "sac" in taken else ():
        if name in taken:
            limits.below(f"the number of steps that {name} took", taken[name], taken["sac"])
    limits.finish()


if __name__ == "__main__":
    main()
