"""`zoo:PATH` as a run: the monitor files, evaluations and models of one seed or of several."""

import csv
import glob
import json
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cavvy import InputError
from cavvy.contracts import Imports, MemberSource, PolicySource, RunSource, read_text, user_path
from cavvy_plugins.connectors.damage import reading
from cavvy_plugins.connectors.pickles import read_npz
from cavvy_plugins.connectors.zoo.folders import BEST, Folder, natural, trained_folders
from cavvy_plugins.connectors.zoo.models import describe
from cavvy_plugins.connectors.zoo.origins import is_available, read_origin
from cavvy_plugins.connectors.zoo.saved import read_model
from cavvy_plugins.connectors.zoo.wrappers import ATARI

MOST_POINTS = 1000
MOST_CHECKPOINTS = 8
_LARGEST_MONITOR = 2**29
Point = tuple[str, int, float, float]


@dataclass(frozen=True)
class _Seed:
    member: MemberSource
    agent: str
    env: str
    seconds: float
    version: str | None
    notes: list[str]


def read_run(name: str, imports: Imports) -> RunSource:
    """`name` is a trained folder, a folder with several below it, or a pattern with `*`."""
    path = user_path(name)
    named = [path] if path.exists() else sorted(map(Path, glob.glob(str(path))), key=natural)  # noqa: PTH207
    found = [own.absolute() for place in named if name for own in trained_folders(place)]
    if not found:
        raise InputError(
            f"'{name}' is not a trained folder, and holds none. Such a folder has monitor files, "
            "evaluations.npz or a model's zip."
        )
    return read_folders(found, imports)


def read_folders(paths: list[Path], imports: Imports) -> RunSource:
    """Seeds of one algorithm, with the same settings, in one environment."""
    first = Folder.read(paths[0])
    seeds: list[_Seed] = []
    for path in paths:
        folder = Folder.read(path)
        ours, theirs = _identity(first), _identity(folder)
        if differing := sorted(
            k for k in ours.keys() | theirs.keys() if ours.get(k) != theirs.get(k)
        ):
            raise InputError(
                f"{first.path} and {path} differ in {', '.join(differing)}, so they are not seeds "
                "of one run. Import them apart, or choose some with a pattern such as 'Env_[1-4]'."
            )
        seeds.append(_read_seed(folder, len(seeds), imports))
    notes = [note for seed in seeds for note in seed.notes]
    if len({seed.member.seed for seed in seeds}) < len(seeds):
        notes.append("Some folders have the same seed, so their scores may not be independent.")
    versions = ", ".join(sorted({seed.version for seed in seeds if seed.version}))
    return RunSource(
        f"zoo-{seeds[0].agent}",
        seeds[0].env,
        [seed.member for seed in seeds],
        sum(seed.seconds for seed in seeds),
        {"stable_baselines3": versions} if versions else {},
        list(dict.fromkeys(notes)),
    )


def _identity(folder: Folder) -> dict[str, Any]:
    given = {str(key): value for key, value in folder.config.items() if key != "n_timesteps"}
    return {key: folder.args.get(key) for key in ("algo", "env", "env_kwargs")} | given


def _read_seed(folder: Folder, index: int, imports: Imports) -> _Seed:
    origin, notes = read_origin(folder, imports)
    logged_env, episodes = _episodes(folder, notes)
    if origin is None and logged_env:
        folder = replace(folder, args={"env": logged_env} | folder.args)
        origin, more = read_origin(folder, imports)
        notes += more
    if origin is None:
        raise InputError(f"Nothing in {folder.path} names its environment: args.yml is missing.")
    models = [read_model(file) for file in _model_files(folder, notes)]
    policies: dict[int, PolicySource] = {}
    if is_available(origin.env):
        policies = {saved.steps: describe(saved, folder, imports) for saved in models}
    elif models:
        notes.append(f"{origin.env} is not installed, so the models were left out.")
    ordered = [policies[step] for step in sorted(policies)]
    notes += ordered[-1].notes if ordered else []
    trained = max((saved.steps for saved in models), default=0)
    frames = _frames_in_a_step(origin.wrappers)
    episodes[:, [0, 2]] /= frames
    if folder.final and episodes[:, 0].max(initial=0) > trained > 0:
        episodes[:, 0] *= trained / episodes[:, 0].max()  # Some other wrapper repeated actions.
    evaluations, returns = _evaluations(folder, episodes, frames)
    points = _rollouts(episodes) + evaluations
    if not points and not ordered:
        raise InputError(
            f"{folder.path} has no finished episode, no evaluation and no usable model."
        )
    seed = folder.args.get("seed", models[-1].seed if models else None)
    member = MemberSource(
        seed if type(seed) is int and 0 <= seed < 2**62 else index,
        max([trained, *(point[1] for point in points)]),
        points,
        ordered,
        returns,
        len(episodes),
    )
    algorithm = str(folder.args.get("algo") or (models[-1].algorithm if models else "sb3"))
    if not algorithm.isidentifier():
        raise InputError(f"{folder.details / 'args.yml'} is damaged: its 'algo' is not a name.")
    seconds, version = float(episodes[:, 3].max(initial=0)), models[-1].version if models else None
    return _Seed(member, algorithm, origin.env, seconds, version, notes)


