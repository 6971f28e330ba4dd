"""What a reader should know before trusting a comparison."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from cavvy.results.contenders import (
    SEARCHES,
    SOURCES,
    Entry,
    differing,
    failures,
    has_score,
    shared_envs,
)

_MOST_KEYS = 6
_OWN_TO_AN_ENV = (*SOURCES, "files", "policy", "trained_in")
_SAME_BUDGET = 1.05
"""Agents overshoot a budget by up to a rollout."""


def caveats(entries: Sequence[Entry]) -> list[str]:
    return [
        *_coverage(entries),
        *_budgets(entries),
        *(note for entry in entries for note in _losses(entry)),
        *(note for entry in entries for note in _pooling(entry)),
        *_recipes(entries),
        *_sizes(entries),
    ]


def _coverage(entries: Sequence[Entry]) -> Iterator[str]:
    scored = {(entry.contender, entry.env) for entry in entries if entry.counted}
    contenders = dict.fromkeys(entry.contender for entry in entries if entry.counted)
    for contender in dict.fromkeys(entry.contender for entry in entries):
        if contender not in contenders:
            yield f"{contender} has no score at all, so it is in no statistic."
    for env in dict.fromkeys(entry.env for entry in entries):
        if missing := [own for own in contenders if (own, env) not in scored]:
            yield f"{env} is left out of the aggregates: no score for {', '.join(missing)}."
    if not shared_envs(entries):
        yield "The contenders share no environment, so there are no aggregates."


def _budgets(entries: Sequence[Entry]) -> Iterator[str]:
    by_env = defaultdict(list)
    for entry in entries:
        if entry.steps:
            by_env[entry.env].append(entry)
    for env, own in by_env.items():
        if max(entry.steps for entry in own) > _SAME_BUDGET * min(entry.steps for entry in own):
            budgets = "; ".join(f"{entry.contender} took {entry.steps:,}" for entry in own)
            yield f"Unequal budgets on {env}, in steps for each member: {budgets}."
    for run in (run for entry in entries for run in entry.runs):
        if run.job in SEARCHES and run.status == "completed":
            total = run.outcome.get("total_steps") or sum(member.steps for member in run.members)
            yield f"'{run.name}' counts by its winners, and its search took {total:,} steps in all."


def _losses(entry: Entry) -> Iterator[str]:
    for run in entry.runs:
        if count := failures(run):
            reason = next((m.reason for m in run.members if m.status == "failed"), None)
            yield (
                f"'{run.name}' has {count} failed {'member' if count == 1 else 'members'} "
                f"({reason or 'no reason given'}). Leaving failures out flatters {entry.contender}."
            )
        if run.status != "completed":
            state = "failed" if run.status == "failed" else f"is unfinished ({run.status})"
            yield f"'{run.name}' {state} at step {run.steps:,}, so it is not counted."
        elif blank := [m for m in run.reported if m.status != "failed" and not has_score(m)]:
            yield f"'{run.name}' has no score for members {', '.join(str(m.index) for m in blank)}."
        if seeds := [str(member.seed) for own, member in entry.repeated if own is run]:
            yield (
                f"'{run.name}' repeats seeds of a newer run of {entry.contender}, which count "
                f"once: {', '.join(seeds)}."
            )
        if capped := sum(member.capped for own, member in entry.counted if own is run):
            yield f"'{run.name}' has {capped} episodes that were cut off at the cap."


def _pooling(entry: Entry) -> Iterator[str]:
    if len(entry.runs) > 1 and any("source" in run.spec for run in entry.runs):
        yield (
            f"{entry.contender} pools imported runs that agree as far as their files tell: "
            f"{', '.join(run.name for run in entry.runs)}. The tag variant:NAME separates them."
        )
    for run in entry.runs:
        settings = [member.settings for own, member in entry.counted if own is run]
        if run.job not in SEARCHES and any(own != settings[0] for own in settings):
            yield f"The members of '{run.name}' have different settings, and count together."


def _recipes(entries: Sequence[Entry]) -> Iterator[str]:
    by_contender = defaultdict(list)
    by_env = defaultdict(list)
    for entry in entries:
        by_contender[entry.contender].append(entry.recipe)
        by_env[entry.env].append(entry.recipe)
    for contender, recipes in by_contender.items():
        keys = [key for key in differing(recipes) if key not in _OWN_TO_AN_ENV]
        if keys:
            more = f" and {len(keys) - _MOST_KEYS} more" if len(keys) > _MOST_KEYS else ""
            listed = ", ".join(keys[:_MOST_KEYS])
            yield f"{contender} differs between environments in: {listed}{more}."
    for env, recipes in by_env.items():
        if keys := [key for key in differing(recipes) if key.startswith(("env_args.", "wrappers"))]:
            yield f"{env} is not set up alike for all contenders: {', '.join(keys)}."


def _sizes(entries: Sequence[Entry]) -> Iterator[str]:
    if alone := dict.fromkeys(entry.contender for entry in entries if len(entry.counted) == 1):
        yield (
            "One member in an environment shows no spread, so intervals are missing or too narrow "
            f"for: {', '.join(alone)}."
        )
