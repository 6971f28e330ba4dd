"""Episodes as a Minari dataset, through Minari's own writer."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from cavvy.contracts import Dataset, Episode, new_path
from cavvy_plugins.connectors.babyai import vocabulary
from cavvy_plugins.connectors.minari.infos import columns_from
from cavvy_plugins.connectors.minari.origins import spec_of
from cavvy_plugins.connectors.recordings import has_mission, plain, required

_MISSION = spaces.Text(
    vocabulary.LENGTH * (max(map(len, vocabulary.WORDS)) + 1),
    min_length=0,
    charset="".join(sorted({*" ".join(vocabulary.WORDS)})),
)


def write_dataset(dataset: Dataset, folder: Path, dataset_id: str) -> None:
    import minari
    from minari.dataset.minari_storage import MinariStorage

    with new_path(folder) as partial:
        partial.mkdir()
        storage = MinariStorage.new(
            partial / "data",
            _as_minigrid_declares(dataset.spaces.observations.space),
            dataset.spaces.actions.space,
            spec_of(dataset.origin),
            jpeg_encoding=False,
        )
        storage.update_metadata(
            {
                "dataset_id": dataset_id,
                "minari_version": minari.__version__,
                "description": f"The dataset '{dataset.name}', exported from Cavvy.",
            }
        )
        storage.update_episodes(_buffer(dataset, episode) for episode in dataset)


def _as_minigrid_declares(space: Any) -> Any:
    if not has_mission(space):
        return space
    parts = dict(space.spaces) | {"mission": _MISSION}
    if isinstance(image := parts.get("image"), spaces.MultiDiscrete):
        parts["image"] = spaces.Box(0, 255, image.shape, np.uint8)
    return spaces.Dict(parts)


def _buffer(dataset: Dataset, episode: Episode) -> Any:
    from minari.data_collector import EpisodeBuffer

    assert episode.observations is not None
    seen = dataset.spaces.observations
    arrays = {
        leaf.path: episode.observations[leaf.key].astype(leaf.space.dtype) for leaf in seen.leaves
    }
    observations = _nested(seen.space, (), arrays.__getitem__)
    if has_mission(seen.space):
        observations["mission"] = [vocabulary.decode(row) for row in observations["mission"]]
    infos = columns_from([plain(info) for info in episode.infos])
    if (masks := episode.masks) is not None:
        final = episode.final_info.get("action_mask", np.ones_like(masks[0]))
        infos["action_mask"] = np.vstack([masks, np.ravel(final)]).astype(np.int8)
    actions = required(dataset, episode, "actions", "Minari")
    is_last = np.arange(len(episode)) == len(episode) - 1
    return EpisodeBuffer(
        seed=episode.seed,
        observations=observations,
        actions=actions.astype(dataset.spaces.actions.space.dtype),
        rewards=required(dataset, episode, "rewards", "Minari").astype(float),
        terminations=is_last & episode.terminated,
        truncations=is_last & (episode.truncated or not episode.terminated),
        infos=infos,
    )


def _nested(space: Space[Any], path: tuple[Any, ...], leaf: Callable[[Any], Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _nested(part, (*path, key), leaf) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_nested(part, (*path, place), leaf) for place, part in enumerate(space))
    return leaf(path)
