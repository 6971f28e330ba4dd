"""The fused MLP and target update against plain torch."""

import copy
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.autograd import forward_ad
from torch.testing import assert_close

from cavvy.stacked import MLP, Adam, Members, TargetNetwork, cache
from cavvy.stacked.kernels import perceptron


@pytest.fixture(autouse=True)
def calls(monkeypatch):
    """The name and arguments of each call of an MLP kernel."""
    made, kernel = [], perceptron.kernel

    def spy(name):
        return lambda *arguments: (made.append((name, arguments)), kernel(name)(*arguments))

    monkeypatch.setattr(perceptron, "kernel", spy)
    monkeypatch.setattr("cavvy.stacked.kernels.tensors.TURNED_OFF", False)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield made
    torch.set_num_threads(threads)


def network(sizes=(4, 64, 64, 2), activation="tanh", seeds=(0, 1, 2), **options):
    return MLP(Members(seeds), sizes, activation, **options)


def plain(mlp):
    """The same network without kernels."""
    return lambda inputs: mlp._reference(inputs, mlp.weights)


def results(function, mlp, inputs, upstream):
    inputs = inputs.detach().requires_grad_()
    outputs = function(inputs)
    return outputs, *torch.autograd.grad(outputs, [inputs, mlp.weights], upstream)


def assert_near(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        scale = theirs.abs().max().item()
        assert_close(ours.double(), theirs.double(), rtol=0, atol=1e-5 * scale)


@pytest.mark.parametrize("activate_output", [False, True])
@pytest.mark.parametrize("activation", ["tanh", "relu"])
@pytest.mark.parametrize(
    ("sizes", "leading"),
    [
        ((4, 64, 64, 2), (1, 256)),
        ((4, 64, 64, 1), (1, 1)),
        ((4, 400, 300, 1), (1, 10)),
        ((3, 256, 256, 2), (1, 2)),
        ((17, 33, 5, 83, 19), (3, 47)),
        ((19, 150, 35), (3,)),
        ((130, 7), (2, 5, 13)),
        ((1, 1), ()),
    ],
)
def test_outputs_and_gradients_match_float64(calls, sizes, leading, activation, activate_output):
    mlp = network(sizes, activation, activate_output=activate_output)
    exact = copy.deepcopy(mlp).double()
    inputs, upstream = torch.randn(3, *leading, sizes[0]), torch.randn(3, *leading, sizes[-1])
    found = results(mlp, mlp, inputs, upstream)
    assert_near(found, results(exact, exact, inputs.double(), upstream.double()))
    assert [name for name, _ in calls] == ["forward", "backward"]
    with torch.no_grad():
        assert_near([mlp(inputs)], found[:1])


@pytest.mark.parametrize("share_off", [0.5, 0.97, 1.0])
@pytest.mark.parametrize("samples", [7, 64, 150])
def test_units_that_are_off_change_no_gradient(share_off, samples):
    mlp = network((5, 70, 300, 40, 3), "relu")
    with torch.no_grad():
        for _, bias in mlp.layers()[:2]:
            bias[torch.rand(bias.shape) < share_off] = -100
    inputs, upstream = torch.randn(3, samples, 5), torch.randn(3, samples, 3)
    assert_near(results(mlp, mlp, inputs, upstream), results(plain(mlp), mlp, inputs, upstream))


def test_a_nan_gradient_reaches_every_layer_of_its_member():
    mlp, upstream = network((5, 32, 32, 1), "relu"), torch.zeros(3, 20, 1)
    upstream[1, 13] = torch.nan
    _, _, gradient = results(mlp, mlp, torch.randn(3, 20, 5), upstream)
    for matrix, _ in mlp._split(gradient):
        assert matrix.isnan().any(dim=(1, 2)).tolist() == [False, True, False]


def test_tanh_is_accurate_and_bounded():
    mlp = network((1, 1), seeds=[0], activate_output=True).requires_grad_(False)
    mlp.weights.copy_(torch.tensor([[1.0, 0.0]]))
    sweep = [torch.linspace(-12, 12, 400_001), torch.logspace(-30, 38, 1000)]
    inputs = torch.cat([*sweep, torch.tensor([torch.inf, -torch.inf])]).view(1, -1, 1)
    outputs = mlp(inputs)
    assert_close(outputs.double(), inputs.double().tanh(), rtol=5e-7, atol=0)
    assert outputs.abs().max() == 1


def test_strided_and_expanded_tensors():
    mlp = network()
    upstream = torch.randn(3, 1, 1).expand(3, 70, 2)
    for inputs in torch.randn(4, 70, 3).permute(2, 1, 0), torch.randn(70, 4).expand(3, 70, 4):
        found = results(mlp, mlp, inputs, upstream)
        assert_near(found, results(plain(mlp), mlp, inputs, upstream))


def test_several_calls_and_backward_passes_share_no_memory():
    mlp, inputs = network((4, 64, 64, 4)), torch.randn(3, 3, 100, 4)

    def gradients(function):
        loss = (function(function(inputs[0])) * function(inputs[1]).mul_(2)).sum()
        first = torch.autograd.grad(loss, mlp.weights, retain_graph=True)
        other = torch.autograd.grad(function(inputs[2]).sum(), mlp.weights)
        return *first, *other, *torch.autograd.grad(loss, mlp.weights)

    assert_near(gradients(mlp), gradients(plain(mlp)))


def test_a_gradient_penalty_can_be_differentiated():
    mlp, inputs = network((4, 16, 4)), torch.randn(3, 20, 4, requires_grad=True)

    def penalty_gradient(function):
        scores = function(function(inputs)).sum()
        (slope,) = torch.autograd.grad(scores, inputs, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), mlp.weights)

    assert_near(penalty_gradient(mlp), penalty_gradient(plain(mlp)))


