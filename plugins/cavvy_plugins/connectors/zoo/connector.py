"""The `zoo:` prefix. Each part is imported when it is used, since only some need the extra."""

from cavvy.contracts import Connector, PolicySource, Preset, RunSource, StartSource


class Zoo(Connector):
    """RL Baselines3 Zoo: `--preset zoo`, and `zoo:PATH` for a trained folder or a zip."""

    def preset(self, name: str, agent: str, env: str) -> Preset:
        from cavvy_plugins.connectors.zoo.settings.presets import read_preset

        return read_preset(name, agent, env, self.imports)

    def policy(self, name: str) -> PolicySource:
        from cavvy_plugins.connectors.zoo.models import read_policy

        return read_policy(name, self.imports)

    def start(self, name: str, agent: str) -> StartSource:
        from cavvy_plugins.connectors.zoo.models import find_model
        from cavvy_plugins.connectors.zoo.starts.source import read_start

        return read_start(*find_model(name), agent, self.imports)

    def run(self, name: str) -> RunSource:
        from cavvy_plugins.connectors.zoo.runs import read_run

        return read_run(name, self.imports)
