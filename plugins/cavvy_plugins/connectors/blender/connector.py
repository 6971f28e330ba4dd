"""The `blender:` prefix."""

from cavvy.contracts import Connector, Dataset, DatasetSource
from cavvy_plugins.connectors.blender.reading import read_episodes
from cavvy_plugins.connectors.blender.writing import write_episodes


class Blender(Connector):
    """RLHF-Blender: `blender:FILE.npz`, or a folder with a `benchmark_N.npz` for each episode."""

    def dataset(self, name: str) -> DatasetSource:
        return read_episodes(name)

    def export(self, dataset: Dataset, target: str) -> None:
        write_episodes(dataset, target)
