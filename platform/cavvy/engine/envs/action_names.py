"""What an environment calls its discrete actions."""

from enum import EnumMeta
from typing import Any

import gymnasium

# Gymnasium's own environments name theirs only in their documentation.
_DOCUMENTED = {
    "AcrobotEnv": ["torque -1", "no torque", "torque +1"],
    "BlackjackEnv": ["stick", "hit"],
    "CartPoleEnv": ["left", "right"],
    "CliffWalkingEnv": ["up", "right", "down", "left"],
    "FrozenLakeEnv": ["left", "down", "right", "up"],
    "LunarLander": ["nothing", "left engine", "main engine", "right engine"],
    "MountainCarEnv": ["left", "coast", "right"],
    "TaxiEnv": ["south", "north", "east", "west", "pick up", "drop off"],
}


def action_names(env: gymnasium.Env[Any, Any]) -> list[str] | None:
    """From an `action_names` attribute, or as Atari, MiniGrid and Gymnasium give them."""
    inner: Any = env.unwrapped
    names = None
    if env.has_wrapper_attr("action_names"):
        names = env.get_wrapper_attr("action_names")
    elif hasattr(inner, "get_action_meanings"):
        names = inner.get_action_meanings()
    elif isinstance(getattr(inner, "actions", None), EnumMeta):
        names = [action.name for action in inner.actions]
    elif type(inner).__module__.startswith("gymnasium."):
        names = _DOCUMENTED.get(type(inner).__name__)
    space = env.action_space
    if not isinstance(space, gymnasium.spaces.Discrete) or not isinstance(names, list | tuple):
        return None
    return [str(name) for name in names] if len(names) == space.n else None
