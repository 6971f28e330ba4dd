"""How to make a run's environment, in whichever process needs it."""

import contextlib
import copy
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium
import numpy as np

from cavvy.contracts import Connector, Environments
from cavvy.engine.action_names import action_names
from cavvy.engine.filming import Filming
from cavvy.errors import InputError, describe, suggest
from cavvy.registry.arguments import decode_arguments
from cavvy.registry.catalog import Catalog
from cavvy.registry.objects import display_name, load_object
from cavvy.spaces import Spaces

Env = gymnasium.Env[Any, Any]
TRAINING, CHOOSING, HELD_OUT, SEARCHING = range(4)


def episode_seed(purpose: int, *key: int) -> int:
    """A 31-bit seed. Each purpose has its own remainder modulo 4, so no two can share one."""
    digest = hashlib.blake2b(repr(key).encode(), digest_size=4).digest()
    return (int.from_bytes(digest) >> 3) * 4 + purpose


@dataclass(frozen=True)
class Recipe:
    """An environment's reference, arguments and wrappers."""

    reference: str
    arguments: dict[str, Any] = field(default_factory=dict)
    wrappers: Sequence[dict[str, Any]] = ()
    frame_stack: int = 1
    max_episode_steps: int | None = None
    registration: Any = None
    filmed: bool = False

    def portable(self) -> "Recipe":
        """With the id's registration attached, for a worker that never ran the user's script."""
        return replace(self, registration=gymnasium.registry.get(self.reference))

    def make(self, catalog: Catalog) -> Env:
        if self.registration is not None:
            gymnasium.registry.setdefault(self.reference, self.registration)
        connector, name = self._connector(catalog)
        arguments = self.arguments | ({"render_mode": "rgb_array"} if self.filmed else {})
        try:
            env = connector.environment(name, decode_arguments(arguments))
        except InputError as error:
            raise InputError(str(error), error.key or "env") from error
        except Exception as error:
            message = f"Could not make {display_name(self.reference)}: {describe(error)}"
            raise InputError(message, "env") from error
        for wrapper in self.wrappers:
            env = _wrap(env, wrapper["wrapper"], decode_arguments(wrapper["arguments"]))
        env = connector.adapt(env)
        if self.max_episode_steps:
            env = gymnasium.wrappers.TimeLimit(env, self.max_episode_steps)
        if self.filmed:
            env = Filming(env)
        return _stack_frames(env, self.frame_stack) if self.frame_stack > 1 else env

    def batch(self, catalog: Catalog, spaces: Spaces, seeds: Sequence[int]) -> Environments | None:
        """The connector's own way to step many copies, if it has one and no wrapper is in use."""
        if self.wrappers or self.frame_stack > 1 or self.max_episode_steps or self.filmed:
            return None
        connector, name = self._connector(catalog)
        return connector.environments(name, decode_arguments(self.arguments), spaces, seeds)

    def probe(self, catalog: Catalog) -> Spaces:
        """Make the environment once, check that it keeps to its spaces, and return those."""
        name = display_name(self.reference)
        with contextlib.closing(self.make(catalog)) as env:
            try:
                observation, info = env.reset(seed=episode_seed(TRAINING))
                masked = "action_mask" in info or env.has_wrapper_attr("action_masks")
                spaces = Spaces(env.observation_space, env.action_space, masked)
                spaces.action_names, spaces.time_limit = action_names(env), time_limit(env)
                shapes = [np.shape(leaf.read(observation)) for leaf in spaces.observations.leaves]
            except InputError:
                raise
            except Exception as error:
                raise InputError(
                    f"{name} failed its first reset, which should take a seed and return "
                    f"(observation, info): {describe(error)}",
                    "env",
                ) from error
        for leaf, shape in zip(spaces.observations.leaves, shapes, strict=True):
            if shape != leaf.shape:
                message = f"{name} returned '{leaf.key}' with shape {shape}, not {leaf.shape}."
                raise InputError(message, "env")
        return spaces

    def _connector(self, catalog: Catalog) -> tuple[Connector, str]:
        prefix, colon, name = self.reference.partition(":")
        if not colon or prefix not in catalog.names("connector"):
            prefix, name = "gymnasium", self.reference
        return catalog.load("connector", prefix, "env")(), name


def time_limit(env: Env) -> int | None:
    """The outermost limit on an episode's length. Gymnasium has no public name for it."""
    found = env.has_wrapper_attr("_max_episode_steps") and env.get_wrapper_attr(
        "_max_episode_steps"
    )
    return int(found) if found else None


def _stack_frames(env: Env, count: int) -> Env:
    """Gymnasium's stack neither copies a frame, nor keeps MultiDiscrete from becoming a Box."""

    def redeclare(single: Any, stacked: Any) -> Any:
        if isinstance(single, gymnasium.spaces.Dict):
            return gymnasium.spaces.Dict(
                {key: redeclare(own, stacked[key]) for key, own in single.items()}
            )
        if isinstance(single, gymnasium.spaces.Tuple):
            return gymnasium.spaces.Tuple(map(redeclare, single, stacked))
        if isinstance(single, gymnasium.spaces.MultiDiscrete):
            sizes, start = (np.stack([array] * count) for array in (single.nvec, single.start))
            return gymnasium.spaces.MultiDiscrete(sizes, single.dtype, start=start)
        return stacked

    copying: Env = gymnasium.wrappers.TransformObservation(env, copy.deepcopy, None)
    stack: Env = gymnasium.wrappers.FrameStackObservation(copying, count)
    stack.observation_space = redeclare(env.observation_space, stack.observation_space)
    return stack


def _wrap(env: Env, reference: str, arguments: dict[str, Any]) -> Env:
    if ":" not in reference:
        module, _, name = reference.rpartition(".")
        if not module and name not in gymnasium.wrappers.__all__:
            hint = suggest(name, gymnasium.wrappers.__all__)
            raise InputError(f"Gymnasium has no wrapper '{name}'.{hint}", "wrappers")
        reference = f"{module or 'gymnasium.wrappers'}:{name}"
    try:
        wrapped: Env = load_object(reference)(env, **arguments)
    except InputError as error:
        raise InputError(str(error), "wrappers") from error
    except Exception as error:
        message = f"Could not apply {display_name(reference)}: {describe(error)}"
        raise InputError(message, "wrappers") from error
    return wrapped
