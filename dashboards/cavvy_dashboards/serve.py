"""The process behind `cavvy dashboard`. Its standard output holds only a reason not to start."""

import logging
import os
import sys
from importlib.util import find_spec
from pathlib import Path

from streamlit.web import cli

from cavvy import InputError
from cavvy_dashboards import access


def serve(host: str, port: str) -> None:
    try:
        login = access.require_login(host)
        if login.providers and find_spec("authlib") is None:
            raise InputError("OIDC needs Authlib. Install it with: pip install 'cavvy[login]'")
    except InputError as error:
        print(error)
        sys.exit(2)
    os.dup2(2, 1)
    shown = {"0.0.0.0": "localhost", "::": "localhost"}.get(host, host)
    shown = f"[{shown}]" if ":" in shown else shown
    print(f"The dashboard is at http://{shown}:{port}. Stop it with Ctrl-C.", flush=True)
    # Looking for OIDC has loaded Streamlit's defaults, and it would warn that ours replace them.
    logging.getLogger("streamlit.config").addFilter(lambda own: "An update to" not in own.msg)
    options = [f"--server.address={host}", f"--server.port={port}"]
    cli.main(["run", str(Path(__file__).with_name("app.py")), *options], prog_name="streamlit")


if __name__ == "__main__":
    serve(*sys.argv[1:])
