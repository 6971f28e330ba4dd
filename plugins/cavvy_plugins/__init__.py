"""Cavvy's built-in plugins, registered through the same hooks as anyone else's."""

from cavvy import Plugin, hookimpl


def _plugins(package: str, **targets: str) -> list[Plugin]:
    return [Plugin(name, f"{__name__}.{package}.{target}") for name, target in targets.items()]


@hookimpl
def cavvy_agents() -> list[Plugin]:
    return _plugins(
        "agents",
        ppo="ppo:PPO",
        a2c="a2c:A2C",
        vdqn="dqn:VanillaDQN",
        dqn="dqn:DQN",
        ddpg="td3:DDPG",
        td3="td3:TD3",
        sac="sac:SAC",
        heuristic="heuristic:Heuristic",
        random="random:Random",
    )


@hookimpl
def cavvy_explorers() -> list[Plugin]:
    return _plugins(
        "explorers",
        epsilon="epsilon:Epsilon",
        heuristic="heuristic:Guided",
        gaussian="gaussian:GaussianNoise",
        **{"ornstein-uhlenbeck": "ornstein_uhlenbeck:OrnsteinUhlenbeck"},
    )


@hookimpl
def cavvy_buffers() -> list[Plugin]:
    return _plugins(
        "buffers",
        rollout="rollout:Rollout",
        replay="replay:Replay",
        prioritized="prioritized:Prioritized",
    )


@hookimpl
def cavvy_networks() -> list[Plugin]:
    return _plugins(
        "networks",
        mlp="mlp:Perceptron",
        cnn="composed:CNN",
        gru="composed:GRU",
        lstm="composed:LSTM",
        branches="composed:Branches",
    )


@hookimpl
def cavvy_rewards() -> list[Plugin]:
    return _plugins(
        "rewards",
        intrinsic="intrinsic:Intrinsic",
    )


@hookimpl
def cavvy_connectors() -> list[Plugin]:
    target = f"{__name__}.connectors.envpool:EnvPool"
    envpool = Plugin("envpool", target, requires="envpool", install="cavvy[envpool]")
    return [
        *_plugins(
            "connectors",
            gymnasium="gymnasium:Gymnasium",
            heuristic="heuristic:Heuristics",
        ),
        envpool,
    ]


@hookimpl
def cavvy_metrics() -> list[Plugin]:
    return _plugins(
        "metrics",
        avg_reward="averages:AverageReward",
        avg_length="averages:AverageLength",
    )


@hookimpl
def cavvy_trackers() -> list[Plugin]:
    target = f"{__name__}.trackers.tensorboard:TensorBoard"
    return [Plugin("tensorboard", target, requires="tensorboard", install="cavvy[tensorboard]")]


@hookimpl
def cavvy_strategies() -> list[Plugin]:
    return _plugins("evolution", truncation="truncation:Truncation", cso="cso:CompetitiveSwarm")
