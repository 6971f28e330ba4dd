"""The stored datasets that targets point into."""

import functools
import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import sqlalchemy as sa

from cavvy.contracts.records.targets import Provenance, Target
from cavvy.errors import InputError
from cavvy.feedback.translators import Feedback
from cavvy.store import datasets, runs
from cavvy.store.datasets import DatasetRecord, EpisodeRecord
from cavvy.store.feedback import QueryRecord
from cavvy.store.workspace import Workspace

if TYPE_CHECKING:
    from cavvy.contracts import Episode
    from cavvy.datasets.reading import OpenDataset
    from cavvy.spaces import Spaces

DEMONSTRATED = "demonstrations"
"""The source of a dataset that people have played."""


def question(kind: str, places: Iterable[Sequence[Any]], payload: Mapping[str, Any]) -> str:
    """A digest of what is asked. A rater has one answer to each question.

    A place is a dataset's id, an episode, a start and a stop.
    """
    asked = [
        "comparison" if kind == "ranking" else kind,
        sorted(json.dumps(list(place)) for place in places),
        sorted(payload.get("features", ())) if kind == "feature_preference" else None,
        payload.get("text"),
    ]
    return hashlib.sha256(json.dumps(asked).encode()).hexdigest()[:32]


class DatasetCache:
    """Looks each dataset up once, so it is for one piece of work."""

    def __init__(self, workspace: Workspace | None = None) -> None:
        self.workspace = workspace or Workspace.current()
        self.record = functools.cache(self._record)
        self.rows = functools.cache(self._rows)
        self.open = functools.cache(self._open)
        self._origin = functools.cache(self._origin_of)

    def episode(self, target: Target) -> "Episode":
        """A target's episode without its rewards, which nothing that learns may see."""
        episode: Episode = self.open(target.dataset)[target.episode]
        return blind(episode)

    def question(self, kind: str, targets: Iterable[Target], payload: Any = None) -> str:
        places = [(self.record(own.dataset).id, *own.place) for own in targets]
        return question(kind, places, payload or {})

    def found(self, target: Target) -> Target:
        """The target under its dataset's own name and with its origin, if it exists."""
        name = self.record(target.dataset).name
        if target.episode is not None:
            rows = self.rows(name)
            if target.episode >= len(rows):
                known = f"The episodes of '{name}' are 0 to {len(rows) - 1}"
                raise InputError(f"{known}, not {target.episode}.")
            length = rows[target.episode].length
            if target.steps(length).stop > length:
                raise InputError(f"'{target}' lies past the end of its {length} steps.")
        return replace(target, dataset=name, origin=self._origin(name))

    def checked(self, record: Feedback) -> Feedback:
        """The record as it will be stored."""
        targets, payload = tuple(map(self.found, record.targets)), record.payload
        if len(set(targets)) < len(targets):
            raise InputError("A target cannot be compared with itself.")
        self.require_alike([target.dataset for target in targets])
        if record.kind == "demonstration":
            targets = (replace(targets[0], origin="generated"),)
        if record.kind == "correction":
            payload = {"action": self._action(targets[0], payload["action"])}
        return replace(record, targets=targets, payload=payload)

    def require_a_change(self, record: Feedback) -> None:
        """A person's correction is not the action taken. A program may label every step."""
        if record.kind != "correction" or record.scripted:
            return
        [target] = record.targets
        actions = self.episode(target).actions
        if actions is not None:
            taken = np.ravel(actions[target.start])
            if np.array_equal(np.ravel(record.payload["action"]).astype(taken.dtype), taken):
                raise InputError(f"At '{target}', that is the action that was taken. Give another.")

    def require_alike(self, names: Sequence[str]) -> None:
        """No reward model could learn from a comparison across different spaces."""
        for name in names:
            if name != names[0] and (
                why := self.open(name).spaces.mismatch(self.open(names[0]).spaces)
            ):
                raise InputError(f"'{name}' cannot be compared with '{names[0]}': {why}.")

    def _action(self, target: Target, action: Any) -> Any:
        spaces = self.open(target.dataset).spaces
        masks = self.episode(target).masks if spaces.masked else None
        mask = None if masks is None else masks[target.start]
        try:
            own = np.asarray(checked_action(spaces, action, mask))
        except (ValueError, OverflowError) as error:
            raise InputError(f"At '{target}', {error}.") from None
        # Through text, so that a float32's 0.1 is not stored as 0.10000000149.
        return (own.astype(str).astype(float) if own.dtype.kind == "f" else own).tolist()

    def _record(self, reference: str) -> DatasetRecord:
        return runs.find_dataset(self.workspace, reference)

    def _rows(self, name: str) -> list[EpisodeRecord]:
        return datasets.episodes(self.workspace, self.record(name).id)

    def _open(self, name: str) -> "OpenDataset":
        from cavvy.datasets.reading import OpenDataset

        return OpenDataset.stored(self.workspace, self.record(name))

    def _origin_of(self, name: str) -> Provenance:
        if self.record(name).source == DEMONSTRATED:
            return "generated"
        asked = sa.select(QueryRecord.run).where(QueryRecord.dataset == self.record(name).id)
        with self.workspace.reading() as session:
            return "offline" if session.scalar(asked.limit(1)) is None else "online"


def checked_action(spaces: "Spaces", action: Any, mask: Any) -> Any:
    """A person's action or its name, as the environment takes it. ValueError unless it is legal."""
    actions, names = spaces.actions, spaces.action_names or []
    if isinstance(action, str) and action in names:
        action = getattr(actions.space, "start", 0) + names.index(action)
    return actions.to_env(actions.checked(action, mask)[None])[0]


def require_one_agent(spaces: "Spaces", what: str, key: str = "datasets") -> None:
    if spaces.agents:
        raise InputError(f"{what} has several agents, and feedback is for episodes of one.", key)


def blind(episode: "Episode") -> "Episode":
    return replace(episode, rewards=None, infos=[], values=None, video=None)
