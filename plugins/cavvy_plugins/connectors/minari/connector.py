"""The `minari:` prefix."""

import os
import re
from pathlib import Path

from cavvy import InputError
from cavvy.contracts import Connector, Dataset, DatasetSource
from cavvy.errors import suggest
from cavvy.inputs import user_path
from cavvy_plugins.connectors.minari.reading import read_dataset
from cavvy_plugins.connectors.minari.storage import is_data_folder
from cavvy_plugins.connectors.minari.writing import write_dataset

_ID = re.compile(r"([-\w]{2,}/)*[-\w]+-v\d+")


class Minari(Connector):
    """Minari datasets: `minari:ID` in the local Minari root, or `minari:FOLDER`."""

    def dataset(self, name: str) -> DatasetSource:
        root = _root()
        places = [root / name] * bool(_ID.fullmatch(name)) + [user_path(name)] * bool(name)
        for place in places:
            for folder in (place / "data", place):
                if is_data_folder(folder):
                    return read_dataset(folder, self.imports)
        local = [
            str(folder.parent.relative_to(root))
            for folder in root.rglob("data")
            if is_data_folder(folder)
        ]
        fetch = f" To fetch it, run: minari download {name}" if _ID.fullmatch(name) else ""
        raise InputError(
            f"'{name}' is neither a Minari dataset in {root} nor the folder of one."
            f"{suggest(name, local)}{fetch}",
            "dataset",
        )

    def export(self, dataset: Dataset, target: str) -> None:
        if _ID.fullmatch(target):
            write_dataset(dataset, _root() / target, target)
            return
        folder = user_path(target)
        name = re.sub(r"[^-\w]", "_", folder.name)
        write_dataset(dataset, folder, name if _ID.fullmatch(name) else f"{name}-v0")


def _root() -> Path:
    """Where Minari keeps datasets. Its own function for this would create the folder."""
    return Path(os.environ.get("MINARI_DATASETS_PATH") or Path.home() / ".minari" / "datasets")
