"""Datasets, open for reading: a stored one, or another tool's file."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from cavvy.contracts import DatasetSource, Episode, Origin
from cavvy.datasets.fitting import fitted, guess_spaces, well_formed
from cavvy.errors import InputError
from cavvy.policies.policies import plain_origin
from cavvy.spaces import Spaces
from cavvy.store import datasets
from cavvy.store.parts import Part
from cavvy.store.workspace import Workspace

_PARTS_HELD = 8


class StoredEpisodes(Sequence[Episode]):
    """The episodes that a dataset had when this was made."""

    def __init__(self, workspace: Workspace, dataset_id: str) -> None:
        self.rows = datasets.episodes(workspace, dataset_id)
        read = functools.partial(Part, datasets.folder(workspace, dataset_id))
        self._part = functools.lru_cache(_PARTS_HELD)(read)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Any:
        return self._part(self.rows[index].part).episode(self.rows[index])


class OpenDataset:
    """Implements `Dataset`. Each episode is checked against `spaces` as it is read."""

    def __init__(self, name: str, reference: str, source: DatasetSource) -> None:
        self.name, self.reference, self.notes = name, reference, list(source.notes)
        self.origin = source.origin and plain_origin(source.origin)
        self.marks_truncation = source.marks_truncation
        self._episodes = source.episodes
        self.spaces = source.spaces or guess_spaces(map(self._read, range(len(self))))

    @classmethod
    def stored(cls, workspace: Workspace, record: datasets.DatasetRecord) -> "OpenDataset":
        source = DatasetSource(
            StoredEpisodes(workspace, record.id),
            Spaces.from_json(record.spaces),
            Origin(**record.origin) if record.origin else None,
            record.marks_truncation,
        )
        return cls(record.name, f"dataset:{record.name}", source)

    @property
    def action_names(self) -> list[str] | None:
        return self.spaces.action_names

    def read_as(self, spaces: Spaces, origin: Origin | None) -> None:
        """Take the episodes to be from this environment. Spaces that were a guess may differ."""
        if self.origin and (reason := self.spaces.mismatch(spaces)):
            raise InputError(f"'{self.name}' does not fit the environment: {reason}.")
        self.spaces, self.origin = spaces, origin

    def __len__(self) -> int:
        return len(self._episodes)

    def __iter__(self) -> Iterator[Episode]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[number] for number in range(len(self))[index]]
        if not -len(self) <= index < len(self):
            raise IndexError(f"'{self.name}' has {len(self)} episodes, so none is number {index}")
        episode = self._read(index % len(self))
        try:
            episode = fitted(episode, self.spaces)
        except ValueError as error:
            raise InputError(f"Episode {index} of '{self.name}' does not fit: {error}.") from None
        if not self.marks_truncation and len(episode) == self.spaces.time_limit:
            return replace(episode, terminated=False, truncated=True)
        return episode

    def __repr__(self) -> str:
        return f"<dataset '{self.name}': {len(self)} episodes>"

    def _read(self, index: int) -> Episode:
        episode = self._episodes[index]
        try:
            return well_formed(episode)
        except ValueError as error:
            raise InputError(f"Episode {index} of '{self.name}' is unusable: {error}.") from None
