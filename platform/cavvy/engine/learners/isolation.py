"""The check that an agent keeps its members apart, made before a user's class first trains.

It trains one member twice in different company, on made-up steps. Whatever then differs in that
member's state has come from the others.
"""

import contextlib
import sys
import warnings
from collections.abc import Callable, Container, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete, MultiBinary
from torch import Tensor
from torch.overrides import TorchFunctionMode

from cavvy.contracts import Agent, PolicyInput, Progress, Steps
from cavvy.engine.agents.learner import Learner
from cavvy.engine.envs.generators import GlobalGenerators
from cavvy.errors import InputError, describe
from cavvy.references.objects import display_name
from cavvy.registry.catalog import Catalog
from cavvy.registry.choices import Choice, resolve
from cavvy.spaces import Leaf, Observations, Spaces
from cavvy.stacked import Members, State, tree_map
from cavvy.stacked.rows import join, take

SEEDS = (11, 12, 13)
WATCHED = 1
OTHER_COMPANY = (21, SEEDS[WATCHED], 23)
# Enough for several updates in a short trial. Each applies only where there is such a setting.
_SMALL: dict[str, dict[str, Any]] = {
    "agent": {
        "n_envs": 2,
        "n_steps": 7,
        "train_freq": 3,
        "gradient_steps": 1,
        "n_epochs": 2,
        "batch_size": 8,
        "n_minibatches": None,
        "learning_starts": 8,
        "target_update_interval": 16,
    },
    "buffer": {"buffer_size": 40},
}
_OURS = ("cavvy.stacked.", "cavvy.spaces.", "cavvy.engine.", "cavvy_plugins.")
_STEPS, _ENDINGS = 28, 0.2
_REDUCTIONS = frozenset(
    {"mean", "nanmean", "std", "var", "std_mean", "var_mean", "sum", "norm", "median", "quantile"}
    | {"max", "min", "amax", "amin", "logsumexp", "mse_loss", "smooth_l1_loss", "huber_loss"}
)


def require_isolation(catalog: Catalog, choice: Choice, spaces: Spaces) -> None:
    """Refuse a user's stacked agent if one member's training depends on the others."""
    agent, name = choice.plugin, display_name(choice.name).rpartition(":")[2]
    is_built_in = agent.__module__.startswith("cavvy_plugins.")
    if is_built_in or not issubclass(agent, Agent) or agent.trains_alone(choice.settings):
        return
    given = {key: own for key, own in choice.flat().items() if key.partition(".")[0] != "reward"}
    if (buffer := choice.parts.get("buffer")) and buffer.plugin.asks_envs:
        own = {"buffer", *buffer.flat("buffer.")}  # The trial has no environment for it to ask.
        given = {key: value for key, value in given.items() if key not in own} | {
            "buffer": "replay"
        }
    try:
        small = shrunk(catalog, choice.name, given)
    except InputError:  # Its own settings rule the small ones out.
        small = resolve(catalog, choice.name, given)
    try:
        problem = mixing(lambda seeds: _trained(small, spaces, seeds))
    except InputError:
        raise
    except Exception as error:
        warnings.warn(
            f"Could not check that {name} keeps its members apart, since it failed on made-up "
            f"steps: {describe(error)}. cavvy.testing.check_agent can try it in its environment.",
            stacklevel=1,
        )
        return
    if problem:
        raise InputError(f"The agent {name} {problem}", "agent")


def mixing(train: Callable[[Sequence[int]], State], expected: State | None = None) -> str | None:
    """How members affect one another, to follow a plugin's name, or None if they do not.

    `train` gives the state of a cohort with some seeds, and `expected` is that for `SEEDS`.
    """
    expected = expected or train(SEEDS)
    key = difference(expected, train(OTHER_COMPANY), [WATCHED])
    if key is None:
        return None
    with _FirstReduction() as reduction:
        again = train(SEEDS)
    if unrepeated := difference(expected, again):
        return unseeded(unrepeated)
    cause = reduction.found or "Look for a mean, a norm or a random draw that spans the first axis."
    return (
        f"mixes members: one member's '{key}' changed when only the others' seeds did. "
        f"{cause} Tensors are [member, time, batch], so for x.mean() write "
        "x.mean((1, 2), keepdim=True), or masked_mean(x, batch.valid). That and "
        "standardize(x, batch.valid) are in cavvy.stacked."
    )


def unseeded(key: str) -> str:
    return (
        f"trained differently from the same seeds, in '{key}'. Draw all noise from "
        "self.members, or in a solo plugin from torch's global generator."
    )


def difference(first: State, second: State, rows: Sequence[int] | None = None) -> str | None:
    """The first key under which two states differ, in `rows` if given. Padding does not count."""
    if rows is not None:
        first, second = take(first, rows), take(second, rows)
    for key, both in join([first, second]).items():
        ours, theirs = both.chunk(2)
        if not ((ours == theirs) | (ours.isnan() & theirs.isnan())).all():
            return key
    return None


