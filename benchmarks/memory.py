"""Do memory and disk follow the data? Each work runs at two sizes, ten times apart.

The observations are Atari's: four frames of 84 by 84 bytes. Growth is the rise of the peak from the
small size to the large, for each byte that the data rose by. Stable-Baselines3 fills and saves the
same buffer. It needs Linux.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from helpers import measure, workspace_contents

FRAME, DEPTH = 84 * 84, 4
ENV = f"{Path(__file__).resolve()}:Static"
DQN = (
    f"--set frame_stack={DEPTH} --set n_envs=8 --set train_freq=50 --set learning_starts=10000000 "
    "--set network=mlp --set network.hidden=[4] --eval-every 0 --eval-episodes 1 --workers 1"
)


class Static(gymnasium.Env):
    """Pictures that are all different."""

    observation_space = gymnasium.spaces.Box(0, 255, (84, 84), np.uint8)
    action_space = gymnasium.spaces.Discrete(4)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.steps = 0
        return self._picture(), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict]:
        self.steps += 1
        return self._picture(), 1.0, self.steps >= 200, False, {}

    def _picture(self) -> Any:
        return np.frombuffer(self.np_random.bytes(FRAME), np.uint8).reshape(84, 84)


class Used(NamedTuple):
    peak: int
    """The kernel's high-water mark of resident memory, in the command's largest process."""
    written: int


def used(command: list[str], home: Path) -> Used:
    variables = os.environ | measure.ONE_THREAD | {"CAVVY_HOME": str(home)}
    process = subprocess.Popen(command, env=variables, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert not status, command
    return Used(usage.ru_maxrss * 1024, usage.ru_oublock * 512)


def cavvy(words: str, home: Path) -> Used:
    return used([sys.executable, "-m", "cavvy_flows", *words.split(), "--quiet"], home)


def on_disk(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def replay(steps: int, home: Path) -> dict[str, tuple[int, Used, int]]:
    run = cavvy(f"train dqn {ENV} --steps {steps} --seeds 1 --name run {DQN}", home)
    found = {"Fill a buffer, with 10 checkpoints": (steps * FRAME, run, on_disk(home))}
    longer = cavvy(f"resume run --steps {steps + 400}", home)
    return found | {"Resume it": (steps * FRAME, longer, on_disk(home))}


def peer(steps: int, home: Path) -> dict[str, tuple[int, Used, int]]:
    run = used([sys.executable, __file__, "--peer", str(steps), str(home / "buffer.pkl")], home)
    return {"SB3: fill it, and save it once": (steps * FRAME, run, on_disk(home))}


def fill_peers_buffer(steps: int, file: str) -> None:
    """With the setting that the Zoo gives for storing each stack once and not twice."""
    from stable_baselines3 import DQN

    model = DQN(
        "MlpPolicy",
        gymnasium.wrappers.FrameStackObservation(Static(), DEPTH),
        buffer_size=steps,
        learning_starts=10**9,
        optimize_memory_usage=True,
        replay_buffer_kwargs={"handle_timeout_termination": False},
        policy_kwargs={"net_arch": [4]},
    )
    model.learn(steps).save_replay_buffer(file)


def cloning(steps: int, home: Path) -> dict[str, tuple[int, Used, int]]:
    stack, episodes = f"--set frame_stack={DEPTH} --workers 1", steps // DEPTH // 200
    cavvy(f"collect random --env {ENV} --episodes {episodes} --name shown {stack}", home)
    before = on_disk(home)
    words = f"imitate bc {ENV} --demos dataset:shown --steps 8192 --seeds 1 --eval-episodes 1"
    run = cavvy(f"{words} --eval-every 0 {stack}", home)
    return {"Clone from a dataset": (episodes * 200 * DEPTH * FRAME, run, on_disk(home) - before)}


def first_metrics(steps: int, home: Path) -> float:
    """Seconds from the command's start until a point is stored."""
    words = ["train", "dqn", "CartPole-v1", "--steps", str(steps), "--seeds", "1", "--quiet"]
    started = time.monotonic()
    variables = os.environ | {"CAVVY_HOME": str(home)}
    command = [sys.executable, "-m", "cavvy_flows", *words]
    with subprocess.Popen(command, env=variables, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not workspace_contents.has_metrics(home):
            time.sleep(0.25)
        seconds = time.monotonic() - started
        process.terminate()
    return seconds


def anew(work: Callable[[int, Path], Any], size: int) -> Any:
    with tempfile.TemporaryDirectory() as home:
        return work(size, Path(home))


def main() -> None:
    works = {"replay": replay, "peer": peer, "cloning": cloning}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="*", default=[*works, "metrics"], help=", ".join(works))
    parser.add_argument("--fraction", type=float, default=1.0, help="of the sizes")
    parser.add_argument("--peer", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.peer:
        fill_peers_buffer(int(options.peer[0]), options.peer[1])
        return
    measure.header("Work", "Data, MB", "Peak, MB", "Growth", "Written, MB", "Kept on disk, MB")
    for work in (works[name] for name in options.works if name in works):
        small, large = (anew(work, int(steps * options.fraction)) for steps in (20_000, 200_000))
        for name in small:
            data, runs, kept = zip(small[name], large[name], strict=True)
            peaks, written = zip(*runs, strict=True)
            cells = [
                " and ".join(f"{n / 1e6:,.0f}" for n in own) for own in (data, peaks, written, kept)
            ]
            growth = (peaks[1] - peaks[0]) / (data[1] - data[0])
            measure.row(name, *cells[:2], f"{growth:.2f}", *cells[2:])
    for steps in (10**8, 10**9) if "metrics" in options.works else ():
        print(f"First metrics of {steps:,} steps: {anew(first_metrics, steps):.1f} s")


if __name__ == "__main__":
    main()
