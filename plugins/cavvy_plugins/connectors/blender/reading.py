"""RLHF-Blender's rows as episodes.

Its first recorder wrote a row after each step: the observation, the action, and what followed.
Later ones write the row before the step, so a reward, a done and an info arrive one row late.
"""

import importlib.util
import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cavvy import InputError
from cavvy.contracts import DatasetSource, Episode
from cavvy.inputs import Archive, require_memory, user_path
from cavvy.video import encode_video
from cavvy_plugins.connectors import pickles
from cavvy_plugins.connectors.damage import reading
from cavvy_plugins.connectors.recordings import (
    TRUNCATED,
    Leaves,
    OnDemand,
    is_mission,
    leaves_of,
    plain,
    text_left_out,
    tokens_of,
    unwrapped,
)

FINAL, STEP = "terminal_observation", "episode step"
_REQUIRED = ("obs", "actions", "rewards", "dones")
_OPTIONAL = ("infos", "probs", "features", "renders")
_RECORDERS_OWN = (FINAL, STEP, "game episode step", "id", "value", "entropy")
Rows = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class _Span:
    """An episode's rows, within one environment's. `lag` is how late its outcomes arrive."""

    rows: Rows
    start: int
    end: int
    lag: int

    def before(self, name: str) -> Any:
        return self.rows[name][self.start : self.end] if name in self.rows else None

    def after(self, name: str) -> Any:
        return self.rows[name][self.start + self.lag : self.end + self.lag]

    def infos(self, lag: int) -> list[Mapping[str, Any]]:
        own = self.rows.get("infos", np.empty(0))[self.start + lag : self.end + lag]
        return [info if isinstance(info := unwrapped(each), Mapping) else {} for each in own]

    @property
    def last_info(self) -> Mapping[str, Any]:
        last = replace(self, start=self.end - 1).infos(self.lag)
        return last[0] if last else {}

    @property
    def final(self) -> Any:
        """The observation after the last step, if the file has it."""
        if self.lag and not self.after("dones")[-1]:
            return unwrapped(self.rows["obs"][self.end])
        return self.last_info.get(FINAL)


def read_episodes(name: str) -> DatasetSource:
    path = user_path(name)
    files = sorted(path.glob("benchmark_*.npz"), key=_numbers) if path.is_dir() else [path]
    if not name or not files or not files[0].exists():
        raise InputError(f"There is no RLHF-Blender file at '{name}'.", "dataset")
    require_memory(sum(Archive(file, "an .npz file").unpacked_size for file in files), path)
    loaded = [_load(file) for file in files]
    notes = []
    with reading(path):
        parts = [rows for rows, _ in loaded if len(rows["dones"])]
        if not parts:
            raise InputError(f"{path} holds no episodes.", "dataset")
        rows = parts[0]
        if len(parts) > 1:
            shared = [name for name in rows if all(name in part for part in parts)]
            rows = {name: np.concatenate([part[name] for part in parts]) for name in shared}
        lag = int(_is_late(rows, is_whole=loaded[0][1]))
        if lag and rows["rewards"][0].any():
            notes.append("The first step is in the file before this one. Name the folder for it.")
        if "renders" in rows and importlib.util.find_spec("av") is None:
            del rows["renders"]
            notes.append("Left out the renders. Video needs: pip install 'cavvy[render]'")
        spans = [span for own in _each_environment(rows) for span in _spans(own, lag)]
        sample = leaves_of(spans[0].before("obs")[:1]) if spans else {}
        texts = [key for key, leaf in sample.items() if leaf.dtype.kind == "U"]
        dropped = [key for key in texts if not is_mission(key, sample[key])]
        notes += map(text_left_out, dropped)
        if unknown := sum(span.final is None for span in spans):
            notes.append(
                f"{unknown} of {len(spans)} episodes lack their final observation, so the one "
                "before it is repeated."
            )
        marked = any(TRUNCATED in span.last_info for span in spans)
    episodes = OnDemand(path, len(spans), lambda index: _episode(spans[index], dropped))
    return DatasetSource(episodes, marks_truncation=marked, notes=notes)


def _numbers(file: Path) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", file.stem)]


