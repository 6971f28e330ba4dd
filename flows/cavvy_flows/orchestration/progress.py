"""How far an experiment's flow run has come."""

from cavvy import CavvyError, RunError
from cavvy.experiments.saved import load_experiment
from cavvy.experiments.stage_processes import StageOutcome
from cavvy_flows.orchestration import reports
from cavvy_flows.orchestration.attempts import Stopped
from cavvy_flows.orchestration.places import Future, Place


class Progress:
    """Which stages may start. One that fails or waits holds back only those that need it."""

    def __init__(self, place: Place) -> None:
        self._place, self._submission = place, place.submission
        experiment = load_experiment(place.submission.id)
        self._name = experiment.name
        self._needs = {stage.name: stage.needs.keys() for stage in experiment.stages}
        self._stages = experiment.stages
        self._awaited = {stage: set(needs) for stage, needs in self._needs.items()}
        self._blocked, self._ready = list(self._needs), list[str]()
        self._futures: dict[str, Future] = {}
        self.running: list[str] = []
        self.endings: dict[str, StageOutcome] = {}

    @property
    def is_over(self) -> bool:
        return not self.running and not self._ready and not self._unblocked()

    def start(self) -> None:
        while unblocked := self._unblocked():
            for stage in unblocked:
                self._blocked.remove(stage)
                if self._submission.skip(stage, self._place.quiet):
                    self._end(stage, StageOutcome("completed"))
                else:
                    self._submission.note(stage, error=None)
                    self._ready.append(stage)
        for stage in list(self._ready):
            needs = self._needs[stage] & self._futures.keys()
            upstream = [self._futures[n] for n in needs if self.endings[n].status == "completed"]
            try:
                if (future := self._place.start(stage, self._among(stage), upstream)) is None:
                    continue
                self._futures[stage] = future
                self.running.append(stage)
            except RunError as error:
                self._end(stage, StageOutcome("failed", str(error)))
            self._ready.remove(stage)

    def gather(self) -> None:
        for stage in list(self.running):
            try:
                if not self._place.has_ended(stage, self._futures[stage]):
                    continue
                ending = self._futures[stage].result()
            except Stopped as stop:
                ending = StageOutcome("interrupted", str(stop))
            except Exception as error:
                known = isinstance(error, CavvyError)
                ending = StageOutcome(
                    "failed", f"{error}" if known else f"{type(error).__name__}: {error}"
                )
            self.running.remove(stage)
            self._end(stage, ending)

    def messages(self, *statuses: str) -> str:
        endings = [(stage, self.endings[stage]) for stage in self._needs if stage in self.endings]
        found = [(stage, own.message) for stage, own in endings if own.status in statuses]
        return "\n".join(f"Stage '{stage}': {text}" for stage, text in found if text)

    def _unblocked(self) -> list[str]:
        return [stage for stage in self._blocked if not self._awaited[stage]]

    def _among(self, stage: str) -> int | None:
        """A stage that trains does not give up cores to one that is over in a moment."""
        active, demands = [*self._ready, *self.running], self._place.demands
        rivals = [own for own in active if demands[own].trains or not demands[stage].trains]
        return len(rivals) if len(active) > 1 else None

    def _end(self, stage: str, ending: StageOutcome) -> None:
        self.endings[stage] = ending
        self._submission.note(stage, error=ending.message if ending.status == "failed" else None)
        is_done, has_run = ending.status == "completed", stage in self._futures
        run = self._submission.result(stage) if has_run else None
        for reader in self._stages:
            if is_done or (ending.status == "failed" and reader.can_follow(run)):
                self._awaited[reader.name].discard(stage)
        if run and ending.status in ("completed", "failed"):
            reports.report_stage(self._name, stage, run)
