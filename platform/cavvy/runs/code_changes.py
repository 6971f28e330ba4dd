"""A run is one experiment, so it goes on with other code only by leave, and then says so."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cavvy.errors import InputError
from cavvy.references.objects import file_of
from cavvy.registry.catalog import Catalog
from cavvy.registry.user_code import named_files, user_files
from cavvy.runs import provenance
from cavvy.runs.reporter import Reporter
from cavvy.specs.jobs import Spec
from cavvy.store.models import Run
from cavvy.store.runs import RunWriter

Digests = dict[str, str]
_PLACE = re.compile(r"\((/.+?), line \d+\)")


@contextlib.contextmanager
def accounted_for(
    writer: RunWriter, spec: Spec, is_allowed: bool, reporter: Reporter
) -> Iterator[None]:
    """Refuse changed code or record it, around a resume. One that is refused later records none."""
    run, before = writer.run, writer.run.provenance
    references = _references(run, spec)
    then, now = _versions(before, references)
    changed = sorted(path for path in then | now if then.get(path) != now.get(path))
    if not is_allowed:
        _require_only_mends(type(spec), run, changed, then, now)
    after = before | {"files": now} | ({"references": references} if "references" in before else {})
    if changed:
        change = {"step": max((own.steps for own in run.members), default=0), "changed": changed}
        after["changes"] = [*before.get("changes", ()), change | {"files": before["files"]}]
        reporter.warn(
            f"{_described(changed, then, now)}. The run records both versions, and is never pooled "
            "with runs of other code."
        )
    if now != before["files"]:
        provenance.keep_files(after, writer.folder)
        writer.write(provenance=after)
    try:
        yield
    except InputError:
        if now != before["files"]:
            writer.write(provenance=before)
        raise


def retries(model: type[Spec], run: Run) -> bool:
    """Whether a resume takes up members that a fault of the environment stopped."""
    return model.retries_faults and any(_blames_environment(own.reason) for own in run.members)


def _references(run: Run, spec: Spec) -> list[str]:
    """The run's, with its environment where that is now."""
    own: list[str] = run.provenance.get("references", list(run.provenance["files"]))
    old, new = run.spec.get("env"), getattr(spec, "env", None)
    if old != new:
        gone, come = (provenance.references(Catalog(), {"env": env}) for env in (old, new))
        gone += [str(file_of(text)) for text in gone]
        own = [text for text in own if text not in gone] + come
    for text in own:
        if (file := file_of(text)) and not provenance.digests([file]):
            hint = " If it has moved, give --env." if old == new and str(file) in str(old) else ""
            raise InputError(f"There is no file {file}, which '{run.name}' needs.{hint}")
    return own


def _versions(stored: dict[str, Any], references: list[str]) -> tuple[Digests, Digests]:
    """The files then and now. One that has moved is under its new path in both."""
    # A run of version 0.1.0 did not record what its files import.
    files = user_files(references) if "references" in stored else named_files(references)
    then, now = dict(stored["files"]), provenance.digests(files)
    for path in sorted(then.keys() - now.keys()):
        likeness = {
            new: (now[new] == then[path], Path(new).name == Path(path).name)
            for new in sorted(now.keys() - then.keys())
        }
        twin = max(likeness, key=likeness.__getitem__, default=None)
        if twin and any(likeness[twin]):
            then[twin] = then.pop(path)
        else:
            now |= provenance.digests([path])
    return then, now


def _require_only_mends(
    model: type[Spec], run: Run, changed: list[str], then: Digests, now: Digests
) -> None:
    """A mend may also import a new module."""
    mended = _failed_in(model, run, then) & {*changed}
    if others := [path for path in changed if path not in mended and (path in then or not mended)]:
        raise InputError(
            f"{_described(others, then, now)} since '{run.name}' ran, so going on would mix two "
            "experiments in one run. Undo that, or go on anyway with --allow-changes"
        )


def _failed_in(model: type[Spec], run: Run, files: Digests) -> set[str]:
    """The file that the error names, or else the environment's if that is to blame."""
    causes = [run.error or ""] if run.status == "failed" else []
    if causes or retries(model, run):
        causes += [own.reason or "" for own in run.members if own.status == "failed"]
    # On a worker, the error names the copy that was carried there, which ends in the same path.
    places = [os.path.realpath(place) for cause in causes for place in _PLACE.findall(cause)]
    if named := {path for path in files if any(place.endswith(path) for place in places)}:
        return named
    if not any(map(_is_the_environments, causes)):
        return set()
    made = {key: run.spec.get(key) for key in ("env", "eval_env", "wrappers", "eval_wrappers")}
    if any(re.search(r"-v\d+$", made[key] or "") for key in ("env", "eval_env")):
        return set(files)  # An id does not say which file has its class.
    return set(map(str, named_files(provenance.references(Catalog(), made))))


def _is_the_environments(cause: str) -> bool:
    """SIGKILL comes from outside, wherever it finds a process."""
    is_named = "the environment's" in cause.lower() and "SIGKILL" not in cause
    return is_named or _blames_environment(cause)


def _blames_environment(reason: str | None) -> bool:
    from cavvy.engine import collection  # It brings torch, which no flow or Prefect server needs.

    return collection.blames_environment(reason)


def _described(paths: list[str], then: Digests, now: Digests) -> str:
    return " and ".join(
        f"{path} has {'come in' if path not in then else 'changed' if path in now else 'gone'}"
        for path in paths
    )
