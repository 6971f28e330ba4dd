"""Each family of policies as the settings and weights of the agents that can train it."""

from dataclasses import dataclass, field
from typing import Any

from gymnasium.spaces import MultiBinary
from torch import Tensor

from cavvy import InputError
from cavvy.spaces import Actions
from cavvy.stacked import State
from cavvy_plugins.connectors.zoo.starts.layers import (
    Extractor,
    Linear,
    linear,
    perceptron,
    sequential,
    side_by_side,
    widths,
)
from cavvy_plugins.connectors.zoo.starts.observations import Wiring

_EXPLN_EPSILON = 1e-6


@dataclass(frozen=True)
class Model:
    tensors: dict[str, Tensor]
    arguments: dict[str, Any]
    """Its `policy_kwargs`."""
    activation: str
    actions: Actions
    wiring: Wiring

    def extractor(self, name: str) -> Extractor:
        return Extractor(self.tensors, name, self.wiring)

    def layers(self, name: str) -> list[Linear]:
        return sequential(self.tensors, name)

    def has(self, prefix: str) -> bool:
        return any(key.startswith(f"{prefix}.") for key in self.tensors)


@dataclass
class Converted:
    """Tensors lack the member axis."""

    settings: dict[str, Any]
    weights: State
    targets: State = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def actor_critic(model: Model) -> Converted:
    """For `ppo` and `a2c`."""
    tensors, activation = model.tensors, model.activation
    is_shared = model.arguments.get("share_features_extractor", True)
    acting, judging = (
        model.extractor("features_extractor" if is_shared else f"{owner}_features_extractor")
        for owner in ("pi", "vf")
    )
    pi, vf = (model.layers(f"mlp_extractor.{name}_net") for name in ("policy", "value"))
    action, value = linear(tensors, "action_net"), linear(tensors, "value_net")
    if isinstance(model.actions.space, MultiBinary) and len(action.bias) != model.actions.logits:
        action = Linear(*(own[1::2] - own[::2] for own in action))  # MaskablePPO's two logits.
    uses_sde = bool(model.arguments.get("use_sde"))
    if (squashes := bool(model.arguments.get("squash_output"))) and not uses_sde:
        raise InputError("It has squash_output without use_sde, which Stable-Baselines3 forbids.")
    settings: dict[str, Any] = {"use_sde": uses_sde, "normalize_values": None}
    settings["share_trunk"] = has_trunk = is_shared and acting.has_pictures
    if not has_trunk:
        settings |= acting.settings("network", pi, activation)
        settings |= judging.settings("critic", vf, activation)
        weights = judging.network("policy.critic", [*vf, value])
        body, head = pi, action
    else:
        settings |= acting.settings("network", [], "relu")
        settings |= {"actor_head": widths(pi), "critic_head": widths(vf)}
        weights, body, head = {}, [], action if pi or vf else side_by_side(action, value)
        if pi or vf:
            settings["head_activation"] = activation
            weights |= perceptron("policy.neck", acting.leading(pi))
            weights |= perceptron("policy.value_head", acting.leading([*vf, value]))
    if uses_sde or (has_trunk and (pi or vf)):
        weights |= acting.network("policy.actor", body)
        weights |= perceptron("policy.head", [head] if pi else acting.leading([head]))
    else:
        weights |= acting.network("policy.actor", [*body, head])
    if model.actions.is_continuous:
        settings |= {"scale_actions": False, "state_dependent_std": False}
        settings["squash_output"] = squashes
        log_std = tensors["log_std"]
        if uses_sde and model.arguments.get("use_expln"):
            above = (log_std.relu() + _EXPLN_EPSILON).log1p().log1p()
            log_std = log_std.where(log_std <= 0, above)
        weights["policy.log_std"] = _sde(model, log_std, acting, pi) if uses_sde else log_std
    return Converted(settings, weights)


