"""What does `precision=bfloat16` gain in time, and lose in return? Run nothing else meanwhile."""

import argparse
from dataclasses import replace

from helpers import measure
from helpers.works import WORKS

ROWS = {"sac-wide": 300, "sac-pendulum": 6_000, "dqn-cartpole": 50_000, "ppo-pixels": 30_000}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="*", default=list(ROWS), help=", ".join(ROWS))
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--fraction", type=float, default=1.0, help="of each budget")
    options = parser.parse_args()
    measure.header("Work", "Precision", "Seconds", "IQM", "Each seed")
    for name in options.works:
        work = replace(WORKS[name], steps=int(ROWS[name] * options.fraction))
        how = "never" if name == "ppo-pixels" else "always"
        for precision in ("float32", "bfloat16"):
            flags = [f"--set=precision={precision}", f"--compile={how}", "--eval-every=0"]
            if how == "always":  # So that the timed run finds its code on disk.
                steps = work.settings.get("learning_starts", 100) + 1
                measure.cavvy("train", replace(work, steps=steps), *flags, "--seeds=1")
            ran = measure.cavvy("train", work, *flags, "--seeds", options.seeds)
            each = ", ".join(f"{own['return']:.4g}" for own in ran.output["members"])
            iqm = ran.output["return"]["iqm"]
            measure.row(name, precision, f"{ran.seconds:.1f}", f"{iqm:.4g}", each)


if __name__ == "__main__":
    main()
