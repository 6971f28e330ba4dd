"""The training that the benchmarks run. Settings are RL Baselines3 Zoo 2.9's unless noted."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Work:
    agent: str
    env: str
    steps: int
    settings: dict[str, Any] = field(default_factory=dict)
    preset: str | None = None
    """The Zoo's algorithm whose own file has the settings, if they are not written out here."""


def _work(agent: str, env: str, steps: int, **settings: Any) -> Work:
    return Work(agent, env, steps, {key.replace("__", "."): v for key, v in settings.items()})


WORKS = {
    "ppo-cartpole": _work(
        "ppo",
        "CartPole-v1",
        100_000,
        n_envs=8,
        n_steps=32,
        batch_size=256,
        n_epochs=20,
        gamma=0.98,
        gae_lambda=0.8,
        ent_coef=0.0,
        learning_rate="lin_0.001",
        clip_range="lin_0.2",
    ),
    "ppo-defaults": _work("ppo", "CartPole-v1", 50_000),  # Stable-Baselines3's defaults.
    "ppo-pendulum": _work(
        "ppo",
        "Pendulum-v1",
        100_000,
        n_envs=4,
        n_steps=1024,
        gamma=0.9,
        learning_rate=1e-3,
        use_sde=True,
        sde_sample_freq=4,
        scale_actions=False,
    ),
    "ppo-lunarlander": _work(
        "ppo",
        "LunarLander-v3",
        1_000_000,
        n_envs=16,
        n_steps=1024,
        n_epochs=4,
        gamma=0.999,
        gae_lambda=0.98,
        ent_coef=0.01,
    ),
    "ppo-pixels": _work(  # Not a Zoo task.
        "ppo",
        f"{Path(__file__).with_name('catch.py')}:Catch",
        30_000,
        network="cnn",
        share_trunk=True,
        n_envs=16,
        n_steps=32,
        batch_size=128,
        n_epochs=3,
        learning_rate=1e-3,
        ent_coef=0.01,
    ),
    "dqn-cartpole": _work(
        "dqn",
        "CartPole-v1",
        50_000,
        learning_rate=2.3e-3,
        batch_size=64,
        buffer_size=100_000,
        learning_starts=1000,
        target_update_interval=10,
        train_freq=256,
        gradient_steps=128,
        exploration_fraction=0.16,
        exploration_final_eps=0.04,
        network__hidden=[256, 256],
    ),
    "sac-pendulum": _work("sac", "Pendulum-v1", 20_000, learning_rate=1e-3),
    "sac-narrow": _work(  # RLtools' defaults.
        "sac", "Pendulum-v1", 10_000, network__hidden=[64, 64], batch_size=100, learning_rate=1e-3
    ),
    "sac-wide": _work("sac", "Pendulum-v1", 20_000, network__hidden=[1024, 1024]),  # Not the Zoo's.
    "ppo-hopper": Work("ppo", "Hopper-v4", 1_000_000, preset="ppo"),
    "ppo-recurrent": Work("ppo", "CartPoleNoVel-v1", 100_000, preset="ppo_lstm"),
    "ppo-pong": Work("ppo", "PongNoFrameskip-v4", 10_000_000, preset="ppo"),
    "tqc-pendulum": Work("tqc", "Pendulum-v1", 20_000, preset="tqc"),
    "crossq-pendulum": Work("crossq", "Pendulum-v1", 20_000, preset="crossq"),
    "qrdqn-acrobot": Work("qrdqn", "Acrobot-v1", 100_000, preset="qrdqn"),
}