def _model_files(folder: Folder, notes: list[str]) -> list[Path]:
    """Of two with the same number of steps, the later in this list is the one to keep."""
    files = list(folder.checkpoints.values())
    if len(files) > MOST_CHECKPOINTS:
        notes.append(f"Kept {MOST_CHECKPOINTS} evenly spaced checkpoints of {len(files)}.")
        files = [files[round(at)] for at in np.linspace(0, len(files) - 1, MOST_CHECKPOINTS)]
    files += [file for file in (folder.path / BEST, folder.final) if file and file.is_file()]
    if files and folder.final is None:
        notes.append(f"{folder.path} has no final model, so its latest is the one that is scored.")
    return files


def _episodes(folder: Folder, notes: list[str]) -> tuple[str | None, NDArray[Any]]:
    """The id in the monitor files, and rows of step, return, length and seconds, in order."""
    env, tables, starts, files = None, [], [], folder.monitors
    for file in files:
        with reading(file, "a monitor file"):
            *lines, rest = re.split(r"\r\n?|\n", read_text(file, _LARGEST_MONITOR))
            if not lines or not lines[0].startswith("#"):
                raise ValueError("it does not begin with '#' and a header")
            header = json.loads(lines[0][1:])
            rows = csv.DictReader(lines[1:])
            table = np.array([_row(row, line) for line, row in enumerate(rows, 3)]).reshape(-1, 3)
            starts.append(float(header["t_start"]))
            if not np.isfinite(starts[-1]):
                raise ValueError("its 't_start' is no time")
        if rest.strip():
            notes.append(f"{file} stops in the middle of a line, which was left out.")
        env = header.get("env_id") if header.get("env_id") not in (None, "None") else env
        # The environments step together, so one's count of steps gives the count of all.
        tables.append(np.column_stack([table[:, 1].cumsum() * len(files), table]))
    for table, start in zip(tables, starts, strict=True):
        table[:, 3] += start - min(starts)
    episodes = np.concatenate([np.zeros((0, 4)), *tables])
    return env, episodes[episodes[:, 0].argsort(kind="stable")]


def _row(row: dict[str, str], line: int) -> list[float]:
    try:
        reward, length, seconds = (float(row[key]) for key in "rlt")
    except (KeyError, TypeError, ValueError):
        raise ValueError(f"line {line} should hold a return, a length and a time") from None
    if not (1 <= length < 2**40 and np.isfinite(seconds)):
        raise ValueError(f"line {line} has an impossible length or time")
    return [reward, length, seconds]


def _frames_in_a_step(wrappers: list[Any]) -> int:
    """The Zoo's monitor lies beneath the wrappers, and so counts the frames that they skip."""
    frames = 1
    for name, given in (pair for wrapper in wrappers for pair in wrapper.items()):
        if name == ATARI or name.endswith((":FrameSkip", ":MaxAndSkipEnv")):
            skip = given.get("frame_skip", given.get("skip", 4))
            frames *= skip if type(skip) is int and skip > 0 else 1
    return frames


def _rollouts(episodes: NDArray[Any]) -> list[Point]:
    """Means over windows of steps. A short run has a point for each step that ended an episode."""
    steps = np.ceil(episodes[:, 0]).astype(np.int64)
    windows = steps
    if len(np.unique(steps)) > MOST_POINTS:
        windows = (steps - 1) // -(-steps[-1] // MOST_POINTS)
    points: list[Point] = []
    for rows in np.split(np.arange(len(steps)), np.flatnonzero(np.diff(windows)) + 1):
        for name, column in (("rollout/return", 1), ("rollout/length", 2)):
            values = episodes[rows, column]
            if np.isfinite(values).any():
                mean = float(values[np.isfinite(values)].mean())
                points.append((name, int(steps[rows[-1]]), mean, float(episodes[rows, 3].max())))
    return points


def _evaluations(
    folder: Folder, episodes: NDArray[Any], frames: int
) -> tuple[list[Point], list[float]]:
    """Points, and the returns of the last evaluation."""
    path = folder.path / "evaluations.npz"
    if not path.is_file():
        return [], []
    with reading(path, "the log of an EvalCallback"):
        arrays = read_npz(path)
        steps = arrays["timesteps"].astype(np.int64).ravel().tolist()
        returns, lengths = (
            [np.asarray(row, float).ravel() for row in arrays[key]]
            for key in ("results", "ep_lengths")
        )
        if not len(steps) == len(returns) == len(lengths) or min(steps, default=0) < 0:
            raise ValueError("its timesteps, results and ep_lengths do not go together")
    times = np.interp(steps, [0, *episodes[:, 0]], [0, *episodes[:, 3]]).tolist()
    points = {
        (name, step): (name, step, float(row.mean()) / unit, seconds)
        for name, rows, unit in (("eval/return", returns, 1), ("eval/length", lengths, frames))
        for step, row, seconds in zip(steps, rows, times, strict=True)
        if row.size and np.isfinite(row).all()
    }
    last = returns[-1].tolist() if returns and np.isfinite(returns[-1]).all() else []
    return list(points.values()), last
