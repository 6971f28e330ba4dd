"""The episodes in a folder's monitor files, merged by time as Stable-Baselines3 merges them."""

import csv
import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cavvy import InputError
from cavvy.inputs import folded, read_text
from cavvy.inputs.tables import find_header, number
from cavvy.inputs.text import LINE_END
from cavvy_plugins.connectors.damage import reading

STEP, RETURN, LENGTH, SECONDS = range(4)
_LARGEST = 2**29
_EVALUATION = re.compile(r"(?<![a-z])(eval(uat[a-z]+|s|env)?|test(ing)?|val(id[a-z]*)?)(?![a-z])")


@dataclass(frozen=True)
class Episodes:
    """Rows of step, return, length and seconds, in order. Only training counts as steps."""

    training: NDArray[Any]
    evaluation: NDArray[Any]
    env: str | None = None
    was_restarted: bool = False


@dataclass(frozen=True, eq=False)
class _Monitor:
    file: Path
    env: str | None
    start: float
    rows: NDArray[Any]
    """With no step yet, and the time of day for seconds."""


def names_evaluation(name: str) -> bool:
    return bool(_EVALUATION.search(name.lower()))


def read_episodes(files: Sequence[Path], evaluated: Sequence[int], notes: list[str]) -> Episodes:
    """`evaluated` has the lengths of the episodes that an `EvalCallback` logged."""
    every = [_read(file, notes) for file in files]
    monitors = [own for own in every if len(own.rows)]
    apart = _of_evaluation(monitors, evaluated)
    training = [own for own in monitors if own not in apart]
    notes += [f"{own.file} logs evaluations, so its steps are not training's." for own in apart]
    envs = {own.env: own.file.name for own in training or every if own.env}
    if len(envs) > 1:
        which = ", ".join(f"{name} of {env}" for env, name in envs.items())
        raise InputError(f"The monitor files in {files[0].parent} are not of one run: {which}.")
    trained, scored, pauses = _merged(training), _merged(apart), _pauses(training)
    trained[:, STEP] = trained[:, LENGTH].cumsum()
    before = trained[:, SECONDS].searchsorted(scored[:, SECONDS], "right")
    scored[:, STEP] = np.append(0, trained[:, STEP])[before]
    for rows in (trained, scored):
        for end, length in reversed(pauses):
            rows[rows[:, SECONDS] >= end, SECONDS] -= length
    return Episodes(trained, scored, next(iter(envs), None), len(pauses) > 1)


def _read(file: Path, notes: list[str]) -> _Monitor:
    with reading(file, "a monitor file"):
        lines = LINE_END.split(read_text(file, _LARGEST))
        first, delimiter = find_header(lines, "rlt") or (0, ",")
        header = _header(lines[: first or 1], delimiter)
        if not np.isfinite(start := float(header["t_start"])):
            raise ValueError("its 't_start' is no time")
        if not first and len(lines) > 2:
            raise ValueError("line 2 should name the columns r, l and t")
        rows, reader = (
            [],
            csv.DictReader(lines[first or 2 :], delimiter=delimiter, skipinitialspace=True),
        )
        reader.fieldnames = list(map(folded, reader.fieldnames or ()))
        for row in reader:
            line = first + reader.line_num
            if not lines[line - 1].strip(f' \t"{delimiter}'):
                continue
            if line == len(lines) and not row["t"]:
                notes.append(f"{file} stops in the middle of a line, which was left out.")
            else:
                rows.append(_row(row, line))
    table = np.array(rows).reshape(-1, 4)
    # A job that appends to the file starts its clock again. A clock that is only set back must
    # not reorder the episodes either.
    times = table[:, SECONDS]
    lost = np.where(np.diff(times) < 0, times[:-1] - times[1:] * (times[1:] > times[:-1] / 2), 0)
    table[:, SECONDS] += start + np.append(0, lost.cumsum())[: len(table)]
    env = header.get("env_id")
    return _Monitor(file, None if env in (None, "None") else str(env), start, table)


def _header(lines: Sequence[str], delimiter: str) -> Any:
    """The JSON above the table. A spreadsheet quotes it, and may cut it up at its commas."""
    for line in map(str.lstrip, lines):
        if line.startswith('"'):
            line = ",".join(next(csv.reader([line], delimiter=delimiter)))
        if found := re.match(r"#\s*(?={)", line):
            return json.JSONDecoder().raw_decode(line, found.end())[0]
    raise ValueError("it does not begin with '#' and a header")


def _row(row: dict[str, str], line: int) -> list[float]:
    try:
        cells = (row[key] for key in "rlt")
        reward, length, seconds = (float(number(own) if "," in own else own) for own in cells)
    except InputError as error:
        raise ValueError(f"on line {line}, {error}") from None
    except (KeyError, TypeError, ValueError):
        raise ValueError(f"line {line} should hold a return, a length and a time") from None
    if not (1 <= length < 2**40 and np.isfinite(seconds)):
        raise ValueError(f"line {line} has an impossible length or time")
    return [0, reward, length, seconds]


def _merged(monitors: Sequence[_Monitor]) -> NDArray[Any]:
    rows = np.concatenate([np.zeros((0, 4)), *(own.rows for own in monitors)])
    return rows[rows[:, SECONDS].argsort(kind="stable")]


def _pauses(monitors: Sequence[_Monitor]) -> list[tuple[float, float]]:
    """The end and the length of each time in which no monitor was at work, from time 0 on."""
    pauses, busy_until = list[tuple[float, float]](), 0.0
    for own in sorted(monitors, key=lambda own: own.start):
        if own.start >= busy_until or not pauses:
            pauses.append((own.start, own.start - busy_until))
        busy_until = max(busy_until, own.rows[-1, SECONDS])
    return pauses


def _of_evaluation(monitors: list[_Monitor], evaluated: Sequence[int]) -> list[_Monitor]:
    """Known by their names, by holding the logged evaluations, or by when they were at work."""
    named = [own for own in monitors if names_evaluation(own.file.name)]
    if 0 < len(named) < len(monitors):
        return named
    logged = Counter(evaluated)
    holding = [own for own in monitors if Counter(own.rows[:, LENGTH].tolist()) <= logged]
    if len(holding) < len(monitors) and 0 < len(_merged(holding)) == len(evaluated):
        return holding
    return [own for own in monitors if _comes_in_bursts(own, monitors)]


def _comes_in_bursts(monitor: _Monitor, monitors: Sequence[_Monitor]) -> bool:
    """Training's environments step together. An evaluation's waits, plays a fixed number of
    episodes while the others stand still, and waits again."""
    others, times = [own for own in monitors if own is not monitor], monitor.rows[:, SECONDS]
    if len(times) < 4 or not others:
        return False
    since = [own.rows[own.rows[:, SECONDS] > monitor.start] for own in others]
    meanwhile = max(rows[rows[:, SECONDS] < times[0], LENGTH].sum() for rows in since)
    if meanwhile <= monitor.rows[0, LENGTH]:
        return False
    _, sizes = np.unique(_merged(others)[:, SECONDS].searchsorted(times), return_counts=True)
    return len(sizes) > 1 and np.gcd.reduce(sizes[:-1]) > 1
