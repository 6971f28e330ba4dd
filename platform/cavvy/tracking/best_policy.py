"""The policy file that goes to trackers with a completed run."""

import contextlib
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from cavvy.contracts.tracker import Tracker
from cavvy.errors import CavvyError, describe
from cavvy.runs.reporter import Reporter
from cavvy.specs.export import ExportSpec
from cavvy.store import runs
from cavvy.store.snapshots import Snapshots
from cavvy.store.workspace import Workspace


@contextlib.contextmanager
def best_policy(run_id: str, trackers: Iterable[type[Tracker]]) -> Iterator[Path | None]:
    """It is written in this process, which knows any class that came from a notebook."""
    with tempfile.TemporaryDirectory(prefix="cavvy-policy-") as folder:
        path, is_wanted = Path(folder, "policy.cavvy"), any(own.wants_policy for own in trackers)
        yield path if is_wanted and _write(run_id, path) else None


def _write(run_id: str, path: Path) -> bool:
    workspace = Workspace.current()
    run = runs.find(workspace, run_id)
    saved = [one for own in Snapshots(workspace, run).by_member().values() for one in own]
    if run.status != "completed" or not saved or run.outcome.get("reported") == []:
        return False
    from cavvy.policies.exporting import write_cavvy  # It imports torch.

    which = "/best@best" if any(own.score is not None for own in saved) else ""
    try:
        write_cavvy(ExportSpec.parse({"reference": f"run:{run.id}{which}", "to": "cavvy"}), path)
    except Exception as error:
        cause = str(error) if isinstance(error, CavvyError) else describe(error)
        Reporter(quiet=True).warn(f"'{run.name}' is copied without its policy. {cause}")
        return False
    return True
