"""All that imports Prefect. Prefect reads its settings on import, so the defaults are set here."""

import os
import socket
from pathlib import Path

from cavvy.experiments.saved import workspace_folder

_DEFAULTS = {
    # Prefect has two senders of usage statistics, and each of these stops one.
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "180",
}


def _has_own_prefect_home() -> bool:
    variables = ("PREFECT_HOME", "PREFECT_PROFILE", "PREFECT_PROFILES_PATH")
    files = (Path("~/.prefect/profiles.toml").expanduser(), Path("prefect.toml"))
    return any(map(os.environ.get, variables)) or any(file.exists() for file in files)


def _set_defaults() -> None:
    for name, value in _DEFAULTS.items():
        os.environ.setdefault(name, value)
    if not _has_own_prefect_home():
        home = workspace_folder() / "prefect"
        if os.environ.get("CAVVY_DATABASE_URL"):
            # Then machines may share this folder, and they must not share Prefect's SQLite file.
            home /= socket.gethostname()
        home.mkdir(parents=True, exist_ok=True)
        os.environ["PREFECT_HOME"] = str(home)


_set_defaults()
