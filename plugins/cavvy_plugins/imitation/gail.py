"""Generative adversarial imitation learning (Ho and Ermon, 2016).

The absorbing state follows Kostrikov et al. (2019).
"""

from torch import Tensor
from torch.nn.functional import softplus

from cavvy.contracts import Steps
from cavvy_plugins.imitation.adversarial import Adversarial, Discriminator


class Classifier(Discriminator):
    def logits(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        return self.network(self.features(rows[..., :-2]))[..., 0], self.absorbed(self.network)

    def reward(self, steps: Steps) -> Tensor:
        """Minus the log of the chance that the step is the learner's."""
        logits = self.network(self.features(self.pairs(steps)))[..., 0]
        return softplus(logits) - softplus(self.absorbed(self.network))


class GAIL(Adversarial):
    """Reward the learner for steps that a discriminator takes for the expert's."""

    part = Classifier
