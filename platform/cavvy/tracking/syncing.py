"""`sync`: copying stored runs to a tracker."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cavvy.contracts.tracker import Tracker
from cavvy.errors import InputError, RunError
from cavvy.inputs import spelled
from cavvy.references.objects import display_name, name_object
from cavvy.registry.catalog import Catalog
from cavvy.results import Result
from cavvy.specs.base import Spec
from cavvy.store.runs import find
from cavvy.store.workspace import Workspace
from cavvy.tracking.best_policy import best_policy
from cavvy.tracking.copier import Copier, patience


@dataclass(frozen=True)
class Synced:
    run: str
    points: int
    """How many the tracker did not have yet."""
    address: str


def sync(
    *runs: str | Result, to: Any, members: bool = False, plugins: Sequence[Any] = ()
) -> list[Synced]:
    """Send the tracker `to` whatever it lacks of these runs. Doing so again doubles nothing.

    With `members`, each member's curves go too.
    """
    if not runs:
        raise InputError("Name the runs to copy.")
    catalog, seconds = Catalog(Spec.parse({"plugins": plugins}).plugins), patience()
    name = spelled(name_object(to), catalog.names("tracker"))
    tracker, shown = catalog.load("tracker", name, "to"), display_name(name)
    if not (isinstance(tracker, type) and issubclass(tracker, Tracker)):
        raise InputError(
            f"'{shown}' can only follow a run as it trains, since it is no subclass of "
            "cavvy.contracts.Tracker.",
            "to",
        )
    found = [find(Workspace.current(), own if isinstance(own, str) else own.id) for own in runs]
    synced: list[Synced] = []
    with contextlib.closing(Copier(name, tracker)) as copier:
        for run in {own.id: own for own in found}.values():
            with best_policy(run.id, [tracker]) as file:
                copier.begin(run.id, members or run.spec.get("track_members", False))
                copier.end(file)
                report = copier.wait(seconds, of_silence=True)
            if report.state != "done":
                before = " The runs before it were copied." * bool(synced)
                kind = InputError if report.state == "refused" else RunError
                raise kind(f"Could not copy '{run.name}' to {shown}. {report.text}{before}")
            synced.append(Synced(run.name, report.points, report.text))
    return synced
