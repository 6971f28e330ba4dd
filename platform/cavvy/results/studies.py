"""A tuning run's trials, arranged to show how the search went and which settings mattered."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from cavvy.results.queries import of_job
from cavvy.results.searches import state_of, stored_trials
from cavvy.specs.jobs import TuneSpec

if TYPE_CHECKING:
    import pandas as pd
    from optuna.trial import FrozenTrial

FEWEST_FOR_IMPORTANCE = 10
_LOG_RATIO = 50
_COMPLEMENT = "1 - "


@dataclass(frozen=True, eq=False, kw_only=True)
class Study:
    settings: list[str]
    """Those that differ between trials."""
    trials: "pd.DataFrame"
    """`trial`, `state`, `value`, the `best` complete value so far, and each of `settings`. The
    state is running, interrupted, complete, pruned, diverged or failed. A pruned trial has its last
    value."""
    ranking: "pd.DataFrame"
    """The trials as the search ranks them: `trial`, `winner`, `state`, `searched`, `confirmed`,
    `failed` and each of `settings`. The confirmed come first, and then the others that are
    complete."""
    rungs: "pd.DataFrame"
    """What the pruner saw: `trial`, `state`, `step` and `value`."""
    importances: "pd.DataFrame"
    """Each `setting`'s `importance` by PED-ANOVA, summing to 1. Empty with too few trials."""
    confirmed: "pd.DataFrame"
    """The best trials, winner first: `trial`, `searched`, `confirmed` on fresh seeds, the
    `members` that had those seeds, and how many of them `failed`."""
    coordinates: "pd.DataFrame"
    """Each `trial`'s `position` from 0 to 1 on an `axis`, which is a setting or `value`."""
    ticks: "pd.DataFrame"
    """What to write on those axes: `axis`, `position` and `label`."""


def study(run: str) -> Study:
    """The search of a tuning run, as far as it has come."""
    import pandas as pd

    result = of_job(run, "tune")
    spec, found = result.spec, [own for own in stored_trials(result) if own.user_attrs]
    sign = 1 if spec["direction"] == "max" else -1
    each = [own.user_attrs.get("settings", {}) for own in found]
    keys = dict.fromkeys([*spec["search"], *(key for own in each for key in own)])
    settings = [key for key in keys if len({repr(own.get(key)) for own in each}) > 1]
    rows = [
        [own.number, _state(own), _finite(own.value), *(_plain(values.get(k)) for k in settings)]
        for own, values in zip(found, each, strict=True)
    ]
    trials = pd.DataFrame(rows, columns=["trial", "state", "value", *settings])
    states = {} if result.status == "running" else {"running": "interrupted"}
    trials = trials.astype({"value": float}).replace({"state": states})
    merits = (sign * trials["value"]).where(trials["state"] == "complete")
    trials.insert(3, "best", sign * merits.cummax().ffill())
    ranges = {key: str(own).partition(":")[0] for key, own in spec["search"].items()}
    axes = {key: _axis(trials[key], ranges.get(key)) for key in settings}
    axes["value"] = _axis(trials["value"], "uniform")
    places = [
        (number, key, position)
        for key, (positions, _) in axes.items()
        for number, position in zip(trials["trial"], positions, strict=True)
    ]
    ticks = [(key, *tick) for key, (_, own) in axes.items() for tick in own]
    confirmed = pd.DataFrame(
        [own | own["return"] for own in result.outcome.get("confirmed", [])],
        columns=["trial", "searched", "confirmed", "members", "failed"],
    )
    winner = (result.outcome.get("best") or {}).get("trial")
    rungs = pd.DataFrame(_rungs(found, spec), columns=["trial", "state", "step", "value"])
    return Study(
        settings=settings,
        trials=trials,
        ranking=_ranking(trials, confirmed, winner, sign),
        rungs=rungs.replace({"state": states}),
        importances=pd.DataFrame(_importances(found, sign), columns=["setting", "importance"]),
        confirmed=confirmed,
        coordinates=pd.DataFrame(places, columns=["trial", "axis", "position"]),
        ticks=pd.DataFrame(ticks, columns=["axis", "position", "label"]),
    )


