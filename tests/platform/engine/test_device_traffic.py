"""What a run asks of a GPU, and whether its graphs replay rightly. Neither needs one.

For the counts, torch's meta device is the GPU. It has no values, so whatever is read from it is 0.
"""

import contextlib
from collections import Counter
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from cavvy.engine.collecting import arrays
from cavvy.engine.collecting.arrays import ArraySource
from cavvy.stacked import Members, graphs, tree_map
from cavvy_plugins.buffers import fit
from tests.platform.engine.test_collector import collect
from tests.support import env_config, learner, population

aten = torch.ops.aten
PPO = {"n_envs": 2, "n_steps": 8, "batch_size": 4, "n_epochs": 3}
SAC = {"n_envs": 2, "learning_starts": 2, "batch_size": 8, "network.hidden": [8]}


class Graph(TorchDispatchMode):
    """Keeps the operations that it sees, and repeats them on the same memory, without Python."""

    def __init__(self, counts):
        super().__init__()
        self._counts, self._operations, self._has_run = counts, [], True

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        assert function is not aten._local_scalar_dense.default, "A graph cannot read a value."
        result = function(*args, **kwargs or {})
        if not function.is_view:
            self._operations.append((function, args, kwargs or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        self._counts["launches"] += 1
        self._counts["replays"] += 1
        for function, args, kwargs, result in [] if self._has_run else self._operations:
            kept = [own for own in tree_leaves(result) if isinstance(own, torch.Tensor)]
            if not any(own.is_meta for own in tree_leaves(args) + kept if hasattr(own, "is_meta")):
                found = [own for own in tree_leaves(function(*args, **kwargs)) if own is not None]
                for old, new in zip(kept, found, strict=True):
                    old.data.copy_(new)
        self._has_run = False


class Traffic(TorchDispatchMode):
    def __init__(self, counts):
        super().__init__()
        self._counts = counts

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs, source = kwargs or {}, args[0] if args else None
        is_there = getattr(source, "is_meta", False)
        if (
            function is aten._to_copy.default
            and kwargs.get("device", source.device) != source.device
        ):
            self._counts["waits" if is_there else "uploads"] += 1
            if is_there:
                return torch.zeros(source.shape, dtype=kwargs.get("dtype", source.dtype))
            self._counts["waits"] += not kwargs.get("non_blocking")
            return function(*args, **kwargs)
        if is_there and function in (aten._local_scalar_dense.default, aten.nonzero.default):
            self._counts["waits"] += 1
            is_number = function is aten._local_scalar_dense.default
            return 0 if is_number else source.new_empty(0, source.dim(), dtype=torch.int64)
        result = function(*args, **kwargs)
        is_work = any(getattr(own, "is_meta", False) for own in tree_leaves((args, result)))
        self._counts["launches"] += is_work and not function.is_view
        return result


@pytest.fixture
def counts(monkeypatch):
    """Of what is asked of the device, once every device has graphs."""
    counts, stream = Counter(), SimpleNamespace(wait_stream=lambda other: None)
    for name, stand_in in {
        "Stream": lambda: stream,
        "current_stream": lambda: stream,
        "stream": lambda stream: contextlib.nullcontext(),
        "CUDAGraph": lambda: Graph(counts),
        "graph": lambda graph, stream: graph,
    }.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(graphs, "has_graphs", lambda device: True)
    return counts


def traffic(agent, env, settings, counts, monkeypatch, members=2):
    """The waits, uploads and launches of one more collection and update, once graphs are made."""
    monkeypatch.setattr(Members, "each", lambda self, purpose: range(len(self)))
    monkeypatch.setattr(torch.__future__, "_swap_module_params_on_conversion", True)
    steps = 2 * settings.get("n_steps", 1)
    with (
        Traffic(counts),
        population(agent, env, settings, range(members), 10**7, 1, "meta") as group,
    ):
        cohort = group._hosts[0]._objects[0]
        monkeypatch.setattr(type(cohort._plan), "window", lambda plan, steps: 10**6)
        cohort.advance(5 * steps)
        found = []
        for updates in (6, 8):  # The last update of a stretch looks for diverged weights.
            counts.clear()
            cohort.advance(updates * steps)
            found.append(counts.copy())
    return tuple(found[1][key] - found[0][key] for key in ("waits", "uploads", "launches"))


@pytest.mark.parametrize(
    ("agent", "env", "settings", "wanted"),
    [
        ("ppo", "torch:CartPole-v1", PPO, (1, 1, 480)),
        ("ppo", "Pendulum-v1", PPO, (8, 21, 307)),
        ("sac", "torch:Pendulum-v1", SAC, (2, 1, 120)),
        ("sac", "Pendulum-v1", SAC, (2, 7, 62)),
    ],
)
def test_what_a_collection_and_its_update_ask_of_a_gpu(
    agent, env, settings, wanted, counts, monkeypatch
):
    assert traffic(agent, env, settings, counts, monkeypatch) == wanted


def test_each_observation_is_uploaded_once_and_the_record_is_the_same(monkeypatch):
    made, sent = env_config("CartPole-v1"), []
    on_cpu = collect(made, envs=3, length=24).steps

    def begin(source, collection, begin=ArraySource.begin):
        source._on_cpu = False
        begin(source, collection)

    monkeypatch.setattr(ArraySource, "begin", begin)
    monkeypatch.setattr(
        arrays, "upload", lambda tensor, device: sent.append(tensor) or tensor.clone()
    )
    tree_map(torch.testing.assert_close, collect(made, envs=3, length=24).steps, on_cpu)
    observations = sum(own.numel() // 4 for own in sent if own.shape[-1] == 4 and own.dim() > 1)
    assert observations == 3 * 25 + on_cpu.terminated.sum() > 75


@pytest.mark.parametrize(
    ("agent", "env", "settings"),
    [
        ("ppo", "torch:CartPole-v1", PPO | {"normalize_observations": True, "target_kl": 1e-3}),
        ("ppo", "Pendulum-v1", PPO | {"network": "gru", "learning_rate": "lin_0.01"}),
        ("sac", "torch:Pendulum-v1", SAC | {"max_episode_steps": 5}),
    ],
)
def test_graphs_and_a_flat_optimiser_learn_what_plain_torch_does(
    agent, env, settings, request, monkeypatch
):
    def trained():
        with population(agent, env, settings, total=200) as group:
            group.advance(16 * settings.get("n_steps", 2))
            return group.weights()

    monkeypatch.setattr("cavvy.stacked.kernels.tensors.TURNED_OFF", True)
    plain, counts = trained(), request.getfixturevalue("counts")
    monkeypatch.setattr("cavvy.stacked.optimizers._is_bound_by_launches", lambda tensor: True)
    monkeypatch.setattr("cavvy_plugins.connectors.tensors.base._uses_numpy", lambda device: False)
    torch.testing.assert_close(trained(), plain, atol=2e-5, rtol=0)
    assert counts["replays"] > 20


@pytest.mark.parametrize(
    ("kind", "mean", "deviation"),
    [("uniform", 0.5, 0.289), ("normal", 0, 1), ("gumbel", 0.577, 1.283)],
)
def test_a_gpus_noise_is_each_members_own_and_resumes(kind, mean, deviation, monkeypatch):
    monkeypatch.setattr("cavvy.stacked.members._draws_on_host", lambda device: False)
    both, alone = Members([0, 1]), Members([1])
    noise = torch.cat([getattr(both, kind)(purpose, 16_000) for purpose in ("a", "a", "b")])
    assert noise.mean() == pytest.approx(mean, abs=0.02)
    assert noise.std() == pytest.approx(deviation, abs=0.02)
    assert (noise.corrcoef() - torch.eye(6)).abs().max() < 0.03
    alone.restore({key: own[1:] for key, own in both.state().items()})
    assert torch.equal(getattr(alone, kind)("a", 100), getattr(both, kind)("a", 100)[1:])


@pytest.mark.parametrize("buffer", ["replay", "prioritized"])
def test_replay_that_is_too_large_for_the_gpu_stays_in_the_machines_memory(buffer, monkeypatch):
    monkeypatch.setattr(Members, "each", lambda self, purpose: range(len(self)))
    monkeypatch.setattr(torch.__future__, "_swap_module_params_on_conversion", True)
    steps = tree_map(lambda field: field.to("meta"), collect(env_config("CartPole-v1"), 1, 8).steps)
    for gigabytes, is_there in ((80, True), (0.52, False)):
        limit = {"meta": gigabytes * 1e9, "cpu": 16e9}
        monkeypatch.setattr(fit, "_memory_of", lambda device, limit=limit: limit[device.type])
        with Traffic(Counter()):
            replay = learner("dqn", "CartPole-v1", {"buffer": buffer}, device="meta").buffer
            replay.add(steps)
            assert replay.sample(4).following.observation["observation"].is_meta
            assert replay.ring.state()["records.reward"].is_meta == is_there
