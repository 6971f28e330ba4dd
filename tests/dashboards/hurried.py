"""The dashboard's server, with a clock for sign-ins that is as many hours ahead as a file says."""

import os
import sys
import time
import types
from pathlib import Path

from cavvy_dashboards import access, serve


def later():
    return time.time() + 3600 * float(Path(os.environ["HOURS_AHEAD"]).read_text() or 0)


if __name__ == "__main__":
    access.time = types.SimpleNamespace(time=later, monotonic=time.monotonic, sleep=time.sleep)
    serve.serve("127.0.0.1", sys.argv[1])
