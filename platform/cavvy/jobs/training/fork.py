"""The `fork` job. Its run is one of the parent's job, which begins as a copy of a checkpoint."""

import copy
import sys
from dataclasses import replace
from typing import Any

from cavvy.contracts import Job
from cavvy.errors import InputError
from cavvy.jobs.training import callbacks
from cavvy.references.parsing import Reference
from cavvy.registry.catalog import Catalog
from cavvy.registry.choices import Choice, resolve
from cavvy.results import Result
from cavvy.runs import planning, provenance
from cavvy.runs.driver import BEFORE_FAULT
from cavvy.runs.launching import Launch
from cavvy.runs.resuming import resume
from cavvy.specs.catalog import find_job
from cavvy.specs.jobs import BESIDE, ForkSpec
from cavvy.store import runs
from cavvy.store.checkpoints import Checkpoint, Checkpoints, kept_checkpoints
from cavvy.store.models import Run, RunMember
from cavvy.store.runs import RunWriter
from cavvy.store.snapshots import Snapshots
from cavvy.store.workspace import Workspace

_IN_THE_STATE = {"n_envs", "normalize_observations", "scale_rewards", "scale_actions"}
_IN_THE_STATE |= {"norm_obs_keys", "action_bounds"}
_IN_THE_STATE |= {*planning.OF_THE_ENVIRONMENT} - {"max_episode_steps"}
"""The agent's own settings that shape what a checkpoint holds, as its parts' structure does."""
_NOT_INHERITED = ("retried", "resumed")
_COPIED_APART = ("checkpoints", "pieces", "policies")
_REPLACED = {"steps", "callbacks", "keep_checkpoints", "workers", "device"}
_MERGED = ("settings", "env_args", "eval_env_args")


