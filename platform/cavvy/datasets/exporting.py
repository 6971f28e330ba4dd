"""Writing a dataset in another format, and one of its episodes as a video."""

import contextlib
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cavvy.contracts import Connector
from cavvy.datasets.finding import check_against_env, open_reference
from cavvy.datasets.flat import write_flat
from cavvy.datasets.reading import OpenDataset, StoredEpisodes
from cavvy.errors import InputError, suggest
from cavvy.references.parsing import Reference
from cavvy.registry.catalog import Catalog
from cavvy.runs.reporter import Reporter
from cavvy.specs.export import ExportSpec
from cavvy.specs.spelling import respelled
from cavvy.store import runs
from cavvy.store.workspace import Workspace
from cavvy.video import decode_video, encode_video, frame_rate


def write_npz(spec: ExportSpec, path: Path) -> None:
    write_flat(_open(spec), path)


def write_through_connector(spec: ExportSpec, other_formats: Sequence[str]) -> None:
    catalog, kind = Catalog(spec.plugins), spec.to.partition(":")[0]
    found = catalog.connector(spec.to, spec.allow_import)
    if found is None or not _exports(type(found[0])):
        known = list(other_formats)
        for name in catalog.names("connector"):
            with contextlib.suppress(InputError):
                known += [name] * _exports(catalog.load("connector", name))
        raise InputError(f"There is no format '{kind}'.{suggest(kind, known)}", "to")
    found[0].export(_open(spec), found[1])


def write_mp4(spec: ExportSpec, path: Path) -> None:
    """The video of `dataset:NAME/EPISODE`, or with `@START:STOP` of those steps."""
    try:
        path.write_bytes(_video(spec.reference))
    except InputError as error:
        raise InputError(str(error), "reference") from error


def _video(reference: str) -> bytes:
    if Reference.parse(reference).path:
        raise InputError(
            f"Videos come from stored datasets. Store this one first: cavvy datasets import "
            f"{reference}"
        )
    wanted = Reference.parse(reference, "dataset")
    wanted.require("dataset:NAME/EPISODE[@START:STOP]", (int,), (range,))
    workspace = Workspace.current()
    record = runs.find_dataset(workspace, f"{wanted.prefix}:{wanted.name}")
    episodes, name = StoredEpisodes(workspace, record.id), record.name
    filmed = [number for number, row in enumerate(episodes.rows) if row.video]
    if not filmed:
        raise InputError(f"'{name}' has no videos. Record some with: cavvy collect POLICY --video")
    number = 0 if wanted.member is None and len(episodes) == 1 else wanted.member
    if not isinstance(number, int):
        raise InputError(f"Name one episode of '{name}', as in dataset:{name}/{filmed[0]}.")
    if number >= len(episodes):
        raise InputError(f"The episodes of '{name}' are 0 to {len(episodes) - 1}, not {number}.")
    episode = episodes[number]
    if episode.video is None:
        nearest = min(filmed, key=lambda own: abs(own - number))
        raise InputError(f"Episode {number} of '{name}' was not filmed. Episode {nearest} was.")
    video: bytes = episode.video
    if not isinstance(steps := wanted.when, range):
        return video
    if not steps.start < steps.stop <= len(episode):
        raise InputError(
            f"That episode has the steps 0:{len(episode)}, not {steps.start}:{steps.stop}."
        )
    frames = itertools.islice(decode_video(video), steps.start, steps.stop + 1)
    return encode_video(frames, frame_rate(video))


def _open(spec: ExportSpec) -> OpenDataset:
    options = respelled(spec.as_evaluation())
    opened = open_reference(options.policy, options)
    check_against_env(opened, options)
    if not opened.marks_truncation and opened.origin is None:
        opened.notes.append("With no --env, a time limit cannot be told from a termination.")
    for note in opened.notes:
        Reporter(quiet=True).warn(note)
    return opened


def _exports(connector: Any) -> bool:
    return connector.export is not Connector.export
