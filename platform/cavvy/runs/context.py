"""One sitting at a run: its clock, signals, progress bar and hooks, and how it ends."""

import shlex
import signal
import time
from collections.abc import Callable
from typing import Any

from cavvy.engine.processes.watchdog import own_status
from cavvy.errors import CavvyError, Interrupted, RunError, describe
from cavvy.outages import Misfit, Superseded, Unwritable
from cavvy.registry.catalog import Catalog
from cavvy.registry.hooks import RunInfo
from cavvy.results import Result, show
from cavvy.runs.reporter import Reporter
from cavvy.runs.signals import deferred_signals
from cavvy.store.checkpoints import KEPT, Checkpoints
from cavvy.store.runs import RunWriter

_STOPPING = "Stopping at the next checkpoint. Press Ctrl-C again to stop at once."


class Paused(Exception):
    """The work has written a checkpoint and stops here. The message says where and why."""


class Waiting(Exception):
    """The work has written a checkpoint, and needs a person. The message says what for."""


def failure(name: str, cause: str) -> RunError:
    return RunError(f"The run '{name}' failed. {cause}\n{_advice(name)}", run=name)


def _advice(name: str) -> str:
    return f"Continue with: cavvy resume {shlex.quote(name)}"


class RunContext:
    def __init__(
        self,
        writer: RunWriter,
        catalog: Catalog,
        reporter: Reporter,
        settings: dict[str, Any],
        steps: int = 0,
    ) -> None:
        self.writer, self.reporter = writer, reporter
        self.signals: list[int] = []
        self.callbacks: Any = None
        self.is_stopped = False
        """Whether a callback has ended the run early."""
        self._plugins = catalog.manager
        self._origin = time.monotonic() - writer.run.seconds
        self._info = RunInfo(writer.run.id, writer.run.name, writer.workspace.home, settings, steps)

    @property
    def seconds(self) -> float:
        """How long the run has worked, in this sitting and in those before."""
        return time.monotonic() - self._origin

    def run(self, work: Callable[[], None]) -> Result:
        """Do the work, and store how it ended."""
        name, own_status().run = self._info.name, self._info.id
        self.hook("cavvy_run_started")
        try:
            with (
                deferred_signals(_STOPPING) as self.signals,
                self.reporter.bar(name) as self.show_progress,
            ):
                work()
                kept = self.writer.run.spec.get("keep_checkpoints", KEPT)
                Checkpoints(self.writer, kept).keep_one_copy()
            self.writer.write(status="completed", seconds=self.seconds)
        except Waiting as need:
            self._end("waiting")
            self.reporter.say(f"'{name}' is waiting. {need}")
            return show(self._info.id)
        except Superseded as error:
            self.hook("cavvy_run_ended", status="interrupted")
            raise Superseded(f"The run '{name}' goes on elsewhere. {error}", run=name) from None
        except Paused as pause:
            self._end("interrupted")
            message = f"'{name}' {pause}, with a checkpoint. {_advice(name)}"
            if self.signals:
                raise Interrupted(message, self.signals[0]) from None
            raise RunError(message, run=name) from None
        except KeyboardInterrupt as stop:
            self._end("interrupted")
            message = f"'{name}' was interrupted. {_advice(name)}"
            raise Interrupted(message, getattr(stop, "signal", signal.SIGINT)) from None
        except Exception as error:
            cause = str(error) if isinstance(error, CavvyError) else describe(error)
            self._end("failed", cause)
            if isinstance(error, Misfit):  # A resume would meet it again.
                raise RunError(f"The run '{name}' failed. {cause}", run=name) from error
            raise failure(name, cause) from error
        finally:
            own_status().run = ""
        self.hook("cavvy_run_ended", status="completed")
        return show(self._info.id)

    def hook(self, name: str, **arguments: Any) -> None:
        """Call a lifecycle hook. A plugin that fails there costs the run nothing."""
        arguments["run"] = self._info
        for implementation in getattr(self._plugins.hook, name).get_hookimpls():
            try:
                implementation.function(*[arguments[key] for key in implementation.argnames])
            except Exception as error:
                self._plugins.unregister(implementation.plugin)
                who = implementation.plugin_name
                self.reporter.warn(f"{who} failed in {name}, and is left out: {describe(error)}")

    def _end(self, status: str, error: str | None = None) -> None:
        try:
            self.writer.write(status=status, error=error, seconds=self.seconds)
        except Unwritable:
            pass  # It will show as interrupted.
        except Exception as second:  # The first error is the one to raise.
            self.reporter.warn(f"Could not mark the run as {status}: {describe(second)}")
        self.hook("cavvy_run_ended", status=status)
