"""An experiment file, checked whole, with errors that say where the fault was written."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cavvy import InputError
from cavvy.jobs import Experiment, plan_experiment
from cavvy_flows.documents import Document, read_document


def read_experiment(path: str | Path, overrides: Mapping[str, Any] | None = None) -> Experiment:
    """The experiment in a YAML file. `overrides` maps `STAGE.KEY` to a value."""
    path = Path(path).expanduser()
    document = read_document(path)
    if not isinstance(document.data, dict):
        raise InputError(f"{path}, line 1: An experiment is a mapping that has 'stages'.")
    try:
        data = {"name": path.stem} | document.data
        return plan_experiment(data, path.resolve().parent, overrides)
    except InputError as error:
        place = _place(error.key, path, document, overrides or {})
        raise InputError(f"{place}: {error}", error.key) from error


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
                if flag in overrides:
                    return f"--set {flag}"
            for written in (f"stages.{stage}.{field}", field):
                if written in document.lines:
                    return f"{path}, line {document.lines[written]}"
        key = f"stages.{stage}"
    return f"{path}, line {document.lines.get(key, 1)}"
