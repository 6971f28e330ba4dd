"""From runs to their comparison."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np

from cavvy.errors import InputError, suggest
from cavvy.inputs import spelled, with_keys_spelled
from cavvy.results.bootstrap import Resampled
from cavvy.results.caveats import caveats
from cavvy.results.comparison import Comparison
from cavvy.results.contenders import Entry, differing, group, shared_envs
from cavvy.results.learning_curves import choose_metric, curve_rows
from cavvy.results.result import Result
from cavvy.results.selection import select
from cavvy.results.statistics import estimate, number

_RESAMPLES = 5_000
_FEWEST_RESAMPLES = 1_000
_MOST_WEIGHTS = 5_000_000
_THRESHOLDS = 101
Rows = Iterator[tuple[Any, ...]]


@dataclass(frozen=True)
class _Reference:
    low: float
    high: float
    source: str


def compare(
    runs: str | Result | Sequence[str | Result] = (),
    *,
    tags: str | Sequence[str] = (),
    references: Mapping[str, str | Sequence[float]] | None = None,
    metric: str | None = None,
    resample_envs: bool = False,
) -> Comparison:
    """Compare runs, which are results, names or globs, or have all of `tags`.

    `references` maps an environment to the returns that score 0 and 1, as a pair or `LOW:HIGH`.
    `metric` is what the curves show. `resample_envs` draws environments too in the bootstrap.
    """
    wanted = [runs] if isinstance(runs, str | Result) else runs
    entries = group(select(wanted, [tags] if isinstance(tags, str) else tags))
    notes, envs = caveats(entries), shared_envs(entries)
    if not any(entry.counted for entry in entries):
        reasons = [note for note in notes if note.startswith("'")]
        raise InputError(" ".join(["None of these runs has a score.", *reasons]), "runs")
    scales = _references(entries, references or {})
    normalised = len(envs) != 1 or scales[envs[0]].source == "given"
    scores = {
        (entry.contender, entry.env): _scores(entry, scales[entry.env] if normalised else None)
        for entry in entries
        if entry.counted
    }
    contenders = list(dict.fromkeys(entry.contender for entry in entries))
    largest = max(sum(len(scores.get((own, env), ())) for env in envs) for own in contenders)
    resamples = max(_FEWEST_RESAMPLES, min(_RESAMPLES, _MOST_WEIGHTS // max(largest, 1)))
    samples = {
        own: Resampled([scores[own, env] for env in sorted(envs)], own, resamples, resample_envs)
        for own in contenders
        if envs and (own, envs[0]) in scores
    }
    target = 1.0 if normalised else scales[envs[0]].high
    metric, lacking = choose_metric(entries, metric)
    curves = [row for entry in entries for row in curve_rows(entry, metric, lacking)]
    if curves and lacking:
        notes.append(f"The curves lack the runs that logged no {metric}: {', '.join(lacking)}.")
    return Comparison.from_json(
        {
            "contenders": contenders,
            "envs": envs,
            "normalised": normalised,
            "metric": metric,
            "method": _method(envs, scales, normalised, resamples, resample_envs),
            "notes": notes,
            "aggregates": list(_aggregates(samples, target)),
            "improvement": list(_improvement(samples)),
            "profiles": list(_profiles(samples)),
            "returns": list(_returns(entries)),
            "curves": curves,
            "members": list(_members(entries, scores)),
            "references": [(env, *astuple(scales[env])) for env in envs if normalised],
            "differences": list(_differences(entries)),
        }
    )


def read_reference(env: str, given: Any) -> tuple[float, float]:
    """The two returns in a pair or in `LOW:HIGH`."""
    try:
        low, high = map(float, given.split(":") if isinstance(given, str) else given)
    except (TypeError, ValueError):
        low = high = math.nan
    if not (math.isfinite(high - low) and low < high):
        raise InputError(
            f"The reference of {env} should be LOW:HIGH, two numbers with the lower first, not "
            f"'{given}'.",
            f"references.{env}",
        )
    return low, high


def require_known(referenced: Iterable[str], envs: set[str]) -> None:
    for env in referenced:
        if spelled(env, envs) not in envs:
            message = f"There is a reference for '{env}', where none of these runs is scored."
            raise InputError(message + suggest(env, envs), f"references.{env}")


def _references(entries: Sequence[Entry], given: Mapping[str, Any]) -> dict[str, _Reference]:
    """A reference for an environment's bare name serves it under any arguments."""
    known = {name for own in entries for name in (own.env, own.env.partition(" ")[0])}
    require_known(given, known)
    given = with_keys_spelled(given, lambda env: spelled(env, known))
    stated = {env: _Reference(*read_reference(env, own), "given") for env, own in given.items()}
    found = {}
    for env in dict.fromkeys(entry.env for entry in entries if entry.counted):
        seen = [score for entry in entries if entry.env == env for score in entry.scores]
        low, high = min(seen), max(seen)
        observed = _Reference(low if low < high else high - 1, high, "observed")
        found[env] = stated.get(env) or stated.get(env.partition(" ")[0]) or observed
    return found


