"""Runs, chosen by name, glob or tag."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from cavvy.errors import InputError, suggest
from cavvy.references.parsing import bare_name
from cavvy.results import queries
from cavvy.results.result import Result


def select(wanted: Sequence[str | Result], tags: Sequence[str]) -> list[Result]:
    """Each run once, in the order asked for. Tags narrow the globs, or else all runs."""
    if not wanted and not tags:
        raise InputError("Name the runs to compare, or give a glob or a tag.", "runs")
    names = [own.id if isinstance(own, Result) else bare_name(own, "run") for own in wanted]
    everything = queries.runs()[::-1] if tags or any(map(is_glob, names)) else []
    known = {tag for run in everything for tag in run.tags}
    for tag in tags:
        if tag not in known:
            raise InputError(f"No run has the tag '{tag}'.{suggest(tag, known)}", "tags")
    globs = [n for n in names if is_glob(n) and not any(run.name == n for run in everything)]
    if tags and not globs:
        names, globs = [*names, "*"], ["*"]
    tagged = [run for run in everything if run.members and set(tags) <= set(run.tags)]
    chosen = []
    for name in names:
        if name not in globs:
            chosen.append(_named(name))
        elif found := [run for run in tagged if fnmatchcase(run.name, name)]:
            chosen += found
        else:
            among = f" with the tags {', '.join(tags)}" if tags else ""
            raise InputError(f"No run{among} matches '{name}' and has members.", "runs")
    return list({run.id: run for run in chosen}.values())


def is_glob(name: str) -> bool:
    return any(mark in name for mark in "*?[")


def _named(name: str) -> Result:
    try:
        run = queries.show(name)
    except InputError as error:
        raise InputError(str(error), "runs") from None
    if not run.members:
        raise InputError(f"The run '{run.name}' has no members to compare.", "runs")
    return run
