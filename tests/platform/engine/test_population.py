import pytest
import torch

import cavvy
from cavvy import results
from cavvy.stacked import Members
from tests.platform.environments import Counting, Threads
from tests.support import learner, population, same

SHORT = {"n_envs": 2, "n_steps": 16, "batch_size": 16, "n_epochs": 2}


def last(points, name):
    return {point.member: point.value for point in points if point.name == name}


def test_a_members_noise_does_not_depend_on_its_company():
    alone, together = Members([7]), Members([3, 7, 5])
    for size in (10, 20_000, 5):
        assert torch.equal(alone.normal("a", size)[0], together.normal("a", size)[1])
    assert not torch.equal(alone.normal("a", 5), alone.normal("b", 5))


def test_a_first_update_is_the_same_alone_or_among_fifteen_others():
    settings = {"n_envs": 8, "n_steps": 32, "batch_size": 64, "n_epochs": 4}
    with population("ppo", "CartPole-v1", settings, seeds=[5]) as alone:
        start = alone.weights()[0]
        alone.advance(256)
        expected = alone.weights()[0]
    with population("ppo", "CartPole-v1", settings, seeds=range(16)) as crowd:
        crowd.advance(256)
        torch.testing.assert_close(crowd.weights()[5], expected, atol=1e-6, rtol=0)
    assert max((start[key] - expected[key]).abs().max() for key in start) > 1e-3


def test_advancing_in_pieces_equals_advancing_at_once():
    settings = SHORT | {"learning_rate": "lin_0.001", "scale_rewards": "deviation"}
    with population("ppo", "CartPole-v1", settings, total=200) as whole:
        whole.advance(200)
        expected = whole.weights()
    with population("ppo", "CartPole-v1", settings, total=200) as pieces:
        for steps in (1, 70, 3, 126):
            pieces.advance(steps)
        assert all(same(own, expected[index]) for index, own in pieces.weights().items())


def test_a_schedule_follows_the_whole_run():
    settings = {"n_steps": 50, "n_epochs": 1, "learning_rate": "lin_0.001"}
    with population("ppo", Counting, settings, total=1000) as members:
        members.advance(200)
        assert last(members.advance(300), "train/learning_rate")[0] == pytest.approx(5e-4)


def test_copy_retune_reset_and_retire_work_across_workers():
    settings = SHORT | {"normalize_observations": True, "learning_rate": 1e-3}
    with population("ppo", "CartPole-v1", settings, seeds=range(4), total=400, workers=2) as group:
        start = group.weights()
        group.advance(64)
        donor = group.weights()[0]
        group.copy(0, 3)
        group.retune(3, {"learning_rate": 1.2e-3})
        group.reset(1)
        group.retire(2, "enough")
        before = group.weights()
        assert same(before[3], donor) and same(before[0], donor) and same(before[1], start[1])

        rates = last(group.advance(32), "train/learning_rate")
        assert rates == pytest.approx({0: 1e-3, 1: 1e-3, 3: 1.2e-3})
        after = group.weights()
        assert same(after[2], before[2]) and not same(after[3], after[0])
        assert [member.steps for member in group.members] == [96, 96, 64, 96]
        assert list(group.evaluate(1)) == [0, 1, 2, 3]
        with pytest.raises(cavvy.InputError, match="'n_epochs' is structural"):
            group.retune(0, {"n_epochs": 3})


def test_retiring_a_member_leaves_the_others_on_their_way():
    with population("ppo", "CartPole-v1", SHORT, seeds=range(3)) as undisturbed:
        undisturbed.advance(128)
        expected = undisturbed.weights()[2]
    with population("ppo", "CartPole-v1", SHORT, seeds=range(3)) as group:
        group.advance(64)
        group.retire(0, "enough")
        group.advance(64)
        torch.testing.assert_close(group.weights()[2], expected, atol=1e-5, rtol=0)


def test_a_member_that_diverges_is_retired_with_its_reason():
    with population("a2c", "CartPole-v1", {"network.activation": "relu"}) as group:
        group.retune(1, {"learning_rate": 1e30})
        group.advance(50)
        assert [member.status for member in group.members] == ["running", "failed"]
        assert "weights became NaN or infinite" in group.members[1].reason
        assert all(weight.isfinite().all() for weight in group.weights()[0].values())


def test_a_saved_normaliser_maps_14_to_2():
    source, loaded = (learner("ppo", Counting, {"normalize_observations": True}) for _ in range(2))
    seen = torch.tensor([8.0, 12.0] * 5000).view(1, -1, 1, 1)
    source.view.moments[0].update(seen, torch.ones(1, 10_000, 1, dtype=torch.bool))
    loaded.load_weights(source.weights())
    encoded = loaded.view.observation({"observation": torch.full((1, 1, 1, 1), 14.0)})
    assert encoded["observation"].item() == pytest.approx(2, abs=1e-4)


@pytest.mark.parametrize(("scaling", "divisor"), [("max", 1), ("deviation", 0.31180)])
def test_rewards_are_scaled_for_learning_but_not_in_scores(scaling, divisor):
    from tests.platform.engine.test_collector import collect, env_config

    # With gamma 0.5 the discounted returns are 1, 1.5 and 1.75, whose deviation is 0.3118.
    one = learner("ppo", Counting, {"scale_rewards": scaling, "gamma": 0.5, "n_steps": 300})
    one.learn(collect(env_config(Counting), envs=1, length=300).steps)
    assert one.buffer.rollout().reward.unique().item() == pytest.approx(1 / divisor, rel=1e-3)
    run = cavvy.train("ppo", Counting, steps=6, seeds=1, settings=one.choices[0].flat())
    assert results.metrics(run.name, "rollout/return").value.tolist() == [3]


def test_a_worker_on_each_core_gets_one_thread(monkeypatch):
    monkeypatch.setattr("cavvy.engine.processes.placement.cores", lambda: 2)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    run = cavvy.train("random", Threads, steps=1, seeds=2, log_info=["torch", "blas"])
    for name in ("info/torch", "info/blas"):
        assert results.metrics(run.name, name).value.tolist() == [1, 1]


@pytest.mark.parametrize(("width", "threads"), [(8, 1), (1024, 2)])
def test_only_a_wide_policy_is_evaluated_on_several_threads(monkeypatch, width, threads):
    monkeypatch.setattr("cavvy.engine.processes.placement.cores", lambda: 2)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    settings = {"network.hidden": [width, width], "n_steps": 2, "batch_size": 2, "n_epochs": 1}
    run = cavvy.train("ppo", Threads, steps=2, seeds=1, eval_episodes=1, settings=settings)
    played = cavvy.evaluate(run, episodes=1, metrics=["torch"])
    assert played.metrics["torch"] == threads
