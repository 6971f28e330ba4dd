"""What PBT and tuning found."""

from typing import TYPE_CHECKING, Any

from cavvy.errors import InputError
from cavvy.results.queries import show
from cavvy.results.result import Result
from cavvy.store.workspace import Workspace

if TYPE_CHECKING:
    import pandas as pd


def schedule(run: str) -> list[dict[str, Any]]:
    """The settings under which a PBT winner's weights were trained, as `step` and `settings`.

    The first entry has every setting, and each later one the searched ones from its step on.
    """
    result = _of_job(run, "pbt")
    if result.status != "completed":
        raise InputError(f"The run '{result.name}' has not finished, so it has no winner.")
    member, path = result.winner.index, []
    generations, lineage = result.search["generations"], result.search["lineage"]
    sources = {(move["generation"], move["member"]): move["source"] for move in lineage}
    for generation in reversed(generations):
        member = sources.get((generation["generation"], member), member)
        path.append(generation["members"][member]["settings"])
    path.reverse()
    entries = [{"step": 0, "settings": result.winner.settings | path[0]}]
    for ended, before, after in zip(generations, path, path[1:], strict=False):
        if after != before:
            entries.append({"step": ended["step"], "settings": after})
    return entries


def trials(run: str) -> "pd.DataFrame":
    """A row for each trial of a tuning run: `trial`, `state`, `value` and every setting."""
    import optuna
    import pandas as pd

    from cavvy.store import studies

    name = _of_job(run, "tune").name
    with studies.storage(Workspace.current()) as storage:
        started = name in optuna.get_all_study_names(storage)
        found = optuna.load_study(study_name=name, storage=storage).trials if started else []
    return pd.DataFrame(
        {"trial": trial.number, "state": trial.state.name.lower(), "value": trial.value}
        | trial.user_attrs.get("settings", {})
        for trial in found
    )


def _of_job(run: str, job: str) -> Result:
    result = show(run)
    if result.job != job:
        raise InputError(f"'{result.name}' is a run of {result.job}, not of {job}.")
    return result
