"""The GPU path. Without a GPU, torch's meta device stands in to catch stray CPU tensors."""

import pytest
import torch

import cavvy
from cavvy.stacked import graphs, tree_map
from cavvy.stacked.rows import take
from tests.platform.engine.test_collector import collect
from tests.plugins import relay
from tests.plugins.connectors.test_pettingzoo import collect as collect_team
from tests.support import env_config, learner, population, same

gpu = pytest.mark.gpu
ROLLOUT = {"n_envs": 2, "n_steps": 16}
REPLAY = {"n_envs": 2, "learning_starts": 16, "batch_size": 16, "network.hidden": [32]}
PPO = ROLLOUT | {"batch_size": 12, "n_epochs": 2, "learning_rate": "lin_0.001"}
CASES = [
    ("ppo", "CartPole-v1", PPO | {"target_kl": 0.001, "normalize_observations": True}),
    ("ppo", "Pendulum-v1", PPO | {"use_sde": True, "scale_rewards": "deviation"}),
    ("ppo", "Taxi-v4", PPO | {"network": "lstm", "accumulate_gradients": True}),
    ("ppo", "benchmarks/helpers/catch.py:Catch", PPO | {"network": "cnn", "share_trunk": True}),
    ("a2c", "CartPole-v1", ROLLOUT),
    ("dqn", "CartPole-v1", REPLAY | {"gradient_steps": 3, "target_update_interval": 16}),
    ("dqn", "Taxi-v4", REPLAY | {"buffer": "prioritized", "n_steps": 3, "double": True}),
    ("dqn", "CartPole-v1", REPLAY | {"network": "gru"}),
    ("td3", "Pendulum-v1", REPLAY | {"explorer": "ornstein-uhlenbeck"}),
    ("sac", "Pendulum-v1", REPLAY),
    ("ppo", "torch:CartPole-v1", PPO | {"scale_rewards": "deviation"}),
    ("sac", "torch:Pendulum-v1", REPLAY),
    ("tqc", "Pendulum-v1", REPLAY | {"n_quantiles": 5}),
    ("crossq", "Pendulum-v1", REPLAY | {"critic.hidden": [32], "renorm_warmup_steps": 2}),
    ("qrdqn", "cavvy.testing:Reach", REPLAY | {"buffer": "her", "explorer": "noisy"}),
    ("pqn", "CartPole-v1", ROLLOUT | {"batch_size": 12}),
    ("vdn", relay.ENV, REPLAY | {"n_steps": 2, "target_update_interval": 16}),
    ("mappo", relay.ENV, PPO | {"network": "gru", "joint_ratio": True, "team_reward": True}),
    ("mat", relay.ENV, PPO | {"width": 16, "n_heads": 2, "normalize_values": "popart"}),
]
each_case = pytest.mark.parametrize(("agent", "env", "settings"), CASES)


def trained(agent, env, settings, device, steps=128):
    with population(agent, env, settings, total=128, device=device) as group:
        group.advance(steps)
        assert len(group.running) == 2
        return group.weights()


@pytest.mark.parametrize(("agent", "env", "settings"), CASES[:5] + CASES[-2:])
def test_an_update_uses_no_cpu_tensor_and_reads_no_value(agent, env, settings, monkeypatch):
    # Seeding initial weights reads numbers, which the meta device does not have.
    monkeypatch.setattr("cavvy.stacked.Members.each", lambda self, purpose: range(len(self)))
    # Move parameters in place, as a move to a GPU does.
    monkeypatch.setattr(torch.__future__, "_swap_module_params_on_conversion", True)
    one = learner(agent, env, settings, total=128, device="meta")
    steps = (collect_team if one.spaces.agents else collect)(
        env_config(env), envs=2, length=16
    ).steps
    if one.memory_size:
        steps.memory = torch.zeros(*steps.valid.shape, one.memory_size)
    one.buffer.add(tree_map(lambda field: field.to("meta"), steps))
    assert all(metric.is_meta for metric in one.agent.learn(one.buffer).values())