def _load(file: Path) -> tuple[Rows, bool]:
    """The arrays that have a row for each step, and whether the file is a whole benchmark."""
    with reading(file):
        stored = pickles.read_npz(file)
        if missing := [name for name in _REQUIRED if name not in stored]:
            message = f"{file} is no RLHF-Blender file: it lacks {', '.join(missing)}."
            raise InputError(message, "dataset")
        arrays = {name: stored[name] for name in (*_REQUIRED, *_OPTIONAL) if name in stored}
        if "feature_extractor_buffer" in stored:
            arrays["features"] = stored["feature_extractor_buffer"]
        count = len(arrays["dones"])
        for name in _REQUIRED:
            if len(arrays[name]) != count:
                raise ValueError(f"it has {count} dones but {len(arrays[name])} rows of '{name}'")
        # What was not recorded is an empty array or a lone zero.
        kept = [name for name in _OPTIONAL if name in arrays and arrays[name].shape[:1] == (count,)]
        kept = [name for name in kept if name != "renders" or arrays[name].ndim > 3]
        return {name: arrays[name] for name in (*_REQUIRED, *kept)}, "additional_metrics" in stored


def _is_late(rows: Rows, is_whole: bool) -> bool:
    """The later recorders wrap each info in an array, and start a benchmark with no reward."""
    first = rows["infos"][0] if "infos" in rows else None
    if not isinstance(first, np.ndarray) or STEP in unwrapped(first.flat[0]):
        return False
    return not (is_whole and (rows["rewards"][0].any() or rows["dones"][0].any()))


def _each_environment(rows: Rows) -> Iterator[Rows]:
    if rows["dones"].ndim == 1:
        yield rows
        return
    count = rows["dones"].shape[1]
    for place in range(count):
        own = {name: a[:, place] for name, a in rows.items() if a.shape[1:2] == (count,)}
        yield rows | own if count == 1 else own


def _spans(rows: Rows, lag: int) -> list[_Span]:
    dones = rows["dones"][lag:]
    ends = sorted({0, *(np.flatnonzero(dones) + 1).tolist(), len(dones)})
    return [_Span(rows, start, end, lag) for start, end in itertools.pairwise(ends)]


def _episode(span: _Span, dropped: list[str]) -> Episode:
    own, later = span.infos(0), span.infos(span.lag)
    infos = [plain({k: v for k, v in info.items() if k not in _RECORDERS_OWN}) for info in later]
    truncated = not span.after("dones")[-1] or bool(span.last_info.get(TRUNCATED))
    actions, features, frames = (span.before(name) for name in ("actions", "features", "renders"))
    if actions.ndim == 1 and actions.dtype.kind == "f":
        actions = actions[:, None]  # The recorder squeezes an action of one number.
    return Episode(
        observations=_observations(span, dropped),
        actions=actions,
        rewards=span.after("rewards").reshape(len(actions)),
        terminated=not truncated,
        truncated=truncated,
        infos=infos if any(infos) else [],
        probabilities=_probabilities(span.before("probs")),
        values=_column(own, "value"),
        entropies=_column(own, "entropy"),
        features=None if features is None else features.reshape(len(features), -1),
        video=None if frames is None else encode_video([*frames, frames[-1]]),
    )


def _observations(span: _Span, dropped: list[str]) -> Leaves:
    final = span.final
    last = {} if final is None else leaves_of([final])
    leaves = {}
    for key, rows in leaves_of(span.before("obs")).items():
        if key in dropped:
            continue
        # The recorder adds an axis to every observation that has two.
        if final is None and rows.shape[-1] == 1 and rows.ndim > 2 and rows.dtype != np.uint8:
            rows = rows[..., 0]
        end = last.get(key, rows[-1:])
        joined = np.concatenate([rows.reshape(len(rows), *end.shape[1:]), end])
        leaves[key] = tokens_of(joined) if joined.dtype.kind == "U" else joined
    return leaves


def _column(infos: list[Mapping[str, Any]], key: str) -> NDArray[Any] | None:
    if not infos or not all(key in info for info in infos):
        return None
    return np.array([np.asarray(info[key], np.float32).item() for info in infos], np.float32)


def _probabilities(stored: NDArray[Any] | None) -> NDArray[Any] | None:
    """An agent that has none stores a zero, and some store their logarithms."""
    if stored is None or stored[0].size < 2:
        return None
    rows = stored.reshape(len(stored), -1).astype(np.float32)
    rows = np.exp(rows) if (rows < 0).any() else rows
    sums = rows.sum(1)
    return rows if np.allclose(sums, max(1, round(sums[0])), atol=0.01) else None
