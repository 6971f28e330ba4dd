"""What a reader should know before trusting a comparison."""

import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from cavvy.results.comparisons.contenders import SOURCES, Entry, differing, grouped, shared_envs
from cavvy.results.display import metric_label
from cavvy.results.intervals import FEWEST, FEWEST_IN_EACH, are_enough
from cavvy.results.queries import lookup
from cavvy.results.record import RETURN
from cavvy.results.result import Result, code_changes

_MOST_LISTED = 6
_OWN_TO_AN_ENV = (*SOURCES, "files", "policy", "trained_in")
_SAME_BUDGET = 1.05
"""Agents overshoot a budget by up to a rollout."""


def caveats(entries: Sequence[Entry], resample_envs: bool) -> list[str]:
    return [
        *_coverage(entries),
        *_budgets(entries),
        *(note for entry in entries for note in _losses(entry)),
        *(note for entry in entries for note in _pooling(entry)),
        *_shared_steps(entries),
        *_env_configs(entries),
        *_sizes(entries, resample_envs),
    ]


def listed(names: Collection[str]) -> str:
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(list(names)[:_MOST_LISTED]) + more


def _coverage(entries: Sequence[Entry]) -> Iterator[str]:
    scored = {(entry.contender, entry.env) for entry in entries if entry.counted}
    contenders = dict.fromkeys(entry.contender for entry in entries if entry.counted)
    for contender in dict.fromkeys(entry.contender for entry in entries):
        if contender not in contenders:
            yield f"{contender} has no score at all, so it is in no statistic."
    for env in dict.fromkeys(entry.env for entry in entries):
        if missing := [own for own in contenders if (own, env) not in scored]:
            yield f"{env} is left out of the aggregates: no score for {listed(missing)}."
    if not shared_envs(entries):
        yield "The contenders share no environment, so there are no aggregates."


def _budgets(entries: Sequence[Entry]) -> Iterator[str]:
    trained = [own for own in entries if own.steps and own.score.failed < own.score.members]
    for env, own in grouped(trained, lambda entry: entry.env).items():
        if max(entry.steps for entry in own) > _SAME_BUDGET * min(entry.steps for entry in own):
            budgets = "; ".join(
                f"{listed([entry.contender for entry in alike])} took {steps:,}"
                for steps, alike in grouped(own, lambda entry: entry.steps).items()
            )
            yield f"Unequal budgets on {env}, in steps for each member: {budgets}."
    for run in (run for entry in entries for run in entry.runs):
        if run.is_search and run.status == "completed":
            total = run.outcome.get("total_steps") or sum(member.steps for member in run.members)
            yield f"'{run.name}' counts by its winners, and its search took {total:,} steps in all."


def _losses(entry: Entry) -> Iterator[str]:
    for run in entry.runs:
        if failed := [member for own, member in entry.counted if own is run and member.failed]:
            scored = sum(entry.measure.value(member) is not None for member in failed)
            fates = {"scored by the last good policy": scored, "ranked last": len(failed) - scored}
            reason = (failed[0].reason or run.error or "its return is no number").rstrip(".")
            yield (
                f"'{run.name}' has {len(failed)} failed member{'s' * (len(failed) > 1)}: "
                f"{', '.join(f'{count} {fate}' for fate, count in fates.items() if count)}. "
                f"Member {failed[0].index}: {reason}."
            )
        if run.status not in ("completed", "failed"):
            yield (
                f"'{run.name}' is unfinished ({run.status}) at step {run.steps:,}, so it is not "
                "counted."
            )
        elif not run.env and (entry.measure == RETURN or not entry.counted):
            yield (
                f"'{run.name}' has no environment, and so no return. Evaluate it in one, or set it "
                "against its like by a metric such as validation_loss."
            )
            continue
        elif run.env and (blank := [m for m in run.reported if m.score is None and not m.failed]):
            yield f"'{run.name}' has no score for members {listed([str(m.index) for m in blank])}."
        sound = [member for own, member in entry.counted if own is run and not member.failed]
        if lacking := [str(own.index) for own in sound if entry.measure.value(own) is None]:
            yield (
                f"'{run.name}' has no {metric_label(entry.measure.name)} for members "
                f"{listed(lacking)}, which rank last."
            )
        if seeds := [str(member.seed) for own, member in entry.repeated if own is run]:
            yield (
                f"'{run.name}' repeats seeds of a newer run of {entry.contender}, which count "
                f"once: {', '.join(seeds)}."
            )
        if capped := sum(member.capped for own, member in entry.counted if own is run):
            yield f"'{run.name}' has {capped} episodes that were cut off at the cap."
        if lost := sum(member.lost for own, member in entry.counted if own is run):
            yield f"'{run.name}' replaced held-out episodes that met a fault, {lost} in all."