def _scores(entry: Entry, scale: _Reference | None) -> Any:
    returns = np.array(entry.scores)
    return (returns - scale.low) / (scale.high - scale.low) if scale else returns


def _method(
    envs: Sequence[str],
    scales: Mapping[str, _Reference],
    normalised: bool,
    resamples: int,
    resample_envs: bool,
) -> str:
    if not envs:
        return "Brackets hold 95% bootstrap intervals over members."
    if normalised:
        ranges = "; ".join(
            f"{env} {scales[env].low:.6g} to {scales[env].high:.6g} ({scales[env].source})"
            for env in envs
        )
        text = f"Scores are returns, scaled to run from 0 to 1 over: {ranges}."
        if any(scales[env].source == "observed" for env in envs):
            text += (
                " An observed range runs from the worst member here to the best, so it changes "
                "with the runs compared."
            )
    else:
        best = number(scales[envs[0]].high)
        text = f"Scores are returns on {envs[0]}. The optimality gap is to the best member, {best}."
    drawn = "environments and their members" if resample_envs else "each environment's members"
    return f"{text} Intervals are 95%, from {resamples:,} bootstrap resamples of {drawn}."


def _aggregates(samples: Mapping[str, Resampled], target: float) -> Rows:
    for contender, own in samples.items():
        yield contender, "iqm", *own.interval(own.iqm())
        yield contender, "mean", *own.interval(own.mean())
        yield contender, "median", *own.interval(own.median())
        yield contender, "optimality_gap", *own.interval(own.optimality_gap(target))


def _improvement(samples: Mapping[str, Resampled]) -> Rows:
    for (name, one), (rival, other) in itertools.combinations(samples.items(), 2):
        chances, judge = one.improvement(other), other if one.varies else one
        yield name, rival, *judge.interval(chances)
        yield rival, name, *judge.interval(1 - chances)


def _profiles(samples: Mapping[str, Resampled]) -> Rows:
    if not samples:
        return
    pooled = np.concatenate([own.pooled for own in samples.values()])
    margin = (np.ptp(pooled) or 1) / 50
    thresholds = np.linspace(pooled.min() - margin, pooled.max() + margin, _THRESHOLDS)
    for contender, own in samples.items():
        for threshold, shares in zip(thresholds, own.profile(thresholds).T, strict=True):
            yield contender, threshold, *own.interval(shares)


def _returns(entries: Sequence[Entry]) -> Rows:
    for entry in entries:
        own, names = estimate(entry.scores), [run.name for run in entry.runs]
        sizes = (len(entry.counted), entry.failed, entry.steps)
        yield entry.contender, entry.env, own.iqm, own.low, own.high, own.mean, *sizes, names


def _members(entries: Sequence[Entry], scores: Mapping[tuple[str, str], Any]) -> Rows:
    for entry in entries:
        cell = (entry.contender, entry.env)
        for (run, member), score in zip(entry.counted, scores.get(cell, ()), strict=True):
            yield *cell, run.name, member.index, member.seed, member.steps, member.score, score


def _differences(entries: Sequence[Entry]) -> Rows:
    """Between two agents, only the settings that both have can differ."""
    for env in dict.fromkeys(entry.env for entry in entries):
        here = [entry for entry in entries if entry.env == env]
        within = {
            entry.contender: differing(own.recipe for own in here if own.kind == entry.kind)
            for entry in here
        }
        for key in differing(entry.recipe for entry in here):
            values = {entry.contender: entry.recipe[key] for entry in here if key in entry.recipe}
            for contender, value in values.items():
                if key in within[contender] or len(set(values.values())) > 1:
                    yield env, key, contender, value, key in within[contender]
