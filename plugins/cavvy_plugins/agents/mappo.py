"""Multi-agent PPO (Yu et al., 2022): one actor for all agents, and a centralised critic."""

from dataclasses import replace
from typing import Any

from torch import Tensor

from cavvy.contracts import Context, Schedule, Steps, StepSampler, part, per_member, structural
from cavvy.spaces import Distribution, Spaces
from cavvy_plugins.agents.actor_critic import ActorCritic
from cavvy_plugins.agents.on_policy import RolloutBufferSamples, ScoredSteps, ValueNormalization
from cavvy_plugins.agents.ppo import PPO, PPOSettings, ProximalSettings
from cavvy_plugins.agents.teams import team_mean, team_sum, with_team_flags


class TeamSettings(ProximalSettings):
    """Defaults that suit short cooperative episodes."""

    n_envs: int = structural(16, "Environments that each member steps side by side.", ge=1)
    gamma: float = per_member(0.95, "The discount. Lower values look less far ahead.", ge=0, le=1)
    normalize_observations: bool = structural(
        True, "Standardise Box observations, pixels apart, by their running mean and deviation."
    )
    n_steps: int = structural(32, "Steps in each environment between updates.", ge=1)
    learning_rate: Schedule = per_member(7e-4, "The optimiser's step size.", ge=0)
    gae_lambda: float = per_member(
        0.9, "Trades the critic's bias (0) against the variance of plain returns (1).", ge=0, le=1
    )
    ent_coef: Schedule = per_member(0.01, "The entropy bonus. More keeps the policy random.", ge=0)
    normalize_values: ValueNormalization = structural(
        "moments", "Let the critic predict standardised returns. popart also preserves its values."
    )
    batch_size: int = structural(384, "Steps in a minibatch. Each agent's step counts.", ge=1)
    n_epochs: int = structural(5, "Passes over each rollout.", ge=1)


class MAPPOSettings(TeamSettings, PPOSettings):
    network: str = part(
        "network",
        "mlp",
        "The actor's network, which all agents share.",
        settings={"hidden": (128, 128), "activation": "relu"},
    )
    joint_ratio: bool = structural(
        False, "Clip the product of an environment's agents' ratios, with their mean advantage."
    )
    team_reward: bool = structural(
        False,
        "Let every agent learn from the mean reward of all, up to the end of the episode and not "
        "only of its own part in it.",
    )


class TeamPPO(PPO):
    """What MAPPO and MAT share: a team's advantages, and minibatches of whole teams."""

    together = 1
    """How many agents a minibatch keeps side by side."""

    def advantages(self, steps: Steps, value: Tensor, next_value: Tensor) -> tuple[Tensor, Tensor]:
        if self.learns_as_team and steps.next_active is not None:
            agents = self.spaces.n_agents
            value = team_mean(value, steps.valid, agents)
            next_value = team_mean(next_value, steps.next_active, agents)
            reward = team_sum(steps.reward, steps.valid, agents) / agents
            steps = replace(with_team_flags(steps, agents), reward=reward)
        return super().advantages(steps, value, next_value)

    def sampler(self, recurrent: bool) -> StepSampler:
        return replace(super().sampler(recurrent), agents=self.together)


class MAPPO(TeamPPO):
    """PPO for teams: agents share an actor, and its critic sees the state of the whole game."""

    Settings = MAPPOSettings
    settings: MAPPOSettings

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.learns_as_team = self.settings.team_reward
        self.together = self.spaces.n_agents if self.settings.joint_ratio else 1

    def make_policy(self) -> ActorCritic:
        return ActorCritic(self.context, centralized=True)

    @classmethod
    def refuses(cls, settings: Any, spaces: Spaces) -> str | None:
        if settings.share_trunk and spaces.critic is not None:
            return "has a critic that sees other input than its actor, and cannot take share_trunk"
        return super().refuses(settings, spaces)

    def samples(self, steps: Steps) -> ScoredSteps:
        samples = super().samples(steps)
        if self.together == 1:
            return samples
        return replace(samples, advantage=team_mean(samples.advantage, steps.valid, self.together))

    def log_ratio(self, batch: RolloutBufferSamples, policy: Distribution) -> Tensor:
        own = super().log_ratio(batch, policy)
        if self.together == 1:
            return own
        # Each agent's row has the joint ratio, and the gradient of its own factor alone. So the
        # rows add up to the joint ratio's gradient once, however many agents there are.
        return own + (team_sum(own, None, self.together) - own).detach()
