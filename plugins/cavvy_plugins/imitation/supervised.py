"""What behaviour cloning and DAgger share: fitting any agent's policy to labelled steps."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from cavvy import InputError
from cavvy.contracts import (
    Context,
    PolicyInput,
    PolicyOutput,
    Schedule,
    Settings,
    Steps,
    Tutor,
    per_member,
    structural,
)
from cavvy.stacked import Adam, forget, masked_mean, pick, tree_map


class SupervisedSettings(Settings):
    learning_rate: Schedule = per_member(1e-3, "Adam's step size.", ge=0)
    batch_size: int = structural(
        64, "Steps in a minibatch. With memory, whole sequences of about as many in all.", ge=1
    )
    ent_weight: float = per_member(1e-3, "A bonus for the policy's entropy.", ge=0)
    max_grad_norm: float = per_member(10.0, "Longer gradients are scaled down to this.", gt=0)


@dataclass
class Labelled:
    """Raw inputs with the expert's actions. A store of them is `[member or 1, step, ...]`."""

    inputs: PolicyInput
    action: Tensor
    valid: Tensor

    @classmethod
    def of(cls, steps: Steps) -> "Labelled":
        """A store in which each environment's steps follow one another."""
        whole = cls(steps.policy_input(), steps.action, steps.valid)
        return tree_map(lambda field: field.transpose(1, 2).flatten(1, 2), whole)

    def at(self, index: Tensor) -> "Labelled":
        """Each member's own steps, for an index `[member, time, batch]`."""
        if len(self.valid) == 1:
            return tree_map(lambda field: _rows(field, index), self)
        return pick(self, index)

    def sequences(self, starts: Tensor, lengths: Tensor) -> "Labelled":
        """Runs of steps, `[member, batch]` of them, padded to the longest."""
        times = torch.arange(int(lengths.max()), device=starts.device).view(1, -1, 1)
        starts, lengths = starts.unsqueeze(1), lengths.unsqueeze(1)
        batch = self.at(starts + times.minimum(lengths - 1))
        batch.valid = batch.valid & (times < lengths)
        return batch


class Supervised(Tutor):
    settings: SupervisedSettings

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        assert context.policy is not None
        self._policy = context.policy
        if not self._policy.parameters():
            raise _untrainable()
        self.optimizer = Adam(self._policy.parameters())
        self._is_recurrent = self._policy.memory_size > 0

    def loss(self, batch: Labelled) -> tuple[Tensor, Tensor]:
        """Each step's error and entropy. The error is minus the log-likelihood, if there is one."""
        return self.judge(self._policy.decide(batch.inputs), batch)

    def judge(self, output: PolicyOutput, batch: Labelled) -> tuple[Tensor, Tensor]:
        """`loss`, for what the policy made of the batch."""
        policy, actions = output.distribution, self.spaces.actions
        if policy is None and output.q_values is not None:
            policy = actions.categorical(output.q_values, batch.inputs.mask)
        if policy is not None:
            return -policy.log_prob(batch.action), policy.entropy()
        if not actions.is_continuous or (
            torch.is_grad_enabled() and not output.action.requires_grad
        ):
            raise _untrainable()
        error = (actions.to_unit(output.action) - actions.to_unit(batch.action)).square().sum(-1)
        return error, torch.zeros_like(error)

    def fit(self, batches: Iterable[Labelled]) -> dict[str, Tensor]:
        errors = []
        for batch in batches:
            error, entropy = self.loss(batch)
            self.optimizer.backward(
                masked_mean(error - self.values.ent_weight * entropy, batch.valid)
            )
            self.optimizer.step(self.values.learning_rate, self.values.max_grad_norm)
            errors.append(masked_mean(error.detach(), batch.valid))
        return {"loss": torch.stack(errors).mean(0)}


def _rows(field: Tensor, index: Tensor) -> Tensor:
    rows = field[0][index.to(field.device)].to(index.device)
    forget(field)
    return rows


def _untrainable() -> InputError:
    return InputError(
        "This method fits the policy's own outputs, and this agent does not give them with "
        "gradients. Choose a built-in agent that learns, such as ppo.",
        "agent",
    )
