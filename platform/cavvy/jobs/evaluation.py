"""The `evaluate` job."""

import time

from cavvy.contracts import Job
from cavvy.errors import RunError
from cavvy.policies import playing
from cavvy.results import Result, show
from cavvy.runs import planning
from cavvy.runs.launching import Launch
from cavvy.specs.jobs import EvaluateSpec
from cavvy.store import runs
from cavvy.store.workspace import Workspace


class Evaluate(Job):
    """Play a policy, and report its return and metrics."""

    Spec = EvaluateSpec

    def check(self, spec: EvaluateSpec) -> None:
        playing.check(spec)

    def makes(self, spec: EvaluateSpec) -> set[str]:
        return {"scores"}

    def start(self, spec: EvaluateSpec, launch: Launch) -> Result:
        reporter = launch.reporter
        started, checked = time.monotonic(), playing.prepare(spec)
        checked.warn(reporter)
        workers = checked.workers(launch.workers)
        reporter.say(f"Evaluating {spec.policy}: {spec.episodes} episodes for each member.")
        population = checked.populate(workers, None)
        scores = playing.play(checked, population, reporter)
        new = checked.new_run(launch.job, population)
        new.status, new.seconds = "completed", time.monotonic() - started
        for row in new.members:
            row.score = planning.stored_score(scores[row.index])
            if row.index in checked.policies.failures:
                row.status, row.reason = "failed", checked.policies.failures[row.index]
            elif not scores[row.index].returns:
                row.status, row.reason = "failed", scores[row.index].notes[-1]
        if not any(score.returns for score in scores.values()):
            new.status, new.error = "failed", scores[new.members[0].index].notes[-1]
        with runs.RunWriter.create(Workspace.current(), new, checked.stem(launch.job)):
            if new.error:
                raise RunError(f"The run '{new.name}' failed. {new.error}", run=new.name)
            return show(new.id)
