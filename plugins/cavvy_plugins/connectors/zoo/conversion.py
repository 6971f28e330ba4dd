"""From a saved model of any age to the settings and weights of the `sb3` agent."""

import math
import re
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor

from cavvy import InputError
from cavvy.contracts import PolicySource
from cavvy.references.objects import Imports
from cavvy.spaces import Spaces
from cavvy_plugins.connectors.damage import reading
from cavvy_plugins.connectors.zoo.agent import Model, SB3Settings
from cavvy_plugins.connectors.zoo.architecture import TARGETS, arguments_of, tensors_of
from cavvy_plugins.connectors.zoo.files.classes import (
    KNOWN,
    STANDARDIZING,
    load_class,
    name_class,
    to_plain,
)
from cavvy_plugins.connectors.zoo.files.saved import Normalizer, SavedModel
from cavvy_plugins.connectors.zoo.inputs import likely_frame, misfit

_FOR_TRAINING = ("optimizer_class", "optimizer_kwargs", "ortho_init", "device")
_UNUSED = re.compile(
    rf"({'|'.join(TARGETS)})\..*|.*\.normalize\.(count|inv_learning_rate|num_batches)"
)
_OLD_KEYS = {r"^(critic\w*)\.q1_net\.": r"\1.qf0.", r"^(critic\w*)\.q2_net\.": r"\1.qf1."}
_OLD_LINEAR_KEYS = {r"^action_net\.(weight|bias)$": r"action_net.0.\1"}


class _Fitting(Spaces):
    """The spaces that a model most likely came from. Any that lead to its input will do."""

    settings: SB3Settings

    def mismatch(self, other: Spaces) -> str | None:
        own = self.settings
        return misfit(Spaces.from_json(own.spaces), other, own.stack, own.normalized)


def convert(
    saved: SavedModel, imports: Imports, normalizer: Normalizer, stack: int | None
) -> PolicySource:
    """`stack` is the number of stacked frames, if a file says."""
    with reading(saved.where, "a model that Cavvy can read"):
        tensors = current_tensors(saved.tensors)
        policy = name_class(saved.policy_class, imports, f"The policy in {saved.where}")
        trained = Spaces(saved.observation_space, saved.action_space)
        settings = SB3Settings(
            policy=policy,
            policy_kwargs=_arguments(saved, policy, tensors, imports),
            spaces=trained.to_json(),
            keys=list(getattr(saved.observation_space, "spaces", ())),
            stack=stack,
            normalized={key: mean.shape for key, (mean, _) in normalizer.moments.items()},
            clip_obs=normalizer.clip,
            has_values=saved.gamma is not None,
            scale_rewards="deviation" if normalizer.scales_rewards else None,
            **({} if saved.gamma is None else {"gamma": saved.gamma}),  # type: ignore[arg-type]
        )
        likely = _likely_spaces(saved, settings, trained)
        limit = 10**6 + 4 * sum(tensor.numel() + 1000 for tensor in tensors.values())
        try:
            model = Model(settings, likely, limit)
        except InputError as error:
            raise InputError(f"{saved.where}: {error}") from error
        _fill(model, tensors, saved.where)
        model.exploration_rate.fill_(saved.exploration_rate)
        for key, (mean, deviation) in normalizer.moments.items():
            way: Any = model.inputs[model.keys.index(key)]
            way.mean, way.deviation = torch.from_numpy(mean), torch.from_numpy(deviation)
    weights = {key: tensor.detach()[None] for key, tensor in tensors_of(model).items()}
    given = settings.model_dump(mode="json", exclude_unset=True)
    return PolicySource("sb3", given, weights, likely, steps=saved.steps)


def _arguments(
    saved: SavedModel, policy: str, tensors: dict[str, Tensor], imports: Imports
) -> dict[str, Any]:
    given = {key: value for key, value in saved.arguments.items() if key not in _FOR_TRAINING}
    if given.pop("sde_net_arch", None) is not None:
        raise InputError(f"{saved.where} uses 'sde_net_arch', which Stable-Baselines3 has dropped.")
    if "normalize_class" in (given.get("features_extractor_kwargs") or {}):
        extractor = name_class(given["features_extractor_class"], imports, saved.where)
        if extractor == STANDARDIZING:
            del given["features_extractor_kwargs"]
    plain: dict[str, Any] = to_plain(given, imports, f"{saved.where}: policy_kwargs")
    # The tensors tell the widths truly. Defaults and the meaning of `net_arch` have both changed.
    if policy in KNOWN and "net_arch" in (takes := arguments_of(load_class(policy))):
        plain["net_arch"] = _net_arch(tensors)
        if "n_critics" in takes:
            critics = {key.split(".")[1] for key in tensors if key.startswith("critic.qf")}
            plain["n_critics"] = len(critics)
    return plain


