"""A result as a table, for a terminal and for a notebook."""

import html
import statistics
from typing import TYPE_CHECKING, Any

from cavvy.feedback.summary import summary
from cavvy.results.statistics import Estimate, number

if TYPE_CHECKING:
    from rich.console import RenderableType

    from cavvy.results.result import MemberResult, Result

_TEXT_COLUMNS = ("status", "note")
_AGENT_COLUMNS = 3


def for_terminal(result: "Result") -> "RenderableType":
    from rich import box
    from rich.console import Group
    from rich.table import Table
    from rich.text import Text

    if comparison := _comparison(result):
        return Group(Text(_title(result), style="bold"), comparison)
    header, *rows = _rows(result)
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for name in header:
        table.add_column(
            Text(name), justify="left" if name in _TEXT_COLUMNS else "right", overflow="fold"
        )
    for row in rows:
        table.add_row(*map(Text, row))
    return Group(Text(_title(result), style="bold"), table, *map(Text, _summary(result)))


def as_html(result: "Result") -> str:
    def cells(tag: str, texts: list[str]) -> str:
        return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

    if comparison := _comparison(result):
        return cells("b", [_title(result)]) + str(comparison._repr_html_())
    header, *rows = _rows(result)
    body = "".join(f"<tr>{cells('td', row)}</tr>" for row in rows)
    table = f"<table><tr>{cells('th', header)}</tr>{body}</table>"
    return cells("b", [_title(result)]) + table + cells("div", _summary(result))


def _comparison(result: "Result") -> Any:
    from cavvy.results.comparison import Comparison

    stored = result.search.get("comparison")
    return stored and Comparison.from_json(stored)


def _title(result: "Result") -> str:
    what = f"{result.agent} on {result.env}" if result.members else result.job
    return f"{result.name}: {what}, {result.status}"


def _rows(result: "Result") -> list[list[str]]:
    """A header, and a row for each member or confirmed trial. Empty columns are left out."""
    if "confirmed" in result.search:
        records = [_trial(result, trial) for trial in result.search["confirmed"]]
    else:
        records = [_member(result, member) for member in result.members]
    names = list(dict.fromkeys(name for record in records for name, text in record.items() if text))
    return [names, *([record.get(name, "") for name in names] for record in records)]


def _member(result: "Result", member: "MemberResult") -> dict[str, str]:
    spread = f" ± {number(statistics.pstdev(member.returns))}" if len(member.returns) > 1 else ""
    notes = [
        "winner"
        if result.job == "pbt" and member.index in result.search.get("reported", ())
        else None,
        member.reason,
        f"{member.capped} episodes capped" if member.capped else None,
    ]
    record = {"member": str(member.index), "seed": str(member.seed), "status": member.status}
    record |= {"steps": f"{member.steps:,}", "return": number(member.score) + spread}
    if len(member.agent_returns) <= _AGENT_COLUMNS:
        record |= {f"return of {name}": number(own) for name, own in member.agent_returns.items()}
    if result.job in ("pbt", "tune"):
        record = {"member": record["member"], "return": record["return"]}
        record |= _settings(member.settings, result.spec["search"])
    return record | {"note": "; ".join(filter(None, notes))}


def _trial(result: "Result", trial: dict[str, Any]) -> dict[str, str]:
    others = [own["settings"] for own in result.search["confirmed"]]
    varied = [k for k, v in trial["settings"].items() if any(own.get(k) != v for own in others)]
    return {
        "trial": str(trial["trial"]),
        "searched": number(trial["searched"]),
        "confirmed": number(trial["confirmed"]),
    } | _settings(trial["settings"], result.spec["search"] or varied)


def _settings(settings: dict[str, Any], keys: Any) -> dict[str, str]:
    values = {key: settings.get(key) for key in keys}
    return {key: f"{v:.4g}" if isinstance(v, float) else str(v) for key, v in values.items()}


def _summary(result: "Result") -> list[str]:
    lines, search = [result.error] if result.error else [], result.search
    if "total_steps" in search:
        lines.append(
            f"{len(search['generations'])} generations, {len(search['lineage'])} replacements, "
            f"{search['total_steps']:,} steps in all"
        )
    if "dataset" in search:
        lines.append(f"The episodes are in dataset:{search['dataset']}")
    if size := search.get("shared_buffer_size"):
        lines.append(f"shared buffer: {size:,} steps")
    if "best" in search:
        lines.append(
            f"Trial {search['best']['trial']} is the best of {search['trials']}. Use its settings "
            f"with: --preset run:{result.name}"
        )
    if "method" in search:
        ends = [number(search.get(f"{who}_return")) for who in ("random", "expert")]
        lines.append(
            f"{search['method']}: random actions return {ends[0]}, and the expert {ends[1]}"
        )
    if search.get("mixture_return"):
        lines.append(
            f"mixture: {Estimate(**search['mixture_return'])}, as run:{result.name}@mixture. "
            "Each member's own policy is the one nearest the expert."
        )
    lines += summary(result.name, search)
    lines += _return(result.score, result)
    if each := result.agent_returns:
        lines.append("each agent: " + ", ".join(f"{k} {number(v)}" for k, v in each.items()))
    return lines + [f"{name}: {number(value)}" for name, value in result.metrics.items()]


def _return(score: Estimate, result: "Result") -> list[str]:
    count = sum(member.score is not None for member in result.reported)
    what = {"pbt": "winners", "tune": "fresh seeds"}.get(result.job, "members")
    if count > 1:
        return [f"return: {score} (IQM of {count} {what}, with its 95% interval)"]
    return [f"return: {score}"] if count else []
