"""The `imitation:` prefix."""

from cavvy.contracts import Connector, Dataset, DatasetSource, PolicySource, StartSource
from cavvy_plugins.connectors.imitation.demonstrations import read_demonstrations
from cavvy_plugins.connectors.imitation.writing import write_demonstrations


class Imitation(Connector):
    """The `imitation` library: `imitation:PATH` for demonstrations, an expert or a BC policy."""

    def dataset(self, name: str) -> DatasetSource:
        return read_demonstrations(name)

    def export(self, dataset: Dataset, target: str) -> None:
        write_demonstrations(dataset, target)

    def policy(self, name: str) -> PolicySource:
        from cavvy_plugins.connectors.imitation.policies import read_policy

        return read_policy(name, self.imports)

    def start(self, name: str, agent: str) -> StartSource:
        from cavvy_plugins.connectors.imitation.policies import find_model
        from cavvy_plugins.connectors.zoo.starts.source import read_start

        return read_start(*find_model(name), agent, self.imports)
