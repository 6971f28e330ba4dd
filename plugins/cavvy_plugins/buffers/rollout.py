"""The buffer of on-policy agents."""

from collections.abc import Iterator
from dataclasses import replace
from operator import methodcaller
from typing import TypeVar

import torch
from torch import Tensor

from cavvy.contracts import Context, RolloutBuffer, Steps
from cavvy.stacked import pick, tree_map

Tree = TypeVar("Tree")


class Rollout(RolloutBuffer):
    """Keeps only the latest collection."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        # Checkpoints fall between updates, when a rollout is spent, so it is not part of the state.
        self._steps: Steps | None = None

    def add(self, steps: Steps) -> None:
        self._steps = steps

    def clear(self) -> None:
        self._steps = None

    def rollout(self, raw_observations: bool = False) -> Steps:
        if self._steps is None:
            raise ValueError("the rollout buffer is empty")
        if raw_observations:
            return replace(self._steps, reward=self.context.view.reward(self._steps))
        return self.context.view.steps(self._steps)

    def latest_episodes(self, member: int, count: int) -> list[Steps]:
        steps = self._steps
        if steps is None or count < 1:
            return []
        spans = []
        for end, env in (steps.ended & steps.valid)[member].nonzero().tolist():
            starts = steps.first[member, : end + 1, env].nonzero()
            if len(starts):
                spans.append((slice(int(starts[-1]), end + 1), env))
        return [
            tree_map(lambda field, span=span: field[member, span[0], span[1]], steps)
            for span in spans[-count:]
        ]

    def epochs(
        self, data: Tree, valid: Tensor, count: int, batch_size: int, length: int = 1
    ) -> Iterator[list[tuple[Tree, Tensor]]]:
        members, times, envs = valid.shape
        length = min(length, times)
        padding = -times % length
        whole = (data, valid)
        if padding:
            whole = tree_map(lambda field: _pad(field, padding), whole)
        sequences = (times + padding) // length * envs
        per_batch = max(1, batch_size // length)
        if per_batch >= sequences:
            # One minibatch holds everything, so its order makes no difference.
            batch = tree_map(lambda field: _as_sequences(field, length), whole)
            yield from [[batch]] * count
            return
        # All shuffles are drawn first, so that stopping early leaves the stream where it would be.
        orders = self.members.permutations("minibatches", count, sequences)
        starts = orders // envs * length * envs + orders % envs
        offsets = torch.arange(length, device=valid.device).view(1, length, 1) * envs
        flat = tree_map(lambda field: field.reshape(members, -1, *field.shape[3:]), whole)
        full, rest = divmod(sequences, per_batch)
        for epoch in starts.unbind(1):
            # One gather serves all the full minibatches, since the cost is in calls.
            batches = pick(flat, epoch[:, : sequences - rest].view(members, full, 1, -1) + offsets)
            cut = [tree_map(methodcaller("select", 1, number), batches) for number in range(full)]
            yield [*cut, pick(flat, epoch[:, None, -rest:] + offsets)] if rest else cut


def _pad(field: Tensor, times: int) -> Tensor:
    return torch.cat([field, field.new_zeros(len(field), times, *field.shape[2:])], dim=1)


def _as_sequences(field: Tensor, length: int) -> Tensor:
    """`[member, time, env, ...]` as `[member, length, sequence, ...]`."""
    return torch.unflatten(field, 1, (-1, length)).transpose(1, 2).flatten(2, 3).contiguous()
