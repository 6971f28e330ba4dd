"""The commands that only read the workspace."""

from rich.console import RenderableType
from rich.segment import Segment, Segments

from cavvy import results
from cavvy_flows.cli.output import Json, Output, RunName
from cavvy_flows.tables import table


def runs(*, json: Json = False) -> None:
    found = results.runs()
    rows = [[run.name, run.job, run.status, _agent(run), run.env, run.score] for run in found]
    view = table(["run", "job", "status", "agent", "env", "return"], rows)
    empty = "No runs yet. Make one with: cavvy train ppo CartPole-v1"
    Output(json).print([run.to_json() for run in found] if json else None, view if found else empty)


def show(run: RunName, /, *, json: Json = False) -> None:
    result = results.show(run)
    Output(json).print(result.to_json(), result, *([] if json else _reproduction(result)))


def _agent(run: results.Result) -> str:
    labels = {"scripted": "scripted", "mixed": "partly scripted"}.get(run.labels or "")
    return f"{run.agent} ({labels} feedback)".lstrip() if labels else run.agent


def _reproduction(result: results.Result) -> list[RenderableType]:
    """The command stays on one line, so that it can be pasted."""
    found = results.reproduction(result)
    line = Segments([Segment(f"To reproduce it:\n{found.command}\n")])
    return [line, *found.notes] if found.command else [*found.notes]
