"""What the Q-learning agents share: a network that values each discrete action."""

from dataclasses import replace
from typing import Any, ClassVar

import torch
from gymnasium.spaces import Discrete
from torch import Tensor

from cavvy.contracts import (
    Agent,
    AgentSettings,
    Context,
    Diagnostics,
    Outputs,
    PolicyInput,
    PolicyOutput,
    Schedule,
    part,
    per_member,
    structural,
)
from cavvy.spaces import Spaces
from cavvy.stacked import Adam


class QLearningSettings(AgentSettings):
    search: ClassVar = {
        "learning_rate": "log:1e-5:1e-2",
        "gamma": "discount:0.9:0.999",
        "exploration_final_eps": "uniform:0:0.2",
    }

    duelling: bool = structural(False, "Learn Q as a state's value plus each action's advantage.")
    soft_exploitation: bool = structural(
        False, "When not exploring, sample from softmax(Q / temperature) and do not take the best."
    )
    temperature: Schedule = per_member(1.0, "Higher makes soft exploitation more random.", ge=0)
    network: str = part("network", "mlp", "The Q-network.", settings={"activation": "relu"})
    explorer: str | None = part("explorer", "epsilon", "Changes the actions taken in training.")


class QLearning(Agent):
    """Acts on a Q-network. Subclasses train it."""

    settings: Any

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        outputs = self.spaces.actions.logits + self.settings.duelling
        self.network = context.network("network", Outputs(outputs * self.outputs_per_action))
        self.optimizer = Adam(self.network.parameters())

    @classmethod
    def refuses(cls, settings: Any, spaces: Spaces) -> str | None:
        return None if isinstance(spaces.actions.space, Discrete) else "needs Discrete actions"

    @property
    def outputs_per_action(self) -> int:
        return 1

    def act(self, inputs: PolicyInput, greedy: bool) -> PolicyOutput:
        output, memory = self.network(inputs)
        scores = q = self.q_values(output)
        if self.settings.soft_exploitation and not greedy:
            gumbel = self.members.gumbel("act", *q.shape[1:])
            scores = q + self.values.temperature.unsqueeze(-1) * gumbel
        return PolicyOutput(best(scores, inputs.mask), memory, q_values=q)

    def explain(self, inputs: PolicyInput, output: PolicyOutput) -> Diagnostics:
        features = self.network.features(inputs)
        return replace(super().explain(inputs, output), features=features)

    def q_values(self, output: Tensor) -> Tensor:
        """What a network's output says of each action. Duelling puts the state's value last."""
        if not self.settings.duelling:
            return output
        advantage, value = output[..., :-1], output[..., -1:]
        return value + advantage - advantage.mean(-1, keepdim=True)

    def bootstrap(self, following: PolicyInput) -> Tensor:
        """The value of each state, `[member, time, batch]`."""
        return best_value(self.q_values(self.network(following)[0]), following.mask)


def best(q: Tensor, mask: Tensor | None) -> Tensor:
    return (q if mask is None else q.where(mask, -torch.inf)).argmax(-1, keepdim=True)


def best_value(q: Tensor, mask: Tensor | None) -> Tensor:
    # Looked up, so that a final state with no legal action has a finite value to discount.
    return q.amax(-1) if mask is None else q.gather(-1, best(q, mask)).squeeze(-1)
