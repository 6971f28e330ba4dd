"""Do time and memory for each member hold as members and steps grow? PPO on CartPole-v1."""

import argparse
from dataclasses import replace

import measure
from works import WORKS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10_000)
    steps = parser.parse_args().steps
    measure.header(
        "Members", "Steps", "Seconds", "Of which training", "Training a member", "MB", "MB a member"
    )
    for members, budget in [(8, steps), (80, steps), (8, 10 * steps)]:
        work = replace(WORKS["ppo-cartpole"], steps=budget)
        run = measure.cavvy("train", work, "--seeds", members)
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


if __name__ == "__main__":
    main()
