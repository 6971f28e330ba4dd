"""Stable-Baselines3's own policy classes, built from plain data and with nothing to train."""

import inspect
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from gymnasium import Space, spaces
from torch import Tensor, nn

from cavvy import InputError
from cavvy.spaces import Spaces
from cavvy_plugins.connectors.zoo.files.classes import from_plain, load_class

TARGETS = ("actor_target", "critic_target", "q_net_target", "quantile_net_target")
_COST_OF_A_TENSOR = 1000


class StandardizingExtractor(nn.Module):
    """What `imitation`'s `NormalizeFeaturesExtractor` does once training is over."""

    def __init__(self, observation_space: Space[Any]) -> None:
        super().__init__()
        self.features_dim = spaces.flatdim(observation_space)
        self.normalize = nn.BatchNorm1d(self.features_dim, eps=1e-5, affine=False)
        self.normalize.num_batches_tracked = None

    def forward(self, observations: Tensor) -> Any:
        return self.normalize(observations.flatten(1))


def arguments_of(policy_class: type) -> set[str]:
    return set(inspect.signature(policy_class).parameters)


def build_policy(
    name: str, arguments: Mapping[str, Any], trained: Spaces, keys: Sequence[str], limit: int
) -> Any:
    """A policy with random weights, of which there may be no more than `limit`."""
    policy_class, given = load_class(name), from_plain(dict(arguments))
    takes = arguments_of(policy_class)
    if takes & {"lr_schedule", "args"}:
        given["lr_schedule"] = lambda _: 0.0
    if "optimizer_class" in takes:
        given["optimizer_class"] = lambda *_, **__: None
    if "ortho_init" in takes:
        given["ortho_init"] = False
    observation = _as_trained(trained.observations.space, keys)

    def count(module: nn.Module, name: str, weight: Tensor | None) -> None:
        nonlocal limit
        limit -= _COST_OF_A_TENSOR + (0 if weight is None else weight.numel())
        if limit < 0:
            raise ValueError("its settings ask for far more weights than there are")

    # Torch registers a weight before it fills it, so no memory is in use yet when this objects.
    with (
        nn.modules.module.register_module_parameter_registration_hook(count),
        torch.random.fork_rng([]),
        warnings.catch_warnings(action="ignore"),
    ):
        try:
            policy = policy_class(observation, _as_trained(trained.actions.space, ()), **given)
        except Exception as error:
            cause = str(error).partition("\n")[0] or type(error).__name__
            raise InputError(f"{policy_class.__name__} cannot be built: {cause}") from error
    for target in TARGETS:
        if hasattr(policy, target):
            delattr(policy, target)
    return policy.requires_grad_(False).eval()


def tensors_of(policy: nn.Module) -> dict[str, Tensor]:
    """Its live tensors. One that several parts share appears under its first name only."""
    first: dict[int, tuple[str, Tensor]] = {}
    for name, tensor in policy.state_dict(keep_vars=True).items():
        first.setdefault(id(tensor), (name, tensor))
    return dict(first.values())


def _as_trained(space: Space[Any], keys: Sequence[str]) -> Space[Any]:
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _as_trained(space[key], ())) for key in keys or space])
    if isinstance(space, spaces.MultiBinary) and len(space.shape) == 1:
        return spaces.MultiBinary(space.shape[0])
    return space
