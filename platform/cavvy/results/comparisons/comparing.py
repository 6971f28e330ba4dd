"""From runs to their comparison."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cavvy.errors import InputError
from cavvy.results.bootstrap import Sample, resamples_for
from cavvy.results.comparisons.caveats import caveats, listed
from cavvy.results.comparisons.contenders import Entry, differing, group, grouped, shared_envs
from cavvy.results.comparisons.labels import Labels, labelled
from cavvy.results.comparisons.learning_curves import choose_curves, curve_rows
from cavvy.results.comparisons.measures import choose_measure
from cavvy.results.comparisons.scales import Scale, describe, plural, scales_of
from cavvy.results.display import metric_label
from cavvy.results.intervals import Array
from cavvy.results.record import RETURN, Measure
from cavvy.results.reports.comparison import Comparison
from cavvy.results.result import Result
from cavvy.results.selection import select
from cavvy.results.statistics import number

_THRESHOLDS = 101
Rows = Iterator[tuple[Any, ...]]


def compare(
    runs: str | Result | Sequence[str | Result] = (),
    *,
    tags: str | Sequence[str] = (),
    references: Mapping[str, str | Sequence[float]] | None = None,
    labels: Labels | None = None,
    metric: str | None = None,
    direction: str | None = None,
    resample_envs: bool = False,
    all_pairs: bool = False,
) -> Comparison:
    """Compare runs, which are results, names or globs, or have all of `tags`.

    `references` maps an environment to the values that are scaled to 0 and 1, as a pair or
    `LOW:HIGH` with the lower first. The better of the two scores 1.
    `labels` maps a contender, or one of its runs, to the name that it is to go by.
    `metric` is a metric of the held-out episodes, to rank by in place of the return. One that is
    only logged, such as `rollout/return`, chooses the curves alone.
    `direction` is `max` or `min`: by default what the runs sought for that metric, or else `max`.
    `resample_envs` draws environments too in the bootstrap.
    `all_pairs` sets every contender against every other, and not only against the first in rank.
    """
    wanted = [runs] if isinstance(runs, str | Result) else runs
    entries = group(select(wanted, [tags] if isinstance(tags, str) else tags))
    entries = labelled(entries, labels or {})
    measure, drawn, notes = choose_measure(entries, metric, direction)
    entries = [replace(entry, measure=measure) for entry in entries]
    notes += caveats(entries, resample_envs)
    envs = shared_envs(entries)
    if not any(math.isfinite(own) for entry in entries for own in entry.merits):
        reasons = [note for note in notes if note.startswith("'")]
        raise InputError(" ".join(["None of these runs has a score.", *reasons]), "runs")
    scales = scales_of(entries, references or {}, measure)
    shared = [entry for entry in entries if entry.counted and entry.env in envs]
    # A ranking needs every IQM, and only on a scale is there a score for a member with no value.
    normalised = len(envs) != 1 or scales[envs[0]].source == "given"
    normalised |= any(entry.score.iqm is None for entry in shared)
    scores = {
        (own.contender, own.env): scales[own.env].scores(own.merits)
        if normalised
        else np.array(own.merits)
        for own in entries
    }
    by_contender = grouped(shared, lambda entry: entry.contender)
    counts = {
        name: (sum(entry.score.members for entry in own), sum(entry.score.failed for entry in own))
        for name, own in by_contender.items()
    }
    resamples = resamples_for(max((members for members, _ in counts.values()), default=0))
    samples = {
        name: Sample([scores[name, env] for env in sorted(envs)], resample_envs, resamples)
        for name in by_contender
    }
    samples = {name: samples[name] for name in _ranking(samples, counts)}
    target = 1.0 if normalised else scales[envs[0]].high
    scored = RETURN if normalised else measure  # On a scale, higher is always better.
    drawn, logged = choose_curves(entries, measure, drawn)
    curves = [row for entry in entries for row in curve_rows(entry, drawn, logged)]
    if curves and (lacking := [run for run, name in logged.items() if not name]):
        notes.append(f"The curves lack the runs that logged no {drawn}: {listed(lacking)}.")
    scales = {env: scales[env] for env in envs}
    return Comparison.from_json(
        {
            "contenders": list(dict.fromkeys(entry.contender for entry in entries)),
            "envs": envs,
            "normalised": normalised,
            "ranked_by": metric_label(measure.name),
            "direction": measure.direction,
            "metric": drawn,
            "method": _method(shared, measure, scales, normalised, resamples, resample_envs),
            "notes": notes,
            "aggregates": [(*row, *counts[row[0]]) for row in _aggregates(samples, target, scored)],
            "improvement": list(_improvement(samples, all_pairs)),
            "profiles": list(_profiles(samples, scored)),
            "returns": list(_returns(entries)),
            "curves": curves,
            "members": list(_members(entries, scores, scored)),
            "references": [
                (env, *sorted(measure.sign * end + 0.0 for end in (own.low, own.high)), own.source)
                for env, own in scales.items()
                if normalised
            ],
            "differences": list(_differences(entries)),
        }
    )


def _ranking(samples: Mapping[str, Sample], counts: Mapping[str, tuple[int, int]]) -> list[str]:
    """By IQM. Of equals, the one that failed less often comes first."""
    return sorted(
        samples, key=lambda own: (-(samples[own].iqm()[0] or 0), counts[own][1] / counts[own][0])
    )


def _method(
    shared: Sequence[Entry],
    measure: Measure,
    scales: Mapping[str, Scale],
    normalised: bool,
    resamples: int,
    resample_envs: bool,
) -> str:
    if not scales:
        return "Brackets hold 95% intervals over members."
    with_losses = list(dict.fromkeys(own.env for own in shared if -math.inf in own.merits))
    if normalised:
        text = describe(scales, with_losses, measure)
    else:
        [(env, scale)] = scales.items()
        best = number(measure.sign * scale.high + 0.0)
        text = (
            f"Scores are {plural(measure)} on {env}{', and lower is better' * (measure.sign < 0)}. "
            f"The optimality gap is to the best member, {best}."
        )
        if with_losses:
            text += " A member that could not be scored ranks last, and leaves no mean or gap."
    drawn = "environments and their members" if resample_envs else "each environment's members"
    return (
        f"{text} Intervals are 95%, from {resamples:,} bootstrap resamples of {drawn}, and are "
        "widened where those are few."
    )


def _aggregates(samples: Mapping[str, Sample], target: float, scored: Measure) -> Rows:
    for contender, own in samples.items():
        yield contender, "iqm", *scored.as_measured(own.iqm())
        yield contender, "mean", *scored.as_measured(own.mean())
        yield contender, "median", *scored.as_measured(own.median())
        yield contender, "optimality_gap", *own.optimality_gap(target)


def _improvement(samples: Mapping[str, Sample], all_pairs: bool) -> Rows:
    pairs = itertools.combinations(samples, 2)  # Those with the first in rank come first.
    for name, rival in pairs if all_pairs else itertools.islice(pairs, max(len(samples) - 1, 0)):
        value, low, high = samples[name].improvement(samples[rival])
        yield name, rival, value, low, high
        mirrored = (own if own is None else round(1 - own, 12) for own in (value, high, low))
        yield rival, name, *mirrored


def _profiles(samples: Mapping[str, Sample], scored: Measure) -> Rows:
    """The share of members that are better than each threshold, from the lowest threshold up."""
    if not samples:
        return
    pooled = np.concatenate([own.pooled[np.isfinite(own.pooled)] for own in samples.values()])
    margin = (np.ptp(pooled) or 1) / 50
    thresholds = np.linspace(pooled.min() - margin, pooled.max() + margin, _THRESHOLDS)[
        :: scored.sign
    ]
    for contender, own in samples.items():
        for threshold, interval in zip(thresholds, own.profile(thresholds), strict=True):
            yield contender, scored.sign * threshold + 0.0, *interval


def _returns(entries: Sequence[Entry]) -> Rows:
    for entry in entries:
        own, names = entry.score, [run.name for run in entry.runs]
        sizes = (own.members, own.failed, entry.steps)
        yield entry.contender, entry.env, own.iqm, own.low, own.high, own.mean, *sizes, names


def _members(
    entries: Sequence[Entry], scores: Mapping[tuple[str, str], Array], scored: Measure
) -> Rows:
    for entry in entries:
        cell = (entry.contender, entry.env)
        for (run, member), merit in zip(entry.counted, scores[cell], strict=True):
            who = (run.name, member.index, member.seed, member.steps)
            score = scored.sign * merit + 0.0 if math.isfinite(merit) else None
            yield (
                *cell,
                *who,
                RETURN.value(member),
                entry.measure.value(member),
                score,
                member.failed,
            )


def _differences(entries: Sequence[Entry]) -> Rows:
    """Between two agents, only the settings that both have can differ."""
    for env, here in grouped(entries, lambda entry: entry.env).items():
        kinds = grouped(here, lambda entry: entry.kind)
        within = {
            kind: differing(entry.configuration for entry in own) for kind, own in kinds.items()
        }
        for key in differing(entry.configuration for entry in here):
            having = [entry for entry in here if key in entry.configuration]
            varies = len({entry.configuration[key] for entry in having}) > 1
            for entry in having:
                if (same_agent := key in within[entry.kind]) or varies:
                    yield env, key, entry.contender, entry.configuration[key], same_agent
