"""Cuts the collector's steps into whole episodes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from cavvy.contracts import Diagnostics, Episode
from cavvy.engine.collection import Collection, FinishedEpisode
from cavvy.engine.envs.filming import VIDEO
from cavvy.spaces import Spaces

_DIAGNOSTICS = {
    "probabilities": "probabilities",
    "entropy": "entropies",
    "value": "values",
    "features": "features",
}
_LEAVES = {"observations": "observation", "critic_observations": "critic_observation"}


class Recorder:
    """Holds only the episodes that are under way. A place is a member's row and a row of its
    environment axis, and so in a multi-agent environment one agent's.
    """

    def __init__(self, spaces: Spaces, keeps_observations: bool) -> None:
        self._actions, self._keeps_observations = spaces.actions, keeps_observations
        self._agents, self._n_agents = spaces.agents, spaces.n_agents
        self._pieces: dict[tuple[int, int], list[dict[str, NDArray[Any]]]] = defaultdict(list)
        self._infos: dict[tuple[int, int], list[dict[str, Any]]] = defaultdict(list)

    def add(
        self, collection: Collection, diagnostics: Sequence[Diagnostics]
    ) -> Iterator[tuple[FinishedEpisode, list[Episode]]]:
        """Yield what ended, with an episode for each agent that took part.

        `diagnostics` has one for each time, or is empty.
        """
        columns = self._columns(collection, diagnostics)
        starts: dict[tuple[int, int], int] = defaultdict(int)
        for ending in collection.endings:
            env = ending.member, ending.env
            self._cut(collection, columns, env, slice(starts[env], ending.time + 1))
            starts[env] = ending.time + 1
            video, agents = ending.info.pop(VIDEO, None), ending.agent_returns or [0]
            yield ending, [self._episode(collection, ending, agent, video) for agent in agents]
        playing = collection.steps.valid[:, -1].unflatten(-1, (-1, self._n_agents)).any(-1)
        for member, env in playing.nonzero().tolist():
            self._cut(collection, columns, (member, env), slice(starts[member, env], None))
        for member, fault in collection.lost:
            for row in range(fault.env * self._n_agents, (fault.env + 1) * self._n_agents):
                self._pieces.pop((member, row), None)
                self._infos.pop((member, row), None)

    def _columns(
        self, collection: Collection, diagnostics: Sequence[Diagnostics]
    ) -> dict[str, NDArray[Any]]:
        steps = collection.steps
        columns = {"actions": steps.action, "rewards": collection.rewards, "masks": steps.mask}
        columns |= {name: getattr(steps, name) for name in ("valid", "terminated", "truncated")}
        for own, name in _DIAGNOSTICS.items():
            if diagnostics and getattr(diagnostics[0], own) is not None:
                columns[name] = torch.cat(
                    [getattr(each, own) for each in diagnostics], dim=1
                ).float()
        for own in _LEAVES.values() if self._keeps_observations else ():
            columns |= {f"{own}/{key}": leaf for key, leaf in (getattr(steps, own) or {}).items()}
        return {name: own.cpu().numpy() for name, own in columns.items() if own is not None}

    def _cut(
        self,
        collection: Collection,
        columns: dict[str, NDArray[Any]],
        env: tuple[int, int],
        span: slice,
    ) -> None:
        (member, number), valid = env, columns["valid"]
        for row in range(number * self._n_agents, (number + 1) * self._n_agents):
            times = valid[member, span, row].nonzero()[0] + span.start
            if not len(times):
                continue
            self._pieces[member, row].append({k: v[member, times, row] for k, v in columns.items()})
            if infos := collection.all_infos:
                across = member * valid.shape[2] + row
                self._infos[member, row] += [infos[time][across] for time in times]

    def _episode(
        self, collection: Collection, ending: FinishedEpisode, agent: int, video: bytes | None
    ) -> Episode:
        """An agent that left early still has its final observation when the episode ends."""
        place = ending.member, ending.env * self._n_agents + agent
        pieces, infos = self._pieces.pop(place), self._infos.pop(place, [])
        steps, last = collection.steps, (ending.member, ending.time, place[1])
        whole: dict[str, Any] = {
            name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]
        }
        for name, own in _LEAVES.items():
            finals = getattr(steps, f"next_{own}") if self._keeps_observations else None
            whole[name] = finals and {
                key: np.concatenate([whole.pop(f"{own}/{key}"), final[last][None].cpu().numpy()])
                for key, final in finals.items()
            }
        whole["actions"] = np.asarray(self._actions.to_env(whole["actions"]))
        del whole["valid"]
        return Episode(
            terminated=bool(whole.pop("terminated")[-1]),
            truncated=bool(whole.pop("truncated")[-1]),
            infos=infos,
            agent=self._agents[agent] if self._agents else None,
            video=video,
            **whole,
        )
