"""Optimisers that clip, step and stop each member on its own."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from cavvy.stacked.kernels.perceptron import only_gradients_of
from cavvy.stacked.kernels.updates import Rule, fused_step
from cavvy.stacked.state import TrainingOnly
from cavvy.stacked.trees import spread


class Optimizer(TrainingOnly):
    """Holds moments and step counts with members first. Subclasses supply the rule."""

    steps: Tensor

    def __init__(self, parameters: Iterable[Tensor], moments: Sequence[str]) -> None:
        super().__init__()
        self._weights = [parameter for parameter in parameters if parameter.requires_grad]
        self._names = moments
        self._gradients: list[Tensor] = []
        self.register_buffer("steps", torch.zeros(len(self._weights[0]), dtype=torch.int64))
        for index, weight in enumerate(self._weights):
            for name in moments:
                self.register_buffer(f"{name}_{index}", torch.zeros_like(weight))

    def backward(self, loss: Tensor) -> None:
        """Add the gradient of each member's loss to what the next `step` will apply.

        Only this optimiser's parameters get a gradient, and none is left in `.grad`.
        """
        with only_gradients_of(self._weights):
            found = torch.autograd.grad(loss.sum(), self._weights, materialize_grads=True)
        if self._gradients:
            found = tuple(a + b for a, b in zip(self._gradients, found, strict=True))
        self._gradients[:] = found  # In place, since setting a module's attribute is slow.

    def step(
        self,
        learning_rate: Tensor,
        max_grad_norm: Tensor | None = None,
        active: Tensor | None = None,
    ) -> None:
        """Apply and clear the gradients. Each argument holds one value for each member.

        A member that is not `active` keeps its weights, moments and step count.
        """
        if not self._gradients:
            raise RuntimeError("There is no gradient to apply. Call backward(loss) before step().")
        gradients = self._gradients.copy()
        self._gradients.clear()
        settings = learning_rate, max_grad_norm, active
        states = [[weight, *self._moments(index)] for index, weight in enumerate(self._weights)]
        rule = self._fused_rule()
        if rule is None or not fused_step(rule, gradients, states, self.steps, *settings):
            self._reference_step(gradients, *settings)

    @torch.no_grad()
    def _reference_step(
        self,
        gradients: list[Tensor],
        learning_rate: Tensor,
        max_grad_norm: Tensor | None,
        active: Tensor | None,
    ) -> None:
        members = len(self.steps)
        self.steps += 1 if active is None else active.view(members)
        states = [[weight, *self._moments(index)] for index, weight in enumerate(self._weights)]
        olds = states
        if _is_bound_by_launches(self.steps):
            gradients, olds = (
                [_flat(gradients)],
                [[_flat(own) for own in zip(*states, strict=True)]],
            )
        if max_grad_norm is not None:
            norms = torch.stack([g.reshape(members, -1).norm(dim=1) for g in gradients], dim=1)
            scale = (max_grad_norm.view(members) / (norms.norm(dim=1) + 1e-6)).clamp(max=1)
            gradients = [g * spread(scale, g) for g in gradients]
        for number, ((weight, *moments), gradient) in enumerate(zip(olds, gradients, strict=True)):
            direction, new_moments = self._rule(gradient, moments)
            moved = weight - spread(learning_rate, weight) * direction
            for kind, new in enumerate([moved, *new_moments]):
                old = olds[number][kind]
                # Selected, not multiplied: an inactive member's gradient may be NaN.
                new = new if active is None else new.where(spread(active, new), old)
                if olds is states:
                    old.copy_(new)
                else:
                    _unflatten_into([state[kind] for state in states], new)

    def _moments(self, index: int) -> list[Tensor]:
        return [self._buffers[f"{name}_{index}"] for name in self._names]  # type: ignore[misc]

    def _rule(self, gradient: Tensor, moments: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """The direction to move against, and the new moments."""
        raise NotImplementedError

    def _fused_rule(self) -> Rule | None:
        """`_rule` as the kernel takes it, or None if the kernel does not know it."""
        return None


def _is_bound_by_launches(tensor: Tensor) -> bool:
    """On a GPU, a step is quickest with all of a member's parameters as one vector."""
    return not tensor.is_cpu


def _flat(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([own.reshape(len(own), -1) for own in tensors], dim=1)


def _unflatten_into(tensors: list[Tensor], flat: Tensor) -> None:
    pieces = flat.split([own[0].numel() for own in tensors], dim=1)
    for own, piece in zip(tensors, pieces, strict=True):
        own.copy_(piece.view(own.shape))


class Adam(Optimizer):
    """Adam, as `torch.optim.Adam` computes it."""

    def __init__(
        self,
        parameters: Iterable[Tensor],
        *,
        eps: float = 1e-8,
        betas: tuple[float, float] = (0.9, 0.999),
    ) -> None:
        super().__init__(parameters, ("mean", "square"))
        self.eps = eps
        self.betas = betas

    def _rule(self, gradient: Tensor, moments: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        mean = moments[0].lerp(gradient, 1 - self.betas[0])
        square = moments[1].lerp(gradient.square(), 1 - self.betas[1])
        steps = spread(self.steps, gradient).double()
        of_mean, of_square = (1 - beta**steps for beta in self.betas)
        # A division is slow, so the corrections are factors.
        of_mean, of_root = of_mean.reciprocal().float(), of_square.rsqrt().float()
        return mean * of_mean / (square.sqrt() * of_root + self.eps), [mean, square]

    def _fused_rule(self) -> Rule | None:
        return (*self.betas, self.eps) if type(self)._rule is Adam._rule else None


class RMSprop(Optimizer):
    """RMSprop, as `torch.optim.RMSprop` computes it.

    TensorFlow's takes smaller first steps: its mean square starts at 1, with `eps` under the root.
    """

    def __init__(
        self,
        parameters: Iterable[Tensor],
        *,
        eps: float = 1e-8,
        alpha: float = 0.99,
        like_tensorflow: bool = False,
    ) -> None:
        super().__init__(parameters, ("square",))
        self.eps = eps
        self.alpha = alpha
        self.like_tensorflow = like_tensorflow
        for index in range(len(self._weights) if like_tensorflow else 0):
            self._moments(index)[0].fill_(1)

    def _rule(self, gradient: Tensor, moments: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        square = moments[0].lerp(gradient.square(), 1 - self.alpha)
        root = (square + self.eps).sqrt() if self.like_tensorflow else square.sqrt() + self.eps
        return gradient / root, [square]

    def _fused_rule(self) -> Rule | None:
        is_known = type(self)._rule is RMSprop._rule and not self.like_tensorflow
        return (None, self.alpha, self.eps) if is_known else None
