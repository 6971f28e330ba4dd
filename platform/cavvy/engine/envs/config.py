"""How to make a run's environment, in whichever process needs it."""

import hashlib
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from cavvy.contracts import Cast, Connector, Environments, TeamEnv
from cavvy.contracts.agent import Padding
from cavvy.contracts.tap import TAP
from cavvy.engine.envs.action_names import action_names
from cavvy.engine.envs.filming import Filming, explain_missing
from cavvy.engine.envs.frames import stack_frames
from cavvy.engine.envs.layers import layers, with_masks, with_true_rewards
from cavvy.engine.envs.teams.roles import Casting, Roles, casts_of, spelled_out
from cavvy.engine.envs.teams.wrappers import TeamFilming, TeamFrames, TeamTimeLimit
from cavvy.engine.envs.traits import Traits
from cavvy.engine.envs.vector.conventions import Vector
from cavvy.engine.envs.vector.single import Single
from cavvy.engine.envs.vector.wrappers import NORMALIZING, VectorTap
from cavvy.engine.processes.watchdog import close_all, guarded, renew_limit
from cavvy.errors import InputError, describe, suggest
from cavvy.references.objects import display_name, load_object
from cavvy.references.parsing import Reference
from cavvy.registry.arguments import decode_arguments
from cavvy.registry.catalog import Catalog
from cavvy.spaces import Leaf, Spaces
from cavvy.spaces.observations import widened

Env = gymnasium.Env[Any, Any]
EPISODE_CAP = 10_000
TRAINING, CHOOSING, HELD_OUT, SEARCHING = range(4)
_NO_LIMIT = 2**31 - 1
_TIME_LIMIT = gymnasium.wrappers.TimeLimit


def episode_seed(purpose: int, *key: int) -> int:
    """A 31-bit seed. Each purpose has its own remainder modulo 4, so no two can share one."""
    digest = hashlib.blake2b(repr(key).encode(), digest_size=4).digest()
    return (int.from_bytes(digest) >> 3) * 4 + purpose