@gpu
@each_case
def test_the_gpu_learns_what_the_cpu_does(agent, env, settings, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    monkeypatch.setattr("cavvy.stacked.members._draws_on_host", lambda device: False)
    start, on_cpu = (trained(agent, env, settings, "cpu", steps) for steps in (0, 64))
    on_gpu = trained(agent, env, settings, "cuda:0", 64)

    def distance(first, second):
        return sum((first[key] - second[key]).abs().sum() for key in first if "agent" in key)

    for member in (0, 1):
        assert (
            distance(on_gpu[member], on_cpu[member]) < distance(start[member], on_cpu[member]) / 50
        )


@gpu
@each_case
def test_a_graph_replays_exactly_what_eager_torch_does(agent, env, settings, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: replays.append(replay(g)))
    recorded = trained(agent, env, settings, "cuda:0")
    assert replays
    monkeypatch.setattr(graphs, "_WARM_UP_CALLS", 10**9)
    eager = trained(agent, env, settings, "cuda:0")
    torch.testing.assert_close(recorded, eager, atol=1e-6, rtol=0)


@gpu
@each_case
def test_an_update_never_waits_for_the_gpu(agent, env, settings):
    with population(agent, env, settings, total=1000, device="cuda:0") as group:
        group.advance(256)
        one = group._hosts[0]._objects[0]._learner
        before = take(one.weights(), [0])
        torch.cuda.set_sync_debug_mode("error")
        try:
            for _ in range(20):
                one.agent.learn(one.buffer)
        finally:
            torch.cuda.set_sync_debug_mode("default")
        assert not same(take(one.weights(), [0]), before)


@gpu
@pytest.mark.parametrize(("agent", "env", "settings"), [CASES[2], CASES[6], CASES[9]])
def test_checkpoints_move_between_devices(agent, env, settings):
    options = {"seeds": 2, "workers": 1, "eval_every": 0, "eval_episodes": 1, "quiet": True}
    run = cavvy.train(agent, env, steps=64, settings=settings, device="auto", **options)
    hashes = {run.members[0].weights_sha256}
    for steps, device in [(128, "cpu"), (192, "cuda")]:
        run = cavvy.resume(run, steps=steps, device=device, quiet=True)
        hashes.add(run.members[0].weights_sha256)
    assert (run.status, len(hashes)) == ("completed", 3)
    on_cpu = cavvy.evaluate(run, episodes=1, workers=1, quiet=True)
    assert on_cpu.score.mean == pytest.approx(run.score.mean, rel=1e-3)


@gpu
@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("bc", {}),
        ("dagger", {}),
        ("airl", ROLLOUT | {"disc_every": 64, "batch_size": 32}),
        ("gail", ROLLOUT | {"disc_every": 64, "batch_size": 32}),
    ],
)
def test_the_gpu_imitates_as_the_cpu_does(method, settings, monkeypatch):
    monkeypatch.setattr("cavvy.stacked.members._draws_on_host", lambda device: False)
    options = {"seeds": 2, "workers": 1, "eval_every": 0, "eval_episodes": 1, "quiet": True}
    options |= {"expert": f"heuristic:{relay.__file__}:expert", "steps": 512, "settings": settings}
    entropies = []
    for device in ("cpu", "cuda"):
        run = cavvy.imitate(method, relay.ENV, device=device, **options)
        played = cavvy.evaluate(run, episodes=4, stochastic=True, workers=1, quiet=True)
        entropies.append(played.metrics["avg_entropy"])
    assert entropies[1] == pytest.approx(entropies[0], rel=0.02)


@gpu
def test_cohorts_in_workers_share_a_gpu_and_resume_exactly():
    options = {"seeds": 4, "workers": 2, "device": "cuda:0,0", "quiet": True, "eval_every": 0}
    options |= {"settings": ROLLOUT | {"batch_size": 16}}
    whole, half = (cavvy.train("ppo", "CartPole-v1", steps=n, **options) for n in (256, 128))
    resumed = cavvy.resume(half, steps=256, quiet=True)
    assert [m.weights_sha256 for m in resumed.members] == [m.weights_sha256 for m in whole.members]


@gpu
def test_a_rollout_in_a_torch_environment_never_waits_for_the_gpu():
    with population("ppo", "torch:CartPole-v1", PPO, total=1000, device="cuda:0") as group:
        group.advance(128)
        cohort = group._hosts[0]._objects[0]
        source = cohort._training_envs.collector._source
        with torch.no_grad():
            source.begin(source.collection)
            torch.cuda.set_sync_debug_mode("error")
            try:
                for time in range(16):
                    source.step(time, cohort._learner.explore(source.inputs()).action)
            finally:
                torch.cuda.set_sync_debug_mode("default")
            assert source.record(None).observation["observation"].is_cuda


@gpu
def test_babyais_network_trains_on_the_gpu():
    settings = PPO | {"network": "babyai"}
    start, end = (trained("ppo", "babyai:GoToLocal", settings, "cuda:0", n) for n in (0, 128))
    assert not same(start[0], end[0])
    assert all(own.float().isfinite().all() for own in end[0].values())


@gpu
def test_a_reward_is_learned_from_comparisons_on_the_gpu():
    options = {"queries": 8, "rounds": 2, "teacher": "scripted", "segment": 10, "steps": 256}
    options |= {"seeds": 2, "workers": 1, "eval_every": 0, "eval_episodes": 1, "quiet": True}
    run = cavvy.feedback.loop("ppo", "Pendulum-v1", settings=PPO, device="cuda", **options)
    assert [member.status for member in run.members] == ["completed"] * 2
