"""Value decomposition (Sunehag et al., 2018): a team's Q is the sum of its agents'."""

from dataclasses import replace
from typing import Annotated

from torch import Tensor

from cavvy.contracts import Added, PolicyInput, Schedule, part, per_member, structural
from cavvy_plugins.agents.dqn import DQN, DQNSettings
from cavvy_plugins.agents.off_policy import TRAIN_FREQ, ReplayBufferSamples, TrainFreq
from cavvy_plugins.agents.teams import team_sum


class VDNSettings(DQNSettings):
    n_envs: int = structural(8, "Environments that each member steps side by side.", ge=1)
    gamma: float = per_member(0.95, "The discount. Lower values look less far ahead.", ge=0, le=1)
    learning_rate: Schedule = per_member(5e-4, "Adam's step size.", ge=0)
    learning_starts: int = structural(1000, "Steps of random actions before learning.", ge=0)
    batch_size: int = structural(
        384, "Agents' steps drawn from replay for each gradient, rounded up to whole teams.", ge=1
    )
    train_freq: TrainFreq = structural(2, TRAIN_FREQ)
    target_update_interval: int = structural(
        2000, "Environment steps between updates of the target network.", ge=1
    )
    double: bool = structural(
        True, "Let the online network choose the next action. This curbs overestimation."
    )
    huber_loss: Annotated[bool, Added(before=True)] = structural(
        False, "Use DQN's Huber loss, and not the squared error that the papers have."
    )
    network: str = part(
        "network",
        "mlp",
        "The Q-network, which all agents share.",
        settings={"hidden": (128, 128), "activation": "relu"},
    )


class VDN(DQN):
    """DQN for teams: the sum of the active agents' Q-values learns from their summed rewards."""

    Settings = VDNSettings
    settings: VDNSettings
    learns_as_team = True

    def team_value(self, q: Tensor, inputs: PolicyInput, is_target: bool) -> Tensor:
        """From each agent's Q-value, its team's, in the row of every agent."""
        return team_sum(q, inputs.active, self.spaces.n_agents)

    def q(self, batch: ReplayBufferSamples) -> Tensor:
        return self.team_value(super().q(batch), batch.current, is_target=False)

    def target(self, batch: ReplayBufferSamples) -> Tensor:
        following = self.team_value(
            self.bootstrap(batch.following), batch.following, is_target=True
        )
        rewards = team_sum(batch.reward, None, self.spaces.n_agents)
        return replace(batch, reward=rewards).target(following)

    def critic_loss(self, batch: ReplayBufferSamples, q: Tensor, target: Tensor) -> Tensor:
        """Where a sum cannot fit the team's values, Huber's loss has no single minimum."""
        if self.settings.huber_loss:
            return super().critic_loss(batch, q, target)
        return self.penalized((q - target).square() / 2, q)
