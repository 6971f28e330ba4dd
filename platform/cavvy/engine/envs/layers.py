"""An environment as a stack of wrappers, and the wrappers that the engine adds to it."""

from collections import Counter
from collections.abc import Collection
from typing import Any, SupportsFloat

import gymnasium

from cavvy.contracts.tap import RewardTap

TRUE_REWARD = "cavvy.true_reward"
MASK = "action_mask"
_LIBRARIES = {
    *("gymnasium", "ale_py", "minigrid", "pettingzoo", "mpe2", "cavvy", "cavvy_plugins"),
    *("stable_baselines3", "sb3_contrib", "rl_zoo3"),
}

Env = gymnasium.Env[Any, Any]
Wrapper = gymnasium.Wrapper[Any, Any, Any, Any]
Stepped = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]


def layers(env: Any) -> dict[str, Any]:
    """The bare environment and then each wrapper, under the names of their classes."""
    stack = []
    while hasattr(env, "step") and hasattr(env, "reset"):
        stack.append(env)
        own = getattr(env, "__dict__", {})
        env = own.get("env", own.get("aec_env"))
    named, seen = {}, Counter[str]()
    for layer in reversed(stack):
        seen[name := _name(layer)] += 1
        named[name if seen[name] == 1 else f"{name}#{seen[name]}"] = layer
    return named


def _name(layer: Any) -> str:
    """Importing the Zoo puts its own subclass in place of Gymnasium's `TimeLimit`."""
    name = type(layer).__name__
    return name.removeprefix("Patched") if is_well_known(layer) else name


def is_well_known(owner: Any) -> bool:
    """Whether an object's class comes from a library whose environments hold few surprises."""
    return is_well_known_class(type(owner))


def is_well_known_class(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in _LIBRARIES


class TrueRewards(Wrapper):
    """Gives a tap's rewards, or while `training` puts them in `info` beside the others."""

    training = False

    def __init__(self, env: Env, tap: RewardTap) -> None:
        super().__init__(env)
        self._tap = tap

    def step(self, action: Any) -> Stepped:
        observation, reward, terminated, truncated, info = self.env.step(action)
        true, self._tap.total = self._tap.total, 0.0
        if self.training:
            return observation, reward, terminated, truncated, info | {TRUE_REWARD: true}
        return observation, true, terminated, truncated, info


def with_true_rewards(env: Env, normalizers: Collection[str]) -> Env:
    """Score beneath the innermost tap or reward normaliser, if there is one."""
    for name, layer in layers(env).items():
        if isinstance(layer, RewardTap):
            return TrueRewards(env, layer)
        if name in normalizers or isinstance(layer, gymnasium.wrappers.NormalizeReward):
            layer.env = tap = RewardTap(layer.env)
            return TrueRewards(env, tap)
    return env


class MaskInObservation(Wrapper):
    """Repeats a Dict observation's `action_mask` in `info`, where the engine looks for it."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return observation, info | {MASK: observation[MASK]}

    def step(self, action: Any) -> Stepped:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated, truncated, info | {MASK: observation[MASK]}


def with_masks(env: Env) -> Env:
    seen = env.observation_space
    has_mask = isinstance(seen, gymnasium.spaces.Dict) and MASK in seen.spaces
    is_discrete = not isinstance(env.action_space, gymnasium.spaces.Box)
    return MaskInObservation(env) if has_mask and is_discrete else env
