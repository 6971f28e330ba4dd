"""Lifecycle hooks, called so that a failing tracker costs the run nothing."""

from collections.abc import Sequence
from typing import Any

from cavvy.errors import describe
from cavvy.jobs.reporter import Reporter
from cavvy.registry.catalog import Catalog


class Lifecycle:
    def __init__(self, catalog: Catalog, trackers: Sequence[str]) -> None:
        self._manager = catalog.manager
        for name in dict.fromkeys(trackers):
            self._manager.register(catalog.load("tracker", name, "track")(), name)

    def call(self, hook: str, reporter: Reporter, **arguments: Any) -> None:
        for implementation in getattr(self._manager.hook, hook).get_hookimpls():
            try:
                implementation.function(*[arguments[name] for name in implementation.argnames])
            except Exception as error:
                self._manager.unregister(implementation.plugin)
                name = implementation.plugin_name
                reporter.warn(f"{name} failed in {hook}, and is now left out: {describe(error)}")
