"""Episodes as one RLHF-Blender benchmark file, with each step's outcome in that step's row."""

import zipfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cavvy.contracts import Dataset, Episode, decode_video, new_path
from cavvy_plugins.connectors.babyai import vocabulary
from cavvy_plugins.connectors.blender.reading import FINAL, STEP
from cavvy_plugins.connectors.recordings import (
    ending,
    has_mission,
    plain,
    required,
    stepwise_observations,
)


def write_episodes(dataset: Dataset, target: str) -> None:
    with new_path(target) as path:
        parts: dict[str, list[Any]] = defaultdict(list)
        returns = []
        for episode in dataset:
            returns.append(episode.total_reward)
            for name, rows in _rows(dataset, episode).items():
                parts[name].append(rows)
        arrays = {name: _joined(each) for name, each in parts.items()}
        arrays["episode_rewards"] = np.array(returns, float)
        arrays["episode_lengths"] = np.array([len(rewards) for rewards in parts["rewards"]])
        for number, info in enumerate(arrays["infos"]):
            info.item()["id"] = number
        arrays["additional_metrics"] = np.array(_metrics(arrays))
        with path.open("wb") as file:
            np.savez_compressed(file, **arrays)
        _add_renders(dataset, path, len(arrays["dones"]))


def _rows(dataset: Dataset, episode: Episode) -> dict[str, NDArray[Any] | None]:
    steps = len(episode)
    *seen, final = observations = stepwise_observations(dataset, episode)
    if has_mission(dataset.spaces.observations.space):
        for observation in observations:
            observation["mission"] = vocabulary.decode(observation["mission"])
    infos = [plain(info) for info in episode.infos] or [{} for _ in range(steps)]
    for step, info in enumerate(infos):
        info[STEP] = step
        for key, values in (("value", episode.values), ("entropy", episode.entropies)):
            if values is not None:
                info[key] = float(values[step])
    infos[-1] |= {FINAL: final} | ending(dataset, episode)
    return {
        "obs": _objects(seen) if isinstance(final, dict | tuple) else np.array(seen),
        "actions": required(dataset, episode, "actions", "RLHF-Blender"),
        "rewards": required(dataset, episode, "rewards", "RLHF-Blender").astype(float),
        "dones": np.arange(steps) == steps - 1,
        # RLHF-Blender takes each info out of an array of its own, with `item()`.
        "infos": _objects([np.array(info) for info in infos]),
        "probs": episode.probabilities,
        "features": episode.features,
    }


def _objects(items: list[Any]) -> NDArray[Any]:
    return np.fromiter(items, object, len(items))


def _joined(parts: list[Any]) -> Any:
    """An array that some episodes lack is empty, as it is where RLHF-Blender recorded none."""
    if any(part is None for part in parts) or len({part.shape[1:] for part in parts}) > 1:
        return np.zeros(0)
    return np.concatenate(parts)


def _metrics(arrays: dict[str, Any]) -> dict[str, float | None]:
    infos = [info.item() for info in arrays["infos"]]
    samples = {
        "avg_reward": arrays["episode_rewards"],
        "avg_length": arrays["episode_lengths"],
        "avg_entropy": [info["entropy"] for info in infos if "entropy" in info],
        "avg_value": [info["value"] for info in infos if "value" in info],
        "avg_action_prob": arrays["probs"].max(1) if len(arrays["probs"]) else [],
        "avg_reward_freq": arrays["rewards"] != 0,
    }
    return {name: float(np.mean(each)) if len(each) else None for name, each in samples.items()}


def _add_renders(dataset: Dataset, path: Path, steps: int) -> None:
    """Frames go in one by one, because decoded they outweigh all the rest many times."""
    shapes = {e.video and next(decode_video(e.video)).shape for e in dataset}
    with (
        zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("renders.npy", "w", force_zip64=True) as file,
    ):
        shape = shapes.pop()
        if shapes or not shape:
            np.save(file, np.zeros(1))
            return
        header = {"descr": "|u1", "fortran_order": False, "shape": (steps, *shape)}
        np.lib.format.write_array_header_1_0(file, header)
        for episode in dataset:
            frames = decode_video(episode.video or b"")
            frame = next(frames)
            for _ in range(len(episode)):
                file.write(frame.tobytes())
                frame = next(frames, frame)
