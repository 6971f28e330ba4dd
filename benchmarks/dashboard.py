"""How soon each page is ready in Chromium, with 1,000 runs and 10 million points, and a writer.

    python benchmarks/dashboard.py FOLDER [--scale 0.1] [--visits 5] [--brief]

The workspace is made in FOLDER once. A few of its runs are real, and the rest are copies of one
with other settings, scores and curves. One of those has a million points of one metric.

A visit ends when every chart and table of the page has been painted. Each page is timed in two
ways: switching to it in an open tab, and loading its address afresh, which starts Streamlit's
scripts again. The server is warmed first. Where a page takes runs, each visit takes new ones, and
the first timed visit to the longest run finds none of it in memory.
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import time
import uuid
from collections import defaultdict
from pathlib import Path

import numpy as np
import psutil
import sqlalchemy as sa

import cavvy
from cavvy import results
from cavvy.experiments.planning import plan_experiment
from cavvy.experiments.saved import run_stage, save_experiment
from cavvy.store import runs
from cavvy.store.models import Metric, Run, RunMember
from cavvy.store.workspace import Workspace
from cavvy_dashboards.pages import BUILT_IN

sys.path.append(str(Path(__file__).parents[1]))
from tests.dashboards import browser
from tests.flows.waiting import until

RUNS, POINTS, LONGEST = 1_000, 10_000_000, 1_000_000
SWITCH = "(to) => { history.pushState({}, '', to); dispatchEvent(new PopStateEvent('popstate')) }"
QUIET = {"workers": 1, "quiet": True}
SMALL = {"n_steps": 32, "n_envs": 4, "batch_size": 128, "n_epochs": 2}


def make_real_runs() -> None:
    options = {"settings": SMALL, "eval_episodes": 1, **QUIET}
    search = {"learning_rate": "log:1e-4:1e-2", "gamma": "discount:0.9:0.999"}
    search["clip_range"] = "uniform:0.1:0.4"
    cavvy.train("ppo", "CartPole-v1", name="original", steps=8192, **options)
    cavvy.collect(
        "run:original/0", name="films", episodes=1, video=True, each_checkpoint=True, **QUIET
    )
    cavvy.imitate("apprenticeship", "CartPole-v1", demos="films", steps=7680, **options)
    options["search"] = search
    cavvy.pbt("ppo", "CartPole-v1", steps=2560, interval=128, population=16, **options)
    cavvy.tune("ppo", "CartPole-v1", steps=640, trials=64, seeds=1, batch=16, **options)
    stages = {
        "learn": {"job": "train", "agent": "a2c", "steps": 100},
        "score": {"job": "evaluate", "policy": "stage:learn"},
        "versus": {"job": "compare", "runs": ["stage:learn"]},
    }
    data = {"name": "study", "env": "CartPole-v1", "workers": 1, "stages": stages}
    experiment = save_experiment(plan_experiment(data, Path.cwd()))
    for name in stages:
        run_stage(experiment, name, quiet=True)


def copy_run(original: Run, name: str, seed: int, metrics: list[str], points: int) -> None:
    """Store a run like `original` that has at least this many points."""
    generator = np.random.default_rng(seed)
    length = -(-points // (len(metrics) * len(original.members)))
    steps, level = 128 * np.arange(1, length + 1), generator.uniform(100, 500)
    changed = {"learning_rate": float(f"{10 ** generator.uniform(-5, -2):.2g}")}

    def fields(row: Run | RunMember, *without: str) -> dict:
        return {c.key: getattr(row, c.key) for c in row.__table__.columns if c.key not in without}

    run = Run(**fields(original, "number", "created_at") | {"id": uuid.uuid4().hex, "name": name})
    run.spec = original.spec | {"tags": [f"group-{seed % 50}"], "steps": int(steps[-1])}
    for member in original.members:
        own = RunMember(**fields(member, "run") | {"steps": int(steps[-1])})
        own.settings = member.settings | changed
        own.score = member.score | {"returns": generator.normal(level, 60, 10).tolist()}
        run.members.append(own)
    with Workspace.current().writing() as session:
        session.add(run)
        session.flush()
        rows = []
        for metric in metrics:
            for member in run.members:
                values = level * np.tanh(3 * steps / steps[-1]) + generator.normal(0, 20, length)
                columns = zip(steps.tolist(), values.tolist(), (steps / 1e4).tolist(), strict=True)
                rows += [(run.number, metric, member.index, *point) for point in columns]
        insert = (
            "INSERT INTO metrics (run, name, member, step, value, seconds) VALUES (?,?,?,?,?,?)"
        )
        session.connection().exec_driver_sql(insert, rows)


def make_workspace(scale: float) -> None:
    make_real_runs()
    original, metrics = runs.find(Workspace.current(), "original"), results.metric_names("original")
    copy_run(original, "longest", 0, ["rollout/return"], int(LONGEST * scale))
    count = int(RUNS * scale) - len(results.overview())
    for index in range(1, count + 1):
        copy_run(
            original, f"copy-{index}", index, metrics, int((POINTS - LONGEST) * scale / count) + 1
        )


def addresses(visit: int, writer: str, is_brief: bool) -> dict[str, str]:
    """No two in a row are of one page, so that a change of heading shows a switch."""
    copies = [f"copy-{4 * visit + offset}" for offset in range(1, 5)]
    compared = "&".join(f"runs={name}" for name in copies[1:])
    return {
        "Runs": "",
        "Run": f"run?run={copies[0]}",
        "Compare": f"compare?{compared}",
        "Run, longest": "run?run=longest",
        "Compare, longest": f"compare?runs=longest&{compared}&metric=rollout/return",
        "Run, writing": f"run?run={writer}",
        **{name.title(): name for name in BUILT_IN[3:] if not is_brief},
    }


@contextlib.contextmanager
def writing():
    """A real run that trains on one core until the block ends, and is then removed."""
    name = f"writer-{uuid.uuid4().hex[:6]}"
    command = ["train", "ppo", "CartPole-v1", "--episodes", "1e9", "--workers", "1", "--quiet"]
    command += ["--name", name, "--set", "n_steps=256"]
    with subprocess.Popen([sys.executable, "-m", "cavvy_flows", *command]) as process:
        try:
            until(lambda: len(results.overview(name)) and results.metric_names(name))
            yield name, psutil.Process(process.pid)
            assert process.poll() is None, "the writer stopped early"
        finally:
            process.terminate()  # The command ends only once the process that trains has.
            process.wait()
            with runs.RunWriter.reopen(Workspace.current(), name) as writer:
                writer.discard()


def timed(tab, address: str, title: str, way: str, writer: psutil.Process) -> list[float]:
    """The seconds that a visit takes, and the CPU seconds of the server and browser in it."""
    others = {*psutil.Process().children(recursive=True)} - {writer, *writer.children(True)}

    def cpu_seconds() -> float:
        return sum(sum(own.cpu_times()[:2]) for own in others if own.is_running())

    before, started = cpu_seconds(), time.perf_counter()
    if way == "load":
        tab.goto(address)
    else:
        tab.evaluate(SWITCH, address)
    browser.arrived(tab, title)
    taken = [time.perf_counter() - started, cpu_seconds() - before]
    assert not tab.get_by_test_id("stAlertContentError").count(), f"{address} failed"
    shows_results = tab.locator(".stVegaLiteChart, .stDataFrame").count()
    assert shows_results or title in ("Demonstrate", "Feedback"), f"{address} is empty"
    return taken


def measure(folder: Path, visits: int, is_brief: bool) -> None:
    times = defaultdict(lambda: defaultdict(list))
    with writing() as (name, writer), browser.served(folder) as url, browser.launched() as chromium:
        tab = chromium.pages[0]
        for visit, way in enumerate(["load"] + ["switch", "load"] * visits):
            for page, path in addresses(visit, name, is_brief).items():
                if visit or "longest" not in page:
                    taken = timed(tab, f"{url}/{path}", page.partition(",")[0], way, writer)
                    times[way][page] += [taken] if visit else []
    print("Seconds: the median, the slowest, and the median CPU time of server and browser.")
    print("| Page | Switch | Slowest | CPU | Load | Slowest | CPU |\n" + "|---" * 7 + "|")
    for page in times["switch"]:
        cells = []
        for way in ("switch", "load"):
            wall, cpu = zip(*times[way][page], strict=True)
            cells += [statistics.median(wall), max(wall), statistics.median(cpu)]
        print(f"| {page} | {' | '.join(f'{cell:.2f}' for cell in cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--visits", type=int, default=5)
    parser.add_argument("--brief", action="store_true", help="only Runs, Run and Compare")
    arguments = parser.parse_args()
    folder = arguments.folder.resolve()
    os.environ["CAVVY_HOME"] = str(folder)
    if not Workspace.current().exists:
        make_workspace(arguments.scale)
    with Workspace.current().reading() as session:
        points = session.scalar(sa.select(sa.func.count()).select_from(Metric))
    print(f"{len(results.overview()):,} runs, {points:,} points")
    measure(folder, arguments.visits, arguments.brief)


if __name__ == "__main__":
    main()
