"""Refusing to write beside files that a newer version of Cavvy made, before anything changes."""

from contextlib import suppress

from cavvy.errors import RunError
from cavvy.store import checkpoints, datasets, runs
from cavvy.store.models import Run
from cavvy.store.snapshots import Snapshots
from cavvy.store.workspace import Workspace


def require_known(workspace: Workspace, run: Run) -> None:
    checkpoints.require_known(runs.folder(workspace, run))
    Snapshots(workspace, run).require_known()
    if "dataset" in run.layout:
        require_known_episodes(workspace, run.layout["dataset"])


def require_known_episodes(workspace: Workspace, dataset_id: str) -> None:
    """A newer version would have written the last part."""
    from cavvy.store.parts import Part

    for last in datasets.episodes(workspace, dataset_id)[-1:]:
        with suppress(RunError):  # Damage is for a reader to report.
            Part(datasets.folder(workspace, dataset_id), last.part)
