"""A stored policy, for use in one's own code."""

import warnings
from typing import Any

import gymnasium
import numpy as np
import torch

from cavvy.contracts import Progress, Situation
from cavvy.engine.players import Player, make_player
from cavvy.errors import InputError
from cavvy.jobs import evaluation
from cavvy.jobs.policies import find_policies
from cavvy.jobs.specs import EvaluateSpec
from cavvy.registry.catalog import Catalog
from cavvy.stacked import Members


class Policy:
    """One member's policy, with its normaliser and memory. `cavvy.load` makes it."""

    def __init__(self, spec: EvaluateSpec) -> None:
        self._spec = spec
        self._policies = policies = find_policies(spec.policy, spec, only_best=True)
        self._catalog = Catalog(policies.plugins)
        [self._choice] = evaluation.settle(spec, policies, self._catalog)
        own = None if spec.env else policies.spaces
        self._spaces = own or evaluation.prepare(spec).plan.spaces
        self._player: Player | None = None
        self._memory: torch.Tensor | None = None
        self._fresh = True

    def make_env(self, **arguments: Any) -> gymnasium.Env[Any, Any]:
        """The environment as the policy knows it: with its arguments, wrappers and frame stack."""
        spec = EvaluateSpec.parse(self._spec.model_dump() | {"env_args": arguments})
        return evaluation.environment(spec, self._policies, self._choice).make(self._catalog)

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
        """
        raw, count = self._read(observation)
        rows = count or 1
        player = self._player_for(rows)
        starts = torch.tensor(np.broadcast_to(first, rows), dtype=torch.bool).view(1, 1, rows)
        starts |= self._fresh
        if player.memory_size:
            if self._fresh or self._memory is None:
                self._memory = torch.zeros(1, 1, rows, player.memory_size)
            self._memory = self._memory.where(~starts.unsqueeze(-1), 0.0)
        if mask is None and self._spaces.masked:
            warnings.warn("This policy trained with action masks. Pass mask=...", stacklevel=2)
        if mask is not None:
            options = sum(self._spaces.actions.choices)
            if np.size(mask) != rows * options:
                raise InputError(f"The mask should have {options} entries for each observation.")
            mask = torch.tensor(np.asarray(mask, bool)).view(1, 1, rows, options)
        situation = Situation(observation=raw, first=starts, mask=mask, memory=self._memory)
        situation.infos = [info or {}] * rows if count is None or info is None else list(info)
        decision = player.act(situation, greedy=not stochastic)
        self._memory, self._fresh = decision.memory, False
        actions = self._spaces.actions.to_env(decision.action[0, 0].numpy())
        return actions[0] if count is None else np.asarray(actions)

    def _read(self, observation: Any) -> tuple[dict[str, torch.Tensor], int | None]:
        """Raw tensors, and the size of the batch if it is one."""
        raw, batches = {}, set()
        for leaf in self._spaces.observations.leaves:
            try:
                array = np.array(leaf.read(observation), leaf.dtype)
            except (LookupError, TypeError, ValueError) as error:
                space = self._spaces.observations.space
                raise InputError(f"The observation should be from {space}: {error!r}") from None
            if leaf.shape not in (array.shape, array.shape[1:]) or not array.size:
                raise InputError(
                    f"'{leaf.key}' should have shape {leaf.shape}, or be a batch of that, not "
                    f"{array.shape}."
                )
            batches.add(None if array.shape == leaf.shape else len(array))
            raw[leaf.key] = torch.from_numpy(array.reshape(1, 1, -1, *leaf.shape))
        if len(batches) > 1:
            raise InputError("The parts of the observation have different batch sizes.")
        return raw, batches.pop()

    def _player_for(self, rows: int) -> Player:
        if self._player is None or self._player.n_envs != rows:
            [member] = self._policies.members
            self._player = make_player(
                [self._choice],
                [self._policies.weights.get(member.index, {})],
                self._player.members if self._player else Members([self._spec.seed]),
                self._spaces,
                Progress(member.steps),
                rows,
            )
            self._fresh = True
        return self._player
