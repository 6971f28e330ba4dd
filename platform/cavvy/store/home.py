"""The workspace's folder, for those who need not import SQLAlchemy."""

import os
from pathlib import Path


def current_home() -> Path:
    return Path(os.environ.get("CAVVY_HOME") or ".cavvy").expanduser().resolve()
