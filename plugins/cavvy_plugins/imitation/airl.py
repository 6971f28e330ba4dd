"""Adversarial inverse reinforcement learning (Fu, Luo and Levine, 2018)."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from cavvy import InputError
from cavvy.contracts import Context, Demonstrations, Steps
from cavvy.spaces import Spaces
from cavvy.stacked import MLP, TrainingOnly, tree_map
from cavvy_plugins.imitation.adversarial import Adversarial, Discriminator
from cavvy_plugins.imitation.cloning import require_actions
from cavvy_plugins.rewards.learned import LearnedSettings


class Shaping(TrainingOnly):
    """The potential h. It shares g's encoder, and is left out of the reward that is reused."""

    def __init__(self, potential: MLP) -> None:
        super().__init__()
        self.potential = potential


class Shaped(Discriminator):
    """The log odds are f - log pi, where f = g(s, a) + gamma h(s') - h(s) and g is the reward."""

    def __init__(self, context: Context) -> None:
        assert context.policy is not None
        assert context.demonstrations is not None
        first = tree_map(lambda field: field[:, :1], context.demonstrations.steps.policy_input())
        first = tree_map(lambda field: field.expand(len(context.members), *field.shape[1:]), first)
        if context.policy.memory_size or context.policy.decide(first).distribution is None:
            raise InputError(
                "airl needs the chance of each action at a single step, so its learner must be "
                "like ppo or sac, and have no memory.",
                "agent",
            )
        super().__init__(context)
        self._policy = context.policy

    def more_parameters(self) -> Iterable[Tensor]:
        sizes = [self.encoder.size + 1, *self.settings.hidden, 1]
        self.shaping = Shaping(MLP(self.members, sizes))
        return self.shaping.parameters()

    def more_columns(self, steps: Steps) -> list[Tensor]:
        return [self.following(steps), self._log_prob(steps).unsqueeze(-1)]

    def logits(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        inputs, following, rest = rows.split([self.seen + self.done, self.seen, 3], dim=-1)
        shaped, absorbed = self._shaped(inputs, following, rest[..., 1] > 0)
        return shaped - rest[..., 0], absorbed

    def reward(self, steps: Steps) -> Tensor:
        """The log odds. With replay it is f alone, and the learner's bonus for entropy stands for
        log pi, which would pay the most for the oldest actions.
        """
        shaped, absorbed = self._shaped(self.pairs(steps), self.following(steps), steps.terminated)
        return shaped - absorbed - (0 if self._policy.replays else self._log_prob(steps))

    def _log_prob(self, steps: Steps) -> Tensor:
        output, actions = self._policy.decide(steps.policy_input()), self.spaces.actions
        policy, action = output.distribution, steps.action
        assert policy is not None
        if actions.is_continuous and actions.is_bounded:
            action = actions.from_unit(actions.to_unit(action).clamp(-1, 1))
        return policy.log_prob(action).where(steps.valid, 0.0)

    def _shaped(
        self, inputs: Tensor, following: Tensor, terminated: Tensor
    ) -> tuple[Tensor, Tensor]:
        potential, gamma = self.shaping.potential, self.context.gamma
        at_rest = self.absorbed(potential)
        now, then = self.features(inputs), self.features(pad(following, (0, self.done)))
        before, after = (
            potential(pad(own[..., : self.encoder.size], (0, 1)))[..., 0] for own in (now, then)
        )
        after = torch.where(terminated, at_rest, after)
        shaped = self.network(now)[..., 0] + gamma * after - before
        return shaped, self.absorbed(self.network) + (gamma - 1) * at_rest


class AIRL(Adversarial):
    """Learn a reward, apart from its shaping, that `train --reward-from` can use again."""

    part = Shaped

    def __init__(
        self, settings: Any, spaces: Spaces, demonstrations: Demonstrations | None, gamma: float
    ) -> None:
        require_actions(demonstrations, "airl")
        super().__init__(settings, spaces, demonstrations, gamma)

    def reusable_reward(self) -> dict[str, Any]:
        own = self.settings.model_dump(mode="json", include=set(LearnedSettings.model_fields))
        return {"reward": "learned"} | {f"reward.{key}": value for key, value in own.items()}
