"""Stages in processes of their own, so that one can die, or see other GPUs, without the rest."""

import os
import signal
import threading
import traceback
from dataclasses import dataclass
from typing import Any, Literal

from cavvy.engine.processes.placement import gpu_count
from cavvy.engine.processes.workers import ALLOWANCE, Allowance, Worker
from cavvy.errors import CavvyError, Interrupted, describe
from cavvy.experiments.demands import Demand, Grant
from cavvy.experiments.saved import load_experiment, run_stage
from cavvy.outages import is_outage
from cavvy.runs.reporter import Reporter
from cavvy.stops import handle_stops
from cavvy.store.backends import postgres
from cavvy.store.workspace import Workspace

_PRELOAD = "cavvy.runs.resuming"
"""It brings torch, whose import no signal should cut into."""
_TERMINAL = os.environ.get("TTY_COMPATIBLE", "")


@dataclass(frozen=True)
class StageOutcome:
    """How one attempt at a stage ended. Only after an `outage` is another worth making."""

    status: Literal["completed", "waiting", "interrupted", "failed", "outage"]
    message: str = ""


class StageProcesses:
    """Serves one experiment, from any thread. A process with no GPU serves stage after stage."""

    def __init__(self, experiment_id: str, quiet: bool) -> None:
        self._experiment_id, self._quiet = experiment_id, quiet
        self._idle: list[Worker] = []
        self._busy: set[Worker] = set()
        self.stopping = threading.Event()
        """Set it, and every stage writes a checkpoint and stops."""

    def run(
        self, name: str, demand: Demand, grant: Grant, alone: bool = False, ray: str | None = None
    ) -> StageOutcome:
        """With `ray`, the grant is in that cluster. Only a stage that is `alone` redraws a bar."""
        allowance = Allowance(demand.planned, demand.most_threads, grant.cores, demand.gpus, ray)
        is_shared = not grant.gpus and not ray
        try:
            worker = (self._idle if is_shared else []).pop()
        except IndexError:
            worker = Worker(_PRELOAD, None, {"CUDA_VISIBLE_DEVICES": ",".join(grant.gpus)})
        self._busy.add(worker)
        ending = StageOutcome("interrupted")
        try:
            ending = self._attempt(worker, name, allowance, alone)
        except CavvyError as error:
            message = str(error).replace("A worker process", "Its process")
            ending = StageOutcome("outage" if is_outage(error) else "failed", message)
        finally:
            self._busy.discard(worker)
            if is_shared and ending.status == "completed":
                self._idle.append(worker)
            else:
                worker.close()
        is_moot = ending.status == "outage" and self.stopping.is_set()
        return StageOutcome("interrupted") if is_moot else ending

    def close(self) -> None:
        """A stage that is still running gets no time for a checkpoint."""
        self.stopping.set()
        for worker in list(self._busy):
            worker.signal(signal.SIGKILL)
        while self._idle:
            self._idle.pop().close()

    def _attempt(
        self, worker: Worker, name: str, allowance: Allowance, alone: bool
    ) -> StageOutcome:
        worker.prepare([stage.spec for stage in load_experiment(self._experiment_id).stages])
        worker.send(0, _Attempt)
        worker.receive()  # From here on it heeds a signal.
        if self.stopping.is_set():
            return StageOutcome("interrupted")
        worker.send(0, "run", self._experiment_id, name, allowance, self._quiet, alone)
        told = False
        while not worker.has_answer(0.1):
            if self.stopping.is_set() and not told:
                worker.signal(signal.SIGTERM)
                told = True
        ending: StageOutcome = worker.receive()
        return ending


class _Attempt:
    """What lives in the stage's process."""

    def __init__(self) -> None:
        self._is_running = self._is_stopped = False
        handle_stops(self._stop)

    def run(
        self, experiment_id: str, name: str, allowance: Allowance, quiet: bool, alone: bool
    ) -> StageOutcome:
        ALLOWANCE.set(allowance)
        postgres.expect(Workspace.current().url)
        os.environ["TTY_COMPATIBLE"] = _TERMINAL if alone else "0"  # Rich reads it.
        if allowance.gpus and not allowance.ray and not gpu_count():
            given = os.environ["CUDA_VISIBLE_DEVICES"]
            Reporter(quiet).warn(f"'{name}' was given GPU {given}, but torch finds no CUDA device.")
        try:
            self._is_running = True
            if self._is_stopped:
                raise KeyboardInterrupt
            status = run_stage(experiment_id, name, quiet=quiet).status
            return StageOutcome("waiting" if status == "waiting" else "completed")
        except KeyboardInterrupt as stop:
            return StageOutcome("interrupted", str(stop))
        except Exception as error:
            if os.environ.get("CAVVY_TRACEBACK"):
                traceback.print_exc()
            message = str(error) if isinstance(error, CavvyError) else describe(error)
            return StageOutcome("outage" if is_outage(error) else "failed", message)
        finally:
            self._is_running = False

    def close(self) -> None:
        """A host closes what it holds."""

    def _stop(self, number: int, frame: Any) -> None:
        """While a run trains, its session takes the signal instead, and writes a checkpoint."""
        was_stopped, self._is_stopped = self._is_stopped, True
        if self._is_running and not was_stopped:
            raise Interrupted("", number)
