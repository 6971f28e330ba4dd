"""Does what a page says, block by block, in the working folder."""

import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest

from cavvy.experiments.saved import run_stage, save_experiment
from cavvy.registry import catalog
from cavvy_flows.experiment_result import ExperimentResult
from tests.manual import budgets, commands
from tests.manual.pages import ROOT, blocks

FLOW = "cavvy_flows.orchestration.experiments"
OFFLINE = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]


@pytest.fixture
def program(request):
    """The blocks given as an indirect parameter, with a Prefect server if they need one.

    Ask for it before `run_blocks`: the server outlives the test's folder and captured output.
    """
    if any("prefect_server()" in block.text for block in request.param):
        request.getfixturevalue("prefect_api")
    return request.param


@pytest.fixture
def run_blocks(cavvy, tmp_path, monkeypatch, request):
    """Runs a page's blocks in a folder that holds only what the page takes for granted.

    `examples` gives the text of files by their paths, in place of today's `examples/`.
    """

    def call(program, examples=None):
        text = "".join(block.text for block in program)
        folder = tmp_path / "project"
        shutil.copytree(ROOT / "examples", folder / "examples")
        for path, content in (examples or {}).items():
            _write(folder / path, content)
        monkeypatch.chdir(folder)
        monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
        if "zoo:logs/" in text or "imitation:expert.npz" in text:
            data = request.getfixturevalue("data")
            shutil.copytree(data / "zoo", "logs")
            shutil.copy(data / "imitation/cartpole.npz", "expert.npz")
        budgets.shrink(monkeypatch)
        Reader(cavvy, monkeypatch).run(program)

    return call


@pytest.fixture
def follow(run_blocks):
    """Does what a page of today's manual says."""
    return lambda page: run_blocks(blocks(page))


class Reader:
    def __init__(self, cavvy, monkeypatch):
        self._cavvy, self._monkeypatch = cavvy, monkeypatch
        self._variables = {"__name__": "__main__"}

    def run(self, program):
        for block in program:
            try:
                self._do(block)
            except Exception as error:
                error.add_note(f"In the block at {block.place}:\n{block.text}")
                raise

    def _do(self, block):
        if block.file:
            _write(Path(block.file), block.text)
            if block.language == "toml":
                tomllib.loads(block.text)
        elif block.language == "bash":
            subprocess.run(["bash", "-n"], input=block.text, text=True, check=True)
            for line in commands.lines(block.text):
                (commands.parse if commands.why_only_parsed(line) else self._run)(line)
        elif block.language == "python":
            exec(compile(block.text, block.place, "exec"), self._variables)
        elif block.language == "yaml" and commands.lines(block.text):
            Path("unnamed.yaml").write_text(block.text)
            self._run("cavvy run unnamed.yaml")
        else:
            assert block.language in ("text", "yaml"), "Give it a language, or a file's name."

    def _run(self, line):
        command, _, target = line.partition(" > ")
        program, *words = shlex.split(command)
        if program == "cavvy":
            with pytest.MonkeyPatch.context() as patch:
                patch.setitem(sys.modules, FLOW, SimpleNamespace(run_experiment=_in_this_process))
                outcome = self._cavvy(*words)
            assert outcome.status == 0, f"{line}\n{outcome.err}"
            assert not re.search("Traceback|left out", outcome.err), f"{line}\n{outcome.err}"
            if target:
                Path(target).write_text(outcome.out)
        elif program == "cd":
            self._monkeypatch.chdir(words[0])
        elif program == "pip":
            self._install(words[1])
        else:
            assert program in ("cat", "source"), f"No rule covers: {line}"
            subprocess.run(["bash", "-c", line], check=True, capture_output=True)

    def _install(self, folder):
        site = Path("site").resolve()
        pip = [sys.executable, "-m", "pip", "install", *OFFLINE, "--target", site, folder]
        subprocess.run(pip, check=True, capture_output=True)
        self._monkeypatch.syspath_prepend(site)
        self._monkeypatch.setattr(catalog, "_entry_points", catalog._entry_points.__wrapped__)


def _write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def _in_this_process(experiment, *, redo, **_):
    """In place of the Prefect flow, whose process for a stage takes longer than a shrunk stage."""
    saved = save_experiment(experiment, redo=redo)
    for stage in experiment.stages:
        run_stage(saved, stage.name, quiet=True)
    return ExperimentResult.read(saved)
