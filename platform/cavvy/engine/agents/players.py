"""Saved weights, ready to act: one policy for each member, or a mixture of several."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

import torch

from cavvy.contracts import Diagnostics, PolicyInput, PolicyOutput, Progress
from cavvy.engine.agents.learner import Learner
from cavvy.engine.agents.lineup import Lineup, prefix_of
from cavvy.engine.envs.statistics import as_weights, statistics_in
from cavvy.registry.choices import Choice
from cavvy.spaces import Spaces
from cavvy.stacked import Members, State
from cavvy.stacked.rows import join, nest, section

SHARES = "mixture.shares"
"""In a mixture's weights: the share of random actions, then that of each policy."""


class Player(Protocol):
    members: Members
    spaces: Spaces
    n_envs: int
    memory_size: int

    def act(self, inputs: PolicyInput, greedy: bool = False) -> PolicyOutput: ...

    def explain(self, inputs: PolicyInput, output: PolicyOutput) -> Diagnostics: ...

    def state(self) -> State: ...

    def restore(self, state: State) -> None: ...


def mixture_of(random_share: float, parts: Sequence[tuple[float, State]]) -> State:
    """One member's weights for playing each episode with a policy drawn by its share."""
    weights = {SHARES: torch.tensor([[random_share, *(share for share, _ in parts)]])}
    for number, (_, own) in enumerate(parts):
        weights |= nest(f"mixture.{number}.", own) | as_weights(statistics_in(own))
    return weights


def make_player(
    choices: Sequence[Choice],
    weights: Sequence[State],
    members: Members,
    spaces: Spaces,
    progress: Progress,
    n_envs: int,
    random: bool = False,
) -> Player:
    def learner(own: Sequence[State]) -> Learner | Lineup:
        def ready(name: str, *part: Any) -> Player:
            each = [section(prefix_of(name), state) for state in own]
            return make_player(part[0], each, part[1], part[2], replace(progress), n_envs)

        if spaces.roles:
            return Lineup(choices, members, spaces, progress, n_envs=n_envs, ready=ready)
        made = Learner(choices, members, spaces, progress, training=False, n_envs=n_envs)
        if any(own):
            made.load_weights(join(own))
        return made

    if random:
        return Mixture([], torch.ones(len(members), 1), members, spaces, n_envs)
    if not any(SHARES in own for own in weights):
        return learner(weights)
    shares = join([{SHARES: own[SHARES]} for own in weights])[SHARES]
    # A member with fewer policies than another is filled up with its first, at a share of 0.
    parts = [
        learner([section(f"mixture.{n}.", own) or section("mixture.0.", own) for own in weights])
        for n in range(shares.shape[1] - 1)
    ]
    return Mixture(parts, shares, members, spaces, n_envs)


class Mixture:
    """Draws a policy when an episode begins, and keeps its number at the end of the memory."""

    def __init__(
        self,
        parts: Sequence[Learner | Lineup],
        shares: torch.Tensor,
        members: Members,
        spaces: Spaces,
        n_envs: int,
    ) -> None:
        self.members, self.spaces, self.n_envs = members, spaces, n_envs
        self.memory_size = 1 + (parts[0].memory_size if parts else 0)
        self._parts, self._actions = parts, spaces.actions
        self._log_shares = shares.log().to(members.device)[:, None, None]

    def act(self, inputs: PolicyInput, greedy: bool = False) -> PolicyOutput:
        assert inputs.memory is not None
        batch, memory = inputs.first.shape[1:], inputs.memory[..., :-1]
        noise = self.members.gumbel("mixture", *batch, len(self._parts) + 1)
        drawn = (self._log_shares + noise).argmax(-1).float()
        number = self._number(drawn, inputs.first, inputs.memory[..., -1])
        action = self._actions.random(self.members, "random", *batch, mask=inputs.mask)
        before = memory.contiguous() if memory.shape[-1] else None
        for own, part in enumerate(self._parts, start=1):
            output = part.act(replace(inputs, memory=before), greedy)
            action = output.action.where(number == own, action)
            if output.memory is not None:
                memory = output.memory.where(number == own, memory)
        return PolicyOutput(action, torch.cat([memory, number], dim=-1))

    def explain(self, inputs: PolicyInput, output: PolicyOutput) -> Diagnostics:
        return Diagnostics()

    def _number(self, drawn: torch.Tensor, first: torch.Tensor, kept: torch.Tensor) -> torch.Tensor:
        """All agents of an environment play one policy. One that joins has no number, only 0."""
        count = self.spaces.n_agents
        drawn, first, kept = (own.unflatten(-1, (-1, count)) for own in (drawn, first, kept))
        number = drawn[..., 0].where(first.all(-1), kept.amax(-1))
        return number.repeat_interleave(count, dim=-1).unsqueeze(-1)

    def state(self) -> State:
        return self.members.state()

    def restore(self, state: State) -> None:
        self.members.restore(state)
