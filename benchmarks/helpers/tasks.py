"""Environments of other packages that an id alone does not make."""

from typing import Any


def ten_bits() -> Any:
    """Stable-Baselines3's bit flipping: ten flips to set ten bits, with no reward on the way."""
    from stable_baselines3.common.envs import BitFlippingEnv

    return BitFlippingEnv(n_bits=10, max_steps=10)


def minatar_breakout() -> Any:
    from minatar.gym import BaseEnv

    return BaseEnv("breakout", use_minimal_action_set=True)
