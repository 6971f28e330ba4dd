"""QMIX (Rashid et al., 2018): a team's Q is a monotonic function of its agents' and the state."""

import torch
from torch import Tensor, nn
from torch.nn.functional import elu

from cavvy.contracts import Context, PolicyInput, structural
from cavvy.spaces import Spaces
from cavvy.stacked import MLP, Adam, Members, TargetNetwork
from cavvy_plugins.agents.vdn import VDN, VDNSettings


class QMIXSettings(VDNSettings):
    mixing_width: int = structural(32, "Hidden units of the network that mixes the Q-values.", ge=1)
    hypernet_width: int = structural(
        64, "Hidden units of the networks that make its weights from the state.", ge=1
    )


class Mixer(nn.Module):
    """Its weights are never negative, so each agent's best action is the team's best too.

    The state is what the critic sees, averaged over the active agents, or else all that they see.
    """

    def __init__(self, members: Members, spaces: Spaces, width: int, hidden: int) -> None:
        super().__init__()
        self._agents, self._seen = spaces.n_agents, spaces.for_critic().observations
        self._is_shared = spaces.critic is not None
        state = self._seen.features * (1 if self._is_shared else self._agents)
        self.first_weights = MLP(members, [state, hidden, self._agents * width])
        self.first_biases = MLP(members, [state, width])
        self.last_weights = MLP(members, [state, hidden, width])
        self.value = MLP(members, [state, width, 1])

    def forward(self, q: Tensor, inputs: PolicyInput) -> Tensor:
        """From each agent's Q, `[member, time, environment * agent]`, the team's, in every row."""
        active = torch.ones_like(q, dtype=torch.bool) if inputs.active is None else inputs.active
        seen = self._seen.flatten(inputs.for_critic().observation).where(active.unsqueeze(-1), 0.0)
        q, active, seen = (
            x.unflatten(2, (-1, self._agents)) for x in (q.where(active, 0.0), active, seen)
        )
        count = active.sum(-1, keepdim=True)
        state = seen.sum(3) / count.clamp(min=1) if self._is_shared else seen.flatten(3)
        weights = self.first_weights(state).abs().unflatten(-1, (self._agents, -1))
        hidden = elu((q.unsqueeze(-1) * weights).sum(-2) + self.first_biases(state))
        team = (hidden * self.last_weights(state).abs()).sum(-1, keepdim=True) + self.value(state)
        return team.where(count > 0, 0.0).expand_as(q).flatten(2)  # type: ignore[no-any-return]


class QMIX(VDN):
    """DQN for teams, in which a network mixes the agents' Q-values according to the state."""

    Settings = QMIXSettings
    settings: QMIXSettings

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        widths = self.settings.mixing_width, self.settings.hypernet_width
        self.mixer = Mixer(self.members, self.spaces, *widths)
        self.target_mixer = TargetNetwork(self.mixer)
        self.optimizer = Adam([*self.network.parameters(), *self.mixer.parameters()])

    def team_value(self, q: Tensor, inputs: PolicyInput, is_target: bool) -> Tensor:
        team: Tensor = (self.target_mixer if is_target else self.mixer)(q, inputs)
        return team