def test_gradients_without_storage():
    mlp, inputs = network(), torch.randn(3, 2, 4)
    jacobian = torch.autograd.functional.jacobian
    assert_close(jacobian(mlp, inputs, vectorize=True), jacobian(plain(mlp), inputs))
    assert not torch.autograd.grad(mlp(inputs).sgn().sum(), mlp.weights)[0].any()


def test_large_and_empty_batches():
    mlp, inputs = network(), torch.randn(3, 20_000, 4)
    with torch.no_grad():
        assert_near([mlp(inputs)], [plain(mlp)(inputs)])
    assert mlp(inputs[:, :0]).shape == (3, 0, 2)


@pytest.mark.parametrize("shape", [(2, 5, 4), (3, 5, 3), (3,)])
def test_inputs_of_the_wrong_shape_are_refused(shape):
    with pytest.raises(RuntimeError, match=r"shape|size"):
        network()(torch.zeros(shape))


@pytest.mark.parametrize("activation", ["tanh", "relu"])
@pytest.mark.parametrize("samples", [1, 75])
def test_a_member_is_unaffected_by_its_neighbours(activation, samples):
    sizes = (5, 37, 3)
    cohort, alone = network(sizes, activation), network(sizes, activation, seeds=[1])
    inputs, upstream = torch.randn(3, samples, 5), torch.randn(3, samples, 3)
    inputs[0], upstream[2] = torch.nan, torch.nan
    together = results(cohort, cohort, inputs, upstream)
    apart = results(alone, alone, inputs[1:2].clone(), upstream[1:2].clone())
    assert all(torch.equal(a[1:2], b) for a, b in zip(together, apart, strict=True))
    assert together[0][0].isnan().all()
    assert together[2][2].isnan().any()
    with torch.no_grad():
        assert torch.equal(cohort(inputs)[1:2], alone(inputs[1:2].clone()))
        assert cohort(inputs)[0].isnan().all()


def test_an_actor_loss_skips_the_gradients_that_nobody_wants(calls):
    actor, critic, inputs = network((3, 32, 2)), network((2, 32, 1)), torch.randn(3, 40, 3)
    optimizer = Adam(actor.parameters())
    loss = critic(actor(inputs)).sum()
    optimizer.backward(loss)
    wanted = [[bool(at) for at in arguments[-2:]] for name, arguments in calls[2:]]
    assert wanted == [[False, True], [True, False]]
    optimizer.step(torch.zeros(3))
    (expected,) = torch.autograd.grad(plain(critic)(plain(actor)(inputs)).sum(), actor.weights)
    assert_near([optimizer.mean_0], [0.1 * expected])
    critic(actor(inputs)).sum().backward()
    assert critic.weights.grad.any()


