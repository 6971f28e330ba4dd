"""An experiment's local files, sent to other machines through the artifact store."""

import hashlib
import json
from pathlib import Path

from cavvy.errors import InputError, RunError
from cavvy.experiments.fingerprints import file_digests
from cavvy.experiments.planning import Experiment
from cavvy.references import copies
from cavvy.references.objects import LIVE, display_name, strings_in
from cavvy.store.workspace import Workspace

Digests = dict[str, dict[str, str]]
"""For each stage, the digest of each of its files, by path."""
_LARGEST = 64 * 2**20


def send(workspace: Workspace, experiment: Experiment) -> Digests:
    """A larger file stays behind, and must be at the same path wherever it is needed."""
    digests = {}
    for stage in experiment.stages:
        for text in strings_in(stage.spec):
            if text.startswith(LIVE):
                raise InputError(
                    f"'{display_name(text)}' was defined in a script or notebook, so it cannot "
                    "travel to another machine. Put it in a file."
                )
        digests[stage.name] = file_digests(stage.kind.parse(stage.spec), experiment.folder)
    workspace.artifacts.require_reachable()
    for path, digest in _merged(digests).items():
        is_small = Path(path).stat().st_size <= _LARGEST
        copy = workspace.artifacts / "files" / digest
        if is_small and copy.write(Path(path).read_bytes()) != digest:
            copy.remove()
            raise InputError(f"{path} changed while it was being read. Try again.")
    return digests


def receive(workspace: Workspace, digests: Digests) -> None:
    """From now on, this process and its children read those files as they were when sent."""
    files, wanted = {}, _merged(digests)
    for path, digest in wanted.items():
        copy = workspace.artifacts / "files" / digest
        try:
            files[path] = copy.read()
        except FileNotFoundError:
            continue
        if hashlib.sha256(files[path]).hexdigest() != digest:
            raise RunError(f"{copy}, the copy of {path}, is cut short or altered.")
    for path in wanted.keys() - files.keys():
        if not Path(path).exists():
            raise RunError(
                f"{path} is neither on this machine nor in {workspace.artifacts}. All machines "
                f"need the same CAVVY_ARTIFACTS, and no file over {_LARGEST >> 20} MB travels."
            )
    key = hashlib.sha256(json.dumps(wanted, sort_keys=True).encode()).hexdigest()
    copies.unpack(files, workspace.home / "carried" / key[:16])


def _merged(digests: Digests) -> dict[str, str]:
    return {path: digest for own in digests.values() for path, digest in own.items()}
