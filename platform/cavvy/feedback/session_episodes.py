"""The episode that a session is playing, and the dataset that kept ones go to."""

import contextlib
import dataclasses
import json
from typing import Any

import numpy as np

from cavvy.contracts import Episode, Origin
from cavvy.contracts.records.targets import Target
from cavvy.errors import InputError
from cavvy.feedback.dataset_cache import DEMONSTRATED
from cavvy.feedback.session_process import Moment
from cavvy.references.parsing import bare_name
from cavvy.spaces import Spaces
from cavvy.specs.jobs import Spec
from cavvy.store import datasets
from cavvy.store.datasets import DatasetRecord
from cavvy.store.formats import require_known_episodes
from cavvy.store.parts import PartWriter
from cavvy.store.workspace import Workspace
from cavvy.video import VideoWriter


class Take:
    """An episode so far. It is held outside the environment's process, and so outlasts it."""

    def __init__(self, first: Moment, seed: int, rate: float) -> None:
        self.seed, self.total_reward = seed, 0.0
        self.actions: list[Any] = []
        self._moments: list[Moment] = []
        self._video: bytes | None = None
        self._writer: VideoWriter | None = None
        if first.frame is not None:
            with contextlib.suppress(InputError):  # Without the library there is no video.
                self._writer = VideoWriter(rate)
        self._see(first)

    def add(self, action: Any, moment: Moment) -> None:
        self.actions.append(action)
        self.total_reward += moment.reward
        self._see(moment)

    def episode(self) -> Episode:
        """One that has not ended is truncated here."""
        if self._writer:
            self._video, self._writer = self._writer.finish(), None
        moments, last = self._moments, self._moments[-1]
        infos = [own.info for own in moments[1:]]
        return Episode(
            observations={
                key: np.stack([own.observation[key] for own in moments]) for key in last.observation
            },
            actions=np.asarray(self.actions),
            rewards=np.array([own.reward for own in moments[1:]]),
            terminated=last.terminated,
            truncated=last.truncated or not last.terminated,
            infos=infos if any(infos) else [],
            masks=None if last.mask is None else np.array([own.mask for own in moments[:-1]]),
            seed=self.seed,
            video=self._video,
        )

    def _see(self, moment: Moment) -> None:
        self._video = None  # One that was finished for a keep that failed would now be too short.
        if self._writer and moment.frame is not None:
            self._writer.add(moment.frame)
        self._moments.append(dataclasses.replace(moment, frame=None))


class Keeper:
    """A dataset of one environment's demonstrations. It is made when the first is kept."""

    def __init__(self, name: str, origin: Origin) -> None:
        self.name = Spec.parse({"name": bare_name(name, "dataset")}).name or ""
        self.workspace = Workspace.current()
        self._origin = json.loads(json.dumps(dataclasses.asdict(origin)))

    def existing(self, spaces: Spaces | None = None) -> DatasetRecord | None:
        """The dataset, if it exists. One that holds anything else is refused."""
        found = datasets.lookup(self.workspace, self.name)
        if found is None:
            return None
        if found.source != DEMONSTRATED:
            reason: str | None = "it was not made by demonstrating"
        elif found.origin != self._origin:
            reason = "it is of another environment, or has other arguments or wrappers"
        else:
            reason = Spaces.from_json(found.spaces).mismatch(spaces) if spaces else None
        if reason:
            message = f"Cannot add to the dataset '{found.name}': {reason}. Choose another name."
            raise InputError(message, "dataset")
        require_known_episodes(self.workspace, found.id)
        return found

    def add(self, episode: Episode, spaces: Spaces) -> Target:
        if found := self.existing(spaces):
            return self._write(found, episode)
        new = DatasetRecord(
            id=datasets.new_id(),
            name=self.name,
            source=DEMONSTRATED,
            origin=self._origin,
            spaces=spaces.to_json(),
            marks_truncation=True,
        )
        try:
            return self._write(new, episode)
        except InputError:  # Another session has just made it.
            datasets.folder(self.workspace, new.id).remove()
            return self._write(self.existing(spaces) or new, episode)

    def _write(self, dataset: DatasetRecord, episode: Episode) -> Target:
        writer = PartWriter(datasets.folder(self.workspace, dataset.id))
        row = writer.add(episode)
        writer.flush()
        with self.workspace.writing() as session:
            datasets.add(session, dataset, [row])
        return Target(dataset.name, row.index)
