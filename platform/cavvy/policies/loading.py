"""A stored policy, for use in one's own code."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cavvy.contracts import PolicyInput, Progress
from cavvy.engine.agents.players import Player, make_player
from cavvy.engine.envs.answers import flat_mask
from cavvy.engine.envs.state import EnvState
from cavvy.engine.envs.statistics import freeze, statistics_in
from cavvy.engine.envs.teams.roles import Carrier, Roles
from cavvy.errors import InputError, suggest
from cavvy.policies import playing
from cavvy.policies.finding import find_policies
from cavvy.policies.policies import Policies
from cavvy.registry.catalog import Catalog
from cavvy.results import Result
from cavvy.specs.jobs import EvaluateSpec
from cavvy.specs.spelling import respelled
from cavvy.stacked import Members


class Policy:
    """One member's policy, with its normaliser and memory. `cavvy.load` makes it."""

    def __init__(self, spec: EvaluateSpec, policies: Policies | None = None) -> None:
        self._spec = spec = respelled(spec)
        self._policies = policies = policies or find_policies(spec.policy, spec, only_best=True)
        self._catalog = Catalog(policies.plugins)
        [self._choice] = playing.settle(spec, policies, self._catalog)
        own = None if spec.env else policies.spaces
        self._spaces = self._choice.own_spaces(own or playing.prepare(spec).plan.spaces)
        self._player: Player | None = None
        self._memory: torch.Tensor | None = None
        self._fresh = True
        self._active = np.zeros(len(self._spaces.seats), bool)
        roles = self._spaces.roles
        self._carrier = Carrier(roles, self._spaces.seats) if roles else None

    def make_env(self, **arguments: Any) -> Any:
        """The environment as the policy knows it: with its arguments, wrappers and frame stack.

        Wrappers that normalise keep to the policy's statistics, and rewards are the true ones.
        It is a `gymnasium.Env`, or for several agents has PettingZoo's parallel API. There,
        `env.movers` are the agents that are to act.
        """
        spec = EvaluateSpec.parse(self._spec.model_dump() | {"env_args": arguments})
        env_config = playing.environment(spec, self._policies, self._choice)
        statistics = statistics_in(self._policies.weights.get(self._policies.members[0].index))
        env = replace(env_config, traits=self._policies.traits).make(self._catalog)
        if statistics:
            freeze(env, EnvState(env, changing=()), statistics)
        return env.env if isinstance(env, Roles) else env

    def reset(self) -> None:
        """Forget all memory, as at the start of an episode."""
        self._fresh = True

    @torch.no_grad()
    def predict(
        self,
        observation: Any,
        *,
        stochastic: bool = False,
        mask: Any = None,
        first: Any = False,
        info: Any = None,
    ) -> Any:
        """The action for one observation, or an array of them for a batch.

        A batch has one more leading axis on every array. `mask` holds the legal actions. A policy
        with memory keeps it between calls, and forgets it in the rows where `first` is true.
        One that reads its environment, such as `babyai:bot`, needs the latest `info`.

        For a multi-agent environment, the observation, `mask`, `info` and the result are dicts with
        an entry for each agent that is to act. Masks that are not given are taken from `info`.
        """
        if self._spaces.seats:
            return self._predict_for_team(observation, stochastic, mask or {}, first, info or {})
        raw, count = self._read(observation)
        infos = [info or {}] * (count or 1) if count is None or info is None else list(info)
        actions = self._act(raw, stochastic, mask, first, infos)
        return actions[0] if count is None else np.asarray(actions)

    def _predict_for_team(
        self, observations: Any, stochastic: bool, masks: Any, first: Any, infos: Any
    ) -> dict[Any, Any]:
        names, options = self._spaces.seats, sum(self._spaces.actions.choices)
        if not all(isinstance(own, Mapping) for own in (observations, masks, infos)):
            raise InputError(f"Give dicts with an entry for each active one of {', '.join(names)}.")
        arrays = self._spaces.observations.allocate(1, 1, len(names))
        raw = {key: torch.from_numpy(array) for key, array in arrays.items()}
        active, legal = np.zeros(len(names), bool), np.ones((len(names), options), bool)
        each: list[Any] = [{}] * len(names)
        rows, is_masked = {}, False
        for agent, observation in observations.items():
            if str(agent) not in names:
                raise InputError(f"There is no agent '{agent}'.{suggest(str(agent), names)}")
            row = rows[agent] = names.index(str(agent))
            each[row] = infos.get(agent, {})
            observation, mask = self._completed(row, observation, masks.get(agent), each[row])
            own, count = self._read(observation)
            if count is not None:
                raise InputError(f"Give one observation for '{agent}', and not a batch.")
            for key, leaf in own.items():
                raw[key][:, :, row] = leaf[:, :, 0]
            active[row] = True
            if mask is not None:
                try:
                    legal[row], is_masked = flat_mask(mask, options), True
                except ValueError as error:
                    raise InputError(f"For '{agent}', {error}.") from None
        known = self._active & (not (first or self._fresh))
        self._active = active | known if self._spaces.players else active
        actions = self._act(raw, stochastic, legal if is_masked else None, ~known, each, active)
        if self._carrier:
            return {agent: self._carrier.action(agent, actions[row]) for agent, row in rows.items()}
        return {agent: actions[row] for agent, row in rows.items()}

    def _completed(self, row: int, observation: Any, mask: Any, info: Any) -> tuple[Any, Any]:
        """An agent's observation and mask. A dict may come straight from PettingZoo, with no id."""
        spaces, agent = self._spaces, self._spaces.seats[row]
        own = next((r.spaces for r in spaces.roles.values() if agent in r.agents), spaces)
        mask = info.get("action_mask") if mask is None else mask
        if isinstance(observation, Mapping):
            mask = observation.get("action_mask") if mask is None else mask
            observation = {"agent": own.seats.index(agent), **observation}
            if not own.observations.leaves[0].path:
                observation = observation.get("observation")
        if self._carrier is None:
            return observation, mask
        try:
            return self._carrier.observation(agent, observation, {"action_mask": mask}), None
        except ValueError as error:
            raise InputError(f"For '{agent}', {error}.") from None

    def _act(
        self,
        raw: dict[str, torch.Tensor],
        stochastic: bool,
        mask: Any,
        first: Any,
        infos: Any,
        active: Any = None,
    ) -> Any:
        """Agents that are not `active` keep their memory."""
        rows = next(iter(raw.values())).shape[2]
        player = self._player_for(rows // self._spaces.n_agents)
        starts = torch.tensor(np.broadcast_to(first, rows), dtype=torch.bool).view(1, 1, rows)
        starts |= self._fresh
        if player.memory_size:
            if self._fresh or self._memory is None:
                self._memory = torch.zeros(1, 1, rows, player.memory_size)
            self._memory = self._memory.where(~starts.unsqueeze(-1), 0.0)
        if mask is None and (observed := self._spaces.observed_mask(raw)) is not None:
            mask = observed.numpy()
        if mask is None and self._spaces.masked:
            warnings.warn("This policy trained with action masks. Pass mask=...", stacklevel=4)
        if mask is not None:
            options = sum(self._spaces.actions.choices)
            if np.size(mask) != rows * options:
                raise InputError(f"The mask should have {options} entries for each observation.")
            mask = torch.tensor(np.asarray(mask, bool)).view(1, 1, rows, options)
        inputs = PolicyInput(observation=raw, first=starts, mask=mask, memory=self._memory)
        inputs.infos = infos
        acting = torch.ones_like(starts)
        if active is not None:
            acting = torch.from_numpy(active).view(1, 1, rows)
            inputs.active = acting if self._spaces.agents else None
            inputs.idle = frozenset(np.flatnonzero(~active).tolist())
        output, self._fresh = player.act(inputs, greedy=not stochastic), False
        if output.memory is not None and self._memory is not None:
            self._memory = output.memory.where(acting.unsqueeze(-1), self._memory)
        return self._spaces.actions.to_env(output.action[0, 0].numpy())

    def _read(self, observation: Any) -> tuple[dict[str, torch.Tensor], int | None]:
        """Raw tensors, and the size of the batch if it is one."""
        raw, batches = {}, set()
        for leaf in self._spaces.observations.leaves:
            try:
                array = np.array(leaf.exactly(leaf.read(observation)), leaf.dtype)
            except (LookupError, TypeError, ValueError) as error:
                space = self._spaces.observations.space
                raise InputError(f"The observation should be from {space}: {error!r}") from None
            if leaf.shape not in (array.shape, array.shape[1:]) or not array.size:
                raise InputError(
                    f"'{leaf.key}' should have shape {leaf.shape}, or be a batch of that, not "
                    f"{array.shape}."
                )
            if problem := leaf.outsider(array):
                raise InputError(f"The {problem}.")
            batches.add(None if array.shape == leaf.shape else len(array))
            raw[leaf.key] = torch.from_numpy(array.reshape(1, 1, -1, *leaf.shape))
        if len(batches) > 1:
            raise InputError("The parts of the observation have different batch sizes.")
        return raw, batches.pop()

    def _player_for(self, envs: int) -> Player:
        if self._player is None or self._player.n_envs != envs:
            self._memory = None
            [member] = self._policies.members
            self._player = make_player(
                [self._choice],
                [self._policies.weights.get(member.index, {})],
                self._player.members if self._player else Members([self._spec.seed]),
                self._spaces,
                Progress(member.steps),
                envs,
            )
            self._fresh = True
        return self._player


def load(
    reference: str | Path | Result,
    *,
    env: Any = None,
    plugins: Sequence[Any] = (),
    allow_import: Sequence[str] = (),
    seed: int = 0,
) -> Policy:
    """A policy to call from your own code. Of a whole run, it is the best member.

    A policy that was never trained, such as `random`, needs an `env` for its spaces.
    """
    given = {"policy": reference, "env": env, "plugins": plugins, "seed": seed}
    return Policy(EvaluateSpec.parse(given | {"allow_import": allow_import}))
