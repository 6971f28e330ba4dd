"""Proportional prioritised replay (Schaul et al., 2016)."""

import torch
from torch import Tensor, nn

from cavvy.contracts import Batch, Context, Steps, per_member, structural
from cavvy.stacked import Members, State, pick
from cavvy_plugins.agents.teams import team_any
from cavvy_plugins.buffers.replay import Replay, ReplaySettings

_BRANCHES = 32  # A wide tree is shallow, and each level costs the same few torch operations.
_LARGEST_ERROR = 1e20  # So that sums stay finite for a member that diverges.


class PrioritizedSettings(ReplaySettings):
    alpha: float = per_member(
        0.6, "How strongly large errors are preferred. 0 is uniform replay.", ge=0, le=1
    )
    beta: float = per_member(
        0.4, "How much of that preference the importance weights undo. 1 is all.", ge=0, le=1
    )
    anneal_beta: bool = structural(True, "Raise beta to 1 over the run.")
    eps: float = structural(1e-6, "Added to each error, so that every step can be drawn.", gt=0)

    def needs_steps(self) -> list[str]:
        return super().needs_steps() + (["anneal_beta"] if self.anneal_beta else [])


class Prioritized(Replay):
    """Replay that prefers steps with large errors. A new step gets the top priority so far."""

    Settings = PrioritizedSettings
    settings: PrioritizedSettings
    can_be_shared = False
    is_uniform = False

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.clear()

    def clear(self) -> None:
        super().clear()
        self._tree = _SumTree(self.members, self.ring.size)
        self._top = torch.ones(len(self.members), 1, device=self.members.device)

    def add(self, steps: Steps) -> None:
        super().add(steps)
        held, width = len(self.ring), self.context.n_envs
        valid = steps.valid if self.together == 1 else team_any(steps.valid, self.together)
        valid = valid.flatten(1)[:, -held:]
        ranks = torch.arange(held - valid.shape[1], held + width, device=self.members.device)
        # The row after the newest is the ring's spare one, which must not be drawn.
        priority = nn.functional.pad(self._top * valid, (0, width))
        self._tree.reserve(self.ring.used + width)
        self._tree.set(self.ring.slots(ranks).expand_as(priority), priority)

    def draw(self, count: int) -> tuple[Tensor, Tensor]:
        slots, priority = self._tree.draw(count)
        # The clamps matter only to a member with no valid step, whose priorities are all zero.
        ranks = ((slots - self.ring.oldest) % self.ring.size).clamp(max=len(self.ring) - 1)
        priority = priority.clamp(min=1e-30).unsqueeze(1)
        beta = self.values.beta
        if self.settings.anneal_beta:
            beta = beta + (1 - beta) * self.progress.fraction
        return ranks.unsqueeze(1), (priority.amin(2, keepdim=True) / priority) ** beta

    def prioritize(self, batch: Batch, error: Tensor) -> None:
        assert batch.index is not None
        size = error.detach().abs().nan_to_num(_LARGEST_ERROR).clamp(max=_LARGEST_ERROR)
        priority = ((size + self.settings.eps) ** self.values.alpha * batch.valid).flatten(1)
        spare = (self.ring.oldest + len(self.ring)) % self.ring.size
        self._tree.set(batch.index.where(batch.valid, spare).flatten(1), priority)
        self._top = self._top.maximum(priority.amax(1, keepdim=True))

    def state(self) -> State:
        priorities = self._tree.leaves[:, : self.ring.used]
        return super().state() | {"priorities": priorities, "top_priority": self._top}

    def restore(self, state: State) -> None:
        self.clear()
        super().restore(state)
        self._top.copy_(state["top_priority"])
        self._tree.reserve(self.ring.used + self.context.n_envs)
        self._tree.fill(state["priorities"])


class _SumTree:
    """Each member's priorities, under levels of sums. A level is `[member, parent, child]`."""

    def __init__(self, members: Members, capacity: int) -> None:
        self._members = members
        self._capacity = capacity
        depth = 1
        while _BRANCHES**depth < capacity:
            depth += 1
        shape = len(members), 1, _BRANCHES
        self._levels = [torch.zeros(shape, device=members.device) for _ in range(depth)]

    @property
    def leaves(self) -> Tensor:
        return self._levels[0].flatten(1)

    def reserve(self, count: int) -> None:
        """Make room for at least `count` leaves."""
        if min(count, self._capacity) <= self.leaves.shape[1]:
            return
        nodes = min(2 * count, self._capacity)
        for depth, level in enumerate(self._levels):
            nodes = -(-nodes // _BRANCHES)
            self._levels[depth] = nn.functional.pad(level, (0, 0, 0, nodes - level.shape[1]))

    def fill(self, priorities: Tensor) -> None:
        """Set the leading leaves, all at once."""
        for level in self._levels:
            level.flatten(1)[:, : priorities.shape[1]] = priorities
            priorities = level.sum(-1)

    def set(self, nodes: Tensor, values: Tensor) -> None:
        """Set some leaves, `[member, count]`. Of two values for one leaf, the larger is kept."""
        self.leaves.scatter_reduce_(1, nodes, values, "amax", include_self=False)
        for level, above in zip(self._levels, self._levels[1:], strict=False):
            nodes = nodes // _BRANCHES
            above.flatten(1).scatter_(1, nodes, pick(level, nodes).sum(-1))

    def draw(self, count: int) -> tuple[Tensor, Tensor]:
        """Leaves in proportion to their priorities, and those priorities, `[member, count]`."""
        noise = self._members.uniform("replay", len(self._levels), count, 1)
        nodes = noise.new_zeros(len(noise), count, dtype=torch.int64)
        for level, share in zip(reversed(self._levels), noise.unbind(1), strict=True):
            sums = pick(level, nodes).cumsum(-1)
            child = torch.searchsorted(sums, share * sums[..., -1:], right=True)
            # Among children that are all zero the search runs off the end: take the first.
            nodes = nodes * _BRANCHES + child.squeeze(-1) % _BRANCHES
        return nodes, self.leaves.gather(1, nodes)
