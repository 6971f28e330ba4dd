"""One step through each family of Stable-Baselines3 policies. Tensors are `[batch, ...]`.

The policies' own `predict` draws from torch's global generator and branches on its data, so the
steps call their layers and leave the choice of action to the agent.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from cavvy import InputError

_ACTING = ("_predict", "get_distribution", "_get_action_dist_from_latent", "predict")


@dataclass
class Pass:
    output: Tensor
    """Logits, a Gaussian's mean, a score for each action, or the action itself."""
    features: Tensor | None = None
    is_distribution: bool = False
    log_std: Tensor | None = None
    value: Callable[[Tensor], Tensor] | None = None
    """From the action as the networks gave it. Only `explain` needs it."""
    scores_are_values: bool = False
    memory: Tensor | None = None


Step = Callable[[Any, Any, Tensor], Pass]


def choose_step(policy: Any) -> Step | None:
    """None for a user's class that acts in its own way."""
    from stable_baselines3.common.policies import BasePolicy

    if not isinstance(policy, BasePolicy):
        raise InputError(f"{type(policy).__name__} is not a Stable-Baselines3 policy.")
    owners = [getattr(policy, name).__module__ for name in _ACTING if hasattr(policy, name)]
    parts = [getattr(policy, name, None) for name in ("actor", "q_net", "quantile_net")]
    owners += [type(part).__module__ for part in parts if part is not None]
    if not all(owner.startswith(("stable_baselines3.", "sb3_contrib.")) for owner in owners):
        if hasattr(policy, "lstm_actor"):
            raise InputError(f"{type(policy).__name__} is recurrent and acts in its own way.")
        return None
    if hasattr(policy, "mlp_extractor"):
        return _actor_critic
    if hasattr(policy, "actor"):
        return _soft_actor if hasattr(policy.actor, "latent_pi") else _deterministic_actor
    return _search if hasattr(policy, "action_net") else _q_values


def memory_size(policy: Any) -> int:
    return sum(2 * lstm.num_layers * lstm.hidden_size for lstm in _lstms(policy))


def _actor_critic(policy: Any, observation: Any, memory: Tensor) -> Pass:
    from stable_baselines3.common.policies import BaseModel

    acting = judging = BaseModel.extract_features(policy, observation, policy.pi_features_extractor)
    if not policy.share_features_extractor:
        judging = BaseModel.extract_features(policy, observation, policy.vf_features_extractor)
    if lstms := _lstms(policy):
        states = list(memory.chunk(len(lstms), dim=1))
        acting, states[0] = _advance(lstms[0], acting, states[0])
        if len(lstms) == 2:
            judging, states[1] = _advance(lstms[1], judging, states[1])
        else:
            judging = acting if policy.shared_lstm else policy.critic(judging)
        memory = torch.cat(states, dim=1)
    latent = policy.mlp_extractor.forward_actor(acting)
    log_std = getattr(policy, "log_std", None)
    return Pass(
        policy.action_net(latent),
        latent,
        is_distribution=True,
        log_std=_sde(policy, latent) if getattr(policy, "use_sde", False) else log_std,
        value=lambda _: policy.value_net(policy.mlp_extractor.forward_critic(judging))[:, 0],
        memory=memory,
    )


def _soft_actor(policy: Any, observation: Any, memory: Tensor) -> Pass:
    from stable_baselines3.sac.policies import LOG_STD_MAX, LOG_STD_MIN

    actor = policy.actor
    latent = actor.latent_pi(actor.extract_features(observation, actor.features_extractor))
    if actor.use_sde:
        log_std = _sde(actor, latent)
    else:
        log_std = actor.log_std(latent).clamp(LOG_STD_MIN, LOG_STD_MAX)
    return Pass(actor.mu(latent), latent, True, log_std, _critic(policy, observation))


def _deterministic_actor(policy: Any, observation: Any, memory: Tensor) -> Pass:
    return Pass(
        *_split(policy.actor, policy.actor.mu, observation), value=_critic(policy, observation)
    )


def _q_values(policy: Any, observation: Any, memory: Tensor) -> Pass:
    if hasattr(policy, "q_net"):
        scores, latent = _split(policy.q_net, policy.q_net.q_net, observation)
    else:
        network = policy.quantile_net
        quantiles, latent = _split(network, network.quantile_net, observation)
        scores = quantiles.unflatten(1, (network.n_quantiles, -1)).mean(1)
    return Pass(scores, latent, scores_are_values=True)


def _search(policy: Any, observation: Any, memory: Tensor) -> Pass:
    return Pass(*_split(policy, policy.action_net, observation))


def _split(owner: Any, layers: nn.Sequential, observation: Any) -> tuple[Tensor, Tensor]:
    """A perceptron's output, and what its last linear layer took in."""
    latent = values = owner.extract_features(observation, owner.features_extractor)
    for layer in layers:
        if isinstance(layer, nn.Linear):
            latent = values
        values = layer(values)
    return values, latent


def _critic(policy: Any, observation: Any) -> Callable[[Tensor], Tensor]:
    def value(action: Tensor) -> Tensor:
        judged = policy.critic(observation, action)
        if isinstance(judged, Tensor):  # TQC's quantiles.
            return judged.mean((1, 2))
        return torch.cat(judged, dim=1).amin(1)

    return value


def _sde(owner: Any, latent: Tensor) -> Tensor:
    """The spread of state-dependent exploration at one step."""
    variance = latent.square() @ owner.action_dist.get_std(owner.log_std).square()
    log_std: Tensor = (variance + owner.action_dist.epsilon).log() / 2
    return log_std


def _lstms(policy: Any) -> list[nn.LSTM]:
    found = (getattr(policy, name, None) for name in ("lstm_actor", "lstm_critic"))
    return [lstm for lstm in found if lstm is not None]


def _advance(lstm: nn.LSTM, values: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
    """One step, written out because an exported `nn.LSTM` fixes the size of the batch."""
    state = list(memory.chunk(2 * lstm.num_layers, dim=1))
    for layer in range(lstm.num_layers):
        hidden, cell = state[2 * layer : 2 * layer + 2]
        from_input, from_hidden = (
            functional.linear(
                source,
                getattr(lstm, f"weight_{kind}_l{layer}"),
                getattr(lstm, f"bias_{kind}_l{layer}", None),
            )
            for kind, source in (("ih", values), ("hh", hidden))
        )
        admit, keep, news, show = (from_input + from_hidden).chunk(4, dim=1)
        cell = keep.sigmoid() * cell + admit.sigmoid() * news.tanh()
        values = show.sigmoid() * cell.tanh()
        state[2 * layer : 2 * layer + 2] = values, cell
    return values, torch.cat(state, dim=1)
