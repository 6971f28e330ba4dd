"""Cavvy's built-in plugins, registered through the same hooks as anyone else's."""

from cavvy import Plugin, hookimpl


def _plugins(package: str, **targets: str) -> list[Plugin]:
    return [Plugin(name, f"{__name__}.{package}.{target}") for name, target in targets.items()]


@hookimpl
def cavvy_agents() -> list[Plugin]:
    return _plugins(
        "agents",
        ppo="ppo:PPO",
        random="random:Random",
    )


@hookimpl
def cavvy_buffers() -> list[Plugin]:
    return _plugins(
        "buffers",
        rollout="rollout:Rollout",
    )


@hookimpl
def cavvy_networks() -> list[Plugin]:
    return _plugins(
        "networks",
        mlp="mlp:Perceptron",
    )


@hookimpl
def cavvy_connectors() -> list[Plugin]:
    return _plugins(
        "connectors",
        gymnasium="gymnasium:Gymnasium",
    )


@hookimpl
def cavvy_metrics() -> list[Plugin]:
    return _plugins(
        "metrics",
        avg_reward="averages:AverageReward",
        avg_length="averages:AverageLength",
    )