def _ranking(
    trials: "pd.DataFrame", confirmed: "pd.DataFrame", winner: int | None, sign: int
) -> "pd.DataFrame":
    ranked = trials.sort_values("value", ascending=sign < 0, kind="stable")
    ranked = ranked.sort_values("state", key=lambda own: own != "complete", kind="stable")
    places = {trial: place for place, trial in enumerate(confirmed["trial"])}
    ranked = ranked.sort_values("trial", key=lambda own: own.map(places), kind="stable")
    again = confirmed.set_index("trial")
    ranked = ranked.drop(columns="best").rename(columns={"value": "searched"})
    ranked.insert(1, "winner", ranked["trial"] == winner)
    ranked.insert(4, "confirmed", ranked["trial"].map(again["confirmed"]).astype(float))
    ranked.insert(5, "failed", ranked["trial"].map(again["failed"]).astype("Int64"))
    return ranked.reset_index(drop=True)


def _state(trial: "FrozenTrial") -> str:
    state = state_of(trial)
    return "diverged" if state == "complete" and _finite(trial.value) is None else state


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None


def _plain(value: Any) -> Any:
    return str(value) if isinstance(value, list | dict | bool) else value


def _rungs(trials: Sequence["FrozenTrial"], spec: dict[str, Any]) -> list[tuple[Any, ...]]:
    rung, rows = TuneSpec.model_construct(**spec).rung, []
    for own in trials:
        values = {number * rung: value for number, value in sorted(own.intermediate_values.items())}
        if _state(own) == "complete" and own.value is not None:
            values[spec["steps"]] = own.value
        rows += [(own.number, _state(own), step, _finite(v)) for step, v in values.items()]
    return rows


def _importances(trials: Sequence["FrozenTrial"], sign: int) -> list[tuple[str, float]]:
    """Optuna counts only complete trials, which would hide where the search went badly.

    So the pruned and the diverged are given to it too, as worse than any that is complete.
    """
    import optuna

    merits = {t.number: sign * t.values[0] for t in trials if _state(t) == "complete"}
    tried = [own for own in trials if _state(own) in ("complete", "pruned", "diverged")]
    if len(tried) < FEWEST_FOR_IMPORTANCE or not merits:
        return []
    worst = min(merits.values()) - 1
    values = [merits.get(own.number, worst) for own in tried]
    if len(set(values)) == 1:
        return []
    storage = optuna.storages.InMemoryStorage()
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    ranked = optuna.create_study(storage=storage, direction="maximize")
    optuna.logging.set_verbosity(verbosity)
    for own, value in zip(tried, values, strict=True):
        ranked.add_trial(
            optuna.trial.create_trial(
                value=value, params=own.params, distributions=own.distributions
            )
        )
    # Named, or else Optuna leaves out those that the first trial had outside their ranges.
    names = list(dict.fromkeys(name for own in tried for name in own.params))
    with warnings.catch_warnings(action="ignore"):
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.25)
        found = optuna.importance.get_param_importances(ranked, evaluator=evaluator, params=names)
    return [(name.removeprefix(_COMPLEMENT), float(share)) for name, share in found.items()]


def _axis(column: "pd.Series[Any]", kind: str | None) -> tuple[Any, list[tuple[float, str]]]:
    """Each value's position on the scale on which it was searched, and the scale's ticks."""
    from pandas.api.types import is_numeric_dtype

    if not is_numeric_dtype(column):
        texts = [str(value) for value in column]
        names = sorted(set(texts))
        places = dict(zip(names, np.linspace(0, 1, len(names)).tolist(), strict=True))
        return [places[text] for text in texts], [(place, name) for name, place in places.items()]
    values, known = column.to_numpy(float), np.unique(column.dropna().to_numpy(float))
    if len(known) < 2:
        return values * 0 + 0.5, [(0.5, f"{own:.3g}") for own in known]
    low, high = known[0], known[-1]
    scale: Any = np.positive
    unscale: Any = np.positive
    if kind == "discount" and high < 1:
        scale, unscale = (lambda x: -np.log1p(-x)), (lambda x: -np.expm1(-x))
    elif low > 0 and (kind == "log" or (kind != "uniform" and high / low > _LOG_RATIO)):
        scale, unscale = np.log, np.exp
    start, width = scale(low), scale(high) - scale(low)
    marks = known if len(known) <= 5 else unscale(start + width * np.linspace(0, 1, 5))
    ticks = [(float((scale(mark) - start) / width), _tick(mark)) for mark in marks]
    return (scale(values) - start) / width, ticks


def _tick(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.{4 if 0.99 < value < 1 else 3}g}"
