"""`cavvy workspace`."""

from dataclasses import asdict
from typing import Annotated

from cyclopts import App, Parameter

from cavvy.runs.workspaces import copy_workspace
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
