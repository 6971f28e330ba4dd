"""`zoo:PATH` as a run: the monitor files, evaluations and models of one seed or of several."""

import glob
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cavvy import InputError
from cavvy.contracts import MemberSource, Origin, PolicySource, RunSource
from cavvy.inputs import user_path
from cavvy.references.objects import Imports
from cavvy_plugins.connectors.damage import reading
from cavvy_plugins.connectors.pickles import read_npz
from cavvy_plugins.connectors.zoo.files.folders import BEST, Folder, natural, trained_folders
from cavvy_plugins.connectors.zoo.files.monitors import LENGTH, RETURN, SECONDS, STEP, read_episodes
from cavvy_plugins.connectors.zoo.files.normalizers import split_reference
from cavvy_plugins.connectors.zoo.files.saved import read_model
from cavvy_plugins.connectors.zoo.models import describe
from cavvy_plugins.connectors.zoo.origins import is_available, read_origin
from cavvy_plugins.connectors.zoo.wrappers import ATARI

MOST_POINTS = 1000
MOST_CHECKPOINTS = 8
Point = tuple[str, int, float, float]


@dataclass(frozen=True)
class _Seed:
    member: MemberSource
    agent: str
    origin: Origin
    seconds: float
    version: str | None
    notes: list[str]


def read_run(name: str, imports: Imports) -> RunSource:
    """`name` is a trained folder, a folder with several below it, or a pattern with `*`."""
    name, normalizer = split_reference(name)
    path = user_path(name)
    named = [path] if path.exists() else sorted(map(Path, glob.glob(str(path))), key=natural)  # noqa: PTH207
    found = [own.absolute() for place in named if name for own in trained_folders(place)]
    if not found:
        raise InputError(
            f"'{name}' is not a trained folder, and holds none. Such a folder has monitor files, "
            "evaluations.npz or a model's zip."
        )
    return read_folders(found, imports, normalizer)


def read_folders(paths: list[Path], imports: Imports, normalizer: str | None = None) -> RunSource:
    """Seeds of one algorithm, with the same settings, in one environment."""
    first = Folder.read(paths[0])
    seeds: list[_Seed] = []
    for path in paths:
        folder = Folder.read(path, normalizer)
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
        seeds[0].origin.env,
        [seed.member for seed in seeds],
        sum(seed.seconds for seed in seeds),
        {"stable_baselines3": versions} if versions else {},
        list(dict.fromkeys(notes)),
        env_args=seeds[0].origin.env_args,
    )


def _identity(folder: Folder) -> dict[str, Any]:
    given = {str(key): value for key, value in folder.config.items() if key != "n_timesteps"}
    return {key: folder.args.get(key) for key in ("algo", "env", "env_kwargs")} | given


def _read_seed(folder: Folder, index: int, imports: Imports) -> _Seed:
    origin, notes = read_origin(folder, imports)
    scored = _evaluations(folder)
    logged = read_episodes(folder.monitors, scored[:, LENGTH].tolist(), notes)
    if origin is None and logged.env:
        folder = replace(folder, args={"env": logged.env} | folder.args)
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
    episodes = logged.training
    per_step, counted = float(frames), episodes[:, STEP].max(initial=0)
    # After a restart, the model's own count may cover only a part of the episodes.
    if folder.final and trained and not logged.was_restarted:
        per_step = max(per_step, counted / trained)  # Some other wrapper may have repeated actions.
    episodes[:, STEP] /= per_step
    if len(scored):
        times = [0, *episodes[:, SECONDS]]
        scored[:, SECONDS] = np.interp(scored[:, STEP], [0, *episodes[:, STEP]], times)
    else:
        scored = logged.evaluation / [per_step, 1, 1, 1]
    for rows in (episodes, scored):
        rows[:, LENGTH] /= frames
    returns = scored[scored[:, STEP] == scored[-1:, STEP], RETURN]
    points = _means(episodes, "rollout") + _means(scored, "eval")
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
        returns.tolist() if np.isfinite(returns).all() else [],
        len(episodes),
    )
    algorithm = str(folder.args.get("algo") or (models[-1].algorithm if models else "sb3"))
    if not algorithm.isidentifier():
        raise InputError(f"{folder.details / 'args.yml'} is damaged: its 'algo' is not a name.")
    seconds = float(episodes[:, SECONDS].max(initial=0))
    return _Seed(member, algorithm, origin, seconds, models[-1].version if models else None, notes)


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


def _frames_in_a_step(wrappers: list[Any]) -> int:
    """The Zoo's monitor lies beneath the wrappers, and so counts the frames that they skip."""
    frames = 1
    for name, given in (pair for wrapper in wrappers for pair in wrapper.items()):
        if name == ATARI or name.endswith((":FrameSkip", ":MaxAndSkipEnv")):
            skip = given.get("frame_skip", given.get("skip", 4))
            frames *= skip if type(skip) is int and skip > 0 else 1
    return frames


def _means(episodes: NDArray[Any], kind: str) -> list[Point]:
    """Over windows of steps. A short run has a point for each step that ended an episode."""
    steps = np.ceil(episodes[:, STEP]).astype(np.int64)
    windows = steps
    if len(np.unique(steps)) > MOST_POINTS:
        windows = (steps - 1) // -(-steps[-1] // MOST_POINTS)
    points: list[Point] = []
    for rows in np.split(np.arange(len(steps)), np.flatnonzero(np.diff(windows)) + 1):
        for name, column in ((f"{kind}/return", RETURN), (f"{kind}/length", LENGTH)):
            values = episodes[rows, column]
            if np.isfinite(values).any():
                mean, last = float(values[np.isfinite(values)].mean()), rows[-1]
                points.append((name, int(steps[last]), mean, float(episodes[last, SECONDS])))
    return points


def _evaluations(folder: Folder) -> NDArray[Any]:
    """The episodes in `evaluations.npz`, as rows like a monitor's but with no times."""
    path, rows = folder.path / "evaluations.npz", []
    if path.is_file():
        with reading(path, "the log of an EvalCallback"):
            arrays = read_npz(path)
            steps = arrays["timesteps"].astype(np.int64).ravel()
            returns, lengths = arrays["results"], arrays["ep_lengths"]
            if not len(steps) == len(returns) == len(lengths) or steps.min(initial=0) < 0:
                raise ValueError("its timesteps, results and ep_lengths do not go together")
            for step, own, length in zip(steps, returns, lengths, strict=True):
                columns = np.broadcast_arrays(step, np.ravel(own), np.ravel(length), 0.0)
                if np.isfinite(table := np.column_stack(columns).astype(float)).all():
                    rows.append(table)
    return np.concatenate([np.zeros((0, 4)), *rows])
