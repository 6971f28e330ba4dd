"""The multi-agent transformer (Wen et al., 2022): agents choose one after another."""

from typing import Self

import torch
from pydantic import model_validator
from torch import Tensor, nn

from cavvy.contracts import Context, Outputs, PolicyInput, PolicyOutput, part, structural
from cavvy.spaces import Distribution, Gaussian
from cavvy.stacked import MLP
from cavvy_plugins.agents.actor_critic import GaussianSettings
from cavvy_plugins.agents.mappo import TeamPPO, TeamSettings
from cavvy_plugins.agents.transformer import Block


class MATSettings(TeamSettings, GaussianSettings):
    network: str = part(
        "network",
        "mlp",
        "Makes a token of each agent's observation.",
        settings={"hidden": (64,), "activation": "relu"},
    )
    width: int = structural(64, "The width of a token.", ge=2)
    n_heads: int = structural(1, "Attention heads. Their number must divide the width.", ge=1)
    n_blocks: int = structural(1, "Blocks in the encoder, and as many in the decoder.", ge=1)

    @model_validator(mode="after")
    def _heads_divide_the_width(self) -> Self:
        if self.width % self.n_heads:
            raise ValueError(f"n_heads is {self.n_heads}, and should divide the width {self.width}")
        return self


class TeamTransformer(nn.Module):
    """An encoder over all agents' observations, and a decoder over the actions chosen so far.

    Nobody attends to an inactive agent, or to its action.
    """

    is_centralized = False

    def __init__(self, context: Context) -> None:
        super().__init__()
        settings: MATSettings = context.settings
        self._members, self._agents = context.members, context.spaces.n_agents
        self._actions = actions = context.spaces.actions
        members, width, heads = context.members, settings.width, settings.n_heads
        self.embedding = context.network("network", Outputs(width, gains=(1.0,) * width))
        self.encoder = nn.ModuleList(Block(members, width, heads) for _ in range(settings.n_blocks))
        self.value_head = MLP(members, [width, width, 1], gains=[0.1])
        self.action_embedding = MLP(members, [actions.features, width])
        self.decoder = nn.ModuleList(Block(members, width, heads, True) for _ in self.encoder)
        self.head = MLP(members, [width, width, actions.logits], gains=[0.01] * actions.logits)
        self._scales = settings.scale_actions and actions.is_continuous
        if actions.is_continuous:
            shape = len(members), 1, 1, actions.size
            self.log_std = nn.Parameter(torch.full(shape, settings.log_std_init))

    def act(self, inputs: PolicyInput, greedy: bool) -> PolicyOutput:
        tokens, memory = self._encode(inputs)
        first, actions = inputs.first, self._actions
        noise = None if greedy else actions.noise(self._members, "act", *first.shape[1:])
        action = first.new_zeros(*first.shape, actions.size, dtype=actions.dtype)
        # Each pass settles one more agent: its distribution depends on earlier agents alone.
        for _ in range(self._agents):
            distribution = self._decode(tokens, inputs, action)
            action = distribution.mode() if noise is None else distribution.sample(noise)
        return PolicyOutput(action, memory, distribution=distribution)

    def forward(
        self, inputs: PolicyInput, action: Tensor
    ) -> tuple[Distribution, Tensor, Tensor | None]:
        """Each agent's policy given the earlier agents' `action`, its value, and the memory."""
        tokens, memory = self._encode(inputs)
        return self._decode(tokens, inputs, action), self.value_head(tokens).flatten(2), memory

    def value(self, inputs: PolicyInput) -> Tensor:
        output: Tensor = self.value_head(self._encode(inputs)[0])
        return output.flatten(2)

    def features(self, inputs: PolicyInput) -> Tensor:
        return self._encode(inputs)[0].flatten(2, 3)

    def _encode(self, inputs: PolicyInput) -> tuple[Tensor, Tensor | None]:
        embedded, memory = self.embedding(inputs)
        tokens = embedded.unflatten(2, (-1, self._agents))
        itself = torch.eye(self._agents, dtype=torch.bool, device=tokens.device)
        visible = self._active(inputs).unsqueeze(-2) | itself
        for block in self.encoder:
            tokens = block(tokens, visible)
        return tokens, memory

    def _decode(self, encoded: Tensor, inputs: PolicyInput, action: Tensor) -> Distribution:
        """The decoder's token j holds the action of agent j - 1, with that agent's encoding."""
        features = action if self._actions.is_continuous else self._actions.encode(action)
        if self._scales:
            centre, radius = self._actions.scale_on(action.device)
            features = (action - centre) / radius
        chosen = self.action_embedding(features).view_as(encoded) + encoded
        active = self._active(inputs)
        chosen = chosen.where(active.unsqueeze(-1), 0.0)
        tokens = nn.functional.pad(chosen, (0, 0, 1, 0))[..., :-1, :]
        earlier = torch.ones(self._agents, self._agents, device=tokens.device).tril().bool()
        visible = earlier & nn.functional.pad(active, (1, 0), value=True)[..., None, :-1]
        for block in self.decoder:
            tokens = block(tokens, visible, encoded)
        output = self.head(tokens).flatten(2, 3)
        if self._actions.is_continuous:
            return (self._actions.gaussian if self._scales else Gaussian)(output, self.log_std)
        return self._actions.categorical(output, inputs.mask)

    def _active(self, inputs: PolicyInput) -> Tensor:
        active = torch.ones_like(inputs.first) if inputs.active is None else inputs.active
        return active.view(*active.shape[:2], -1, self._agents)


class MAT(TeamPPO):
    """A transformer that chooses for a whole team, trained by PPO on the team's mean reward."""

    Settings = MATSettings
    learns_as_team = acts_as_team = True

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.together = self.spaces.n_agents

    def make_policy(self) -> TeamTransformer:
        return TeamTransformer(self.context)