def q_network(model: Model, name: str = "q_net") -> Converted:
    """For `dqn` and `vdqn`."""

    def network(theirs: str, ours: str) -> State:
        extractor = model.extractor(f"{theirs}.features_extractor")
        return extractor.network(ours, model.layers(f"{theirs}.{name}"))

    extractor, hidden = (
        model.extractor(f"{name}.features_extractor"),
        model.layers(f"{name}.{name}"),
    )
    return Converted(
        extractor.settings("network", hidden[:-1], model.activation) | {"duelling": False},
        network(name, "network"),
        network(f"{name}_target", "target.network") if model.has(f"{name}_target") else {},
    )


def quantile_network(model: Model) -> Converted:
    """For `qrdqn`."""
    converted, last = (
        q_network(model, "quantile_net"),
        model.layers("quantile_net.quantile_net")[-1],
    )
    converted.settings["n_quantiles"] = len(last.bias) // model.actions.logits
    return converted


def quantile_critics(model: Model) -> Converted:
    """For `tqc`."""
    converted = soft_actor(model)
    converted.settings["n_quantiles"] = len(model.layers("critic.qf0")[-1].bias)
    return converted


def deterministic_actor(model: Model) -> Converted:
    """For `td3` and `ddpg`."""

    def actor(theirs: str, ours: str) -> State:
        extractor = model.extractor(f"{theirs}.features_extractor")
        return extractor.network(ours, model.layers(f"{theirs}.mu"))

    converted, hidden = _with_critics(model), model.layers("actor.mu")[:-1]
    extractor = model.extractor("actor.features_extractor")
    converted.settings |= extractor.settings("network", hidden, model.activation)
    converted.weights |= actor("actor", "actor")
    if model.has("actor_target"):
        converted.targets |= actor("actor_target", "target_actor.network")
    return converted


def soft_actor(model: Model) -> Converted:
    """For `sac`."""
    converted, tensors, arguments = _with_critics(model), model.tensors, model.arguments
    extractor, hidden = model.extractor("actor.features_extractor"), model.layers("actor.latent_pi")
    settings, weights = converted.settings, converted.weights
    settings |= extractor.settings("network", hidden, model.activation)
    settings["use_sde"] = bool(arguments.get("use_sde"))
    [mean] = model.layers("actor.mu") or [linear(tensors, "actor.mu")]
    if not settings["use_sde"]:
        last = side_by_side(mean, linear(tensors, "actor.log_std"))
        weights |= extractor.network("actor", [*hidden, last])
        return converted
    settings["use_expln"] = bool(arguments.get("use_expln"))
    settings["clip_mean"] = max(0.0, float(arguments.get("clip_mean", 2.0)))
    weights |= extractor.network("actor.body", hidden)
    weights |= perceptron("actor.head", [mean] if hidden else extractor.leading([mean]))
    weights["actor.log_std"] = _sde(model, tensors["actor.log_std"], extractor, hidden)
    return converted


def _with_critics(model: Model) -> Converted:
    count = len({key.split(".")[1] for key in model.tensors if key.startswith("critic.qf")})

    def extractor(theirs: str) -> Extractor:
        # In the first releases, critics had none of their own.
        own, actors = f"{theirs}.features_extractor", theirs.replace("critic", "actor")
        return model.extractor(own if model.has(own) else f"{actors}.features_extractor")

    def critics(theirs: str, ours: str) -> State:
        weights: State = {}
        for index in range(count):
            layers = model.layers(f"{theirs}.qf{index}")
            weights |= extractor(theirs).network(f"{ours}.each.{index}", layers)
        return weights

    first = extractor("critic")
    converted = Converted(
        first.settings("critic", model.layers("critic.qf0")[:-1], model.activation),
        critics("critic", "critics"),
        critics("critic_target", "target_critics.network") if model.has("critic_target") else {},
    )
    converted.settings |= {"n_critics": count, "share_trunk": False}
    if first.has_pictures and (count > 1 or model.arguments.get("share_features_extractor")):
        converted.notes.append(
            "The actor and each critic go on with their own copies of the convolutions, where the "
            "model shared some."
        )
    return converted


def _sde(model: Model, log_std: Tensor, extractor: Extractor, hidden: list[Linear]) -> Tensor:
    """The log deviations of state-dependent exploration, `[feature, action]`."""
    full = log_std.expand(-1, model.actions.size)
    return full if hidden else extractor.columns(full.double().exp().T).log().T.float()
