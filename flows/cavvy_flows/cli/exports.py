"""The command that writes something out of the workspace."""

import json
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from cavvy import InputError, results


def export(
    reference: Annotated[str, Parameter(help="What to export, as run:NAME.")],
    /,
    *,
    to: Annotated[str, Parameter(help="FORMAT:PATH. schedule:FILE.json is a PBT winner's.")],
) -> None:
    kind, _, path = to.partition(":")
    if kind != "schedule" or not path:
        raise InputError(f"--to should look like schedule:FILE.json, not '{to}'.")
    text = json.dumps(results.schedule(reference), indent=2)
    try:
        with Path(path).expanduser().open("x", encoding="utf-8") as file:
            print(text, file=file)
    except OSError as error:
        raise InputError(f"Could not write {path}: {error.strerror}.") from None
