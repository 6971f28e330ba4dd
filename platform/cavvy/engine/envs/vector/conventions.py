"""One vector environment, which may follow Gymnasium's, Isaac Lab's or PufferLib's conventions."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from torch import Tensor

from cavvy.engine.envs.answers import CRITIC
from cavvy.engine.envs.layers import MASK, layers
from cavvy.engine.envs.vector import arrays
from cavvy.engine.envs.vector.arrays import FINAL_INFO, column, final_observation
from cavvy.engine.envs.vector.wrappers import Beneath, refuse_numpy_wrappers, tapped
from cavvy.errors import InputError
from cavvy.outages import Misfit
from cavvy.spaces import Leaf, Observations
from cavvy.stacked import tree_map

LEGAL = "cavvy.mask"
Columns = dict[str, Tensor]
"""`[copy, ...]` for each leaf of the observation and of the critic's, and any `LEGAL` actions."""
_LIMITS = ("max_episode_steps", "max_episode_length", "time_limit")


class Answer(NamedTuple):
    """Its tensors may be the simulator's own, which the next step overwrites."""

    seen: Columns
    info: Any
    reward: Tensor
    score: Tensor | None
    terminated: Tensor
    truncated: Tensor
    final: Columns
    """As much as it tells of what the copies that ended saw last, if they have been reset."""


