"""`--track`: the trackers of a run that is training."""

import contextlib
import math
import shlex
from collections.abc import Sequence

from cavvy.contracts.tracker import Tracker
from cavvy.references.objects import display_name
from cavvy.registry.catalog import Catalog
from cavvy.registry.hooks import RunInfo, hookimpl
from cavvy.runs.reporter import Reporter
from cavvy.tracking.best_policy import best_policy
from cavvy.tracking.copier import Copier, patience

_HURRIED_SECONDS = 10
"""The longest wait after a signal. A scheduler soon follows that with a kill."""


def add_trackers(catalog: Catalog, names: Sequence[str], with_members: bool) -> None:
    """A `Tracker` gets a copy of the run. Any other class has lifecycle hooks of its own."""
    trackers = {}
    for name in dict.fromkeys(names):
        found = catalog.load("tracker", name, "track")
        if isinstance(found, type) and issubclass(found, Tracker):
            trackers[name] = found
        else:
            catalog.manager.register(found(), name)
    if trackers:
        catalog.manager.register(_Follower(catalog, trackers, with_members), "Tracking")


class _Follower:
    def __init__(
        self, catalog: Catalog, trackers: dict[str, type[Tracker]], with_members: bool
    ) -> None:
        self._catalog, self._trackers = catalog, trackers
        self._with_members, self._patience = with_members, patience()

    @hookimpl
    def cavvy_run_started(self, run: RunInfo) -> None:
        self._copiers: list[Copier] = []
        with contextlib.ExitStack() as unless_begun:
            for name, tracker in self._trackers.items():
                self._copiers.append(copier := Copier(name, tracker))
                unless_begun.callback(copier.close)
                copier.begin(run.id, self._with_members)
            unless_begun.pop_all()

    @hookimpl
    def cavvy_run_ended(self, run: RunInfo, status: str) -> None:
        seconds = min(self._patience, _HURRIED_SECONDS if status == "interrupted" else math.inf)
        behind = {copier.name: "The wait for it was cut short." for copier in self._copiers}
        try:
            with best_policy(run.id, self._trackers.values()) as file:
                for copier in self._copiers:
                    copier.end(file)
                for copier in self._copiers:
                    report = copier.wait(seconds)
                    behind[copier.name] = report.text
                    if report.state == "done":
                        del behind[copier.name]
        finally:
            for copier in self._copiers:
                copier.close()
            for name, cause in behind.items():
                Reporter(quiet=True).warn(
                    f"{display_name(name)} does not have all of '{run.name}'. {cause} Nothing is "
                    f"lost. Send the rest with: {self._command(run, name)}"
                )

    def _command(self, run: RunInfo, name: str) -> str:
        words = ["cavvy", "sync", run.id if run.name.startswith("-") else run.name, "--to", name]
        if (entry := self._catalog.entries.get(("tracker", name))) and not entry.version:
            words += ["--plugin", entry.package]
        return shlex.join(words)
