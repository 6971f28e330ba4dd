"""Normalisation and dropout in the built-in networks, held to torch's own layers."""

import numpy as np
import pytest
import torch
from torch import nn

import cavvy
from cavvy.stacked import MLP, BatchNorm, Dropout, Members, batch_statistics
from cavvy.testing import check_agent
from tests.plugins.off_policy import Fixed, random_batch
from tests.support import learner

BOTH = {"network.hidden": [8], "network.norm": "batch", "network.dropout": 0.2}


@pytest.mark.parametrize(("norm", "peer"), [("layer", nn.LayerNorm), ("batch", nn.BatchNorm1d)])
def test_each_member_computes_what_torchs_layer_would(norm, peer):
    members = Members([0, 1])
    ours, inputs = MLP(members, [3, 5, 2], norm=norm), members.normal("inputs", 2, 6, 3)
    trained = ours(inputs)
    (gradient,) = torch.autograd.grad(trained.square().sum(), ours.weights)
    for row in range(2):
        first, last = nn.Linear(3, 5), nn.Linear(5, 2)
        linear = [*first.parameters(), *last.parameters()]
        nn.utils.vector_to_parameters(ours.weights[row].detach(), linear)
        theirs, own = nn.Sequential(first, peer(5), nn.ReLU(), last), inputs[row].flatten(0, 1)
        expected = theirs(own)
        torch.testing.assert_close(trained[row].flatten(0, 1), expected)
        slopes = torch.autograd.grad(expected.square().sum(), linear)
        torch.testing.assert_close(gradient[row], nn.utils.parameters_to_vector(slopes))
        torch.testing.assert_close(ours.eval()(inputs)[row].flatten(0, 1), theirs.eval()(own))


def test_batch_statistics_leave_out_invalid_samples_and_a_lone_one():
    norm = BatchNorm(Members([0, 1]), 1)
    values = torch.tensor([1.0, 3.0, 1000.0]).view(1, 1, 3, 1).repeat(2, 1, 1, 1)
    with batch_statistics(torch.tensor([[[True, True, False]], [[True, False, False]]])):
        found = norm(values)
    assert found[0].flatten()[:2].tolist() == pytest.approx([-1, 1], abs=1e-4)
    assert norm.mean.flatten().tolist() == pytest.approx([0.2, 0])
    assert norm.variance.flatten().tolist() == pytest.approx([0.9 + 0.1 * 2, 1])
    assert torch.autograd.grad(found.sum(), norm.scale)[0].isfinite().all()


def test_dropout_keeps_the_mean_and_follows_a_members_own_seed():
    pair = Dropout(Members([0, 1]), 0.25)(torch.ones(2, 4000))
    assert pair.unique().tolist() == pytest.approx([0, 4 / 3])
    assert pair.mean(1).tolist() == pytest.approx([1, 1], abs=0.03)
    assert pair[1].equal(Dropout(Members([1]), 0.25)(torch.ones(1, 4000))[0])
    assert not pair[0].equal(pair[1])


def test_an_update_moves_a_critics_statistics_once_and_the_target_takes_them():
    settings = BOTH | {"network.norm": "none", "network.dropout": 0, "critic.norm": "batch"}
    agent = learner("sac", "Pendulum-v1", settings).agent.train()
    agent.progress.steps = 101
    batch, layers = random_batch(3, torch.zeros(8, 1), 0), agent.critics.each[0].layers
    matrix, bias = layers.layers()[0]
    hidden = batch.current.observation["observation"][0, 0] @ matrix[0, :, :3].T + bias
    agent.learn(Fixed(batch))
    for critics in (agent.critics, agent.target_critics.network):
        mean = critics.each[0].layers.regularizers[0][1].mean
        torch.testing.assert_close(mean.flatten(), 0.1 * hidden.mean(0))
    assert not list(agent.actor.buffers())


@pytest.mark.parametrize(("agent", "network"), [("ppo", "mlp"), ("dqn", "gru")])
def test_members_stay_apart_and_resume_and_copy_exactly(agent, network):
    check_agent(agent, BOTH | {"network": network}, env="CartPole-v1", steps=28)


def test_a_saved_policy_acts_alike_alone_and_as_onnx(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    settings = BOTH | {"learning_starts": 4, "batch_size": 8}
    options = {"workers": 1, "quiet": True, "eval_episodes": 1, "eval_every": 0}
    run = cavvy.train("td3", "Pendulum-v1", steps=16, seeds=1, settings=settings, **options)
    cavvy.export(run, to=f"onnx:{tmp_path}/policy.onnx")
    seen = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)
    session, policy = onnxruntime.InferenceSession(f"{tmp_path}/policy.onnx"), cavvy.load(run)
    expected = np.stack([policy.predict(own) for own in seen])
    assert session.run(None, {"observation": seen})[0] == pytest.approx(expected, abs=1e-5)