@dataclass(frozen=True)
class EnvConfig:
    """An environment's reference, arguments and wrappers."""

    reference: str
    arguments: dict[str, Any] = field(default_factory=dict)
    wrappers: Sequence[dict[str, Any]] = ()
    frame_stack: int = 1
    max_episode_steps: int | None = None
    frame_padding: Padding | None = field(default=None, kw_only=True)
    castings: Sequence[Casting] = field(default=(), kw_only=True)
    """One for each policy, if there are several."""
    registration: Any = None
    filmed: bool = False
    traits: Traits = field(default_factory=Traits, compare=False)
    live: bytes | None = field(default=None, compare=False, repr=False)
    """The objects from a script that it names, pickled before any copy had changed them."""

    @property
    def cap(self) -> int:
        """Where evaluation cuts an episode. The environment's own limit stands, if it is longer."""
        return self.max_episode_steps or max(self.traits.time_limit or 0, EPISODE_CAP)

    @property
    def shapes_rewards(self) -> bool:
        """Whether wrappers make other rewards to learn from than those that are scored."""
        is_tapped = any(own["wrapper"] == TAP for own in self.wrappers)
        return is_tapped or bool(self.traits.reward_normalizers)

    def names(self) -> list[Any]:
        """Plain data that tells it from any other, with every reference that it holds."""
        made = self.reference, self.arguments, self.wrappers
        shown = self.frame_stack, self.frame_padding, self.max_episode_steps, self.filmed
        return [*made, *shown, *map(asdict, self.castings)]

    def portable(self) -> "EnvConfig":
        """With the id's registration attached, for a worker that never ran the user's script."""
        return replace(self, registration=gymnasium.registry.get(self._id))

    @property
    def _id(self) -> str:
        return self.reference.removeprefix("vector:")

    def singly(self) -> "EnvConfig":
        """The same, to be stepped copy by copy even if it is a vector environment."""
        return replace(self, traits=replace(self.traits, vector=None))

    def make(self, catalog: Catalog, bare: Env | None = None) -> Any:
        """A `gymnasium.Env`, or a `TeamEnv` where the spaces have agents.

        A `bare` environment is wrapped in place of a new one.
        """
        vector = None if bare else self.make_vector(catalog, 1, "cpu")
        with guarded("constructor"):
            return self._finished(Single(vector) if vector else self._wrapped(catalog, bare))

    def make_vector(self, catalog: Catalog, count: int, device: str) -> Vector | None:
        """With its wrappers, and without a stack of frames. None unless it is a vector's name."""
        with guarded("constructor"):
            connector, name = self._connector(catalog)
            env = self._built(connector.vector, name, self._with_limit(), count, device)
            if env is None:
                return None
            for own in self.wrappers:
                env = _wrap(env, own["wrapper"], decode_arguments(own["arguments"]), True)
            return Vector(env, count, self.traits.reward_normalizers)

    def _with_limit(self) -> dict[str, Any]:
        return {"max_episode_steps": self.max_episode_steps} if self.max_episode_steps else {}

    def _built(self, build: Callable[..., Any], name: str, more: dict[str, Any], *rest: Any) -> Any:
        arguments = self.arguments | more | ({"render_mode": "rgb_array"} if self.filmed else {})
        try:
            return build(name, decode_arguments(arguments), *rest)
        except InputError as error:
            raise InputError(str(error), error.key or "env") from error
        except Exception as error:
            message = f"Could not make {display_name(self.reference)}: {describe(error)}"
            raise InputError(message, "env") from error

    def _wrapped(self, catalog: Catalog, bare: Env | None) -> Any:
        connector, name = self._connector(catalog)
        env, registered = bare or self._built(connector.environment, name, {}), []
        if self.max_episode_steps and not bare:
            connector.set_time_limit(env, self.max_episode_steps)
            registered = _set_limits(layers(env).values(), self.max_episode_steps)
        for wrapper in self.wrappers:
            env = _wrap(env, wrapper["wrapper"], decode_arguments(wrapper["arguments"]))
        _set_limits(registered, sys.maxsize)  # The wrappers have read it, and may skip frames.
        env = connector.adapt(env)
        if isinstance(env, TeamEnv):
            return env
        return with_masks(with_true_rewards(env, self.traits.reward_normalizers))

    def _finished(self, env: Any) -> Any:
        if isinstance(env, TeamEnv):
            return self._finished_team(env)
        if self.castings:
            message = f"{display_name(self.reference)} has one agent, and so one policy."
            raise InputError(message, "settings.policies")
        if self.max_episode_steps:
            env = _TIME_LIMIT(env, self.max_episode_steps)
        if self.filmed:
            env = Filming(env, self.cap)
        return (
            stack_frames(env, self.frame_stack, self.frame_padding) if self.frame_stack > 1 else env
        )

    def _finished_team(self, env: TeamEnv) -> TeamEnv:
        everyone = env.possible_agents
        castings = spelled_out(self.castings, everyone)
        casts = casts_of(castings, everyone) if castings else [Cast(everyone, everyone)]
        env.divide(casts)
        if self.max_episode_steps:
            env = TeamTimeLimit(env, self.max_episode_steps)
        if self.filmed:
            env = TeamFilming(env, self.cap)
        each: Sequence[Casting | EnvConfig] = castings or [self]
        stacks = {
            agent: (own.frame_stack, own.frame_padding)
            for own, cast in zip(each, casts, strict=True)
            for agent in cast.agents
        }
        if any(count > 1 for count, _ in stacks.values()):
            env = TeamFrames(env, stacks)
        return Roles(env, castings, casts) if castings else env

    @property
    def is_wrapped(self) -> bool:
        return bool(self.wrappers or self.frame_stack > 1 or self.filmed)

    def batch(
        self, catalog: Catalog, spaces: Spaces, seeds: Sequence[int]
    ) -> tuple[Environments, Spaces] | None:
        """The connector's own way to step many bare copies, with their spaces, if it has one."""
        connector, name = self._connector(catalog)
        build, limit = connector.environments, self._with_limit()
        if self.is_wrapped or limit:
            build = connector.environments_to_wrap
            if (
                self.filmed
                or type(connector).environments_to_wrap is Connector.environments_to_wrap
            ):
                return None
        if self.is_wrapped:  # The limit is applied outside the wrappers, which may skip frames.
            bare = EnvConfig(
                self.reference, self.arguments, max_episode_steps=self.max_episode_steps
            )
            spaces, limit = bare.spaces(catalog), dict.fromkeys(limit, _NO_LIMIT)
        with guarded("constructor"):
            own = self._built(build, name, limit, spaces, seeds)
        return None if own is None else (own, spaces)

    def spaces(self, catalog: Catalog) -> Spaces:
        """Make the environment once, only to learn its spaces."""
        renew_limit()
        env = self.make(catalog)
        try:
            return self.meet(env)
        finally:
            close_all([env])

    def meet(self, env: Any) -> Spaces:
        """Reset an environment, check that it keeps to its spaces, and return those."""
        name = display_name(self.reference)
        with guarded("reset"):
            try:
                spaces, seen = (_meet_team if isinstance(env, TeamEnv) else _meet)(env)
                spaces.time_limit = time_limit(env)
                shapes = [(leaf, np.shape(leaf.read(own))) for leaf, own in seen]
            except InputError:
                raise
            except Exception as error:
                explain_missing(error)
                raise InputError(
                    f"{name} failed its first reset, which should take a seed and return "
                    f"(observation, info): {describe(error)}",
                    "env",
                ) from error
        for leaf, shape in shapes:
            if shape != leaf.shape:
                message = f"{name} returned '{leaf.key}' with shape {shape}, not {leaf.shape}."
                raise InputError(message, "env")
        return spaces

    def _connector(self, catalog: Catalog) -> tuple[Connector, str]:
        if self.registration is not None:
            gymnasium.registry.setdefault(self._id, self.registration)
        found = Reference.parse(self.reference)
        if found.prefix not in catalog.names("connector"):
            found = Reference("gymnasium", self.reference)
        return catalog.load("connector", found.prefix, "env")(), found.name


