"""What a run takes over from a model, and the models that no agent here can go on training."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from cavvy import InputError
from cavvy.contracts import Moments, StartSource, StartWeights
from cavvy.references.objects import Imports
from cavvy.spaces import Spaces
from cavvy.stacked import State
from cavvy_plugins.connectors.damage import reading
from cavvy_plugins.connectors.zoo.conversion import current_tensors
from cavvy_plugins.connectors.zoo.files.classes import KNOWN, written_name
from cavvy_plugins.connectors.zoo.files.folders import Folder
from cavvy_plugins.connectors.zoo.files.normalizers import find_normalizer
from cavvy_plugins.connectors.zoo.files.saved import Normalizer, SavedModel, read_log_ent_coef
from cavvy_plugins.connectors.zoo.origins import read_origin
from cavvy_plugins.connectors.zoo.settings.networks import ACTIVATIONS, SOFT
from cavvy_plugins.connectors.zoo.starts import policies
from cavvy_plugins.connectors.zoo.starts.hyperparameters import read_hyperparameters
from cavvy_plugins.connectors.zoo.starts.observations import Wiring
from cavvy_plugins.connectors.zoo.wrappers import clips_rewards, translate_wrappers


class _Family(NamedTuple):
    agents: tuple[str, ...]
    convert: Callable[[policies.Model], policies.Converted]
    activation: str = "ReLU"


_ACTOR_CRITIC = _Family(("ppo", "a2c"), policies.actor_critic, "Tanh")
_FAMILIES = {
    "stable_baselines3.common.policies": _ACTOR_CRITIC,
    "sb3_contrib.common.maskable.policies": _ACTOR_CRITIC,
    "stable_baselines3.dqn.policies": _Family(("dqn", "vdqn"), policies.q_network),
    "stable_baselines3.td3.policies": _Family(("td3", "ddpg"), policies.deterministic_actor),
    "stable_baselines3.sac.policies": _Family(("sac",), policies.soft_actor),
    "sb3_contrib.qrdqn.policies": _Family(("qrdqn",), policies.quantile_network),
    "sb3_contrib.tqc.policies": _Family(("tqc",), policies.quantile_critics),
}
"""By the module of the policy's class."""
_CLONE = "To go on from it, clone it first: cavvy imitate bc ENV --expert zoo:PATH"


def read_start(saved: SavedModel, folder: Folder, agent: str, imports: Imports) -> StartSource:
    family = _family(saved)
    activation = _activation(saved, family)
    if agent not in family.agents:
        raise InputError(
            f"It is a model of {saved.algorithm}, whose weights fit {' and '.join(family.agents)} "
            f"but not {agent}."
        )
    origin, notes = read_origin(folder, imports, training=True)
    normalizer = find_normalizer(saved, folder, notes)
    wrappers, where = folder.config.get("env_wrapper"), str(folder.details / "config.yml")
    # The critic's values are in the units that these give.
    defaults: dict[str, Any] = {} if saved.gamma is None else {"gamma": saved.gamma}
    if normalizer.scales_rewards:
        defaults["scale_rewards"] = "deviation"
    if clips_rewards(wrappers, where):
        defaults["reward"] = "clip"
    if agent == saved.algorithm:
        own, refusals = read_hyperparameters(saved, folder.config)
        defaults |= own
        notes += [f"The model's setting does not come along for {each}." for each in refusals]
    scoring = translate_wrappers(wrappers, imports, where)
    return StartSource(
        functools.partial(_weights, saved, normalizer, folder.frames(), family, activation),
        defaults,
        origin,
        scoring if origin and scoring != origin.wrappers else None,
        notes,
    )


def _family(saved: SavedModel) -> _Family:
    policy = written_name(saved.policy_class)
    if policy not in KNOWN:
        raise InputError(f"Its policy is a class of its own, {policy}. {_CLONE}")
    if (family := _FAMILIES.get(policy.rpartition(".")[0])) is None:
        raise InputError(f"Cavvy can play a model of {saved.algorithm} but not train it. {_CLONE}")
    if extractor := saved.arguments.get("features_extractor_class"):
        name = written_name(extractor)
        if name not in KNOWN or not name.startswith("stable_baselines3."):
            raise InputError(f"No network here matches its features extractor, {name}. {_CLONE}")
    if saved.arguments.get("sde_net_arch") is not None:
        raise InputError("It uses 'sde_net_arch', which Stable-Baselines3 has dropped.")
    return family


def _activation(saved: SavedModel, family: _Family) -> str:
    given = saved.arguments.get("activation_fn")
    name = written_name(given) if given else family.activation
    name = name.removeprefix("torch.nn.modules.activation.")
    if name not in ACTIVATIONS:
        raise InputError(f"Its activation, {name}, is none of {', '.join(ACTIVATIONS)}. {_CLONE}")
    return ACTIVATIONS[name]


def _weights(
    saved: SavedModel,
    normalizer: Normalizer,
    stack: int | None,
    family: _Family,
    activation: str,
    spaces: Spaces,
) -> StartWeights:
    with reading(saved.where, "a model that Cavvy can read"):
        tensors = {key: own.float() for key, own in current_tensors(saved.tensors).items()}
        for key in [key for key, own in tensors.items() if not own.isfinite().all()]:
            raise InputError(f"It diverged: '{key}' is not finite.")
        wiring = Wiring(saved, normalizer, stack, spaces)
        model = policies.Model(tensors, saved.arguments, activation, spaces.actions, wiring)
        converted = family.convert(model)
        is_soft = saved.algorithm in SOFT
        if is_soft and (own := read_log_ent_coef(Path(saved.where))) is not None:
            converted.targets["log_ent_coef"] = own.view(1, 1)
        return StartWeights(
            wiring.settings() | converted.settings,
            _of_one_member(converted.weights),
            _of_one_member(converted.targets),
            wiring.moments(),
            normalizer.returns and Moments(*normalizer.returns),
            converted.notes + _differences(saved, wiring, spaces),
        )


def _of_one_member(state: State) -> State:
    return {key: tensor.detach().contiguous()[None] for key, tensor in state.items()}


def _differences(saved: SavedModel, wiring: Wiring, spaces: Spaces) -> list[str]:
    """Where a member does not act quite as the model does."""
    notes, actions = [], spaces.actions
    if (spaces.masked or spaces.mask_leaves) and saved.algorithm != "ppo_mask":
        notes.append("The members keep to the environment's action masks. The model ignored them.")
    if actions.is_continuous and str(actions.space.dtype)[0] != "f":
        notes.append("The members round their actions to integers. The model did not.")
    if wiring.rounds_padding():
        notes.append("The frames before an episode's first are the normaliser's mean, as integers.")
    return notes
