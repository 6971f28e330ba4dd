"""A run's result, which shows itself as a table in a terminal or a notebook."""

import math
import shlex
import statistics
from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cavvy.results.display import Table, as_text, metric_label, tagged
from cavvy.results.feedback_summary import summary
from cavvy.results.record import Measure, MemberResult, RunRecord, counted
from cavvy.results.reports.comparison import Comparison
from cavvy.results.statistics import Estimate, number

if TYPE_CHECKING:
    from rich.console import RenderableType

_TEXT_COLUMNS = ("status", "note")
_OWN_COLUMNS = ("member", "trial", "seed", "steps", "return", *_TEXT_COLUMNS)
_AGENT_COLUMNS = _METRIC_COLUMNS = 3


@dataclass(frozen=True, repr=False)
class Result(RunRecord):
    """A run: its members, their scores, and how it was made."""

    @property
    def metric_headings(self) -> dict[str, str]:
        """A short name for each metric of any member, which no other column of a table has."""
        names = dict.fromkeys(name for member in self.members for name in member.metrics)
        short = {name: metric_label(name) for name in names}
        uses = Counter([*short.values(), *_OWN_COLUMNS])
        return {name: own if uses[own] == 1 else f"eval/{name}" for name, own in short.items()}

    def __repr__(self) -> str:
        return as_text(self, 100, soft_wrap=True)

    def __rich__(self) -> "RenderableType":
        from rich.console import Group
        from rich.text import Text

        if stored := self.outcome.get("comparison"):
            return Group(Text(_title(self), style="bold"), Comparison.from_json(stored))
        if "players" in self.outcome:
            return Group(*(part for own in _standings(self) for part in own.for_terminal()))
        return Group(*_table(self, _METRIC_COLUMNS).for_terminal(), *map(Text, _summary(self)))

    def _repr_html_(self) -> str:
        if stored := self.outcome.get("comparison"):
            return tagged("b", [_title(self)]) + Comparison.from_json(stored)._repr_html_()
        if "players" in self.outcome:
            return "".join(own.as_html() for own in _standings(self))
        return _table(self, len(self.metrics)).as_html() + tagged("div", _summary(self))


def _title(result: Result) -> str:
    where = f"on {result.env}" if result.env else "with no environment"
    what = f"{result.agent} {where}" if result.members else result.job
    return f"{result.name}: {what}, {result.status}"


def _table(result: Result, most_metrics: int) -> Table:
    """A row for each member or confirmed trial. Empty columns are left out."""
    if "confirmed" in result.outcome:
        records = [_trial(result, trial) for trial in result.outcome["confirmed"]]
    else:
        measured = {name for name, mean in result.metrics.items() if mean is not None}
        metrics = {name: own for name, own in result.metric_headings.items() if name in measured}
        if len(result.metrics.keys() - {"success_rate"}) > most_metrics:  # Every run has that.
            metrics = {name: own for name, own in metrics.items() if result.direction_of(name)}
        records = [_member(result, member, metrics) for member in result.members]
    names = list(dict.fromkeys(name for record in records for name, text in record.items() if text))
    rows = [[record.get(name, "") for name in names] for record in records]
    labels = [place for place, name in enumerate(names) if name in _TEXT_COLUMNS]
    return Table(_title(result), names, rows, labels)


def _standings(result: Result) -> list[Table]:
    """A tournament's ratings, and its games."""
    players = [
        [own["policy"], f"{own['rating']:.0f}", f"[{own['low']:.0f}, {own['high']:.0f}]"]
        for own in result.outcome["players"]
    ]
    header = ["policy", "against", "wins", "draws", "losses"]
    pairs = [[str(own[key]) for key in header] for own in result.outcome["pairs"]]
    title = f"{result.name}: tournament on {result.env}"
    return [
        Table(title, ["policy", "rating", "95% interval"], players),
        Table("Games", header, pairs, (0, 1)),
    ]


def _member(result: Result, member: MemberResult, metrics: dict[str, str]) -> dict[str, str]:
    has_spread = len(member.returns) > 1 and all(map(math.isfinite, member.returns))
    spread = f" ± {number(statistics.pstdev(member.returns))}" if has_spread else ""
    notes = [
        "winner"
        if result.is_search and member.index in result.outcome.get("reported", ())
        else None,
        member.reason,
        "scored by its last good policy" if member.status == "failed" and member.returns else None,
        f"{member.capped} episodes capped" if member.capped else None,
    ]
    record = {"member": str(member.index), "seed": str(member.seed), "status": member.status}
    record |= {
        "steps": f"{member.steps:,}",
        "return": number(member.score) + spread if result.env else "",
    }
    if len(member.agent_returns) <= _AGENT_COLUMNS and not result.policy_returns:
        record |= {f"return of {name}": number(own) for name, own in member.agent_returns.items()}
    if result.is_search:
        record = {"member": record["member"], "return": record["return"]}
    if ratings := result.outcome.get("ratings"):
        record["rating"] = "-" if ratings[member.index] is None else f"{ratings[member.index]:.0f}"
    record |= {heading: number(member.metrics.get(name)) for name, heading in metrics.items()}
    if result.is_search:
        record |= _settings(member.settings, result.spec["search"])
    return record | {"note": "; ".join(filter(None, notes))}