class Fork(Job):
    """Make a new run that goes on from a checkpoint of another."""

    Spec = ForkSpec

    def check(self, spec: ForkSpec) -> None:
        if spec.seed:
            raise InputError("A fork goes on with its parent's seeds.", "seed")
        wanted = Reference.parse(spec.parent, "run")
        try:
            wanted.require("RUN or RUN@STEP", times=(int, "last"))
            if wanted.prefix != "stage":
                self._find(spec, wanted)
        except InputError as error:
            raise InputError(str(error), error.key or "parent") from None

    def makes(self, spec: ForkSpec) -> set[str]:
        return {"policy", "scores", "settings", "checkpoints"}

    def start(self, spec: ForkSpec, launch: Launch) -> Result:
        self.check(spec)
        workspace, parent, new = Workspace.current(), self._parent, self._new_run(spec)
        launch.reporter.say(f"Forking '{parent.name}' at step {_step(self._checkpoint):,}.")
        with RunWriter.create(workspace, new, f"{parent.name}-fork") as writer:
            try:
                self._copy(writer)
            except BaseException:
                writer.discard()
                raise
        try:
            quiet = launch.reporter.quiet
            return resume(new.id, plugins=spec.plugins, allow_changes=True, quiet=quiet)
        except InputError:
            with RunWriter.reopen(workspace, new.id) as writer:
                writer.discard()
            raise

    def _find(self, spec: ForkSpec, wanted: Reference) -> None:
        workspace = Workspace.current()
        self._parent = parent = runs.find(workspace, wanted.name)
        provenance.revisit(parent.provenance)
        self._plugins = provenance.take_again(parent, spec.plugins)
        job = find_job(parent.job, self._plugins)
        if "checkpoints" not in job.load().makes(job.spec.model_construct(**parent.spec)):
            raise InputError(f"'{parent.name}' is a run of {parent.job}, which cannot be forked.")
        last = runs.last_checkpoint(workspace, parent)
        kept = kept_checkpoints(runs.folder(workspace, parent), last)
        found = [own for own in kept if wanted.when in (None, "last", own.steps, _step(own))]
        if not found:
            steps = ", ".join(str(_step(own)) for own in kept) or "none"
            raise InputError(
                f"'{parent.name}' has no checkpoint{wanted.selector.replace('@', ' at step ')}. It "
                f"has {steps}. A run keeps more with --keep-checkpoints."
            )
        checkpoint, total = found[-1], spec.steps or parent.spec["steps"]
        if total is not None and total <= _step(checkpoint):
            message = f"'steps' is the fork's total, so it must be above {_step(checkpoint):,}."
            raise InputError(message, "steps")
        if all(own["status"] != "running" for own in checkpoint.members):
            raise InputError(f"Every member of '{parent.name}' had stopped by then.")
        members = [
            own | {"settings": self._changed(own["settings"], spec)} for own in checkpoint.members
        ]
        are_others = spec.callbacks not in (None, parent.spec.get("callbacks"))
        dropped = (BEFORE_FAULT, *[callbacks.STATE] * are_others)
        state = {key: own for key, own in checkpoint.job.items() if key not in dropped}
        self._checkpoint = replace(checkpoint, members=members, job=state)

    def _changed(self, settings: dict[str, Any], spec: ForkSpec) -> dict[str, Any]:
        catalog = Catalog(self._plugins)
        given = {key: own for key, own in spec.settings.items() if not key.startswith(BESIDE)}
        old = resolve(catalog, self._parent.spec["agent"], settings)
        new = old.changed(catalog, given)
        for key in _changes_of_state(old, new):
            raise InputError(
                f"'{key}' shapes what the checkpoint holds, so a fork cannot change it. To keep "
                f"only the weights, train with --start-from run:{self._parent.name}.",
                f"settings.{key}",
            )
        return new.flat()

    def _new_run(self, spec: ForkSpec) -> Run:
        parent, checkpoint = self._parent, self._checkpoint
        given = spec.model_dump(mode="json")
        options = {key: own for key, own in given.items() if key in _REPLACED and own is not None}
        options |= {key: given[key] for key in _MERGED if given[key]}
        stored = parent.spec | options | {k: parent.spec.get(k, {}) | given[k] for k in _MERGED}
        tags = [tag for tag in parent.spec["tags"] if not tag.startswith("experiment:")]
        stored |= {"name": spec.name, "plugins": self._plugins}
        stored["tags"] = list(dict.fromkeys([*tags, *spec.tags]))
        origin = {"id": parent.id, "name": parent.name, "step": _step(checkpoint)}
        record = copy.deepcopy(parent.provenance) | {"forked_from": origin | {"options": options}}
        added = provenance.record(Catalog(self._plugins), [options, {"plugins": spec.plugins}])
        self._added = added
        record["files"] = added["files"] | record["files"]
        if "references" in record:
            record["references"] = sorted({*record["references"], *added["references"]})
        layout = {key: own for key, own in parent.layout.items() if key not in _NOT_INHERITED}
        layout["settings"] = self._changed(layout["settings"], spec)
        return Run(
            name=spec.name,
            job=parent.job,
            status="interrupted",
            agent=parent.agent,
            env=parent.env,
            spec=stored,
            spaces=parent.spaces,
            layout=layout,
            provenance=record,
            members=[RunMember(**own) for own in checkpoint.members],
        )

    def _copy(self, writer: RunWriter) -> None:
        workspace, parent = Workspace.current(), self._parent
        folder = runs.folder(workspace, parent)
        for file in folder.files():
            path = file.path.removeprefix(f"{folder.path}/")
            if path.partition("/")[0] not in _COPIED_APART:
                (writer.folder / path).write(file.read())
        provenance.keep_files(self._added, writer.folder)
        steps = {own["index"]: own["steps"] for own in self._checkpoint.members}
        writer.copy_history(parent, steps)
        theirs, ours = Snapshots(workspace, parent), Snapshots(writer.workspace, writer.run)
        for index, saved in theirs.by_member().items():
            for own in (own for own in saved if own.step <= steps[index]):
                ours.add(
                    {index: theirs.read(own)}, {index: own.step}, {index: own.score}, sys.maxsize
                )
        Checkpoints(writer).begin_with(self._checkpoint)


def _step(checkpoint: Checkpoint) -> int:
    return int(max(member["steps"] for member in checkpoint.members))


def _changes_of_state(old: Choice, new: Choice) -> list[str]:
    before, after = old.structure(), new.structure()
    changed = [key for key in before | after if before.get(key) != after.get(key)]
    shaping = {*_IN_THE_STATE, "policies"}
    keys = [k for k in changed if k in shaping or k.partition(".")[0] in {*old.parts, *new.parts}]
    for name in old.policies.keys() & new.policies.keys():
        ours, theirs = old.of_policy(name), new.of_policy(name)
        own = _changes_of_state(ours, theirs) if ours.name == theirs.name else ["agent"]
        keys += [f"policies.{name}.{key}" for key in own]
    return keys
