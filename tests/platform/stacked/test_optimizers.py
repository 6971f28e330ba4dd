"""The stacked optimisers, fused and plain, against torch's own run for each member."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from cavvy.stacked import Adam, Optimizer, RMSprop

SHAPES = [(), (5, 7), (1100,)]
RATES = torch.tensor([1e-2, 1e-3, 3e-2])
RULES = [
    (Adam, torch.optim.Adam, {}),
    (Adam, torch.optim.Adam, {"eps": 1e-5, "betas": (0.5, 0.9)}),
    (RMSprop, torch.optim.RMSprop, {"eps": 1e-5, "alpha": 0.9}),
]


@pytest.fixture(autouse=True, params=["fused", "plain"])
def path(request, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr("cavvy.stacked.kernels.tensors.TURNED_OFF", request.param != "fused")
    return request.param


def noise():
    return [torch.randn(3, *shape) for shape in SHAPES]


def give(optimizer, weights, gradients):
    optimizer.backward(sum((w * g).sum() for w, g in zip(weights, gradients, strict=True)))


@pytest.mark.parametrize("limits", [None, torch.tensor([0.5, torch.inf, 33.0])])
@pytest.mark.parametrize(("ours", "theirs", "settings"), RULES)
def test_each_member_steps_as_torch_would(ours, theirs, settings, limits, path, monkeypatch):
    if path == "fused":
        monkeypatch.delattr(Optimizer, "_reference_step")
    weights = [nn.Parameter(values) for values in noise()]
    stacked = ours(weights, **settings)
    solos = [[nn.Parameter(w[member].detach().clone()) for w in weights] for member in range(3)]
    peers = [theirs(s, lr=r, **settings) for s, r in zip(solos, RATES.tolist(), strict=True)]
    for number in range(12):
        gradients, active = noise(), torch.tensor([True, number % 3 == 1, number < 8])
        give(stacked, weights, gradients)
        stacked.step(RATES.view(3, 1, 1), limits, active)
        for member in active.nonzero().flatten().tolist():
            for weight, gradient in zip(solos[member], gradients, strict=True):
                weight.grad = gradient[member].clone()
            if limits is not None:
                nn.utils.clip_grad_norm_(solos[member], limits[member].item())
            peers[member].step()
    assert stacked.steps.tolist() == [12, 4, 8]
    for member, solo in enumerate(solos):
        assert_close([weight[member] for weight in weights], solo, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("limits", [None, torch.ones(3)])
@pytest.mark.parametrize("rule", [Adam, RMSprop])
def test_nan_reaches_only_the_active_member_that_has_it(rule, limits):
    weights = [nn.Parameter(values) for values in noise()]
    optimizer, before, gradients = rule(weights), copy.deepcopy(weights), noise()
    gradients[1][:2, 4, 6] = torch.nan
    give(optimizer, weights, gradients)
    optimizer.step(RATES, limits, torch.tensor([False, True, True]))
    assert all(torch.equal(new[0], old[0]) for new, old in zip(weights, before, strict=True))
    assert not any(state[0].any() for state in optimizer.state_dict().values())
    assert weights[1][1, 4, 6].isnan()
    assert all(weight[2].isfinite().all() for weight in weights)


def test_gradients_add_up_until_a_step_and_unused_parameters_stay():
    used, unused = nn.Parameter(torch.zeros(3, 2)), nn.Parameter(torch.ones(3, 2))
    optimizer = Adam([used, unused])
    optimizer.backward(used)
    optimizer.backward(-3 * used)
    optimizer.step(torch.tensor(0.1, dtype=torch.float64).expand(3))
    assert_close(optimizer.mean_0, torch.full((3, 2), -0.2))
    assert_close(used.data, torch.full((3, 2), 0.1))
    assert unused.eq(1).all()
    with pytest.raises(RuntimeError, match="Call backward"):
        optimizer.step(RATES)


@pytest.mark.parametrize("start", [torch.zeros(2, 3).T, torch.zeros(3, 2, dtype=torch.float64)])
def test_transposed_and_double_parameters(start):
    weight = nn.Parameter(start.clone())
    optimizer = Adam([weight])
    optimizer.backward(weight * torch.tensor([1.0, -1.0]))
    optimizer.step(RATES)
    assert_close(weight.data.float(), torch.stack([-RATES, RATES], dim=1))


def test_a_subclass_keeps_its_own_rule():
    class Descent(Adam):
        def _rule(self, gradient, moments):
            return gradient, moments

    weight = nn.Parameter(torch.zeros(3))
    optimizer = Descent([weight])
    optimizer.backward(5 * weight)
    optimizer.step(RATES)
    assert_close(weight.data, -5 * RATES)


def test_a_restored_optimiser_goes_on_bit_for_bit():
    weights = [nn.Parameter(values) for values in noise()]
    optimizer = Adam(weights)
    give(optimizer, weights, noise())
    optimizer.step(RATES)
    copies, gradients = copy.deepcopy(weights), noise()
    restored = Adam(copies)
    restored.load_state_dict(optimizer.state_dict())
    for each, parameters in (optimizer, weights), (restored, copies):
        give(each, parameters, gradients)
        each.step(RATES, torch.ones(3))
    assert_close(copies, weights, rtol=0, atol=0)
