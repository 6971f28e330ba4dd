"""What PBT and tuning found."""

from typing import TYPE_CHECKING, Any

from cavvy.errors import InputError
from cavvy.results.queries import of_job
from cavvy.results.result import Result
from cavvy.store.workspace import Workspace

if TYPE_CHECKING:
    import pandas as pd
    from optuna.trial import FrozenTrial


def schedule(run: str, population: int | None = None) -> list[dict[str, Any]]:
    """The settings under which a PBT winner's weights were trained, as `step` and `settings`.

    The first entry has every setting, and each later one the searched ones from its step on. It is
    the best winner's, or that of one `population`.
    """
    result = of_job(run, "pbt")
    if result.status != "completed":
        raise InputError(f"The run '{result.name}' has not finished, so it has no winner.")
    if result.lacks_winner:
        raise InputError(f"The search '{result.name}' ended without a winner.")
    winners = {own.group: own for own in result.reported} | {None: result.winner}
    if population not in winners:
        raise InputError(f"'{result.name}' has no winner in population {population}.", "population")
    generations, winner = result.outcome["generations"], winners[population]
    forebears = _line_of(result, winner.index)
    path = [own["members"][forebears[own["generation"]]]["settings"] for own in generations]
    entries = [{"step": 0, "settings": winner.settings | path[0]}]
    for ended, before, after in zip(generations, path, path[1:], strict=False):
        if after != before:
            entries.append({"step": ended["step"], "settings": after})
    return entries


def ancestry(run: str) -> "pd.DataFrame":
    """A row for each member of a PBT run in each generation.

    The columns are `generation`, its `start` and final `step`, `population`, `member`, `parent`
    (whose weights it began with), `objective`, `winning`, and the searched settings that it trained
    with. `winning` marks the forebears of each population's winner, or of its leader so far.
    """
    import pandas as pd

    result = of_job(run, "pbt", "league")
    generations, size = result.outcome["generations"], result.spec["population"]
    sources, lines = _sources(result), [_line_of(result, own) for own in _leaders(result)]
    rows, start = [], 0
    for generation in generations:
        number = generation["generation"]
        winning = {line[number] for line in lines}
        for own in generation["members"]:
            member = own["member"]
            parent = sources.get((number - 1, member), member)
            place = (number, start, generation["step"], member // size, member, parent)
            rows.append([*place, own["objective"], member in winning, *_searched(result, own)])
        start = generation["step"]
    columns = ["generation", "start", "step", "population", "member", "parent", "objective"]
    frame = pd.DataFrame(rows, columns=[*columns, "winning", *result.spec["search"]])
    return frame.astype({"objective": float})


def _line_of(result: Result, member: int) -> dict[int, int]:
    """For each generation, the member that trained the weights which `member` has at the end."""
    sources, line = _sources(result), {}
    for generation in reversed(result.outcome["generations"]):
        number = generation["generation"]
        line[number] = member
        member = sources.get((number - 1, member), member)
    return line


def trials(run: str) -> "pd.DataFrame":
    """A row for each trial of a tuning run: `trial`, `state`, `value` and every setting."""
    import pandas as pd

    return pd.DataFrame(
        {"trial": trial.number, "state": state_of(trial), "value": trial.value}
        | trial.user_attrs.get("settings", {})
        for trial in stored_trials(of_job(run, "tune"))
    )


def state_of(trial: "FrozenTrial") -> str:
    """Optuna's word, except that `fail` is `failed`, as for runs and members."""
    return "failed" if trial.state.name == "FAIL" else trial.state.name.lower()


def stored_trials(result: Result) -> list["FrozenTrial"]:
    import optuna

    from cavvy.store import studies

    with studies.storage(Workspace.current()) as storage:
        if result.name not in optuna.get_all_study_names(storage):
            return []
        return optuna.load_study(study_name=result.name, storage=storage).get_trials(deepcopy=False)


def _sources(result: Result) -> dict[tuple[int, int], int]:
    return {(own["generation"], own["member"]): own["source"] for own in result.outcome["lineage"]}


def _searched(result: Result, entry: dict[str, Any]) -> list[Any]:
    return [entry["settings"].get(key) for key in result.spec["search"]]


def _leaders(result: Result) -> list[int]:
    if "reported" in result.outcome or not result.outcome["generations"]:
        return list(result.outcome.get("reported", ()))
    sign = -1 if result.spec.get("direction") == "min" else 1
    scored = [m for m in result.outcome["generations"][-1]["members"] if m["objective"] is not None]
    rising = sorted(scored, key=lambda own: sign * own["objective"])
    return list({m["member"] // result.spec["population"]: m["member"] for m in rising}.values())
