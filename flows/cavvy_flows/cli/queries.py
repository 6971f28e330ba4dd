"""The commands that only read the workspace."""

from cavvy import results
from cavvy_flows.cli.output import Json, Output, RunName
from cavvy_flows.tables import RUN_HEADERS, run_cells, table


def runs(*, json: Json = False) -> None:
    found = results.runs()
    rows = [[*run_cells(run), run.job, run.agent, run.env] for run in found]
    view = table([*RUN_HEADERS, "job", "agent", "env"], rows)
    empty = "No runs yet. Make one with: cavvy train ppo CartPole-v1"
    Output(json).print([run.to_json() for run in found] if json else None, view if found else empty)


def show(run: RunName, /, *, json: Json = False) -> None:
    result = results.show(run)
    Output(json).print(result.to_json(), result)
