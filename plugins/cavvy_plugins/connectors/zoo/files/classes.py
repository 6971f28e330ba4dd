"""The classes that a saved model may name without the user's leave."""

import importlib.util
from typing import Any

from torch.nn.modules import activation

from cavvy import InputError
from cavvy.references.objects import Imports, load_module, load_object
from cavvy_plugins.connectors.pickles import StandIn
from cavvy_plugins.connectors.zoo.files.expressions import Name

_CLASSES = {
    "stable_baselines3.common.policies": """ActorCriticPolicy ActorCriticCnnPolicy
        MultiInputActorCriticPolicy""",
    "stable_baselines3.dqn.policies": "DQNPolicy CnnPolicy MultiInputPolicy",
    "stable_baselines3.sac.policies": "SACPolicy CnnPolicy MultiInputPolicy",
    "stable_baselines3.td3.policies": "TD3Policy CnnPolicy MultiInputPolicy",
    "sb3_contrib.ars.policies": "ARSPolicy ARSLinearPolicy",
    "sb3_contrib.crossq.policies": "CrossQPolicy",
    "sb3_contrib.qrdqn.policies": "QRDQNPolicy CnnPolicy MultiInputPolicy",
    "sb3_contrib.tqc.policies": "TQCPolicy CnnPolicy MultiInputPolicy",
    "sb3_contrib.common.maskable.policies": """MaskableActorCriticPolicy
        MaskableActorCriticCnnPolicy MaskableMultiInputActorCriticPolicy""",
    "sb3_contrib.common.recurrent.policies": """RecurrentActorCriticPolicy
        RecurrentActorCriticCnnPolicy RecurrentMultiInputActorCriticPolicy""",
    "stable_baselines3.common.torch_layers": "FlattenExtractor NatureCNN CombinedExtractor",
    "stable_baselines3.common.sb2_compat.rmsprop_tf_like": "RMSpropTFLike",
    "stable_baselines3.her.her_replay_buffer": "HerReplayBuffer",
    "cavvy_plugins.connectors.zoo.architecture": "StandardizingExtractor",
    "torch.nn.modules.activation": " ".join(activation.__all__),
    "torch.nn.modules.linear": "Identity",
    "torch.optim": "Adadelta Adagrad Adam AdamW Adamax NAdam RAdam RMSprop SGD",
}
KNOWN = frozenset(f"{module}.{name}" for module, own in _CLASSES.items() for name in own.split())
STANDARDIZING = "cavvy_plugins.connectors.zoo.architecture.StandardizingExtractor"
_ACTOR_CRITIC = "stable_baselines3.common.policies.ActorCriticPolicy"
_SAME_AS = {
    "stable_baselines3.ppo.policies.PPOPolicy": _ACTOR_CRITIC,
    "imitation.policies.base.FeedForward32Policy": _ACTOR_CRITIC,
    "imitation.policies.base.SAC1024Policy": "stable_baselines3.sac.policies.SACPolicy",
    "imitation.policies.base.NormalizeFeaturesExtractor": STANDARDIZING,
}
_CLASS = "class"


def load_class(name: str) -> Any:
    """A known class by its dotted name, or else the user's own by `module:Name`."""
    if name not in KNOWN:
        if ":" not in name:
            raise InputError(f"'{name}' is no class of Stable-Baselines3 that Cavvy knows.")
        return load_object(name)
    module, _, last = name.rpartition(".")
    if importlib.util.find_spec(package := module.partition(".")[0]) is None:
        raise InputError(f"This model needs {package}: pip install 'cavvy[zoo]'")
    return getattr(importlib.import_module(module), last)


def name_class(named: StandIn | Name, imports: Imports, where: str) -> str:
    """What `load_class` takes, for a class that a pickle or an expression names."""
    if isinstance(named, Name):
        alike = [name for name in KNOWN if name.endswith(f".{named.last}")]
        is_short = named.text.partition(".")[0] in (named.last, "nn", "th", "torch")
        dotted = alike[0] if is_short and len(alike) == 1 else named.text
    elif stored := _stored_class(named):
        return _find_again(stored, imports, where)
    elif named.name.startswith(("cloudpickle.", "functools.")):
        raise InputError(f"{where} is a function stored in the file, and Cavvy runs no such code.")
    elif named.name.startswith("__main__."):
        return _find_again(named.name.removeprefix("__main__."), imports, where)
    else:
        dotted = named.name
    dotted = _SAME_AS.get(dotted, dotted)
    if dotted in KNOWN:
        return dotted
    module, _, last = dotted.rpartition(".")
    if not module or not all(part.isidentifier() for part in dotted.split(".")):
        raise InputError(f"{where} names '{dotted}'. A class is written package.module.Class.")
    imports.require(f"{module}:{last}", where)
    return f"{module}:{last}"


def written_name(named: Any) -> str:
    """What a pickle calls a class or a function, for one who will not load it."""
    if not isinstance(named, StandIn):
        return repr(named)
    if stored := _stored_class(named):
        return f"__main__.{stored}"
    return _SAME_AS.get(named.name, named.name)


def to_plain(value: Any, imports: Imports, where: str) -> Any:
    """Keyword arguments as plain data, with `{"class": name}` for each class among them."""
    if isinstance(value, StandIn) and value.called and not value.name.startswith("cloudpickle."):
        raise InputError(f"{where} holds an object made by {value.name}, which Cavvy cannot make.")
    if isinstance(value, StandIn | Name):
        return {_CLASS: name_class(value, imports, where)}
    if isinstance(value, dict):
        if any(key == _CLASS or not isinstance(key, str) for key in value):
            raise InputError(f"{where} has a key that is not the name of an argument.")
        return {key: to_plain(item, imports, f"{where}.{key}") for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_plain(item, imports, where) for item in value]
    if hasattr(value, "tolist"):
        return to_plain(value.tolist(), imports, where)
    if not isinstance(value, bool | int | float | str | None):
        raise InputError(f"{where} holds a {type(value).__name__}, which is not plain data.")
    return value


def from_plain(value: Any) -> Any:
    """The inverse of `to_plain`."""
    if isinstance(value, dict):
        if _CLASS in value:
            return load_class(str(value[_CLASS]))
        return {key: from_plain(item) for key, item in value.items()}
    return [from_plain(item) for item in value] if isinstance(value, list) else value


def _stored_class(named: StandIn) -> str | None:
    """The name of a class that cloudpickle stored whole, as it does one from a script."""
    match named.name.rpartition(".")[2], named.args:
        case "_rehydrate_skeleton_class", (StandIn(args=(_, str(name), *_)), *_):
            return name
        case "_make_skeleton_class", (_, str(name), *_):
            return name
    return None


def _find_again(name: str, imports: Imports, where: str) -> str:
    for source in imports.allowed:
        if source != "*" and name.isidentifier() and hasattr(load_module(source), name):
            return f"{load_module(source).__file__ if source.endswith('.py') else source}:{name}"
    raise InputError(
        f"{where} is the class '{name}' from the script that trained it, and Cavvy runs no code "
        "stored in a model. Name a file or module that defines it: --allow-import FILE.py"
    )
