"""Stable-Baselines3's policy classes and their arguments as Cavvy's networks."""

import re
from dataclasses import dataclass
from typing import Any

from cavvy.inputs import spelled
from cavvy_plugins.connectors.zoo.files.entry import Keys

ACTIVATIONS = {
    "Tanh": "tanh",
    "ReLU": "relu",
    "ELU": "elu",
    "LeakyReLU": "leaky_relu",
    "GELU": "gelu",
    "SiLU": "silu",
}
_INPUTS = {"FlattenExtractor": "Mlp", "NatureCNN": "Cnn", "CombinedExtractor": "MultiInput"}
_NETWORKS = {"Mlp": "mlp", "Cnn": "cnn", "MultiInput": "branches"}
_ON_POLICY = ("ppo", "ppo_lstm", "a2c")
_Q_LEARNING = ("dqn", "qrdqn")
SOFT = ("sac", "tqc", "crossq")


@dataclass(frozen=True)
class _Layers:
    """Widths of the hidden layers, after whatever reads the observation."""

    shared: list[int]
    actor: list[int]
    critic: list[int]
    activation: str


def translate_network(entry: Keys, policy: Keys, algorithm: str) -> None:
    """Take an entry's `policy`, and the keys of its `policy_kwargs` that shape the network."""
    inputs, is_recurrent = _kind(entry, policy, algorithm)
    layers = _layers(policy, algorithm, inputs)
    extractor = policy.inner("features_extractor_kwargs")
    branch = [extractor.number("features_dim", 512)] if inputs == "Cnn" else []
    policy.fixed(normalize_images=True)
    is_on_policy = algorithm in _ON_POLICY
    shares = algorithm not in _Q_LEARNING and policy.flag("share_features_extractor", is_on_policy)
    if shares and not is_on_policy and inputs != "Mlp":
        policy.refuse("share_features_extractor", "here the critics would train it, not the actor")
    if inputs == "Cnn" and algorithm in ("td3", *SOFT):
        entry.result.notes.append("Each critic has convolutions of its own. The originals share.")
    if inputs == "MultiInput":
        entry.result.notes.append(
            "Any pictures in the observation pass through convolutions with no dense layer of "
            "their own, and actor and critic do not share those."
        )
    if is_recurrent:
        _recurrent(policy, layers, branch, shares)
    elif layers.shared or (shares and branch):
        _trunk(policy, _NETWORKS[inputs], layers, branch)
    else:
        _stack(policy, "network", _NETWORKS[inputs], branch, layers.actor, layers.activation)
        if algorithm == "crossq":  # Its critic is no twin of the actor.
            entry.result.settings["critic"] = _NETWORKS[inputs]
        if layers.critic != layers.actor or algorithm == "crossq":
            _stack(policy, "critic", _NETWORKS[inputs], branch, layers.critic, layers.activation)


def _kind(entry: Keys, policy: Keys, algorithm: str) -> tuple[str, bool]:
    """What reads the observation, and whether a memory follows."""
    known = [f"{inputs}{memory}Policy" for inputs in _NETWORKS for memory in ("", "Lstm")]
    name = spelled(str(entry.take("policy", "MlpPolicy")), known)
    found = re.fullmatch(r"(Mlp|Cnn|MultiInput)(Lstm)?Policy", name)
    if found is None or (found[2] and not algorithm.startswith("ppo")):
        entry.refuse("policy", f"Cavvy has no counterpart of {name} for {algorithm}")
        return "Mlp", False
    inputs = found[1]
    if extractor := policy.name("features_extractor_class", ""):
        if extractor not in _INPUTS:
            policy.refuse("features_extractor_class", f"{extractor} is code. Use --set network=")
        inputs = _INPUTS.get(extractor, inputs)
    return inputs, bool(found[2]) or algorithm == "ppo_lstm"


