"""Uniform replay: single steps, n-step returns, and sequences for recurrent learners."""

from collections.abc import Iterator, Sequence
from typing import cast

import torch
from torch import Tensor

from cavvy import InputError
from cavvy.contracts import Batch, Context, PolicyInput, ReplayBuffer, Settings, Steps, structural
from cavvy.stacked import State, tree_map, unstack
from cavvy_plugins.buffers.columns import Columns, choose, split
from cavvy_plugins.buffers.host_ring import HostRing
from cavvy_plugins.buffers.stacked_ring import StackedRing
from cavvy_plugins.buffers.team_ring import TeamRing

_BLOCK_FEATURES = 2**17  # How many observed numbers to draw at once for each member.


class ReplaySettings(Settings):
    unprefixed = frozenset({"buffer_size", "n_steps"})

    buffer_size: int = structural(
        1_000_000, "How many of its latest steps each member keeps.", ge=1
    )
    n_steps: int = structural(
        1, "Rewards to sum before bootstrapping. More spread news faster, with more bias.", ge=1
    )
    sequence_length: int = structural(
        8, "For recurrent networks: the steps in a sequence, and so a gradient's reach.", ge=1
    )
    burn_in: int = structural(
        4, "For recurrent networks: earlier steps that only refresh the stored memory.", ge=0
    )


