"""Run by the Python of a bare installation, in a folder that has a workspace. It prints JSON."""

import contextlib
import io
import json
import os
import sys

from harness import open_page

import cavvy
from cavvy_dashboards.pages import BUILT_IN
from cavvy_flows.cli import main

with os.fdopen(os.dup(1), "w") as report:
    errors = {}
    for command in sys.argv[1:]:
        with contextlib.redirect_stderr(io.StringIO()) as error:
            errors[command] = [main(command.split()), error.getvalue()]
    titles = [open_page(name).header[0].value for name in BUILT_IN]
    json.dump({"source": cavvy.__file__, "errors": errors, "titles": titles}, report)
