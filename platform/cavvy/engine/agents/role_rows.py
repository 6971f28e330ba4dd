"""One policy's share of what an environment with several gives and takes."""

from typing import Any

import torch
from torch import Tensor

from cavvy.contracts import PolicyInput, Steps
from cavvy.engine.envs.teams.roles import CRITIC, ILLEGAL, SEAT, SEEN, key_of
from cavvy.spaces import Observation, Spaces
from cavvy.stacked import tree_map


class RoleRows:
    """Agents that act at once have a row each, and the policy gets those of its own.

    In a game with turns a row's seat changes between episodes. There the policy gets every row,
    and those in which another policy has the seat are idle.
    """

    def __init__(
        self, name: str, whole: Spaces, own: Spaces, n_envs: int, device: torch.device
    ) -> None:
        self._name, self._own = name, own
        plays = [agent in whole.roles[name].agents for agent in whole.seats]
        self._plays = torch.tensor(plays, device=device)
        places = [whole.agents.index(agent) for agent in own.agents] or [0]
        self._rows = [env * whole.n_agents + place for env in range(n_envs) for place in places]
        self._index = torch.tensor(self._rows, device=device)
        self._width = n_envs * whole.n_agents

    def inputs(self, inputs: PolicyInput) -> tuple[PolicyInput, Tensor]:
        """The policy's raw input, and in which of its rows it is the one to act."""
        own = PolicyInput(
            **self._seen(inputs.observation),
            first=self._cut(inputs.first),
            memory=self._cut(inputs.memory),
            active=self._cut(inputs.active),
        )
        plays = self._plays[self._cut(inputs.observation[SEAT])]
        if own.active is not None:
            own.active = plays = plays & own.active
        rows = [member * self._width + row for member in range(len(plays)) for row in self._rows]
        pairs = zip(rows, plays.flatten().tolist(), strict=True)
        own.idle = frozenset(
            n for n, (row, acts) in enumerate(pairs) if not acts or row in inputs.idle
        )
        own.infos = inputs.infos and [inputs.infos[row] for row in rows]
        return own, plays

    def write(self, whole: Tensor, own: Tensor, plays: Tensor) -> None:
        """Put the policy's actions or memory in their rows."""
        place = whole[..., : own.shape[-1]]
        place[:, :, self._index] = own.float().where(plays.unsqueeze(-1), self._cut(place))

    def steps(self, steps: Steps, times: slice) -> Steps:
        steps, actions = tree_map(lambda field: field[:, times], steps), self._own.actions
        valid = self._cut(steps.valid) & self._plays[self._cut(steps.observation[SEAT])]
        action = self._cut(steps.action)[..., : actions.size].where(valid.unsqueeze(-1), 0.0)
        return Steps(
            **self._seen(steps.observation),
            **self._seen(steps.next_observation, "next_"),
            **{
                name: self._cut(getattr(steps, name))
                for name in ("first", "memory", "active", "next_active", "episode_over")
            },
            action=action.to(actions.dtype),
            reward=self._cut(steps.reward).where(valid, 0.0),
            terminated=self._cut(steps.terminated) & valid,
            truncated=self._cut(steps.truncated) & valid,
            valid=valid,
        )

    def _seen(self, carried: Observation, prefix: str = "") -> dict[str, Any]:
        own, name = self._own, self._name

        def leaves(part: str, space: Any) -> Observation:
            return {f.key: self._cut(carried[key_of(name, part, f.path)]) for f in space.leaves}

        mask = None
        if own.masked:  # An agent that is out may have no legal action, and then all count.
            mask = self._cut(carried[key_of(name, ILLEGAL)]) == 0
            parts = mask.split(list(own.actions.choices), dim=-1)
            mask = torch.cat([part | ~part.any(-1, keepdim=True) for part in parts], dim=-1)
        return {
            f"{prefix}observation": leaves(SEEN, own.observations),
            f"{prefix}critic_observation": own.critic and leaves(CRITIC, own.critic),
            f"{prefix}mask": mask,
        }

    def _cut(self, tensor: Any) -> Any:
        return None if tensor is None else tensor.index_select(2, self._index)