class Replay(ReplayBuffer):
    """A ring of the latest steps, each as likely to be drawn as any other."""

    Settings = ReplaySettings
    settings: ReplaySettings
    can_be_shared = keeps_teams = True
    is_uniform = True
    """False where learning from one batch changes the chances of the next."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.ring = self.make_ring()
        self.together = self.spaces.n_agents if context.whole_teams else 1
        """How many neighbouring rows are drawn as one."""
        self._read = self.ring.read_team if context.whole_teams else self.ring.read
        self._features = self.spaces.observations.features

    def make_ring(self) -> StackedRing:
        kind = TeamRing if self.spaces.agents else StackedRing
        try:
            return kind(self.context, self.settings.buffer_size)
        except InputError:
            if self.members.device.type == "cpu":
                raise
            return cast(StackedRing, HostRing(kind, self.context, self.settings.buffer_size))

    def __len__(self) -> int:
        return len(self.ring) // self.spaces.n_agents

    def add(self, steps: Steps) -> None:
        if self.context.shared_buffer:
            steps = tree_map(lambda field: field.transpose(0, 1).flatten(1, 2).unsqueeze(0), steps)
        self.ring.add(steps)

    def newest(self, times: int) -> Steps:
        held, width = len(self.ring), self.ring.width
        ranks = self._count(held)[:, max(0, held - times * width) :]
        return self.ring.steps(self.ring.slots(ranks).view(1, -1, width))

    def absorb(self, foreign: Sequence[Steps]) -> None:
        for steps in foreign:
            self.ring.interrupt()
            self.ring.add(steps)
            self.ring.interrupt()

    def clear(self) -> None:
        self.ring.clear()

    def state(self) -> State:
        return self.ring.state()

    def restore(self, state: State) -> None:
        self.ring.restore(state)

    def sample(self, batch_size: int) -> Batch:
        if not len(self.ring):
            raise RuntimeError("The replay buffer is empty. Add steps before sampling from it.")
        recurrent = self.ring.has_memory
        count = -(-batch_size // self.settings.sequence_length) if recurrent else batch_size
        ranks, weight = self.draw(-(-count // self.together))
        if self.together > 1:
            agent = self._count(self.together)[..., 0]
            ranks = ((ranks - ranks % self.together).unsqueeze(-1) + agent).flatten(2)
            weight = None if weight is None else self._for_each_agent(weight)
        batch = self.batch_at(ranks)
        batch.weight = weight
        return batch

    def batch_at(self, ranks: Tensor) -> Batch:
        """The steps that `draw` chose, or for a recurrent learner a sequence around each."""
        return self._sequences(ranks) if self.ring.has_memory else self._single_steps(ranks)

    def batches(self, batch_size: int, count: int) -> Iterator[Batch]:
        """Small batches are cut from large ones, as their cost is in calls and not in bytes."""
        batch_size += -batch_size % self.together
        at_once = min(count, _BLOCK_FEATURES // (batch_size * self._features))
        if at_once < 2 or not self.is_uniform or self.ring.has_memory:
            yield from super().batches(batch_size, count)
            return
        for start in range(0, count, at_once):
            size = min(at_once, count - start)
            block = tree_map(
                lambda field: field.unflatten(2, (-1, batch_size)).movedim(2, 0).contiguous(),
                self.sample(size * batch_size),
            )
            yield from unstack(block, 0)

    def draw(self, count: int) -> tuple[Tensor, Tensor | None]:
        """The ranks of steps to learn from, `[member, 1, count]`, and any importance weights."""
        return self.members.integers("replay", len(self.ring), 1, count), None

    def latest_episodes(self, member: int, count: int) -> list[Steps]:
        if not len(self.ring) or count < 1:
            return []
        width, members = self.ring.width, len(self.members)
        slots = self.ring.slots(self._count(len(self.ring))).view(1, -1, width)
        first, ended, valid = (
            flags[member] for flags in self.ring.read(slots, "first", "ended", "valid")
        )
        begins = (ended | ~valid).roll(1, 0)
        starts = (self._count(len(first))[0] * begins).cummax(0).values
        episodes = []
        for row, env in (ended & first.gather(0, starts)).nonzero()[-count:].tolist():
            episode = slots[:, int(starts[row, env]) : row + 1, env : env + 1]
            steps = self.ring.steps(episode.expand(members, -1, -1))
            episodes.append(tree_map(lambda tensor: tensor[member, :, 0].clone(), steps))
        return episodes

    def _single_steps(self, ranks: Tensor) -> Batch:
        slots = last = self.ring.slots(ranks)
        if self.settings.n_steps == 1:
            action, first, valid, terminated, reward = self._read(
                slots, "action", "first", "valid", "terminated", "reward"
            )
            reward = self._learned(reward, slots)
            discount = torch.where(terminated, 0.0, self.context.gamma)
        else:
            action, first, valid = self._read(slots, "action", "first", "valid")
            times = self._count(self.settings.n_steps)
            end = self._reach(ranks, times)
            window = self._shifted(ranks, times.minimum(end))
            reward, discount, _ = self._returns(window, times <= end)
            last = window[:, -1:]
        return Batch(
            current=self._inputs(self.ring.observation(slots), first),
            action=action,
            valid=valid,
            reward=reward,
            discount=discount,
            following=self._inputs(self.ring.next_observation(last), torch.zeros_like(first)),
            index=slots,
        )

    def _sequences(self, ranks: Tensor) -> Batch:
        """A sequence around each anchor. Times count from the anchor, and never leave its episode.

        `following` is the same sequence, `n_steps` longer, so one stored memory starts both.
        """
        length, burn_in = self.settings.sequence_length, self.settings.burn_in
        span = burn_in + length
        offsets = self._count(span + self.settings.n_steps)
        start = -self._reach(ranks, -1 - offsets[:, : span - 1])
        end = self._reach(ranks, offsets)
        drawn = ranks.shape[2] // self.together
        back = self._for_each_agent(self.members.integers("replay/back", length, 1, drawn))
        begin = start.maximum(-back) - burn_in
        # Padding in front is harmless only where an episode begins, since memory is reset there.
        (resets,) = self._read(self._shifted(ranks, start), "first")
        times = begin.where(resets, begin.maximum(start)) + offsets
        window, inside = self._shifted(ranks, times.clamp(start, end)), times <= end

        after_end = self.ring.next_observation(self._shifted(ranks, end))
        observation = choose(inside, self.ring.observation(window), after_end)
        (action, valid), (first,) = (
            self._read(window, "action", "valid"),
            self.ring.read(window, "first"),
        )
        following = self._inputs(observation, first & inside)
        following.burn_in = burn_in
        (following.memory,) = self.ring.read(window[:, :1], "memory")
        reward, discount, summed = self._returns(window[:, :-1], inside[:, :-1])
        return Batch(
            current=tree_map(lambda tensor: tensor[:, :span], following),
            action=action[:, :span],
            valid=(valid & inside & (offsets >= burn_in))[:, :span],
            reward=reward,
            discount=discount,
            following=following,
            ahead=offsets[:, :span] + summed,
            index=window[:, :span],
        )

    def _returns(self, window: Tensor, inside: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each run of n steps in `window`: its reward, its discount and how long it really is.

        Past the episode's end, the window repeats its last step and is not `inside`.
        """
        n, gamma = self.settings.n_steps, self.context.gamma
        reward, terminated = self._read(window, "reward", "terminated")
        runs = self._learned(reward, window).where(inside, 0.0).unfold(1, n, 1)
        summed = inside.unfold(1, n, 1).sum(-1)
        powers = gamma.unsqueeze(-1) ** self._count(n).flatten()
        discount = torch.where(terminated[:, n - 1 :], 0.0, gamma**summed)
        return (runs * powers).sum(-1), discount, summed

    def _reach(self, ranks: Tensor, times: Tensor) -> Tensor:
        """For how many of `times` in a row a held step leads on to the next held step."""
        width = self.ring.width
        nearby = ranks + times * width
        held = (nearby >= 0) & (nearby < len(self.ring) - width)
        ended, valid = self._read(self.ring.slots(nearby * held), "ended", "valid")
        return (held & valid & ~ended).cumprod(1).sum(1, keepdim=True)

    def _shifted(self, ranks: Tensor, times: Tensor) -> Tensor:
        return self.ring.slots(ranks + times * self.ring.width)

    def _learned(self, reward: Tensor, slots: Tensor) -> Tensor:
        view = self.context.view
        if not view.rewrites_rewards:
            return view.scale(reward)
        steps = self.ring.steps(slots)
        return view.reward(steps).where(steps.valid, 0.0)

    def _inputs(self, observation: Columns, first: Tensor) -> PolicyInput:
        inputs, view = PolicyInput(first=first, **split(observation)), self.context.view
        inputs.observation = view.observation(inputs.observation)
        if inputs.critic_observation is not None:
            inputs.critic_observation = view.critic_observation(inputs.critic_observation)
        return inputs

    def _for_each_agent(self, values: Tensor) -> Tensor:
        return values if self.together == 1 else values.repeat_interleave(self.together, dim=2)

    def _count(self, stop: int) -> Tensor:
        """`range(stop)` along the time axis."""
        return torch.arange(stop, device=self.members.device).view(1, -1, 1)