def _pooling(entry: Entry) -> Iterator[str]:
    if len(entry.runs) > 1 and any("source" in run.spec for run in entry.runs):
        yield (
            f"{entry.contender} pools imported runs that agree as far as their files tell: "
            f"{', '.join(run.name for run in entry.runs)}. The tag variant:NAME separates them."
        )
    for run in entry.runs:
        yield from (f"'{run.name}' is of mixed code: {own}." for own in code_changes(run))
        settings = [member.settings for own, member in entry.counted if own is run]
        if not run.is_search and any(own != settings[0] for own in settings):
            yield f"The members of '{run.name}' have different settings, and count together."


def _shared_steps(entries: Sequence[Entry]) -> Iterator[str]:
    """Of a fork and its parent, and of forks that go back to one run."""
    lines = {run.name: _lineage(run) for entry in entries if entry.counted for run in entry.runs}
    for family in grouped(lines, lambda name: list(lines[name])[-1]).values():
        shared = {
            max(min(steps, other[id]) for id, steps in one.items() if id in other)
            for one, other in itertools.combinations(map(lines.__getitem__, family), 2)
        } - {math.inf}
        if shared:
            names = listed([f"'{name}'" for name in family])
            yield (
                f"{names} share {'at least ' * (len(shared) > 1)}their first {min(shared):,} "
                "steps. They are not independent, though the intervals treat them so."
            )


def _lineage(run: Result) -> dict[str, float]:
    """The ids of a run and of those that it goes back to, with the steps that it has from each."""
    steps, line = math.inf, {run.id: math.inf}
    older: Result | None = run
    while older:
        parent = older.forked_from or {"id": older.provenance.get("source_run"), "step": math.inf}
        steps = min(steps, parent["step"])
        if parent["id"]:
            line[parent["id"]] = steps
        older = lookup(parent["id"])
    return line


def _env_configs(entries: Sequence[Entry]) -> Iterator[str]:
    for contender, own in grouped(entries, lambda entry: entry.contender).items():
        if keys := [
            k for k in differing(one.configuration for one in own) if k not in _OWN_TO_AN_ENV
        ]:
            yield f"{contender} differs between environments in: {listed(keys)}."
    for env, own in grouped(entries, lambda entry: entry.env).items():
        keys = differing(entry.configuration for entry in own)
        if keys := [key for key in keys if key.startswith(("env_args.", "wrappers"))]:
            yield f"{env} is not set up alike for all contenders: {', '.join(keys)}."
        files = {pair for one in own for pair in one.runs[0].provenance.get("files", {}).items()}
        if paths := [path for path, n in Counter(path for path, _ in files).items() if n > 1]:
            yield f"The contenders on {env} ran different versions of {listed(sorted(paths))}."


def _sizes(entries: Sequence[Entry], resample_envs: bool) -> Iterator[str]:
    envs = shared_envs(entries)
    shared = [entry for entry in entries if entry.counted and entry.env in envs]
    if resample_envs and envs:
        if not are_enough([len(envs)]):
            yield f"Intervals over environments take at least {FEWEST} environments."
    elif few := [
        contender
        for contender, own in grouped(shared, lambda entry: entry.contender).items()
        if not are_enough([len(entry.counted) for entry in own])
    ]:
        need = f"{FEWEST} members" if len(envs) == 1 else f"{FEWEST_IN_EACH} in each environment"
        yield f"Too few members for an interval, which takes {need}: {listed(few)}."
