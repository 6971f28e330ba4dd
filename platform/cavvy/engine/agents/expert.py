"""A finished policy that labels the states which a learner visits."""

from dataclasses import replace

import torch
from torch import Tensor

from cavvy.contracts import PolicyInput
from cavvy.engine.agents.players import Player
from cavvy.stacked import State, Stateful


class Expert(Stateful):
    """It has a memory of its own, which follows the learner's episodes."""

    memory: Tensor

    def __init__(self, player: Player) -> None:
        super().__init__()
        self._player = player
        shape = len(player.members), 1, player.n_envs * player.spaces.n_agents, player.memory_size
        self.register_buffer("memory", torch.zeros(shape))

    @torch.no_grad()
    def forward(self, inputs: PolicyInput) -> Tensor:
        memory = None
        if self._player.memory_size:
            memory = self.memory.where(~inputs.first.unsqueeze(-1), 0.0)
        own = replace(inputs, observation=inputs.raw or {}, memory=memory)
        own.critic_observation = None  # It is encoded already, and no action depends on it.
        output = self._player.act(own, greedy=True)
        if output.memory is not None:
            self.memory.copy_(output.memory)
        return output.action

    def state(self) -> State:
        return self._player.state() | {"memory": self.memory}

    def restore(self, state: State) -> None:
        self.memory.copy_(state["memory"])
        self._player.restore({key: value for key, value in state.items() if key != "memory"})
