"""Demonstrations: today's folder of Arrow files, the older `.npz`, and the oldest, a pickle."""

import base64
import json
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from cavvy import InputError
from cavvy.contracts import DatasetSource, Episode
from cavvy.inputs import user_path
from cavvy_plugins.connectors import pickles
from cavvy_plugins.connectors.arrow_files import read_arrow
from cavvy_plugins.connectors.damage import reading
from cavvy_plugins.connectors.recordings import (
    TRUNCATED,
    OnDemand,
    leaves_of,
    plain,
    unwrapped,
)

_COLUMNS = ("obs", "acts", "terminal")
# imitation's own wrappers put a copy of the episode, and of its last observation, in an info.
_COPIES = ("rollout", "terminal_observation")


def read_demonstrations(name: str) -> DatasetSource:
    path = user_path(name)
    if not name or not path.exists():
        raise InputError(f"There are no demonstrations at '{name}'.", "dataset")
    with reading(path):
        if path.is_dir() or path.suffix == ".arrow":
            episodes = _from_arrow(path)
        elif path.suffix == ".npz" or zipfile.is_zipfile(path):
            episodes = _from_npz(path)
        else:
            episodes = _from_pickle(path)
    # `terminal` is set at a time limit too, but an info may say which it was.
    marked = len(episodes) > 0 and TRUNCATED in episodes[0].final_info
    return DatasetSource(episodes, marks_truncation=marked)


def _episode(obs: Any, acts: Any, terminal: Any, rews: Any = None, infos: Any = None) -> Episode:
    observations, steps = leaves_of(obs), len(acts)
    counts = {f"rows of '{key}'": (len(rows), steps + 1) for key, rows in observations.items()}
    counts |= {} if rews is None else {"rewards": (len(rews), steps)}
    for what, (found, expected) in counts.items():
        if found != expected:
            raise ValueError(f"it has {steps} actions, so {expected} {what} are due, not {found}")
    given = [unwrapped(info) for info in (() if infos is None else infos)]
    kept = [
        plain({key: value for key, value in info.items() if key not in _COPIES})
        for info in given
        if isinstance(info, Mapping)
    ]
    kept = kept if len(kept) == steps and any(kept) else []
    truncated = not terminal or bool(kept and kept[-1].get(TRUNCATED))
    return Episode(
        observations=observations,
        actions=np.asarray(acts),
        rewards=None if rews is None else np.asarray(rews),
        terminated=not truncated,
        truncated=truncated,
        infos=kept,
    )


def _require_columns(path: Path, found: Sequence[str], wanted: Sequence[str]) -> None:
    if missing := [name for name in wanted if name not in found]:
        raise InputError(
            f"{path} holds no demonstrations from imitation: it lacks {', '.join(missing)}.",
            "dataset",
        )


def _from_npz(path: Path) -> OnDemand:
    arrays = dict(pickles.read_npz(path))
    _require_columns(path, list(arrays), (*_COLUMNS, "indices"))
    obs, acts, terminal = (arrays[name] for name in _COLUMNS)
    stepwise = {name: arrays[name] for name in ("rews", "infos") if name in arrays}
    edges = [0, *map(int, arrays["indices"]), len(acts)]
    count = len(edges) - 1
    if min(np.diff(edges)) < 1:
        raise ValueError(f"its indices do not rise from 1 to below its {len(acts)} actions")
    rows = {"obs": len(acts) + count, "terminal": count} | dict.fromkeys(stepwise, len(acts))
    for name, expected in rows.items():
        if len(arrays[name]) != expected:
            raise ValueError(
                f"{count} episodes with {len(acts)} actions need {expected} rows of '{name}', "
                f"not {len(arrays[name])}"
            )

    def read(index: int) -> Episode:
        start, end = edges[index : index + 2]
        own = {name: array[start:end] for name, array in stepwise.items()}
        seen = obs[start + index : end + index + 1]
        return _episode(seen, acts[start:end], terminal[index], **own)

    return OnDemand(path, count, read)


def _from_pickle(path: Path) -> OnDemand:
    found = pickles.load(path)
    if not isinstance(found, list | tuple):
        raise InputError(f"{path} holds no list of trajectories.", "dataset")

    def read(index: int) -> Episode:
        fields = found[index].state
        obs = fields["obs"]
        obs = obs.state["_d"] if isinstance(obs, pickles.StandIn) else obs
        optional = fields.get("terminal", True), fields.get("rews"), fields.get("infos")
        return _episode(obs, fields["acts"], *optional)

    return OnDemand(path, len(found), read)


def _from_arrow(path: Path) -> OnDemand:
    shards = _shards(path)
    if not shards or not len(table := read_arrow(shards, path)):
        raise InputError(f"{path} holds no episodes.", "dataset")
    _require_columns(path, table.column_names, _COLUMNS)

    def read(index: int) -> Episode:
        row = {name: table[name][index] for name in table.column_names}
        arrays = {
            name: _to_numpy(row[name].values) for name in ("obs", "acts", "rews") if name in row
        }
        texts = row["infos"].as_py() if "infos" in row else None
        infos = [_unjsonpickled(json.loads(text)) for text in texts or ()]
        return _episode(**arrays, terminal=row["terminal"].as_py(), infos=infos)

    return OnDemand(path, len(table), read)


def _shards(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    if not (state := path / "state.json").exists():
        inner = sorted(str(found.parent) for found in path.glob("*/state.json"))
        hint = f" Did you mean {inner[0]}?" if inner else ""
        raise InputError(f"{path} holds no demonstrations: it lacks state.json.{hint}", "dataset")
    with reading(state):
        listed = json.loads(state.read_bytes())["_data_files"]
        return [path / Path(entry["filename"]).name for entry in listed]


def _to_numpy(values: Any) -> Any:
    """Nested lists as one array with a row for each value, and structs as dicts of those."""
    if pa.types.is_struct(values.type):
        return {
            field.name: _to_numpy(part)
            for field, part in zip(values.type, values.flatten(), strict=True)
        }
    if not pa.types.is_nested(values.type):
        return values.to_numpy(zero_copy_only=False, writable=True)
    lengths = values.value_lengths().unique().to_pylist()
    if len(lengths) != 1:
        raise ValueError("its steps differ in shape")
    inner = _to_numpy(values.flatten())
    return inner.reshape(len(values), lengths[0], *inner.shape[1:])


def _unjsonpickled(stored: Any) -> Any:
    """The data in jsonpickle's JSON. Of the objects that it names, only NumPy scalars are read."""
    match stored:
        case {"py/tuple": items} | [*items]:
            return [_unjsonpickled(item) for item in items]
        case {"py/reduce": [_, {"py/tuple": [{"py/reduce": kind}, {"py/b64": data}]}]}:
            code = kind[1]["py/tuple"][0]
            return np.frombuffer(base64.b64decode(data), code)[0] if code[0] in "biuf" else None
        case dict() if any(key.startswith("py/") for key in stored):
            return None
        case dict():
            return {key: _unjsonpickled(item) for key, item in stored.items()}
    return stored
