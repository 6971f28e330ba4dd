"""`cavvy compare`."""

from typing import Annotated

from cyclopts import Parameter

from cavvy import InputError, results
from cavvy_flows.cli.output import Json, Output


def _repeatable(name: str, metavar: str, text: str) -> Parameter:
    return Parameter(name=name, metavar=metavar, help=f"{text} Repeatable.", json_list=False)


Runs = Annotated[str, Parameter(help="Names of runs, or globs in quotes such as 'ppo-*'.")]
Tags = Annotated[
    list[str] | None, _repeatable("--tag", "TAG", "Take the runs that have every tag given.")
]
References = Annotated[
    list[str] | None,
    _repeatable("--reference", "ENV=LOW:HIGH", "An environment's values that scale to 0 and 1."),
]
Labels = Annotated[
    list[str] | None,
    _repeatable("--label", "NAME=TEXT", "The name to show for a contender, or for a run's."),
]
Targets = Annotated[
    list[str] | None,
    _repeatable(
        "--to",
        "FORMAT:PATH",
        "Write csv or latex tables; or curves, intervals, profiles or improvement to a .pdf, "
        ".svg, .png or .csv file.",
    ),
]
Metric = Annotated[
    str | None,
    Parameter(
        help="A metric to rank by in place of the return, or a logged one for the curves alone."
    ),
]
Direction = Annotated[
    str | None,
    Parameter(help="Whether its max or min is best: by default what the runs sought, or else max."),
]
ResampleEnvs = Annotated[bool, Parameter(help="Resample the environments as well as the members.")]
AllPairs = Annotated[
    bool, Parameter(help="Set every contender against every other, not only the first.")
]
Overwrite = Annotated[bool, Parameter(help="Replace files that exist.")]


def compare(
    *runs: Runs,
    tags: Tags = None,
    references: References = None,
    labels: Labels = None,
    to: Targets = None,
    overwrite: Overwrite = False,
    metric: Metric = None,
    direction: Direction = None,
    resample_envs: ResampleEnvs = False,
    all_pairs: AllPairs = False,
    json: Json = False,
) -> None:
    comparison = results.compare(
        runs,
        tags=tags or (),
        references=_references(references or []),
        labels=labels,
        metric=metric,
        direction=direction,
        resample_envs=resample_envs,
        all_pairs=all_pairs,
    )
    comparison.write(to or (), overwrite=overwrite)
    Output(json).print(comparison.to_json() if json else None, comparison)


def _references(texts: list[str]) -> dict[str, str]:
    """Split at the last `=`, since an environment's name may show its arguments."""
    found: dict[str, str] = {}
    for text in texts:
        env, _, ends = (part.strip() for part in text.rpartition("="))
        if not env:
            raise InputError(f"--reference takes ENV=LOW:HIGH, but got '{text}'.")
        if env in found:
            raise InputError(f"--reference gives '{env}' twice.")
        found[env] = ends
    return found
