"""A run's own copy of the recorded steps that it learns from, so that a resume needs no other."""

from collections.abc import Iterator, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from torch import Tensor

from cavvy.contracts import Demonstrations, Steps
from cavvy.engine.agents.training_data import TrainingData
from cavvy.errors import damaged
from cavvy.stacked import State
from cavvy.stacked.rows import nest, section
from cavvy.stacked.spools import Spool
from cavvy.store.artifacts import Artifact, explained
from cavvy.store.pieces import StateFile
from cavvy.store.runs import RunWriter
from cavvy.store.workspace import Workspace

_KEY = "data"


def keep_data(data: TrainingData, writer: RunWriter) -> None:
    """Unless the run has its copy already."""
    if _KEY not in writer.run.layout:
        state = as_state(data.recorded.steps) | {"used": data.used[None]}
        state |= {"held_out": data.held_out[None]} if len(data.held_out) else {}
        digest = copy_in(writer.folder, _KEY).write(state).digest
        writer.write(layout=writer.run.layout | {_KEY: digest})


def kept_data(writer: RunWriter, is_offline: bool) -> TrainingData | None:
    """None if the run was stopped before it had made a copy."""
    if _KEY not in writer.run.layout:
        return None
    state = read_copy(writer.folder, _KEY, writer.run.layout[_KEY])
    used = state["used"][0]
    held_out = state["held_out"][0] if "held_out" in state else used[:0].clone()
    return TrainingData(Demonstrations(as_steps(state), True), used, held_out, is_offline)


def copy_in(folder: Artifact, name: str) -> StateFile:
    return StateFile(folder / f"{name}.safetensors", folder / name)


def read_copy(folder: Artifact, name: str, digest: str) -> State:
    """Large tensors are mapped from temporary files."""
    if (copy := copy_in(folder, name)).file.digest() != digest:
        raise damaged(name, copy.file)
    with explained(scratch()):
        return copy.read(_spooled)


def as_state(steps: Steps) -> State:
    state: State = {}
    for name, value in vars(steps).items():
        if isinstance(value, dict):
            state |= nest(f"{name}.", value)
        elif isinstance(value, Tensor):
            state[name] = value
    return state


def as_steps(state: State) -> Steps:
    given: dict[str, Any] = {"next_observation": {}}
    given |= {f.name: state[f.name] for f in fields(Steps) if f.name in state}
    given |= {f.name: own for f in fields(Steps) if (own := section(f"{f.name}.", state))}
    return Steps(**given)


def scratch() -> Path | None:
    """Where large recordings lie while they are used. The system's folder may be in memory."""
    home = Workspace.current().home
    return home if home.is_dir() else None


def _spooled(pieces: Iterator[Tensor], shape: Sequence[int]) -> Tensor:
    spool = Spool(scratch())
    for piece in pieces:
        spool.append(piece)
    return spool.joined()
