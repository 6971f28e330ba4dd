"""What `cavvy compare` costs as contenders grow: four members each, with ten points of a curve.

python -m benchmarks.many_contenders
"""

import os
import subprocess
import sys
import tempfile

import numpy as np

from tests.platform.stored_runs import store_run


def main() -> None:
    random, stored = np.random.default_rng(0), 0
    print("| Contenders | CPU seconds | Lines |\n| --- | --- | --- |")
    for count in (2, 50, 200, 800):
        for place in range(stored, count):
            returns = random.normal(place, 20, (4, 10))
            curves = [dict(zip(range(100, 1001, 100), own, strict=True)) for own in returns]
            settings = {"learning_rate": 10 ** random.uniform(-5, -2)}
            store_run(f"run{place}", "ppo", "A", returns[:, -1], curves=curves, settings=settings)
        stored, before = count, os.times()
        command = [sys.executable, "-m", "cavvy_flows", "compare", "*"]
        lines = subprocess.run(command, capture_output=True, check=True).stdout.count(b"\n")
        seconds = sum(os.times()[2:4]) - sum(before[2:4])
        print(f"| {count} | {seconds:.1f} | {lines:,} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ["CAVVY_HOME"] = home
        main()
