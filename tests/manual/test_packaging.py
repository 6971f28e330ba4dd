"""The wheel, installed away from the checkout with only the packages that it declares."""

import ast
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.manual.commands import project
from tests.manual.pages import ROOT

SOURCES = [own for own in ROOT.glob("*/cavvy*") if own.is_dir() and own.parent.name != "examples"]
COME_WITH = {"pydantic_core": "pydantic", "h5py": "minari"}
NEEDS = {
    "check ALE/Pong-v5": "atari",
    "check babyai:GoToLocal": "babyai",
    "check LunarLander-v3": "box2d",
    "check envpool:CartPole-v1": "envpool",
    "check Hopper-v5": "mujoco",
    "check pettingzoo:mpe2.simple_spread_v4": "pettingzoo",
    "compare starter-learn --to curves:curves.pdf": "figures",
    "export run:starter-learn --to onnx:policy.onnx": "onnx",
    "datasets import minari:mine/pole-v0": "minari",
    "collect run:starter-learn/0 --video --workers 1": "render",
    "evaluate run:starter-learn/0 --render --workers 1": "render",
    "train ppo CartPole-v1 --track tensorboard --workers 1": "tensorboard",
    "train ppo CartPole-v1 --track mlflow --workers 1": "mlflow",
    "sync starter-learn --to wandb": "wandb",
    "train ppo CartPole-v1 --preset zoo --workers 1": "zoo",
    "zoo ppo CartPole-v1": "zoo",
    "run experiment.yaml --ray 127.0.0.1:1": "ray",
}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    [built] = folder.iterdir()
    return built


def required(requirements):
    """The installed distributions that these bring in, directly or not."""
    found, waiting = {}, [Requirement(text) for text in requirements]
    while waiting:
        wanted = waiting.pop()
        for extra in ["", *wanted.extras]:
            if (key := (canonicalize_name(wanted.name), extra)) not in found:
                found[key] = metadata.distribution(wanted.name)
                more = map(Requirement, found[key].requires or ())
                waiting += [r for r in more if not r.marker or r.marker.evaluate({"extra": extra})]
    return found.values()


def install(wheel, folder):
    """A new virtual environment. It borrows the dependencies from this one, to need no index."""
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    for distribution in required(project()["dependencies"]):
        files = distribution.read_text("RECORD").splitlines()
        for top in {line.split(",")[0].split("/")[0] for line in files} - {"..", "__pycache__"}:
            if not (site / top).is_symlink():
                (site / top).symlink_to(distribution.locate_file(top))
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", "--no-index"]
    subprocess.run([*pip, "--no-deps", "--no-compile", wheel], check=True, capture_output=True)
    return folder / "bin"


def test_the_wheel_holds_every_file_of_the_packages(wheel):
    files = {
        str(file.relative_to(package.parent))
        for package in SOURCES
        for file in package.rglob("*")
        if file.is_file() and "__pycache__" not in file.parts
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == files
    assert "cavvy_dashboards/.streamlit/config.toml" in files


def test_every_import_is_of_a_declared_package():
    optional = project()["optional-dependencies"]
    listed = [own for extra, each in optional.items() if extra != "dev" for own in each]
    declared = {canonicalize_name(Requirement(r).name) for r in project()["dependencies"] + listed}
    imported = set()
    for file in (own for package in SOURCES for own in package.rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [node.module] if isinstance(node, ast.ImportFrom) else node.names
                imported |= {getattr(own, "name", own).partition(".")[0] for own in names}
    providers = metadata.packages_distributions()
    outside = imported - sys.stdlib_module_names - {package.name for package in SOURCES}
    assert [
        module
        for module in sorted(outside)
        if declared.isdisjoint(map(canonicalize_name, providers[COME_WITH.get(module, module)]))
    ] == []


def test_with_no_extras_it_runs_the_starter_and_draws_the_dashboard(wheel, tmp_path, prefect_api):
    programs, folder = install(wheel, tmp_path / "venv"), tmp_path / "my project"
    # A new installation would spend most of this test on compiling the kernels.
    env = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "CAVVY_HOME")}
    env["CAVVY_KERNELS"] = "0"

    def call(program, *arguments, cwd=folder):
        command = [programs / program, *arguments]
        done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    call("cavvy", "init", folder, cwd=tmp_path)
    small = ["learn.steps=256", "learn.seeds=2", "learn.workers=1", "score.episodes=2"]
    ran = call("cavvy", "run", "experiment.yaml", "--json", *(f"--set={own}" for own in small))
    assert [own["status"] for own in json.loads(ran)["stages"].values()] == ["completed"] * 2

    for script in ("dashboards/harness.py", "manual/installed.py"):
        shutil.copy(ROOT / "tests" / script, folder)
    report = json.loads(call("python", "installed.py", "completion bash", *NEEDS).splitlines()[-1])
    assert Path(report["source"]).is_relative_to(tmp_path)
    assert {"Runs", "Compare", "Feedback", "Plugins"} <= set(report["titles"])
    assert report["errors"].pop("completion bash") == [0, ""]
    assert {
        command: [status, message]
        for command, (status, message) in report["errors"].items()
        if status != 2 or f"cavvy[{NEEDS[command]}]" not in message
    } == {}
