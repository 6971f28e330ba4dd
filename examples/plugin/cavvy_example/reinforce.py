"""REINFORCE (Williams, 1992), written for one learner in ordinary torch."""

import torch
from torch import nn

from cavvy.contracts import Schedule, SoloAgent, per_member, structural


class Reinforce(SoloAgent):
    """Makes each action more likely in proportion to the return that followed it."""

    class Settings(SoloAgent.Settings):
        width: int = structural(32, "The width of the hidden layer.", ge=1)
        n_envs: int = structural(8, "Environments that each member steps side by side.", ge=1)
        n_steps: int = structural(64, "Steps in each environment between updates.", ge=1)
        learning_rate: Schedule = per_member(0.01, "Adam's step size.", ge=0)

    def __init__(self, settings, spaces):
        super().__init__(settings, spaces)
        self.policy = nn.Sequential(
            nn.Linear(spaces.observations.features, settings.width),
            nn.Tanh(),
            nn.Linear(settings.width, spaces.actions.logits),
        )
        self.optimizer = torch.optim.Adam(self.policy.parameters())

    @classmethod
    def refuses(cls, settings, spaces):
        return "needs discrete actions" if spaces.actions.is_continuous else None

    def act(self, observation, mask, greedy):
        policy = self.spaces.actions.categorical(self.policy(observation), mask)
        if greedy:
            return policy.mode()
        return torch.distributions.Categorical(logits=policy.logits).sample()

    def learn(self, experience):
        steps = experience.rollout()  # Tensors start with [time, environment].
        returns, following = torch.zeros_like(steps.reward), 0.0
        carried = self.settings.gamma * ~steps.ended
        for time in reversed(range(len(returns))):
            following = returns[time] = steps.reward[time] + carried[time] * following
        advantage = returns - returns[steps.valid].mean()

        logits = self.policy(self.spaces.observations.flatten(steps.observation))
        log_prob = self.spaces.actions.categorical(logits, steps.mask).log_prob(steps.action)
        loss = -(log_prob * advantage)[steps.valid].mean()
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return {"loss": loss.item()}
