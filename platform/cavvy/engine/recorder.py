"""Cuts the collector's steps into whole episodes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from cavvy.contracts import Episode, Insight
from cavvy.engine.collector import Collection, Ending
from cavvy.engine.filming import VIDEO
from cavvy.spaces import Spaces

_INSIGHTS = {
    "probabilities": "probabilities",
    "entropy": "entropies",
    "value": "values",
    "features": "features",
}
_LEAF = "/"


class Recorder:
    """Holds only the episodes that are under way. Places are a member's row and an environment."""

    def __init__(self, spaces: Spaces, keeps_observations: bool) -> None:
        self._actions, self._keeps_observations = spaces.actions, keeps_observations
        self._pieces: dict[tuple[int, int], list[dict[str, NDArray[Any]]]] = defaultdict(list)
        self._infos: dict[tuple[int, int], list[dict[str, Any]]] = defaultdict(list)

    def add(
        self, collection: Collection, insights: Sequence[Insight]
    ) -> Iterator[tuple[Ending, Episode]]:
        """Yield the episodes that ended. `insights` has one for each time, or is empty."""
        columns = self._columns(collection, insights)
        starts: dict[tuple[int, int], int] = defaultdict(int)
        for ending in collection.endings:
            place = ending.member, ending.env
            self._cut(collection, columns, place, slice(starts[place], ending.time + 1))
            starts[place] = ending.time + 1
            yield ending, self._episode(collection, ending)
        for member, env in collection.steps.valid[:, -1].nonzero().tolist():
            self._cut(collection, columns, (member, env), slice(starts[member, env], None))

    def _columns(
        self, collection: Collection, insights: Sequence[Insight]
    ) -> dict[str, NDArray[Any]]:
        steps = collection.steps
        columns = {"actions": steps.action, "rewards": steps.reward, "masks": steps.mask}
        for own, name in _INSIGHTS.items():
            if insights and getattr(insights[0], own) is not None:
                columns[name] = torch.cat([getattr(each, own) for each in insights], dim=1).float()
        if self._keeps_observations:
            columns |= {_LEAF + key: leaf for key, leaf in steps.observation.items()}
        return {name: own.cpu().numpy() for name, own in columns.items() if own is not None}

    def _cut(
        self,
        collection: Collection,
        columns: dict[str, NDArray[Any]],
        place: tuple[int, int],
        times: slice,
    ) -> None:
        member, env = place
        self._pieces[place].append({k: v[member, times, env].copy() for k, v in columns.items()})
        row = member * collection.steps.valid.shape[2] + env
        self._infos[place] += [infos[row] for infos in collection.all_infos[times]]

    def _episode(self, collection: Collection, ending: Ending) -> Episode:
        place = ending.member, ending.env
        pieces, infos = self._pieces.pop(place), self._infos.pop(place)
        steps, last = collection.steps, (ending.member, ending.time, ending.env)
        whole: dict[str, Any] = {
            name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]
        }
        observations = None
        if self._keeps_observations:
            observations = {
                key: np.concatenate([whole.pop(_LEAF + key), final[last][None].cpu().numpy()])
                for key, final in steps.next_observation.items()
            }
        whole["actions"] = np.asarray(self._actions.to_env(whole["actions"]))
        whole["rewards"] = whole["rewards"].astype(np.float64)
        writer = ending.info.pop(VIDEO, None)
        return Episode(
            observations=observations,
            terminated=bool(steps.terminated[last]),
            truncated=bool(steps.truncated[last]),
            infos=infos if any(infos) else [],
            video=writer and writer.finish(),
            **whole,
        )
