"""The check of a network: its shapes, and what its memory may depend on."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from cavvy.contracts import Network, Outputs, PolicyInput
from cavvy.engine.envs.config import EnvConfig
from cavvy.engine.learners.isolation import SEEDS
from cavvy.stacked import Members, tree_map
from cavvy.testing.subject import Subject, subjects
from cavvy.testing.training import DISCRETE, STEPS, check_training

_PICTURE = EnvConfig(DISCRETE.reference, {"picture": True})
_TIMES, _BATCH, _EXTRA, _BURN_IN = 4, 5, 2, 2


def check_network(
    network: Any, settings: Mapping[str, Any] | None = None, *, env: Any = None, steps: int = STEPS
) -> None:
    """As `check_agent`, for a `Network` or an ordinary module. It is tried in ppo.

    Without `env` it sees vectors, or pictures if it refuses those.
    """
    hosts = [("ppo", DISCRETE), ("ppo", _PICTURE)]
    subject = subjects(hosts, settings, ("network", network), env)[0]
    for outputs in (Outputs(None), Outputs(3, gains=(1.0,) * 3), Outputs(1, extra=_EXTRA)):
        with subject.during(f"when asked for {outputs}"):
            built = subject.learner().agent.context.network("network", outputs).eval()
            inputs, extra = _inputs(subject, built, outputs)
            _check_outputs(subject, built, outputs, inputs, extra)
            if built.memory_size:
                _check_memory(subject, built, inputs, extra)
    check_training(subject, steps)


def _inputs(subject: Subject, network: Network, outputs: Outputs) -> tuple[PolicyInput, Any]:
    noise, shapes = Members(SEEDS), subject.spaces.observations.shapes
    memory = noise.normal("memory", 1, _BATCH, network.memory_start + network.memory_size)
    inputs = PolicyInput(
        observation={key: noise.uniform(key, _TIMES, _BATCH, *own) for key, own in shapes.items()},
        first=torch.zeros(len(SEEDS), _TIMES, _BATCH, dtype=torch.bool),
        memory=memory if network.memory_size else None,
    )
    extra = noise.normal("extra", _TIMES, _BATCH, outputs.extra) if outputs.extra else None
    return tree_map(Tensor.contiguous, (inputs, extra))


def _check_outputs(
    subject: Subject, network: Network, outputs: Outputs, inputs: PolicyInput, extra: Any
) -> None:
    output, memory = network(inputs, extra)
    found = (tuple(output.shape), network.size, None if memory is None else tuple(memory.shape))
    size = outputs.size or network.size
    kept = (len(SEEDS), 1, _BATCH, network.memory_size) if network.memory_size else None
    expected = ((len(SEEDS), _TIMES, _BATCH, size), size, kept)
    subject.require(
        found == expected,
        f"was asked for {outputs}. Its output's shape, its `size` and its memory's shape should "
        f"be {expected}, and are {found}.",
    )
    spoilt = tree_map(Tensor.clone, inputs)
    for leaf in spoilt.observation.values():
        leaf[0] = torch.nan
    subject.require(
        network(spoilt, extra)[0][1:].equal(output[1:]),
        "mixes members: a NaN in one member's input changed the others' outputs.",
    )
    if extra is not None:
        other_output, other_memory = network(inputs, extra + 1)
        subject.require(not other_output.equal(output), "ignores `extra`.")
        subject.require(
            memory is None or memory.equal(other_memory), "lets `extra` into its memory."
        )


def _check_memory(subject: Subject, network: Network, inputs: PolicyInput, extra: Any) -> None:
    def run(start: int, end: int, memory: Any) -> Any:
        observation, first, own = tree_map(
            lambda tensor: tensor[:, start:end], (inputs.observation, inputs.first, extra)
        )
        output, kept = network(
            PolicyInput(observation=observation, first=first, memory=memory), own
        )
        return output, torch.nn.functional.pad(kept, (network.memory_start, 0))

    early, memory = run(0, 2, inputs.memory)
    whole = torch.cat([early, run(2, _TIMES, memory)[0]], dim=1)
    subject.require(
        network(inputs, extra)[0].allclose(whole, atol=1e-5),
        "gives other outputs for a sequence than for its two halves with the memory handed on.",
    )
    restarted = replace(inputs, first=inputs.first.index_fill(1, torch.tensor(2), True))
    afresh = run(2, _TIMES, torch.zeros_like(memory))[0]
    subject.require(
        network(restarted, extra)[0][:, 2:].allclose(afresh, atol=1e-5),
        "does not set its memory to zero where `first` begins an episode inside a sequence.",
    )
    watched = tree_map(lambda leaf: leaf.clone().requires_grad_(), inputs.observation)
    output = network(replace(inputs, observation=watched, burn_in=_BURN_IN), extra)[0]
    gradients = torch.autograd.grad(
        output[:, _BURN_IN:].sum(), list(watched.values()), materialize_grads=True
    )
    subject.require(
        not any(gradient[:, :_BURN_IN].any() for gradient in gradients),
        "passes a gradient into the `burn_in` times.",
    )
