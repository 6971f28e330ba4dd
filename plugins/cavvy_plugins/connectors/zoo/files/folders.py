"""Where the Zoo puts the files of one trained seed, and what its YAML files say."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from cavvy import InputError
from cavvy_plugins.connectors.zoo.files.documents import read_yaml
from cavvy_plugins.connectors.zoo.files.expressions import evaluate
from cavvy_plugins.connectors.zoo.files.monitors import names_evaluation

BEST = "best_model.zip"
_CHECKPOINT = re.compile(r"(.+)_(\d+)_steps\.zip")
_NORMALIZERS = ("vecnormalize.pkl", "vec_normalize.pkl")
_NO_MODELS = (BEST, "train_eval_metrics.zip")
_VECTOR_WRAPPERS = ("VecMonitor", "VecCheckNan", "VecTransposeImage", "VecNormalize")


@dataclass(frozen=True)
class Folder:
    """`details` holds the YAML files: a subfolder in the Zoo's logs, and the folder on its hub."""

    path: Path
    details: Path
    config: dict[str, Any]
    args: dict[str, Any]
    named_normalizer: str | None = None
    """The file that the user gave for its models' `VecNormalize`, or `none`."""

    @classmethod
    def read(cls, path: Path, named_normalizer: str | None = None) -> Self:
        inner = sorted(file.parent for file in path.glob("*/config.yml"))
        own = [place for place in inner if path.name.startswith(place.name)]
        own = own or [place for place in inner if (path / f"{place.name}.zip").exists()]
        own = own or [place for place in inner if not any(place.glob("*.zip"))]
        details = own[0] if len(own) == 1 else path
        config, args = (_mapping(details / name) for name in ("config.yml", "args.yml"))
        # A script of the user's own may keep any config.yml beside a zip.
        return cls(
            path, details, config if args or "policy" in config else {}, args, named_normalizer
        )

    @property
    def checkpoints(self) -> dict[int, Path]:
        found = [(_CHECKPOINT.fullmatch(file.name), file) for file in self.path.glob("*.zip")]
        return dict(sorted((int(match[2]), file) for match, file in found if match))

    @property
    def final(self) -> Path | None:
        if (named := self.path / f"{self.details.name}.zip").is_file():
            return named
        zips = sorted(self.path.glob("*.zip"))
        models = [f for f in zips if f.name not in _NO_MODELS and not _CHECKPOINT.fullmatch(f.name)]
        if len(models) > 1:
            names = ", ".join(file.name for file in models[:10])
            raise InputError(f"{self.path} holds several models. Name one of them: {names}.")
        return models[0] if models else None

    @property
    def monitors(self) -> list[Path]:
        return sorted(self.path.glob("*monitor.csv"))

    def model(self, when: str | None) -> Path:
        """The final model, or the one `@best` or `@STEP`."""
        offered = {f"@{step}": file for step, file in self.checkpoints.items()}
        if (self.path / BEST).is_file():
            offered["@best"] = self.path / BEST
        is_last = when in (None, "last")
        found = self.final if is_last else offered.get(f"@{when}".replace("_", ""))
        if found:
            return found
        wanted = "final model" if is_last else f"model @{when}"
        hint = f" It has {', '.join(offered)}." if offered else ""
        if not hint and (below := trained_folders(self.path)) and below != [self.path]:
            hint = f" Name one trained folder, such as {below[0]}."
        raise InputError(f"{self.path} has no {wanted}.{hint}")

    def places(self, model: Path) -> list[Path]:
        """Where a model's normaliser may lie."""
        return [self.details, self.path, self.path / model.stem]

    def normalizer(self, model: Path) -> tuple[Path | None, bool]:
        """The file of a model's `VecNormalize`, and whether it was saved along with that model."""
        step = _CHECKPOINT.fullmatch(model.name)
        own = [f"{model.stem}_{name}" for name in _NORMALIZERS]
        if step:
            own += [f"{step[1]}_vecnormalize_{step[2]}_steps.pkl", f"{model.stem}.pkl"]
        for names in (own, _NORMALIZERS):
            for file in (place / name for place in self.places(model) for name in names):
                if file.is_file():
                    # The Zoo saves one for its best model, and writes over it at the end.
                    overwritten = model.name == BEST and self.final is not None
                    return file, names is own or not (step or overwritten)
        return None, False

    def normalizes(self) -> tuple[bool, bool]:
        """Whether the configuration has observations normalised, and whether rewards."""
        given = self.config.get("normalize")
        for name, arguments in self._vector_wrappers():
            given = (arguments or True) if name == "VecNormalize" else given
        try:
            given = evaluate(given) if isinstance(given, str) else given
        except InputError as error:
            raise InputError(f"{self.details / 'config.yml'}, normalize: {error}") from error
        if isinstance(given, dict):
            return bool(given.get("norm_obs", True)), bool(given.get("norm_reward", True))
        return bool(given), bool(given)

    def frames(self) -> int | None:
        """How many frames were stacked, if there is a configuration to say."""
        counts = [self.config.get("frame_stack") or 1]
        for name, arguments in self._vector_wrappers():
            if name == "VecFrameStack":
                counts.append(arguments.get("n_stack"))
            elif name not in _VECTOR_WRAPPERS:
                raise InputError(
                    f"{self.details / 'config.yml'} has the vec_env_wrapper '{name}'. Cavvy can "
                    f"honour only VecFrameStack, {', '.join(_VECTOR_WRAPPERS)}."
                )
        if any(type(count) is not int or count < 1 for count in counts) or sorted(counts)[:-1] > [
            1
        ]:
            raise InputError(f"{self.details / 'config.yml'} should stack one number of frames.")
        return max(counts) if self.config else None

    def _vector_wrappers(self) -> list[tuple[str, dict[str, Any]]]:
        given, found = self.config.get("vec_env_wrapper") or [], []
        for entry in given if isinstance(given, list) else [given]:
            name, arguments = (
                next(iter(entry.items())) if entry and type(entry) is dict else (entry, {})
            )
            is_sb3 = str(name).startswith("stable_baselines3.")
            short = str(name).rpartition(".")[2] if is_sb3 else str(name)
            found.append((short, arguments if isinstance(arguments, dict) else {}))
        return found


def trained_folders(path: Path, depth: int = 3) -> list[Path]:
    """`path` if it holds logs or models, or else the folders below it that do."""
    if any(any(path.glob(mark)) for mark in ("*monitor.csv", "evaluations.npz", "*.zip")):
        return [path]
    below = sorted((own for own in path.glob("*") if own.is_dir() and depth), key=natural)
    below = [own for own in below if not _is_evaluations(own)] or below
    return [found for own in below for found in trained_folders(own, depth - 1)]


def _is_evaluations(path: Path) -> bool:
    """Whether a folder has only what evaluating a seed leaves behind, and is no seed itself."""
    has_model = any(file.name != BEST for file in path.glob("*.zip"))
    return names_evaluation(path.name) and not has_model and any(path.glob("*monitor.csv"))


def natural(path: Path) -> list[tuple[int, str]]:
    """A key that puts `Hopper_2` before `Hopper_10`."""
    parts = re.split(r"([0-9]+)", str(path))
    return [(int(part), "") if index % 2 else (0, part) for index, part in enumerate(parts)]


def _mapping(path: Path) -> dict[str, Any]:
    found = read_yaml(path) if path.is_file() else {}
    if not isinstance(found, dict):
        raise InputError(f"{path} is damaged: it should be a mapping of names to values.")
    return found
