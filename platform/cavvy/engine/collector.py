"""The collector: the only code that lets a policy act in environments."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from cavvy.contracts import PolicyInput, PolicyOutput
from cavvy.engine.collecting.arrays import ArraySource
from cavvy.engine.collecting.source import Rules, Source
from cavvy.engine.collecting.teams import TeamSource
from cavvy.engine.collecting.tensors import TensorSource, VectorEpisodes
from cavvy.engine.collection import Collection
from cavvy.engine.envs.vector.batch import Vectors
from cavvy.engine.episodes import Episodes, Ledger, SeedOf
from cavvy.spaces import Spaces


def episodes_in(
    batch: Any,
    spaces: Spaces,
    shape: tuple[int, int],
    seed_of: SeedOf,
    begins: bool = True,
    are_assigned: bool = False,
) -> Ledger:
    """Episodes that `are_assigned` beforehand each begin with their own seed, where that can be."""
    if isinstance(batch, Vectors):
        return VectorEpisodes(batch, spaces, shape, seed_of, begins, are_assigned)
    return Episodes(batch, spaces, shape, seed_of, begins)


class Collector:
    """Turns a policy and running episodes into step records.

    A member that meets a NaN, or has no legal action, gets a fault. Its environments then idle, as
    do those that have played all their episodes, and an idle step is not `valid`. With
    `outlasts_faults`, a fault of an environment stops only that one.
    """

    def __init__(
        self,
        episodes: Ledger,
        device: torch.device,
        memory_size: int,
        cap: int | None = None,
        info_keys: Sequence[str] = (),
        keeps_infos: bool = False,
        outlasts_faults: bool = False,
    ) -> None:
        self.episodes, self._actions = episodes, episodes.spaces.actions
        kind: Any = TeamSource if episodes.spaces.agents else ArraySource
        kind = TensorSource if isinstance(episodes, VectorEpisodes) else kind
        rules = Rules(cap, info_keys, keeps_infos, outlasts_faults)
        self._source: Source = kind(episodes, device, rules)
        self._width = episodes.shape[1] * episodes.spaces.n_agents
        self.memory: Tensor | None = None
        if memory_size:
            self.memory = torch.zeros(episodes.shape[0], 1, self._width, memory_size, device=device)

    @torch.no_grad()
    def collect(
        self, act: Callable[[PolicyInput], PolicyOutput], length: int, until_idle: bool = False
    ) -> Collection:
        """Take `length` steps in every environment, or with `until_idle` fewer if all are done."""
        source, collection, memories = self._source, Collection(), []
        expected = (self.episodes.shape[0], 1, self._width, self._actions.size)
        source.begin(collection)
        for time in range(length):
            inputs = source.inputs()
            if self.memory is not None:
                inputs.memory = self.memory.where(~inputs.first.unsqueeze(-1), 0.0)
                memories.append(inputs.memory)
            output = act(inputs)
            self.memory, action = output.memory, output.action
            if action.shape != expected or action.dtype != self._actions.dtype:
                raise ValueError(
                    f"actions should be {self._actions.dtype} of shape {expected}, "
                    f"not {action.dtype} of shape {tuple(action.shape)}"
                )
            source.step(time, action)
            if until_idle and source.is_idle():
                break
        collection.steps = source.record(torch.cat(memories, dim=1) if memories else None)
        return collection