def _net_arch(tensors: dict[str, Tensor]) -> Any:
    def widths(prefix: str) -> list[int]:
        return [len(tensors[f"{prefix}.{index}.weight"]) for index in _layers(tensors, prefix)]

    if "value_net.weight" in tensors:
        return {"pi": widths("mlp_extractor.policy_net"), "vf": widths("mlp_extractor.value_net")}
    if critic := widths("critic.qf0"):
        soft = any(key.startswith("actor.log_std") for key in tensors)
        actor = widths("actor.latent_pi") if soft else widths("actor.mu")[:-1]
        return {"pi": actor, "qf": critic[:-1]}
    return (widths("q_net.q_net") or widths("quantile_net.quantile_net") or widths("action_net"))[
        :-1
    ]


def _layers(tensors: dict[str, Tensor], prefix: str) -> list[int]:
    found = (re.fullmatch(rf"{re.escape(prefix)}\.(\d+)\.weight", key) for key in tensors)
    return sorted(int(match[1]) for match in found if match)


def current_tensors(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Before 1.8, actor and critic could share layers. Giving each a copy computes the same."""
    shift = 2 * len(_layers(tensors, "mlp_extractor.shared_net"))
    renamed = _OLD_KEYS | ({} if "value_net.weight" in tensors else _OLD_LINEAR_KEYS)
    has_actor = any(key.startswith("actor.") for key in tensors)
    current = {}
    for key, tensor in tensors.items():
        if has_actor and key.startswith("features_extractor."):
            continue  # The first releases saved the actor's under this name too.
        for old, new in renamed.items():
            key = re.sub(old, new, key)
        match = re.fullmatch(r"mlp_extractor\.(shared|policy|value)_net\.(\d+)\.(\w+)", key)
        if not match or not shift:
            current[key] = tensor
            continue
        shared = match[1] == "shared"
        for owner in ("policy", "value") if shared else (match[1],):
            index = int(match[2]) + (0 if shared else shift)
            current[f"mlp_extractor.{owner}_net.{index}.{match[3]}"] = tensor
    return current


def _likely_spaces(saved: SavedModel, settings: SB3Settings, trained: Spaces) -> Spaces:
    leaves = {leaf.key: leaf for leaf in trained.observations.leaves}
    frames = {key: likely_frame(leaf.space, settings.stack or 1) for key, leaf in leaves.items()}
    for key, shape in settings.normalized.items():
        if key in leaves and math.prod(shape) < math.prod(frames[key].shape or ()):
            frames[key] = likely_frame(
                frames[key], math.prod(leaves[key].shape) // math.prod(shape)
            )
    nested = isinstance(saved.observation_space, spaces.Dict)
    observation = spaces.Dict(frames) if nested else next(iter(frames.values()))
    likely = _Fitting(observation, saved.action_space, settings.knows_masks)
    likely.settings = settings
    if settings.normalized.keys() - leaves.keys() or likely.mismatch(likely):
        raise InputError(
            f"{saved.where} observes {saved.observation_space}, which does not go with the files "
            f"beside it: they have {settings.stack or 1} stacked frames and a normaliser for "
            f"{settings.normalized or 'nothing'}."
        )
    return likely


@torch.no_grad()
def _fill(model: Model, tensors: dict[str, Tensor], where: str) -> None:
    names = model.policy.state_dict().keys()
    if extra := [key for key in tensors if key not in names and not _UNUSED.fullmatch(key)]:
        raise InputError(f"{where} has the weight '{extra[0]}', which its policy has no place for.")
    for key, own in tensors_of(model.policy).items():
        found = tensors.get(key)
        if found is None or found.shape != own.shape:
            has = "is missing" if found is None else f"has shape {tuple(found.shape)}"
            raise InputError(f"{where} needs '{key}' of shape {tuple(own.shape)}, but it {has}.")
        if not found.isfinite().all():
            raise InputError(f"{where} is from a model that diverged: '{key}' is not finite.")
        own.copy_(found)
