"""Kill six jobs at 300 seeded moments, and let eight jobs and a dashboard share a workspace.

    python benchmarks/faults.py [--fraction 0.1] [--seed 0] [--only tune sharing]

Each job is a command that is killed and resumed again and again until it finishes, and is then
compared with an undisturbed run. A moment is a time during start-up, a numbered write of a chosen
kind, or a time after such a write. The command is frozen there, to see from its locks and files
what it was doing. Then its process, and no other, gets SIGKILL, or in a third of the cases SIGHUP,
SIGUSR1 or SIGUSR2. Those go as often to all its processes, as a scheduler's do, and must leave a
checkpoint of the last step. It needs Linux and Chromium.
"""

import argparse
import contextlib
import ctypes
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import psutil
from helpers import limits, measure, workspace_contents

sys.path.append(str(Path(__file__).parents[1]))
from tests.dashboards import browser

KILLS, WITH_WORKERS, WARNED, KILLS_OF_A_RUN = 300, 0.25, 1 / 3, 7
PPO = "--set n_steps=32 --set batch_size=32 --set n_epochs=1 --eval-episodes 1"
CATCH = f"{Path(__file__).parent / 'helpers/catch.py'}:Catch"
DQN = (
    "--set frame_stack=4 --set buffer_size=4000 --set buffer=prioritized --set n_envs=8 "
    "--set train_freq=25 --set network=mlp --set network.hidden=[4] --eval-episodes 1"
)
SEARCH = "--search learning_rate=log:1e-4:1e-1 --search gamma=discount:0.9:0.999"
TRIALS = "--trials 12 --batch 3 --seeds 1 --confirm 2 --confirm-seeds 1 --checkpoint-every 192"
JOBS = {
    "train": f"train ppo CartPole-v1 --steps 1600 --seeds 3 {PPO} --set learning_rate=lin_0.01",
    "replay": f"train dqn {CATCH} --steps 6000 --seeds 2 {DQN}",
    "pbt": f"pbt ppo CartPole-v1 --steps 960 --population 4 --interval 128 {PPO} {SEARCH}",
    "tune": f"tune ppo CartPole-v1 --steps 320 {TRIALS} {PPO} {SEARCH}",
    "imitate": f"imitate apprenticeship CartPole-v1 --expert {{policy}} --seeds 2 {PPO} "
    "--set iterations=4 --set iteration_steps=256 --set episodes=4 --set epsilon=0",
    "collect": "collect {policy} --env CartPole-v1 --episodes 600 --stochastic --metric avg_value",
}
PLACES = ("start-up", "computing", "checkpoint", "piece", "snapshot", "part", "file", "transaction")
WARNINGS = (signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
SIGNALS = (signal.SIGKILL, *WARNINGS)
PARTS = [*JOBS, "sharing"]
_SET_CHILD_SUBREAPER = 36


@dataclass
class Tally:
    places: Counter = field(default_factory=Counter)
    signals: Counter = field(default_factory=Counter)
    runs: int = 0
    problems: list[str] = field(default_factory=list)


def start(words: list[str], home: Path, **variables: str) -> psutil.Popen:
    command = [sys.executable, "-m", "cavvy_flows", *words]
    variables |= measure.ONE_THREAD | {"CAVVY_HOME": str(home)}
    with home.with_suffix(".log").open("a") as log:
        return psutil.Popen(command, env=os.environ | variables, stdout=log, stderr=log)


def start_wired(words: list[str], home: Path, trip: str = ":0:0") -> tuple[psutil.Popen, Path]:
    """With the folder in which it counts its writes."""
    wires = Path(tempfile.mkdtemp(dir=home.parent))
    path = [str(Path(__file__).parent / "helpers/tripwire"), os.environ.get("PYTHONPATH", "")]
    variables = {"PYTHONPATH": os.pathsep.join(filter(None, path)), "TRIPWIRE": str(wires)}
    return start(words, home, TRIP=trip, **variables), wires


def living(processes: list[psutil.Process], status: str | None = None) -> list[psutil.Process]:
    found = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            now = process.status()
            found += [process] if now != psutil.STATUS_ZOMBIE and status in (None, now) else []
    return found


def signal_all(processes: list[psutil.Process], number: int) -> None:
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def left_over() -> int:
    """Orphans come to this process, so whatever a command left is among its descendants."""
    deadline = time.monotonic() + 15
    while (left := living(psutil.Process().children(True))) and time.monotonic() < deadline:
        time.sleep(0.05)
    signal_all(left, signal.SIGKILL)
    return len(left)


def sitting(
    words: list[str], home: Path, trip: str, cpu_seconds: float, number: int, to_all: bool
) -> tuple[str | None, int]:
    """Run until a trip or so much work. Say where the signal landed, if it did, and the status."""
    older, (process, wires) = set(home.rglob("*.partial")), start_wired(words, home, trip)
    while process.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            family = [process, *process.children(recursive=True)]
            spent = max(sum(own.cpu_times()[:2]) for own in family)
            if living(family, psutil.STATUS_STOPPED) or spent > cpu_seconds:
                signal_all(family, signal.SIGSTOP)
                while len(living(family, psutil.STATUS_STOPPED)) < len(living(family)):
                    time.sleep(0.01)
                idle = "computing" if any(wires.iterdir()) else "start-up"
                place = workspace_contents.being_written(home, older) or idle
                signal_all(family if to_all else [process], number)
                if number == signal.SIGKILL:
                    process.wait()
                while process.poll() is None:  # A trip that was still to come freezes it again.
                    signal_all(family, signal.SIGCONT)
                    time.sleep(0.05)
                signal_all(family, signal.SIGCONT)
                return place, process.wait()
        time.sleep(0.2)
    return None, process.wait()


def judge_warning(home: Path, number: int, place: str, status: int, said: str) -> list[str]:
    """A run that is nearly over may still complete. Python itself dies while it starts."""
    name, problems = signal.Signals(number).name, []
    if status not in (0, 128 + number) and (status, place) != (-number, "start-up"):
        problems.append(f"{name} gave the status {status}: {said[-400:]}")
    if "Traceback" in said or "failed" in workspace_contents.statuses(home):
        problems.append(f"{name} made it fail: {said[-400:]}")
    has_worked = "%" in said  # Until it shows progress, the steps may be those of a killed sitting.
    if has_worked and status and (lost := workspace_contents.steps_since_checkpoint(home)):
        problems.append(f"{name} left no checkpoint of the last {lost} steps")
    return problems


def torment(job: str, workers: int, kills: int, folder: Path, luck: random.Random) -> Tally:
    tally, home = Tally(), folder / f"{job}-{workers}-undisturbed"
    policy = str(folder / "policy.cavvy")
    words = [word.format(policy=policy) for word in JOBS[job].split()]
    words += ["--name", "run", "--workers", str(workers)]
    process, wires = start_wired(words, home)
    assert process.wait() == 0, home.with_suffix(".log").read_text()
    writes, expected = (
        {f.name: f.stat().st_size for f in wires.iterdir()},
        workspace_contents.results(home),
    )
    writes.pop("file", None)
    while tally.places.total() < kills:
        tally.runs += 1
        home, kept = folder / f"{job}-{workers}-{tally.runs}", set()
        log, problems, place, status = home.with_suffix(".log"), [], "start-up", 1
        while place and status:
            kind = luck.choice(sorted(writes))
            number = luck.randint(1, -(-2 * writes[kind] // KILLS_OF_A_RUN))
            trip, cpu_seconds, draw = f"{kind}:{number}:0", float("inf"), luck.random()
            if tally.places.total() == kills:
                trip = ":0:0"
            elif draw < 0.1:
                trip, cpu_seconds = ":0:0", luck.uniform(0, 1.5)
            elif draw < 0.4:
                trip = f"{kind}:{number}:{luck.uniform(0.001, 0.05)}"
            again = ["resume", "run"] if workspace_contents.statuses(home) else words
            sent = luck.choice(WARNINGS) if luck.random() < WARNED else signal.SIGKILL
            to_all = sent in WARNINGS and luck.random() < 0.5
            earlier = log.stat().st_size if log.exists() else 0
            place, status = sitting(again, home, trip, cpu_seconds, sent, to_all)
            if place:
                tally.places[place] += 1
                tally.signals[sent] += 1
            if place and sent in WARNINGS:
                said = log.read_bytes()[earlier:].decode()
                problems += judge_warning(home, sent, place, status, said)
            if count := left_over():
                problems.append(f"{count} processes were left after {trip}")
            if lost := kept - (kept := workspace_contents.committed(home)):
                problems.append(
                    f"{len(lost)} committed rows were lost by {trip}: {min(lost, key=repr)}"
                )
        if status:
            problems.append(f"exited with {status}: {log.read_text()[-400:]}")
        else:
            found = workspace_contents.results(home)
            problems += [f"its {name} differ" for name in expected if found[name] != expected[name]]
        tally.problems += [f"{home.name}: {problem}" for problem in problems]
    return tally


def kill_all(folder: Path, jobs: list[str], kills: int, seed: int) -> list[str]:
    home, problems = folder / "teacher", []
    for words in (
        [*JOBS["train"].split(), "--name", "teacher", "--workers", "1"],
        ["export", "run:teacher", "--to", f"cavvy:{folder}/policy.cavvy"],
    ):
        assert start(words, home).wait() == 0, home.with_suffix(".log").read_text()
    measure.header("Job", "Workers", "Runs", "Kills", *PLACES, "Problems")
    everywhere, signals = Counter(), Counter()
    for place, job in enumerate(JOBS):
        own = len(range(place, kills, len(JOBS)))
        shared = int(own * WITH_WORKERS)
        for workers, count in ((1, own - shared), (2, shared)):
            if count and job in jobs:
                luck = random.Random(f"{seed} {job} {workers}")
                tally = torment(job, workers, count, folder, luck)
                cells = [tally.places[name] for name in PLACES]
                measure.row(job, workers, tally.runs, count, *cells, len(tally.problems))
                everywhere += tally.places
                signals += tally.signals
                problems += tally.problems
    cells = [everywhere[name] for name in PLACES]
    measure.row("All", "", "", everywhere.total(), *cells, len(problems))
    print(", ".join(f"{own.name}: {signals[own]}" for own in SIGNALS))
    return problems


def share(folder: Path) -> list[str]:
    """The jobs start together where there is no workspace, while a browser turns the pages."""
    home, names = folder / "shared", [*JOBS, "tune", "collect"]
    pages, problems, visits = ("", "run", "population", "tuning", "imitation", "episodes"), [], 0
    with browser.served(home) as url, browser.launched() as chromium:
        tab = browser.visit(chromium.pages[0], url)
        assert not home.exists()
        commands = [[*JOBS[job].format(policy="random").split(), "--workers", "1"] for job in names]
        processes = [start(words, home) for words in commands]
        while any(process.poll() is None for process in processes) or visits < len(pages):
            browser.visit(tab, f"{url}/{pages[visits % len(pages)]}")
            alerts = tab.locator('[data-testid="stAlertContentError"], [data-testid="stException"]')
            problems += [f"the dashboard showed: {text}" for text in alerts.all_inner_texts()]
            visits += 1
    log = home.with_suffix(".log").read_text()
    problems += [line for line in log.splitlines() if line.startswith(("Error", "Warning"))]
    problems += [f"a job exited with {own.returncode}" for own in processes if own.returncode]
    completed = workspace_contents.statuses(home).count("completed")
    problems += [f"only {completed} runs completed"] * (completed != len(names))
    print(f"{completed} jobs completed beside {visits} page loads, with {len(problems)} problems.")
    return problems


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--fraction", type=float, default=1.0, help="of the kills")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--keep", type=Path, help="a new folder to leave the workspaces in")
    arguments, problems = parser.parse_args(), []
    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.keep or Path(scratch)).resolve()
        folder.mkdir(exist_ok=not arguments.keep)
        try:
            if jobs := [name for name in arguments.only if name in JOBS]:
                kills = round(KILLS * arguments.fraction)
                problems += kill_all(folder, jobs, kills, arguments.seed)
            if "sharing" in arguments.only:
                problems += share(folder)
        finally:
            signal_all(psutil.Process().children(recursive=True), signal.SIGKILL)
    limits.finish(*problems)


if __name__ == "__main__":
    main()