class Vector:
    """The outermost layer. It resets within the step, unless it `resets_late`."""

    training = False

    def __init__(self, env: Any, count: int, normalizers: Collection[str] = ()) -> None:
        self.env, self.count = env, count
        stack = list(layers(env).values())
        self._given = _attribute(stack, "single_observation_space")
        self.action_space = _attribute(stack, "single_action_space")
        if count not in (found := [_attribute(stack, own) for own in ("num_envs", "num_agents")]):
            made = found[0] or found[1]
            raise InputError(f"Asked for num_envs={count}, the environment made {made}.", "env")
        self._has_groups = isinstance(self._given, spaces.Dict) and "policy" in self._given.spaces
        self.observation_space = self._given["policy"] if self._has_groups else self._given
        self.critic_space = self._given.spaces.get("critic") if self._has_groups else None
        self._leaves = Observations(self.observation_space).leaves
        self._critic_leaves = Observations(self.critic_space).leaves if self.critic_space else []
        self._mode = self._autoreset_mode(stack[0])
        self.resets_late = self._mode == AutoresetMode.NEXT_STEP
        self.has_independent_copies = len(stack) == 1 and bool(
            getattr(env, "metadata", {}).get("independent_copies")
        )
        limit = _attribute([getattr(env, "spec", None), *stack], *_LIMITS)
        self.time_limit = int(limit) if limit else None
        self._tap = tapped(env, normalizers)
        is_wrapped = self._mode == AutoresetMode.SAME_STEP and len(stack) > 1
        self._beneath = Beneath(stack[0]) if is_wrapped else None
        self._is_discrete = not isinstance(self.action_space, spaces.Box)

    def reset(self, *, seed: Any) -> tuple[Columns, Any]:
        observation, info = self.env.reset(seed=seed)
        example = self._leaves[0].read(observation["policy"] if self._has_groups else observation)
        self._convert = arrays.converter_to(example)
        if isinstance(example, Tensor):
            refuse_numpy_wrappers(self.env)
        return self._columns(observation, info), info

    def step(self, action: Tensor) -> Answer:
        observation, reward, terminated, truncated, info = self.env.step(self._convert(action))
        if self._beneath and isinstance(info, Mapping):
            info = self._beneath.mended(observation, info)
        reward, score = column(reward, "reward", self.count), None
        if self._tap is not None:
            score, self._tap.total = column(self._tap.total, "reward", self.count), None
            reward = reward if self.training else score
        terminated = column(terminated, "terminated", self.count).bool()
        truncated = column(truncated, "truncated", self.count).bool()
        answer = Answer(
            self._columns(observation, info), info, reward, score, terminated, truncated, {}
        )
        if self._mode == AutoresetMode.DISABLED:
            return self._with_resets(answer)
        if not self.resets_late and isinstance(info, Mapping):
            return answer._replace(final=self._final(answer.seen, info))
        return answer

    @property
    def unwrapped(self) -> "Vector":
        return self

    def has_wrapper_attr(self, name: str) -> bool:
        return any(hasattr(layer, name) for layer in layers(self.env).values())

    def get_wrapper_attr(self, name: str) -> Any:
        stack = reversed(layers(self.env).values())
        return next(getattr(layer, name) for layer in stack if hasattr(layer, name))

    def close(self) -> None:
        self.env.close()

    def _autoreset_mode(self, bare: Any) -> AutoresetMode:
        metadata = getattr(self.env, "metadata", {})
        # ALE writes its mode into the dict that every class without one of its own inherits.
        is_inherited = metadata is VectorEnv.metadata and not hasattr(bare, "autoreset_mode")
        if not is_inherited and "autoreset_mode" in metadata:
            return AutoresetMode(metadata["autoreset_mode"])
        if self._has_groups or not isinstance(bare, VectorEnv):
            return AutoresetMode.SAME_STEP
        raise InputError(
            f"{type(bare).__name__} does not say when it resets a copy whose episode has ended. "
            "Give it metadata = {'autoreset_mode': gymnasium.vector.AutoresetMode.NEXT_STEP}, or "
            "SAME_STEP or DISABLED.",
            "env",
        )

    def _columns(self, observation: Any, info: Any, is_one: bool = False) -> Columns:
        """Of the whole batch, or of one copy as a batch of one."""

        def read(leaf: Leaf, source: Any) -> Tensor:
            if is_one:
                return arrays.as_tensor(leaf.read(source)).reshape(1, *leaf.shape)
            return column(leaf.read(source), f"'{leaf.key}'", self.count, leaf.shape)

        own = observation["policy"] if self._has_groups else observation
        found = {leaf.key: read(leaf, own) for leaf in self._leaves}
        for leaf in self._critic_leaves:
            if "critic" in observation:
                found[CRITIC + leaf.key] = read(leaf, observation["critic"])
        return self._mask(info, is_one) | self._mask(own, is_one) | found

    def _mask(self, source: Any, is_one: bool = False) -> Columns:
        if not (self._is_discrete and isinstance(source, Mapping) and MASK in source):
            return {}
        mask = arrays.as_tensor(source[MASK]).reshape(1 if is_one else self.count, -1) != 0
        if f"_{MASK}" in source:  # A copy that gave no mask may do anything.
            mask |= ~arrays.as_tensor(source[f"_{MASK}"]).unsqueeze(1)
        return {LEGAL: mask}

    def _final(self, seen: Columns, info: Mapping[str, Any]) -> Columns:
        """Gymnasium gives an object for each copy, and simulators give a batch."""
        given, last_info = final_observation(info), info.get(FINAL_INFO)
        if given is None:
            return {}
        if not isinstance(given, list) and getattr(given, "dtype", None) is not np.dtype(object):
            return self._columns(given, last_info)
        if len(given) != self.count:
            raise Misfit("The environment's final_obs needs an entry for each copy.")
        final: Columns = {}
        for row, own in enumerate(given):
            for key, value in {} if own is None else self._columns(own, None, is_one=True).items():
                if key not in final:
                    final[key] = seen[key].clone()
                final[key][row] = value[0]
        return self._mask(last_info) | final

    def _with_resets(self, answer: Answer) -> Answer:
        ended = answer.terminated | answer.truncated
        if not ended.any():
            return answer
        reward, score, terminated, truncated, final = tree_map(
            Tensor.clone, (*answer[2:6], answer.seen)
        )
        info = arrays.kept(answer.info)
        fresh = self._columns(*self.env.reset(options={"reset_mask": self._convert(ended)}))
        seen = {key: arrays.where(ended, fresh[key], own) for key, own in final.items()}
        return Answer(seen, info, reward, score, terminated, truncated, final)


def _attribute(stack: list[Any], *names: str) -> Any:
    """The outermost layer's value for the first of the names that any has."""
    found = (getattr(layer, name, None) for name in names for layer in reversed(stack))
    return next((own for own in found if own is not None and not callable(own)), None)