def _layers(policy: Keys, algorithm: str, inputs: str) -> _Layers:
    is_on_policy, is_cnn = algorithm in _ON_POLICY, inputs == "Cnn"
    function = policy.name("activation_fn", "Tanh" if is_on_policy else "ReLU")
    function = spelled(function, ACTIVATIONS)
    if function not in ACTIVATIONS:
        policy.refuse("activation_fn", f"{function} is none of {', '.join(ACTIVATIONS)}")
    usual: Any = [] if is_cnn else [64, 64]
    if algorithm in ("td3", "ddpg", *SOFT):
        usual = [256, 256] if is_cnn or algorithm in SOFT else [400, 300]
    if algorithm == "crossq":
        usual = {"pi": usual, "qf": [1024, 1024]}
    given = policy.take("net_arch", usual)
    critic = "vf" if is_on_policy else "qf"
    match given:
        # Before version 1.8, shared layers could come ahead of the mapping.
        case [*shared, dict() as own] if is_on_policy and own.keys() <= {"pi", critic}:
            widths = [shared, own.get("pi", []), own.get(critic, [])]
        case dict() if is_on_policy and given.keys() <= {"pi", critic}:
            widths = [[], given.get("pi", []), given.get(critic, [])]
        case dict() if algorithm not in _Q_LEARNING and given.keys() == {"pi", critic}:
            widths = [[], given["pi"], given[critic]]
        case _:
            widths = [[], given, given]
    if not all(map(_are_widths, widths)):
        forms = "" if algorithm in _Q_LEARNING else f", or dict(pi=[...], {critic}=[...])"
        policy.refuse("net_arch", f"should be a list of widths{forms}, not {given!r}")
        widths = [[], [], []]
    shared, actor, critic_widths = map(list, widths)
    return _Layers(shared, actor, critic_widths, ACTIVATIONS.get(function, "relu"))


def _are_widths(widths: Any) -> bool:
    return isinstance(widths, list | tuple) and all(type(n) is int and n > 0 for n in widths)


def _stack(
    policy: Keys, part: str, network: str, branch: list[int], hidden: list[int], activation: str
) -> None:
    """One network's settings. `branch` is NatureCNN's dense layer, which always has a ReLU."""
    if branch and not hidden:
        activation = "relu"
    note = f"The dense layer after the convolutions uses {activation}, where NatureCNN's has ReLU."
    if branch and activation != "relu" and note not in policy.result.notes:
        policy.result.notes.append(note)
    settings = policy.result.settings
    if settings.get("network") != network:  # Left unnamed, a critic is of the actor's kind.
        settings[part] = network
    settings |= {f"{part}.hidden": hidden, f"{part}.activation": activation}
    if network != "mlp":
        settings[f"{part}.branch"] = branch


def _trunk(policy: Keys, network: str, layers: _Layers, branch: list[int]) -> None:
    _stack(policy, "network", network, branch, layers.shared, layers.activation)
    policy.result.settings["share_trunk"] = True
    if layers.actor or layers.critic:
        policy.result.settings |= {
            "actor_head": layers.actor,
            "critic_head": layers.critic,
            "head_activation": layers.activation,
        }


def _recurrent(policy: Keys, layers: _Layers, branch: list[int], shares: bool) -> None:
    settings, notes = policy.result.settings, policy.result.notes
    policy.fixed(n_lstm_layers=1)
    policy.inner("lstm_kwargs").fixed(dropout=0, bias=True)
    memory = policy.number("lstm_hidden_size", 256)
    has_one, has_two = policy.flag("shared_lstm", False), policy.flag("enable_critic_lstm", True)
    if has_one and has_two:
        policy.refuse("shared_lstm", "needs enable_critic_lstm=False")
    if has_one:
        _trunk(policy, "lstm", layers, branch)
        notes.append("The critic trains the shared LSTM too. In sb3-contrib only the actor does.")
    else:
        if layers.shared:
            policy.refuse("net_arch", "layers after the LSTM can be shared only with shared_lstm")
        _stack(policy, "network", "lstm", branch, layers.actor, layers.activation)
        critic = "lstm" if has_two else "cnn" if branch else "mlp"
        if not has_two or layers.critic != layers.actor:
            _stack(policy, "critic", critic, branch, layers.critic, layers.activation)
        if not has_two:
            notes.append("The critic lacks the linear layer that replaces its LSTM in sb3-contrib.")
        if branch and shares:
            notes.append("Actor and critic have convolutions of their own. sb3-contrib's share.")
    settings["network.memory"] = memory
