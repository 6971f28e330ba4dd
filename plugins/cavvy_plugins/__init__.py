"""Cavvy's built-in plugins, registered through the same hooks as anyone else's."""

from cavvy import Plugin, hookimpl


def _plugins(package: str, **targets: str) -> list[Plugin]:
    return [Plugin(name, f"{__name__}.{package}.{target}") for name, target in targets.items()]


def _optional(name: str, target: str, requires: str, extra: str) -> Plugin:
    return Plugin(name, f"{__name__}.{target}", requires, f"cavvy[{extra}]")


@hookimpl
def cavvy_agents() -> list[Plugin]:
    own = _plugins(
        "agents",
        ppo="ppo:PPO",
        a2c="a2c:A2C",
        vdqn="dqn:VanillaDQN",
        dqn="dqn:DQN",
        qrdqn="qrdqn:QRDQN",
        pqn="pqn:PQN",
        ddpg="td3:DDPG",
        td3="td3:TD3",
        sac="sac:SAC",
        tqc="tqc:TQC",
        crossq="crossq:CrossQ",
        iql="iql:IQL",
        td3bc="td3bc:TD3BC",
        mappo="mappo:MAPPO",
        mat="mat:MAT",
        vdn="vdn:VDN",
        qmix="qmix:QMIX",
        heuristic="heuristic:Heuristic",
        random="random:Random",
    )
    return [
        *own,
        _optional("sb3", "connectors.zoo.agent:SB3", "stable_baselines3", "zoo"),
        _optional("babyai-bot", "connectors.babyai.bot:Bot", "minigrid", "babyai"),
    ]


@hookimpl
def cavvy_explorers() -> list[Plugin]:
    return _plugins(
        "explorers",
        epsilon="epsilon:Epsilon",
        heuristic="heuristic:Guided",
        gaussian="gaussian:GaussianNoise",
        noisy="noisy:NoisyLayers",
        **{"ornstein-uhlenbeck": "ornstein_uhlenbeck:OrnsteinUhlenbeck"},
    )


@hookimpl
def cavvy_buffers() -> list[Plugin]:
    return _plugins(
        "buffers",
        rollout="rollout:Rollout",
        replay="replay:Replay",
        prioritized="prioritized:Prioritized",
        her="hindsight:Hindsight",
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
        babyai="babyai:BabyAINetwork",
    )


@hookimpl
def cavvy_rewards() -> list[Plugin]:
    own = _plugins(
        "rewards",
        intrinsic="intrinsic:Intrinsic",
        clip="clip:Clip",
        learned="learned:Learned",
    )
    return [*own, *_plugins("feedback", feedback="reward:FromFeedback")]


@hookimpl
def cavvy_samplers() -> list[Plugin]:
    return _plugins(
        "feedback",
        sequential="samplers:Sequential",
        random="samplers:Random",
        manual="samplers:Manual",
        disagreement="samplers:Disagreement",
    )


@hookimpl
def cavvy_connectors() -> list[Plugin]:
    return [
        *_plugins(
            "connectors",
            gymnasium="gymnasium:Gymnasium",
            vector="gymnasium:Vector",
            torch="tensors.connector:Torch",
            heuristic="heuristic:Heuristics",
            zoo="zoo.connector:Zoo",
            imitation="imitation.connector:Imitation",
            blender="blender.connector:Blender",
        ),
        _optional("envpool", "connectors.envpool:EnvPool", "envpool", "envpool"),
        _optional("babyai", "connectors.babyai.connector:BabyAI", "minigrid", "babyai"),
        _optional(
            "pettingzoo", "connectors.pettingzoo.connector:PettingZoo", "pettingzoo", "pettingzoo"
        ),
        _optional("minari", "connectors.minari.connector:Minari", "minari", "minari"),
    ]


@hookimpl
def cavvy_metrics() -> list[Plugin]:
    return _plugins(
        "metrics",
        avg_reward="averages:AverageReward",
        avg_length="averages:AverageLength",
        avg_entropy="averages:AverageEntropy",
        avg_value="averages:AverageValue",
        avg_action_prob="averages:AverageActionProbability",
        avg_reward_freq="averages:RewardFrequency",
        success_rate="success:SuccessRate",
        value_error="value_error:CriticError",
    )


@hookimpl
def cavvy_methods() -> list[Plugin]:
    return _plugins(
        "imitation",
        apprenticeship="apprenticeship:Apprenticeship",
        bc="cloning:BehaviourCloning",
        dagger="dagger:DAgger",
        gail="gail:GAIL",
        airl="airl:AIRL",
    )


@hookimpl
def cavvy_jobs() -> list[Plugin]:
    own = {
        "train": ("training.train:Train", "jobs:TrainSpec"),
        "offline": ("training.offline:Offline", "jobs:OfflineSpec"),
        "fork": ("training.fork:Fork", "jobs:ForkSpec"),
        "pbt": ("search.pbt:PBT", "jobs:PBTSpec"),
        "league": ("games.league:League", "games:LeagueSpec"),
        "tournament": ("games.tournament:Tournament", "games:TournamentSpec"),
        "tune": ("search.tune:Tune", "jobs:TuneSpec"),
        "imitate": ("imitation.imitate:Imitate", "jobs:ImitateSpec"),
        "evaluate": ("evaluation:Evaluate", "jobs:EvaluateSpec"),
        "collect": ("collecting:Collect", "jobs:CollectSpec"),
        "import": ("importing:Import", "jobs:ImportSpec"),
        "compare": ("comparing:Compare", "compare:CompareSpec"),
        "feedback_fit": ("feedback.fit:Fit", "feedback:FitSpec"),
        "feedback_loop": ("feedback.loop:Loop", "feedback:LoopSpec"),
    }
    return [
        *(
            Plugin(name, f"cavvy.jobs.{job}", spec=f"cavvy.specs.{spec}")
            for name, (job, spec) in own.items()
        ),
        _optional("zoo", "connectors.zoo.training.trainer:ZooTrainer", "rl_zoo3", "zoo"),
    ]


@hookimpl
def cavvy_trackers() -> list[Plugin]:
    return [
        _optional("tensorboard", "trackers.tensorboard:TensorBoard", "tensorboard", "tensorboard"),
        _optional("mlflow", "trackers.mlflow:MLflow", "mlflow", "mlflow"),
        _optional("wandb", "trackers.wandb:WandB", "wandb", "wandb"),
    ]


@hookimpl
def cavvy_strategies() -> list[Plugin]:
    own = _plugins("evolution", truncation="truncation:Truncation", cso="cso:CompetitiveSwarm")
    return [*own, _optional("pb2", "evolution.pb2:PB2", "sklearn", "pb2")]


@hookimpl
def cavvy_matchmakers() -> list[Plugin]:
    names = "Latest", "Uniform", "Prioritized"
    return [Plugin(name.lower(), f"{__name__}.matchmakers:{name}") for name in names]
