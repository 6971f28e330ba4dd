"""An experiment file, checked whole, with errors that say where the fault was written."""

import shlex
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from cavvy import InputError
from cavvy.experiments.planning import Experiment, plan_experiment
from cavvy.inputs import Document, folded, read_yaml, user_path


def read_experiment(path: str | Path, overrides: Mapping[str, Any] | None = None) -> Experiment:
    """The experiment in a YAML file. `overrides` maps `STAGE.KEY` to a value."""
    path = user_path(path)
    document = read_yaml(path)
    if not isinstance(document.data, dict):
        raise InputError(f"{path}, line 1: An experiment is a mapping that has 'stages'.")
    try:
        unnamed = {} if "name" in map(folded, document.data) else {"name": path.stem}
        data = unnamed | document.data
        experiment = plan_experiment(data, path.resolve().parent, overrides, document.anchors)
    except InputError as error:
        place = _place(error.key, path, document, overrides or {})
        raise InputError(f"{place}: {error}", error.key) from error
    return replace(experiment, command=None if overrides else run_command(path))


def run_command(path: Path, *flags: str) -> str:
    """From this folder, to which the workspace and the files in `--set` are relative."""
    file = f"./{path}" if str(path).startswith("-") else str(path)
    return f"cd {shlex.quote(str(Path.cwd()))} && {shlex.join(['cavvy', 'run', file, *flags])}"


def _place(key: str | None, path: Path, document: Document, overrides: Mapping[str, Any]) -> str:
    """Where the value of `key`, or the nearest thing that holds it, came from."""
    if key is None:
        return "--set"
    parts = key.split(".")
    if parts[0] == "stages" and len(parts) > 1:
        stage, inner = parts[1], parts[2:]
        for length in range(len(inner), 0, -1):
            field = ".".join(inner[:length])
            for flag in (f"{stage}.{field}", f"{stage}.{field.removeprefix('settings.')}"):
                if folded(flag) in map(folded, overrides):
                    return f"--set {flag}"
            for written in (f"stages.{stage}.{field}", field):
                if line := document.line(written):
                    return f"{path}, line {line}"
        key = f"stages.{stage}"
    if key == "name" and not document.line(key):
        return f"{path} has no 'name', so it is named after the file"
    return f"{path}, line {document.line(key) or 1}"