def _trial(result: Result, trial: dict[str, Any]) -> dict[str, str]:
    others = [own["settings"] for own in result.outcome["confirmed"]]
    varied = [k for k, v in trial["settings"].items() if any(own.get(k) != v for own in others)]
    return {
        "trial": str(trial["trial"]),
        "searched": number(trial["searched"]),
        "confirmed": number(trial["confirmed"]),
        "failed": str(trial["return"]["failed"] or ""),
    } | _settings(trial["settings"], result.spec["search"] or varied)


def _settings(settings: dict[str, Any], keys: Any) -> dict[str, str]:
    values = {key: settings.get(key) for key in keys}
    return {key: f"{v:.4g}" if isinstance(v, float) else str(v) for key, v in values.items()}


def code_changes(result: Result) -> list[str]:
    """A phrase for each time that a run went on with other code."""
    changes = result.provenance.get("changes", ())
    return [f"{', '.join(own['changed'])} changed at step {own['step']:,}" for own in changes]


def _summary(result: Result) -> list[str]:
    lines, outcome = [result.error] if result.error else [], result.outcome
    if parent := result.forked_from:
        lines.append(f"forked from '{parent['name']}' at step {parent['step']:,}")
    lines += code_changes(result)
    if "total_steps" in outcome:
        lines.append(
            f"{len(outcome['generations'])} generations, {len(outcome['lineage'])} replacements, "
            f"{outcome['total_steps']:,} steps in all"
        )
    if "dataset" in outcome:
        lines.append(f"The episodes are in dataset:{outcome['dataset']}")
    if "dataset" in outcome and result.spec.get("video"):
        first = shlex.quote(f"dataset:{outcome['dataset']}/{outcome.get('first_episode', 0)}")
        lines.append("Watch them in cavvy dashboard, or write one to a file:")
        lines.append(f"cavvy export {first} --to mp4:episode.mp4")
    if size := outcome.get("shared_buffer_size"):
        lines.append(f"shared buffer: {size:,} steps")
    if "best" in outcome:
        best = f"Trial {outcome['best']['trial']} is the best of {outcome['trials']}."
        lines.append(f"{best} Use its settings with: --preset run:{result.name}")
    if result.lacks_winner:
        lines.append("There is no winner: at the end, none could be measured.")
    if lost := sum(member.lost for member in result.reported):
        lines.append(f"Held-out episodes that met a fault and were replaced by others: {lost}")
    if result.members and not result.env:
        lines.append("It played no episodes, so it has no return. To measure one:")
        lines.append(f"cavvy evaluate {shlex.quote(f'run:{result.name}')} --env ENV")
    elif "method" in outcome:
        ends = [number(outcome.get(f"{who}_return")) for who in ("random", "expert")]
        lines.append(
            f"{outcome['method']}: random actions return {ends[0]}, and the expert {ends[1]}"
        )
    if outcome.get("mixture_return"):
        lines.append(
            f"mixture: {Estimate(**outcome['mixture_return'])}, as run:{result.name}@mixture. "
            "Each member's own policy is the one nearest the expert."
        )
    lines += summary(result.name, outcome)
    if result.score.iqm is not None or result.score.failed:
        against = f" against {result.opponent}" if result.opponent else ""
        lines.append(f"return{against}: {_described(result.score, result)}")
    if each := result.agent_returns:
        lines.append("each agent: " + ", ".join(f"{k} {number(v)}" for k, v in each.items()))
    headings = result.metric_headings
    return lines + [f"{headings[name]}: {_metric(result, name)}" for name in result.metrics]


def _metric(result: Result, name: str) -> str:
    if result.metrics[name] is None:
        return "-"
    text = _described(result.metric_estimates[name], result)
    lacking = sum(Measure(name).value(own) is None and not own.failed for own in counted(result))
    return f"{text}; {lacking} without a value ranked last" if lacking else text


def _described(score: Estimate, result: Result) -> str:
    if score.iqm is None or score.members == 1:
        return str(score)
    what = "fresh seeds" if result.has_trials else "winners" if result.is_search else "members"
    interval = "no interval" if score.low is None else "its 95% interval"
    return f"{score}, the IQM of {score.members} {what}, with {interval}"
