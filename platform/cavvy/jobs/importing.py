"""Runs that another tool trained: the `import` job, and the results of jobs that have a `run`."""

import hashlib
import math
import shutil
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from cavvy.contracts import Job, RunSource
from cavvy.contracts.population import Member, Score
from cavvy.errors import CavvyError, InputError, RunError, describe
from cavvy.policies import playing
from cavvy.policies.policies import Policies
from cavvy.registry.arguments import encode_arguments
from cavvy.registry.catalog import Catalog
from cavvy.results import Result, show
from cavvy.runs import planning, provenance
from cavvy.runs.launching import Launch
from cavvy.specs.jobs import EvaluateSpec, ImportSpec, Spec
from cavvy.stacked.rows import digest, nest
from cavvy.store.models import Run, RunMember
from cavvy.store.runs import RunWriter
from cavvy.store.snapshots import Snapshots
from cavvy.store.workspace import Workspace


class Import(Job):
    """Store another tool's logs and policies as a run."""

    Spec = ImportSpec

    def check(self, spec: ImportSpec) -> None:
        found = Catalog(spec.plugins).connector(spec.source, spec.allow_import)
        if found is None or not found[1]:
            message = f"Say which tool made '{spec.source}', as in zoo:{spec.source}."
            raise InputError(message, "source")
        self._connector, self._name = found

    def start(self, spec: ImportSpec, launch: Launch) -> Result:
        self.check(spec)
        return _store(spec, self._connector.run(self._name), launch)

    def store_work(self, job: Job, spec: Any, launch: Launch) -> Result:
        """Give a job's `run` a folder that outlasts an interruption. Other code gets another."""
        job.check(spec)
        code = provenance.record(Catalog(spec.plugins), spec.model_dump())["files"]
        work = spec.model_copy(update={"workers": None}).model_dump_json()
        key = hashlib.sha256(f"{launch.job}{work}{code or ''}".encode()).hexdigest()
        folder = Workspace.current().home / "work" / key[:16]
        folder.mkdir(parents=True, exist_ok=True)
        try:
            source = job.run(spec, folder, launch.reporter.say)
        except CavvyError:
            raise
        except Exception as error:
            raise RunError(f"The job '{launch.job}' failed: {describe(error)}") from error
        result = _store(spec, source, launch, folder)
        shutil.rmtree(folder)
        return result


def _store(spec: Spec, source: RunSource, launch: Launch, files: Path | None = None) -> Result:
    for note in source.notes:
        launch.reporter.warn(note)
    new = Run(
        name=spec.name,
        job=launch.job,
        status="running",
        agent=source.agent,
        env=source.env,
        spec=spec.model_dump(mode="json"),
        spaces={},
        layout={},
        provenance=provenance.record(Catalog(spec.plugins), spec.model_dump()),
        seconds=source.seconds,
        members=[],
    )
    new.provenance["versions"] |= source.versions
    new.provenance["env_args"] = encode_arguments(dict(source.env_args))
    played = _score(spec, source, new, launch)
    for index, own in enumerate(source.members):
        score, member = played.get(index) or (Score([*map(float, own.returns)], []), None)
        failure = own.failure or (score.notes[-1] if member and not score.returns else None)
        new.members.append(
            RunMember(
                index=index,
                seed=own.seed,
                status="failed" if failure else "completed",
                reason=failure,
                steps=own.steps,
                episodes=own.episodes,
                settings=member.settings if member else {},
                score=planning.stored_score(score),
                weights_sha256=digest(nest("agent.", own.policies[-1].weights)) if member else None,
            )
        )
    with RunWriter.create(Workspace.current(), new, f"{source.agent}-{source.env}") as writer:
        try:
            _write(writer, source, played, files)
        except BaseException:
            writer.discard()
            raise
        if all(member.status == "failed" for member in new.members):
            writer.write(status="failed", error=new.members[0].reason)
            raise RunError(f"The run '{new.name}' failed. {new.error}", run=new.name)
        writer.write(status="completed")
    return show(new.id)


def _score(
    spec: Spec, source: RunSource, new: Run, launch: Launch
) -> dict[int, tuple[Score, Member]]:
    """Play each member's last policy, and note in `new` how to play them again."""
    each = {
        index: Policies.of_source(source.agent, own.policies[-1], spec.plugins)
        for index, own in enumerate(source.members)
        if own.policies and not own.failure
    }
    if not each:
        return {}
    first = next(iter(each.values()))
    policies = replace(
        first,
        members=[replace(own.members[0], index=index) for index, own in each.items()],
        weights={index: own.weights.get(0, {}) for index, own in each.items()},
    )
    given = {"policy": source.agent, "env": None if first.origin else source.env}
    options = spec.model_dump(include={"seed", "plugins", "episodes"})
    if episodes := getattr(spec, "eval_episodes", None):
        options["episodes"] = episodes
    checked = playing.prepare(EvaluateSpec.parse(given | options), policies)
    checked.warn(launch.reporter)
    # A cohort for each, because another tool's members need not have one structure.
    population = checked.populate(checked.workers(launch.workers), [[index] for index in each])
    scores = playing.play(checked, population, launch.reporter)
    new.spaces = checked.plan.spaces.to_json()
    new.provenance["env_args"] = checked.origin.env_args or new.provenance["env_args"]
    new.layout = {"policy": {"agent": first.agent, **asdict(checked.origin)}}
    return {member.index: (scores[member.index], member) for member in policies.members}


def _write(
    writer: RunWriter, source: RunSource, played: dict[int, Any], files: Path | None
) -> None:
    snapshots = Snapshots(writer.workspace, writer.run)
    for index, own in enumerate(source.members):
        points = [(n, int(s), float(v), float(t)) for n, s, v, t in own.points if math.isfinite(v)]
        writer.add_history(index, points)
        scores = {step: value for name, step, value, _ in points if name == "eval/return"}
        for policy in own.policies if index in played else ():
            # The tool's own evaluation chooses among policies, as Cavvy's does while it trains.
            before = [step for step in scores if step <= policy.steps]
            score = scores[max(before)] if before else None
            weights = {index: nest("agent.", policy.weights)}
            snapshots.add(weights, {index: policy.steps}, {index: score}, len(own.policies))
    for file in files.rglob("*") if files else ():
        if files and file.is_file():
            (writer.folder / "files" / file.relative_to(files).as_posix()).write(file.read_bytes())