def shrunk(
    catalog: Catalog, agent: str, given: dict[str, Any], kept: Container[str] = ()
) -> Choice:
    """The agent with small batches, rollouts and buffers, but for the settings that are `kept`."""
    small = {
        choice.key(prefix, field): value
        for prefix, choice in resolve(catalog, agent, given).walk()
        for field, value in _SMALL.get(choice.kind, {}).items()
        if field in type(choice.settings).model_fields
        and not (prefix + field in kept or choice.key(prefix, field) in kept)
    }
    return resolve(catalog, agent, given | small)


class _FirstReduction(TorchFunctionMode):
    """Finds where the user's own code first reduces a tensor over its members."""

    found = ""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result, name = function(*args, **kwargs or {}), getattr(function, "__name__", "")
        if name in _REDUCTIONS and args and not self.found and _loses_members(args[0], result):
            caller = sys._getframe(1)
            while caller.f_back and caller.f_globals.get("__name__", "").startswith("torch."):
                caller = caller.f_back
            if not caller.f_globals.get("__name__", "").startswith(_OURS):
                place = f"{caller.f_code.co_filename}, line {caller.f_lineno}"
                self.found = f"A {name}() spans the members ({place})."
        return result


def _loses_members(given: Any, result: Any) -> bool:
    result, members = result[0] if isinstance(result, tuple) else result, (len(SEEDS),)
    return isinstance(given, Tensor) and given.shape[:1] == members != result.shape[:1]


def _trained(choice: Choice, spaces: Spaces, seeds: Sequence[int]) -> State:
    with GlobalGenerators(0), contextlib.ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        learner = Learner([choice] * len(seeds), Members(seeds), spaces, Progress(total=2 * _STEPS))
        environments = _MadeUpEnvironments(learner)
        while learner.progress.steps < _STEPS:
            steps = [environments.step() for _ in range(learner.length)]
            learner.learn(tree_map(lambda *times: torch.cat(times, dim=1), *steps))
        state = learner.state()
    return {key: own for key, own in state.items() if own.shape[:1] == (len(seeds),)}


class _MadeUpEnvironments:
    """Random observations, rewards and endings, which each member draws from its own seed."""

    def __init__(self, learner: Learner) -> None:
        self._learner, self._spaces = learner, learner.spaces
        self._noise = Members(learner.members.seeds)
        self._shape = (1, learner.n_envs * self._spaces.n_agents)
        self._all = torch.ones(len(self._noise), *self._shape, dtype=torch.bool)
        self._inputs = self._observe(first=self._all)
        if learner.memory_size:
            self._inputs.memory = torch.zeros(*self._all.shape, learner.memory_size)

    @torch.no_grad()
    def step(self) -> Steps:
        now, teams = self._inputs, bool(self._spaces.agents)
        output = self._learner.explore(replace(now, infos=[{}] * self._all.numel()))
        chance = self._noise.uniform("ending", 1, self._learner.n_envs)
        chance = chance.repeat_interleave(self._spaces.n_agents, dim=2)
        ended, terminated = chance < _ENDINGS, chance < _ENDINGS / 2
        self._inputs = following = self._observe(first=ended)
        if output.memory is not None:
            following.memory = output.memory.where(~ended.unsqueeze(-1), 0.0)
        return Steps(
            **vars(now),
            action=output.action,
            reward=self._noise.normal("reward", *self._shape),
            next_observation=following.observation,
            terminated=terminated,
            truncated=ended & ~terminated,
            valid=self._all,
            next_mask=following.mask,
            next_critic_observation=following.critic_observation,
            next_active=~terminated if teams else None,
            episode_over=ended if teams else None,
        )

    def _observe(self, first: Tensor) -> PolicyInput:
        spaces, options = self._spaces, sum(self._spaces.actions.choices)
        return PolicyInput(
            observation=self._observation(spaces.observations),
            first=first,
            mask=first.new_ones(*first.shape, options) if spaces.masked else None,
            active=self._all if spaces.agents else None,
            critic_observation=self._observation(spaces.critic) if spaces.critic else None,
        )

    def _observation(self, observations: Observations) -> dict[str, Tensor]:
        return {leaf.key: self._leaf(leaf) for leaf in observations.leaves}

    def _leaf(self, leaf: Leaf) -> Tensor:
        space: Any = leaf.space
        low: Any = 0
        high: Any = 1
        if isinstance(space, Box):
            low = np.clip(-1.0, space.low, space.high)
            high = np.clip(low + (255 if leaf.is_pixels else 2), space.low, space.high)
        elif not isinstance(space, MultiBinary):
            sizes = space.n if isinstance(space, Discrete) else space.nvec
            low, high = space.start, space.start + sizes - 1
        share = self._noise.uniform("observation", *self._shape, *leaf.shape).numpy()
        values = low + share * (high - low)
        return torch.from_numpy(
            (values if leaf.dtype.kind == "f" else values.round()).astype(leaf.dtype)
        )
