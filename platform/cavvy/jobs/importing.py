"""Runs that another tool trained: the `import` job, and the jobs that plugins add."""

import hashlib
import math
import shutil
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from cavvy.contracts import RunSource
from cavvy.contracts.population import Member, Score
from cavvy.errors import CavvyError, InputError, RunError, describe
from cavvy.jobs import evaluation
from cavvy.policies.finding import Policies
from cavvy.registry.arguments import encode_arguments
from cavvy.registry.catalog import Catalog
from cavvy.results import Result, show
from cavvy.runs import planning, provenance
from cavvy.runs.reporter import Reporter
from cavvy.specs.jobs import EvaluateSpec, ImportSpec, Spec
from cavvy.stacked.rows import digest, nest
from cavvy.store.files.snapshots import Snapshots
from cavvy.store.models import Run, RunMember
from cavvy.store.runs import RunWriter
from cavvy.store.workspace import Workspace


def check(spec: ImportSpec) -> tuple[Any, str]:
    found = Catalog(spec.plugins).connector(spec.source, spec.allow_import)
    if found is None or not found[1]:
        message = f"Say which tool made '{spec.source}', as in zoo:{spec.source}."
        raise InputError(message, "source")
    return found


def run(spec: ImportSpec, start: planning.StartWorkers, reporter: Reporter) -> Result:
    connector, name = check(spec)
    return _store("import", spec, connector.run(name), start, reporter)


class PluginJob:
    """Gives a plugin's job a folder that outlasts an interruption, and stores what it returns.

    Other code gets another folder.
    """

    def __init__(self, name: str) -> None:
        self._name = name

    def check(self, spec: Spec) -> Any:
        job = Catalog(spec.plugins).load("job", self._name)()
        job.check(spec)
        return job

    def run(self, spec: Spec, start: planning.StartWorkers, reporter: Reporter) -> Result:
        job = self.check(spec)
        code = provenance.record(Catalog(spec.plugins), spec.model_dump())["files"]
        key = hashlib.sha256(
            f"{self._name}{spec.model_dump_json()}{code or ''}".encode()
        ).hexdigest()
        folder = Workspace.current().home / "work" / key[:16]
        folder.mkdir(parents=True, exist_ok=True)
        try:
            source = job.run(spec, folder, reporter.say)
        except CavvyError:
            raise
        except Exception as error:
            raise RunError(f"The job '{self._name}' failed: {describe(error)}") from error
        result = _store(self._name, spec, source, start, reporter, folder)
        shutil.rmtree(folder)
        return result


def _store(
    job: str,
    spec: Spec,
    source: RunSource,
    start: planning.StartWorkers,
    reporter: Reporter,
    files: Path | None = None,
) -> Result:
    for note in source.notes:
        reporter.warn(note)
    new = Run(
        name=spec.name,
        job=job,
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
    played = _score(spec, source, new, start, reporter)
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
    spec: Spec, source: RunSource, new: Run, start: planning.StartWorkers, reporter: Reporter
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
    playing = {"policy": source.agent, "env": None if first.origin else source.env}
    options = spec.model_dump(include={"seed", "plugins", "episodes"})
    if episodes := getattr(spec, "eval_episodes", None):
        options["episodes"] = episodes
    checked = evaluation.prepare(EvaluateSpec.parse(playing | options), policies)
    checked.warn(reporter)
    # A cohort for each, because another tool's members need not have one structure.
    population = checked.populate(checked.workers(start), [[index] for index in each])
    scores = evaluation.play(checked, population, reporter)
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
