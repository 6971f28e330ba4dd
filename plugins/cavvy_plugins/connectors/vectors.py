"""Making vector environments, from an id or from a class or factory that takes `num_envs`."""

import importlib
import inspect
import sys
import warnings
from collections.abc import Mapping
from typing import Any

import gymnasium
import torch
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper

from cavvy import InputError


def is_vector(env: Any) -> bool:
    """Isaac Lab's and PufferLib's are no `VectorEnv`, but have its spaces."""
    return any(
        hasattr(own, "single_action_space") for own in (env, getattr(env, "unwrapped", None))
    )


def from_factory(factory: Any, arguments: Mapping[str, Any], count: int, device: str) -> Any:
    """None unless it makes a vector environment."""
    is_class = isinstance(factory, type) and issubclass(factory, VectorEnv)
    if not ("num_envs" in _parameters(factory) or (is_class and "**" in _parameters(factory))):
        return None
    if "max_episode_steps" in arguments and not {"max_episode_steps", "**"} & _parameters(factory):
        limited = {key: own for key, own in arguments.items() if key != "max_episode_steps"}
        if (env := from_factory(factory, limited, count, device)) is None:
            return None
        env.close()
        raise InputError(
            "A vector environment keeps its own time limit, and this one takes no argument "
            "max_episode_steps.",
            "settings.max_episode_steps",
        )
    env = factory(**_on(device, factory) | dict(arguments) | {"num_envs": count})
    if is_vector(env):
        _refuse_count(arguments)
        return _mended(env)
    env.close()
    return None


def registered(spec: EnvSpec, arguments: Mapping[str, Any], count: int, device: str) -> Any:
    _refuse_count(arguments)
    factory: Any = spec.vector_entry_point
    factory = load_env_creator(factory) if isinstance(factory, str) else factory
    is_own = factory and arguments.get("vectorization_mode") in (None, "vector_entry_point")
    options: dict[str, Any] = _on(device, factory) if is_own else {}
    if is_atari := is_own and "AtariVectorEnv" in str(factory):
        ale_py = importlib.import_module("ale_py")
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        # Its own default would report clipped rewards as a game's score.
        options = {"reward_clipping": False, "num_threads": min(count, torch.get_num_threads())}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*missing AutoresetMode")  # The engine sees to that.
        env: Any = gymnasium.make_vec(spec, count, **options | dict(arguments))
    if is_atari:
        given = spec.kwargs | dict(arguments)
        frames = given.get("max_num_frames_per_episode", 108_000)
        env.max_episode_steps = -(-frames // given.get("frameskip", 4))
    elif not is_own and hasattr(env, "envs"):
        env.max_episode_steps = env.envs[0].spec.max_episode_steps
    return _mended(env)


def _mended(env: Any) -> Any:
    jax_envs = sys.modules.get("gymnasium.envs.functional_jax_env")
    is_jax = jax_envs and isinstance(env, jax_envs.FunctionalJaxVectorEnv)
    return _JaxResets(env) if is_jax else env


def _parameters(factory: Any) -> set[str]:
    try:
        found = inspect.signature(factory).parameters.values()
    except (TypeError, ValueError):
        return set()
    return {"**" if own.kind == own.VAR_KEYWORD else own.name for own in found}


def _on(device: str, factory: Any) -> dict[str, Any]:
    """On the CPU it keeps its own default, since some simulators run only on a GPU."""
    return {"device": device} if device != "cpu" and "device" in _parameters(factory) else {}


def _refuse_count(arguments: Mapping[str, Any]) -> None:
    if "num_envs" in arguments:
        message = "Cavvy chooses num_envs. Give the setting n_envs, the copies for each member."
        raise InputError(message, "env_args")


class _JaxResets(VectorWrapper):
    """Resets the copies of Gymnasium's JAX environments, in the step after they end.

    Left to themselves they hold every other copy still whenever one is reset, yet pay it a reward.
    """

    env: Any

    def __init__(self, env: Any) -> None:
        import jax

        super().__init__(env)
        env.func_env.transform(jax.jit)
        self._restarted = jax.jit(self._restart)
        self.metadata = env.metadata | {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def reset(self, **options: Any) -> Any:
        self._none = self._ended = self.env.prev_done & False
        return self.env.reset(**options)

    def step(self, actions: Any) -> Any:
        env = self.env
        *results, info = env.step(actions)
        now = *results, env.state, env.steps, env.prev_done
        (*results, env.state, env.steps, self._ended), env.rng = self._restarted(
            now, self._ended, env.rng
        )
        env.prev_done = self._none
        return *results, info

    def _restart(self, now: Any, ended: Any, key: Any) -> Any:
        import jax

        def chosen(new: Any, old: Any) -> Any:
            return jax.numpy.where(ended.reshape(-1, *[1] * (old.ndim - 1)), new, old)

        keys = jax.random.split(key, self.num_envs + 1)
        start = self.env.func_env.initial(keys[1:])
        new = self.env.func_env.observation(start, keys[1:]), 0, False, False, start, 0, False
        return jax.tree.map(chosen, new, now), keys[0]
