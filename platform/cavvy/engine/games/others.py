"""The policies in the seats that are not driven: a copy of each member, and its opponents."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from cavvy.contracts import PolicyInput, Progress
from cavvy.engine.agents.learner import Learner
from cavvy.engine.agents.lineup import Lineup
from cavvy.engine.agents.players import Player, make_player
from cavvy.engine.envs.answers import CRITIC
from cavvy.engine.envs.teams.batch import ACTIVE, Arrays
from cavvy.engine.plan import Opponent
from cavvy.registry.catalog import Catalog
from cavvy.registry.choices import Choice, resolve_each
from cavvy.spaces import Spaces
from cavvy.stacked import State
from cavvy.stacked.members import Clocked
from cavvy.stacked.rows import nest, section


class Seated:
    """One stacked player, with a row and a memory for each agent of each environment.

    Each member may have several policies in it, which share its `width` environments evenly.
    """

    def __init__(
        self,
        choices: Sequence[Choice],
        weights: Sequence[State],
        seeds: Sequence[int],
        spaces: Spaces,
        width: int,
        device: torch.device,
        greedy: bool = False,
        random: bool = False,
        frames: int | None = None,
    ) -> None:
        """With `frames`, it sees only so many of the latest that the environment stacks."""
        self._members, self._greedy, self._frames = len(seeds), greedy, frames
        self._device, self._each = device, len(choices) // len(seeds)
        self._noise = Clocked([seed * 64 + n for seed in seeds for n in range(self._each)], device)
        envs, self._spaces = width // self._each, spaces
        self._shape = len(choices), 1, envs * len(spaces.seats)
        envs *= len(spaces.players) or 1
        self.player: Player = make_player(
            list(map(_acting, choices)), weights, self._noise, spaces, Progress(), envs, random
        )
        self._choices, size = list(choices[:: self._each]), self.player.memory_size
        self._memory = torch.zeros(*self._shape, size, device=device) if size else None

    @classmethod
    def of_opponents(
        cls,
        opponents: Sequence[Opponent],
        catalog: Catalog,
        seeds: Sequence[int],
        spaces: Spaces,
        width: int,
        device: torch.device,
        greedy: bool = False,
    ) -> "Seated":
        """One for each member. They are of one agent, and share their structural settings."""
        first = opponents[0]
        choices = resolve_each(catalog, first.agent, [own.settings for own in opponents])
        frames = choices[0].flat()["frame_stack"] if first.spaces else None
        spaces = choices[0].own_spaces(first.spaces or spaces)
        weights, seeds = [own.weights for own in opponents], [seed + 2**31 for seed in seeds]
        return cls(choices, weights, seeds, spaces, width, device, greedy, frames=frames)

    def load(self, weights: State) -> None:
        assert isinstance(self.player, Learner | Lineup)
        self.player.load_weights(weights)

    def follow(self, choices: Sequence[Choice]) -> None:
        """Act with each member's present settings, as it would after a resume."""
        if any(now is not then for now, then in zip(choices, self._choices, strict=True)):
            assert isinstance(self.player, Learner | Lineup)
            self._choices = list(choices)
            self.player.retune([_acting(own) for own in choices for _ in range(self._each)])

    @torch.no_grad()
    def act(
        self,
        arrays: Arrays,
        mask: NDArray[Any] | None,
        infos: Sequence[dict[str, Any]],
        moves: NDArray[Any],
        first: NDArray[Any],
        moment: tuple[int, ...],
    ) -> NDArray[Any]:
        """Actions `[environment, agent, size]`. Only the agents that it `moves` note anything."""
        spaces, moving = self._spaces, self._tensor(moves)
        inputs = PolicyInput(
            observation={f.key: self._latest(arrays[f.key]) for f in spaces.observations.leaves},
            first=self._tensor(first),
            mask=self._tensor(mask) if mask is not None and spaces.masked else None,
            active=self._tensor(arrays[ACTIVE]) if spaces.agents else None,
            infos=infos,
            idle=frozenset(np.flatnonzero(~moves).tolist()),
        )
        if spaces.critic is not None:
            leaves = spaces.critic.leaves
            inputs.critic_observation = {
                f.key: self._tensor(arrays[CRITIC + f.key]) for f in leaves
            }
        if self._memory is not None:
            inputs.memory = self._memory.where(~inputs.first.unsqueeze(-1), 0.0)
        self._noise.set_clock(moment)
        output = self.player.act(replace(inputs), self._greedy)
        if inputs.memory is not None and output.memory is not None:
            self._memory = output.memory.where(moving.unsqueeze(-1), inputs.memory)
        actions: NDArray[Any] = output.action.nan_to_num().cpu().numpy()
        return actions.reshape(*moves.shape, -1)

    def state(self) -> State:
        state = nest("player.", self.player.state())
        state |= {} if self._memory is None else {"memory": self._memory}
        return {key: own.unflatten(0, (self._members, self._each)) for key, own in state.items()}

    def restore(self, state: State) -> None:
        state = {key: own.flatten(0, 1) for key, own in state.items()}
        self.player.restore(section("player.", state))
        if self._memory is not None:
            self._memory = state["memory"].to(self._device)

    def _latest(self, array: NDArray[Any]) -> torch.Tensor:
        if self._frames is not None:
            array = array[:, :, -1] if self._frames == 1 else array[:, :, -self._frames :]
        return self._tensor(array)

    def _tensor(self, array: NDArray[Any]) -> torch.Tensor:
        return torch.tensor(array.reshape(*self._shape, *array.shape[2:]), device=self._device)


def _acting(choice: Choice) -> Choice:
    """Without any imitation method."""
    return replace(choice, parts={key: own for key, own in choice.parts.items() if key != "method"})