def test_backward_through_weights_that_have_moved_is_refused():
    mlp, inputs = network(), torch.randn(3, 5, 4, requires_grad=True)
    optimizer, target = Adam(mlp.parameters()), TargetNetwork(mlp)
    stale = mlp(inputs), target(inputs)
    optimizer.backward(mlp(inputs))
    optimizer.step(torch.ones(3))
    target.update(torch.ones(3))
    for outputs in stale:
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            outputs.sum().backward()


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
def test_torch_sees_every_operation_when_it_needs_to(calls, monkeypatch):
    mlp, inputs, fresh = network(), torch.randn(3, 5, 4), torch.randn(3, 5, 4)
    expected = plain(mlp)(fresh)
    assert_close(torch.func.vmap(mlp)(fresh[None])[0], expected)
    assert_close(torch.export.export(mlp, (inputs,)).module()(fresh), expected)
    assert_close(torch.jit.trace(mlp, inputs, check_trace=False)(fresh), expected)
    with forward_ad.dual_level():
        assert forward_ad.unpack_dual(mlp(forward_ad.make_dual(inputs, fresh))).tangent.any()
    assert copy.deepcopy(mlp).to("meta")(inputs.to("meta")).shape == (3, 5, 2)
    network(activation="elu")(inputs)
    monkeypatch.setattr("cavvy.stacked.kernels.tensors.TURNED_OFF", True)
    assert torch.equal(mlp(fresh), expected)
    assert not calls


def test_large_products_go_to_torch_when_it_has_several_threads(calls):
    mlp, inputs = network((512, 512), seeds=[0]), torch.randn(1, 256, 512)
    torch.set_num_threads(2)
    mlp(inputs)
    assert not calls
    mlp(inputs[:, :8])
    assert calls


def test_a_soft_update_moves_each_member_by_its_own_fraction():
    mlp = network((5, 7, 3), seeds=range(4))
    target = TargetNetwork(mlp)
    old = target.network.weights.clone()
    with torch.no_grad():
        mlp.weights += 1
    target.update(torch.tensor([0.0, 0.25, 0.75, 1.0]).view(4, 1, 1))
    new = target.network.weights
    assert_close(new[1:3], old[1:3] + torch.tensor([[0.25], [0.75]]))
    assert torch.equal(new[0], old[0])
    assert torch.equal(new[3], mlp.weights[3])


BEFORE = "import cavvy.stacked; assert not {'numba', 'llvmlite'} & set(sys.modules)"
TRAINING = """
import hashlib, torch
from cavvy.stacked import MLP, Adam, Members
members = Members([0, 1])
mlp = MLP(members, [5, 70, 21, 3], "tanh")
optimizer, inputs = Adam(mlp.parameters()), members.normal("inputs", 83, 5)
for _ in range(3):
    optimizer.backward(mlp(inputs).square())
    optimizer.step(torch.full((2,), 0.01), torch.ones(2))
digest = hashlib.sha256(mlp.weights.detach().numpy()).hexdigest()
"""


def train(cache):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
    script = f"import sys\n{BEFORE}\n{TRAINING}\nprint(digest, 'numba' in sys.modules)"
    command = [sys.executable, "-c", script]
    return subprocess.check_output(command, env=environment, text=True).split()


def test_fresh_and_cached_code_train_alike(tmp_path):
    here = {}
    exec(TRAINING, here)  # On code that was compiled apart from theirs.
    assert train(tmp_path) == [here["digest"], "True"]
    assert train(tmp_path) == [here["digest"], "False"]
    assert len([path for path in tmp_path.iterdir() if path.suffix != ".lock"]) == 1


def test_of_builds_that_race_one_is_made_and_the_others_wait_for_it(tmp_path, monkeypatch):
    monkeypatch.setenv("CAVVY_CACHE", str(tmp_path))
    together, builds = threading.Barrier(8, timeout=60), []

    def build():
        builds.append(os.urandom(2**20))
        return builds[-1]

    def load(_):
        together.wait()
        return cache.cached("name", build)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(load, range(8))) == builds * 8
    assert [cache.cached("name", pytest.fail)] == builds


def test_a_damaged_or_unwritable_cache_is_passed_over(tmp_path, monkeypatch):
    builds = []
    (tmp_path / "file").touch()
    folders = [tmp_path / "file" / "unwritable", tmp_path / "user"]
    monkeypatch.setattr(cache, "_cache_folders", lambda: folders)

    def load():
        return cache.cached("name", lambda: builds.append(1) or b"code"), len(builds)

    assert load() == (b"code", 1)
    assert load() == (b"code", 1)
    stored = tmp_path / "user" / "name"
    stored.write_bytes(stored.read_bytes()[:-1])
    assert load() == (b"code", 2)
    folders.pop()
    assert load() == (b"code", 3)
