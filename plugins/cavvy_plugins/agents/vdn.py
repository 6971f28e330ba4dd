"""Value decomposition (Sunehag et al., 2018): a team's Q is the sum of its agents'."""

from torch import Tensor

from cavvy.contracts import Schedule, part, per_member, structural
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
    network: str = part(
        "network",
        "mlp",
        "The Q-network, which all agents share.",
        settings={"hidden": (128, 128), "activation": "relu"},
    )


class VDN(DQN):
    """DQN for teams: the sum of the active agents' Q-values learns from their summed rewards."""

    Settings = VDNSettings
    learns_as_team = True

    def q(self, batch: ReplayBufferSamples) -> Tensor:
        """Every row of an environment holds its team's value, as it does its team's target."""
        return team_sum(super().q(batch), batch.current.active, self.spaces.n_agents)

    def target(self, batch: ReplayBufferSamples) -> Tensor:
        following = self.bootstrap(batch.following)
        if batch.following.active is not None:
            following = following.where(batch.following.active, 0.0)
        return team_sum(batch.target(following), None, self.spaces.n_agents)
