"""Registers the example's plugins. Their modules are imported only when a run uses them."""

from cavvy import Plugin, hookimpl


@hookimpl
def cavvy_agents():
    return [Plugin("reinforce", "cavvy_example.reinforce:Reinforce")]


@hookimpl
def cavvy_metrics():
    return [Plugin("switch_rate", "cavvy_example.switch_rate:SwitchRate")]
