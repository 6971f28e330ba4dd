"""`cavvy workspace`."""

from dataclasses import asdict
from typing import Annotated

from cyclopts import App, Parameter

from cavvy.workspaces.copying import copy_workspace
from cavvy.workspaces.merging import merge_workspace
from cavvy_flows.cli.output import Json, Output

workspace = App(name="workspace")


@workspace.command(help="Copy this workspace to another database, artifact store, or both.")
def copy(
    *,
    database: Annotated[
        str | None,
        Parameter(metavar="URL", help="An empty database. PGPASSWORD may hold its password."),
    ] = None,
    artifacts: Annotated[
        str | None, Parameter(metavar="URL", help="A folder, or s3://BUCKET/FOLDER.")
    ] = None,
    json: Json = False,
) -> None:
    output = Output(json)
    copied = copy_workspace(database=database, artifacts=artifacts)
    lines = []
    if copied.database:
        rows = sum(copied.rows.values())
        lines.append(f"Copied {rows:,} rows. Use them with CAVVY_DATABASE_URL={copied.database}")
    if copied.artifacts:
        lines.append(
            f"Copied {copied.files:,} files. Use them with CAVVY_ARTIFACTS={copied.artifacts}"
        )
    output.print(asdict(copied), *lines)


@workspace.command(help="Bring in the runs, datasets and feedback of another workspace.")
def merge(
    other: Annotated[
        str, Parameter(help="Its folder, or the folder that holds its .cavvy, or a database URL.")
    ],
    /,
    *,
    artifacts: Annotated[
        str | None, Parameter(metavar="URL", help="Its artifacts, unless they are in its folder.")
    ] = None,
    json: Json = False,
) -> None:
    output = Output(json)
    merged = merge_workspace(other, artifacts=artifacts)
    lists = {"New runs": merged.runs, "Updated": merged.updated, "Datasets": merged.datasets}
    lines = [f"{title}: {', '.join(names)}" for title, names in lists.items() if names]
    lines += [f"New answers: {merged.answers:,}"] if merged.answers else []
    lines += [f"{old} is {new} here, as its name was taken." for old, new in merged.renamed.items()]
    lines += [f"Left out '{name}': {reason}." for name, reason in merged.left_out.items()]
    output.print(asdict(merged), *lines or ["Nothing is new."])