def _meet(env: Any) -> tuple[Spaces, list[tuple[Leaf, Any]]]:
    """An environment's spaces, and each leaf with an observation that should hold it."""
    observation, info = env.reset(seed=episode_seed(TRAINING))
    masked = "action_mask" in info or env.has_wrapper_attr("action_masks")
    critic = next((own.critic_space for own in layers(env).values() if type(own) is Single), None)
    spaces = Spaces(
        widened(env.observation_space, observation), env.action_space, masked, (), critic
    )
    spaces.action_names = action_names(env)
    return spaces, [(leaf, observation) for leaf in spaces.observations.leaves]


def _meet_team(env: Any) -> tuple[Spaces, list[tuple[Leaf, Any]]]:
    observations, infos = env.reset(seed=episode_seed(TRAINING))
    masked, one = any("action_mask" in info for info in infos.values()), env.possible_agents[0]
    names = [str(agent) for agent in env.possible_agents]
    spaces = Spaces(
        env.observation_space(one), env.action_space(one), masked, names, env.critic_space
    )
    seen = [(leaf, own) for leaf in spaces.observations.leaves for own in observations.values()]
    for leaf in [] if spaces.critic is None else spaces.critic.leaves:
        seen += [(leaf, info[TeamEnv.CRITIC]) for info in infos.values()]
    spaces.roles = env.roles if isinstance(env, Roles) else {}
    return spaces.in_turns() if env.takes_turns else spaces, seen


def time_limit(env: Env | TeamEnv) -> int | None:
    """The outermost limit on an episode's length. Gymnasium has no public name for it."""
    if isinstance(env, TeamEnv):
        return env.time_limit
    found = env.has_wrapper_attr("_max_episode_steps") and env.get_wrapper_attr(
        "_max_episode_steps"
    )
    return int(found) if found else None


def _set_limits(stack: Iterable[Any], steps: int) -> list[Any]:
    """Give each `TimeLimit` among some layers another limit, and return those."""
    limits = [layer for layer in stack if isinstance(layer, _TIME_LIMIT)]
    for limit in limits:
        limit._max_episode_steps, limit._cached_spec = steps, None
    return limits


def _wrap(env: Any, reference: str, arguments: dict[str, Any], is_vector: bool = False) -> Any:
    library = gymnasium.wrappers.vector if is_vector else gymnasium.wrappers
    if is_vector and reference == TAP:
        return VectorTap(env)
    if ":" not in reference:
        module, _, name = reference.rpartition(".")
        if not module and name not in library.__all__:
            hint, kind = (
                suggest(name, library.__all__),
                "vector wrapper" if is_vector else "wrapper",
            )
            raise InputError(f"Gymnasium has no {kind} '{name}'.{hint}", "wrappers")
        if not module and not isinstance(env, VectorEnv if is_vector else gymnasium.Env):
            message = (
                f"{name} is Gymnasium's, and this environment needs a wrapper of its own kind."
            )
            raise InputError(message, "wrappers")
        reference = f"{module or library.__name__}:{name}"
    try:
        kind = load_object(reference)
        if isinstance(env, VectorEnv) and gymnasium.Wrapper in getattr(kind, "__mro__", ()):
            raise InputError(f"{kind.__name__} wraps a single environment. Give a VectorWrapper.")
        wrapped = kind(env, **arguments)
    except InputError as error:
        raise InputError(str(error), "wrappers") from error
    except Exception as error:
        message = f"Could not apply {display_name(reference)}: {describe(error)}"
        message += f" {NORMALIZING}" * (is_vector and "Normalize" in reference)
        raise InputError(message, "wrappers") from error
    return wrapped
