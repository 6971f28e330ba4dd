"""Do costs hold as things grow? PPO by members and steps, and replay by capacity, on CartPole."""

import argparse
import timeit
from dataclasses import replace

import torch
from helpers import measure
from helpers.works import WORKS

from cavvy.contracts import Progress, Steps
from cavvy.engine.agents.learner import Learner
from cavvy.engine.envs.config import EnvConfig
from cavvy.registry.catalog import Catalog
from cavvy.registry.choices import resolve
from cavvy.stacked import Members


def replay(buffer: str, capacity: int) -> float:
    """Microseconds to draw 64 steps from a full buffer, at best."""
    catalog, width = Catalog(), 1000
    choice = resolve(catalog, "dqn", {"buffer": buffer, "buffer_size": capacity, "n_envs": width})
    learner = Learner([choice], Members([0]), EnvConfig("CartPole-v1").spaces(catalog), Progress())
    no, seen = torch.zeros(1, 1, width, dtype=torch.bool), torch.randn(1, 1, width, 4)
    steps = Steps(
        observation={"observation": seen},
        next_observation={"observation": seen},
        action=no.long().unsqueeze(-1),
        reward=no.float(),
        valid=~no,
        **dict.fromkeys(["first", "terminated", "truncated"], no),
    )
    for _ in range(capacity // width):
        learner.buffer.add(steps)
    return min(timeit.repeat(lambda: learner.buffer.sample(64), number=100, repeat=5)) * 1e4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10_000)
    steps = parser.parse_args().steps
    measure.header(
        "Members", "Steps", "Seconds", "Of which training", "Training a member", "MB", "MB a member"
    )
    for members, budget in [(8, steps), (80, steps), (8, 10 * steps)]:
        work = replace(WORKS["ppo-cartpole"], steps=budget)
        run = measure.cavvy("train", work, "--seeds", members, "--eval-every=0")
        training = run.output["seconds"]
        measure.row(
            members,
            f"{budget:,}",
            f"{run.seconds:.1f}",
            f"{training:.1f}",
            f"{training / members:.2f}",
            f"{run.megabytes:,.0f}",
            f"{run.megabytes / members:.0f}",
        )
    print()
    measure.header("Buffer", "Microseconds at 10,000 steps", "At 1,000,000")
    for buffer in ("replay", "prioritized"):
        measure.row(buffer, *(f"{replay(buffer, size):.0f}" for size in (10_000, 1_000_000)))


if __name__ == "__main__":
    main()
