"""`cavvy datasets`."""

from typing import Annotated, Any

from cyclopts import App, Parameter

from cavvy import jobs, results
from cavvy.specs.jobs import EvaluateSpec
from cavvy_flows.cli.flags import with_flags
from cavvy_flows.cli.output import Json, Output
from cavvy_flows.tables import table

Reference = Annotated[
    str, Parameter(help="A stored dataset's name, FILE.npz, or as in imitation:PATH or minari:ID.")
]
_READING = ["env", "env_args", "wrappers", "plugins", "allow_import"]
_ENV = "The environment that the episodes are from. They are checked against it."
_COLUMNS = ("name", "env", "episodes", "steps", "return", "source")

datasets = App(name="datasets", help="List, import, merge, measure and delete datasets.")


@datasets.default
@datasets.command(name="list")
def listing(*, json: Json = False) -> None:
    """List the datasets of this workspace."""
    found = results.datasets()
    empty = "No datasets yet. Make one with: cavvy collect random --env CartPole-v1"
    Output(json).print(found, _table(found) if found else empty)


@datasets.command(name="import", help="Store another tool's episodes, whole or not at all.")
@with_flags(
    EvaluateSpec, only=["name", *_READING], name="Its name: by default the file's.", env=_ENV
)
def bring_in(given: dict[str, Any], source: Reference, /, *, json: Json = False) -> None:
    output = Output(json)
    _show(output, jobs.import_dataset(source, **given).name)


@datasets.command(name="merge", help="Store the episodes of several datasets as a new one.")
@with_flags(EvaluateSpec, only=_READING, env=_ENV)
def merge(
    given: dict[str, Any],
    sources: Annotated[list[str], Parameter(help="The datasets, which stay as they are.")],
    /,
    *,
    name: Annotated[str, Parameter(help="The new dataset's name.")],
    json: Json = False,
) -> None:
    output = Output(json)
    _show(output, jobs.merge_datasets(sources, name, **given).name)


@datasets.command(name="measure", help="Run metric processors over a dataset.")
@with_flags(EvaluateSpec, only=["metrics", *_READING], env=_ENV)
def measure(given: dict[str, Any], dataset: Reference, /, *, json: Json = False) -> None:
    output = Output(json)
    metrics = jobs.measure_dataset(dataset, **given)
    rows = [[name, _number(value)] for name, value in metrics.items()]
    output.print({"name": dataset, "metrics": metrics}, table(["metric", "value"], rows))


@datasets.command
def delete(
    name: Annotated[str, Parameter(help="A stored dataset.")], /, *, json: Json = False
) -> None:
    """Remove a dataset and its files."""
    jobs.delete_dataset(name)
    Output(json).print({"deleted": name}, f"Deleted the dataset '{name}'.")


def _show(output: Output, name: str) -> None:
    [found] = [own for own in results.datasets() if own["name"] == name]
    output.print(found, _table([found]))


def _table(found: list[dict[str, Any]]) -> Any:
    shown = [
        own | {"steps": f"{own['steps']:,}", "return": _number(own["return"])} for own in found
    ]
    return table(_COLUMNS, [[own[name] for name in _COLUMNS] for own in shown])


def _number(value: float | None) -> str:
    return str(results.Estimate(value))
