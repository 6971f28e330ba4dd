"""Learning from a dataset with rewards: offline, and as the start of a replay buffer."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import cavvy
import cavvy.jobs
from cavvy import InputError, results
from cavvy.engine.collector import Collector
from cavvy.jobs.training.offline import Offline
from cavvy.runs.driver import Driver
from cavvy.specs.jobs import OfflineSpec
from cavvy.testing import Reach
from tests.support import learner

HERE = {"workers": 1, "quiet": True}
SMALL = {"network.hidden": [16], "batch_size": 64, "learning_rate": 0.02, "tau": 0.2, "gamma": 0.5}
BRIEF = {"steps": 12, "seeds": 2, "eval_every": 0, "eval_episodes": 2, "settings": SMALL} | HERE
BRIEF["checkpoint_every"] = 1000


class Fork(gymnasium.Env):
    """Going right (1, or above 4) pays 1 if it is done twice. Going left at once pays 0.3."""

    observation_space = spaces.Box(-1, 1, (1,))

    def __init__(self, continuous=False):
        self.action_space = spaces.Box(2, 6, (1,)) if continuous else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = -1
        return np.float32([-1]), {}

    def step(self, action):
        is_right = action[0] > 4 if np.ndim(action) else action == 1
        self.place += 1
        reward = float(self.place == 1) if is_right else 0.3 * (self.place == 0)
        return np.float32([self.place]), reward, self.place == 1 or not is_right, False, {}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def store_forks(continuous=False, **options):
    """Mostly left turns, so that cloning earns 0.3."""
    env, generator, episodes = Fork(continuous), np.random.default_rng(0), []
    for _ in range(60):
        seen, actions, rewards, is_over = [env.reset()[0]], [], [], False
        while not is_over:
            right = generator.random() < 0.35
            actions.append([2.5 + 1.5 * (right + generator.random())] if continuous else int(right))
            observation, reward, is_over, _, _ = env.step(actions[-1])
            seen.append(observation)
            rewards.append(reward)
        episode = {"observations": seen, "actions": actions, "rewards": rewards}
        episodes.append(episode | {"terminated": True})
    return cavvy.import_dataset(episodes, "forks", **options)


def walk(steps=10, **arrays):
    """One flat file of a walk along a line, whose reward is the step's number."""
    place = np.arange(steps, dtype="f")[:, None]
    given = {"obs": place, "next_obs": place + 1, "actions": np.arange(steps) % 2}
    given |= {"rewards": place[:, 0], "episode_lengths": [steps]} | arrays
    np.savez("walk.npz", **{key: own for key, own in given.items() if own is not None})
    return "walk.npz"


def replayed(data, width=1, **settings):
    """Each step that a filled buffer gives: its observation, and its reward, discount and next."""
    job = Offline()
    job.check(OfflineSpec.parse({"agent": "dqn", "data": data, "validation": 0}))

    class Line(gymnasium.Env):
        observation_space, action_space = spaces.Box(-99, 99, (1,)), spaces.Discrete(2)
        reset = step = staticmethod(lambda *_, **__: (np.zeros(1, "f"), {}))

    made = learner("dqn", Line, {"gamma": 0.5, "n_envs": width} | settings, total=100)
    made.fill(job.setup.plan.data)
    batch = made.buffer.sample(500)
    seen = [own.observation["observation"][..., 0] for own in (batch.current, batch.following)]
    rows = torch.stack([seen[0], batch.reward, batch.discount, seen[1]], -1)[batch.valid]
    return {row[0]: tuple(row[1:]) for row in rows.tolist()}, " ".join(job.setup.notes)


@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize("order", [np.arange(10), np.array([3, 9, 0, 7, 5, 1, 8, 4, 2, 6])])
def test_every_transition_arrives_and_only_a_time_limit_bootstraps(order, width):
    place = np.arange(10, dtype="f") + 10 * (np.arange(10) > 4)
    arrays = {"obs": place[:, None], "next_obs": place[:, None] + 1, "rewards": -place}
    arrays |= {"terminated": place == 4, "truncated": place == 19}
    data = walk(episode_lengths=None, **{key: own[order] for key, own in arrays.items()})
    expected = {own: (-own, 0.5 * (own != 4), own + 1) for own in place.tolist()}
    assert replayed(data, width=width)[0] == expected


def test_sums_of_rewards_stop_where_the_data_breaks_off():
    found, _ = replayed(walk(4, obs=np.float32([[0], [1], [7], [8]])), n_steps=3)
    assert found[0] == (0 + 0.5 * 1, 0.25, 2)


def test_a_time_limit_with_no_final_observation_is_left_out():
    ends = {"terminals": np.arange(10) == 4, "timeouts": np.arange(10) == 9}
    found, notes = replayed(walk(next_obs=None, episode_lengths=None, **ends))
    assert sorted(found) == list(range(9)) and found[8] == (8, 0.5, 9) and found[4][1] == 0
    assert "no final observations" in notes


def test_one_flag_for_both_endings_is_pointed_out():
    _, notes = replayed(walk(episode_lengths=None, dones=np.arange(10) == 9))
    assert "a time limit in it counts as a termination" in notes


@pytest.mark.parametrize(
    ("agent", "continuous", "settings"),
    [
        ("iql", False, {"beta": 30}),
        ("iql", True, {"beta": 30}),
        ("td3bc", True, {"policy_delay": 1, "network.hidden": [32, 32]}),
    ],
)
def test_it_beats_the_data_without_stepping_an_environment(
    agent, continuous, settings, monkeypatch
):
    store_forks(continuous)
    settings = SMALL | {"gamma": 0.99, "learning_rate": 0.01} | settings
    settings |= {"expectile": 0.9} if agent == "iql" else {}
    with monkeypatch.context() as patch:
        patch.delattr(Collector, "collect")
        run = cavvy.offline(agent, data="forks", **BRIEF | {"steps": 120, "settings": settings})
    assert [own.steps for own in run.members] == [120, 120]
    assert run.to_json()["return"]["iqm"] is None and "has no return" in repr(run)
    cavvy.export(run, "cavvy:policy.cavvy")
    options = {"env": Fork, "env_args": {"continuous": continuous}, "episodes": 1} | HERE
    assert [own.score for own in cavvy.evaluate("policy.cavvy", **options).members] == [1, 1]


def test_bounds_from_the_data_stay_with_the_policy():
    actions = np.concatenate([own.actions for own in store_forks(continuous=True)]).astype("f")
    run = cavvy.offline("td3bc", data="forks", **BRIEF | {"seeds": 1})
    assert run.members[0].settings["action_bounds"] == [[actions.min()], [actions.max()]]
    options = {"env_args": {"continuous": True}, "start_from": run, "steps": 2, "seeds": 1} | HERE
    heir = cavvy.train("td3bc", Fork, eval_every=0, **options)
    seen = np.float32([[-1], [0]])
    ours, theirs = (cavvy.load(f"run:{own.name}/0").predict(seen) for own in (heir, run))
    np.testing.assert_allclose(ours, theirs, atol=0.02)
    with pytest.raises(InputError, match="action_bounds of its own"):
        cavvy.train("td3", Fork, **options)


def test_held_out_losses_are_those_of_steps_that_it_never_saw():
    # Each one-step episode has a state and a reward of its own, which can only be memorised.
    generator = np.random.default_rng(0)
    arrays = {"obs": np.eye(40, dtype="f"), "rewards": generator.choice([-1.0, 1.0], 40)}
    data = walk(40, next_obs=None, episode_lengths=None, terminals=np.ones(40, bool), **arrays)
    run = cavvy.offline("dqn", data=data, validation=0.5, **BRIEF | {"steps": 100, "seeds": 1})
    assert results.metrics(run.name, "train/loss")["value"].iloc[-1] < 0.01
    assert run.metrics["validation_loss"] > 0.3


def test_a_held_out_loss_is_that_of_the_saved_policy():
    arrays = {"obs": np.zeros((20, 1), "f"), "rewards": np.full(20, 0.5), "actions": [0] * 20}
    data = walk(20, next_obs=None, episode_lengths=None, terminals=np.ones(20, bool), **arrays)
    run = cavvy.offline("dqn", data=data, **BRIEF | {"steps": 2, "seeds": 1})
    one = {"observation_space": spaces.Box(-1, 1, (1,)), "action_space": spaces.Discrete(1)}
    one["step"] = lambda self, action: (np.zeros(1, "f"), 0.0, True, False, {})
    one["reset"] = lambda self, **_: (np.zeros(1, "f"), {})
    played = cavvy.collect(run, env=type("One", (gymnasium.Env,), one), episodes=1, **HERE)
    q = cavvy.dataset(played)[0].values[0]
    assert run.metrics["validation_loss"] == pytest.approx(0.5 * (q - 0.5) ** 2, rel=1e-4)
    assert run.metrics["validation_accuracy"] == 1


@pytest.mark.parametrize(("job", "step"), [("offline", 6), ("train", 0)])
def test_resume_is_exact_without_the_dataset(job, step, monkeypatch):
    store_forks()
    settings = SMALL | {"normalize_observations": True, "scale_rewards": "deviation"}
    options = BRIEF | {"data": "forks", "settings": settings | {"buffer": "prioritized"}}
    options |= {"checkpoint_every": 6}
    options |= {"env": Fork} if job == "train" else {}
    whole = cavvy.run_job(job, "iql", **options)
    with monkeypatch.context() as patch:
        patch.setattr(Driver, "pause_reason", lambda own: "paused" * (own.steps >= step))
        with pytest.raises(cavvy.RunError, match="paused"):
            cavvy.run_job(job, "iql", name="half", **options)
    cavvy.jobs.delete_dataset("forks")
    for ours, theirs in zip(cavvy.resume("half", quiet=True).members, whole.members, strict=True):
        assert (ours.weights_sha256, ours.metrics) == (theirs.weights_sha256, theirs.metrics)


def test_train_learns_from_the_data_what_it_never_meets():
    class Stuck(Fork):
        """Whatever is done at first counts as going left."""

        def step(self, action):
            return super().step(0)

    store_forks(env=Fork)
    settings = SMALL | {"gamma": 0.9, "train_freq": 1, "n_envs": 3, "gradient_steps": 4}
    settings["target_update_interval"] = 3
    options = BRIEF | {"steps": 60, "settings": settings, "eval_env": Fork}
    run = cavvy.train("dqn", Stuck, data="forks", **options)
    assert [own.score for own in run.members] == [1, 1]
    assert "rollout/return" in results.metric_names(run.name)


def test_td3_goes_on_from_td3bc():
    store_forks(continuous=True)
    env = {"env": Fork, "env_args": {"continuous": True}}
    run = cavvy.offline("td3bc", data="forks", **env, **BRIEF)
    assert "rollout/return" not in results.metric_names(run.name)
    options = BRIEF | {"steps": 2, "settings": {"learning_rate": 0}}
    heir = cavvy.train("td3", Fork, start_from=run, data="forks", **options)
    assert heir.members[0].settings["learning_starts"] == 0
    assert [own.score for own in heir.members] == [own.score for own in run.members]


def test_searches_learn_offline_with_and_without_an_environment():
    store_forks(env=Fork)
    options = BRIEF | {"data": "forks", "seeds": 1, "steps": 4, "eval_every": 4}
    trials = {"trials": 2, "confirm": 2, "confirm_seeds": 1, "sampler": "grid"}
    options["search"] = {"gamma": [0.5, 0.9]}
    tuned = cavvy.tune("iql", **options, **trials)
    first, second = tuned.outcome["confirmed"]
    assert 0 < first["confirmed"] < second["confirmed"] and tuned.score.iqm is None
    assert tuned.metrics["validation_loss"] == first["confirmed"]
    for env in (None, Fork):
        run = cavvy.pbt("iql", env, population=2, interval=2, online=bool(env), **options)
        assert run.outcome["lineage"] and not run.score.failed
        assert ("rollout/return" in results.metric_names(run.name)) == bool(env)


def test_runs_with_no_return_are_compared_by_a_held_out_loss():
    store_forks()
    for name, rate in (("moved", 0.02), ("still", 0)):
        settings = SMALL | {"learning_rate": rate}
        cavvy.offline("dqn", data="forks", name=name, **BRIEF | {"settings": settings})
    with pytest.raises(InputError, match="'moved' has no environment, and so no return"):
        results.compare(["moved", "still"])
    ranked = results.compare(["still", "moved"], metric="validation_loss").ranking
    assert ranked == ["dqn learning_rate=0.02", "dqn learning_rate=0"]


def test_a_buffer_grows_to_hold_all_the_data(tmp_path):
    (tmp_path / "small.yml").write_text(
        "CartPole-v1: {policy: MlpPolicy, n_timesteps: 8, buffer_size: 5, train_freq: 4}"
    )
    data = walk(12, obs=np.zeros((12, 4), "f"), next_obs=np.zeros((12, 4), "f"))
    run = cavvy.offline("dqn", env="CartPole-v1", data=data, preset="small.yml", **BRIEF)
    assert (run.members[0].settings["buffer_size"], run.members[0].settings["train_freq"]) == (
        12,
        1,
    )


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        ({"rewards": None}, {}, "Episode 0 of 'walk.npz' has no rewards"),
        ({"actions": None}, {}, "has no actions"),
        ({}, {"agent": "ppo"}, "ppo has no replay buffer"),
        ({}, {"settings": {"buffer_size": 5}}, "needs a buffer_size of 9"),
        ({}, {"settings": {"gradient_steps": 4}}, "each step is one update"),
        ({}, {"settings": {"train_freq": [1, "episode"]}}, "plays no episodes"),
        ({}, {"env": "Pendulum-v1"}, "Episode 0 of 'walk.npz' does not fit"),
        ({}, {"eval_env": "CartPole-v1"}, "needs an environment"),
        ({"actions": np.ones((10, 1))}, {"agent": "sac"}, "needs finite bounds"),
    ],
)
def test_what_cannot_work_is_refused_before_there_is_a_run(arrays, options, message):
    with pytest.raises(InputError, match=message):
        cavvy.offline(**{"agent": "iql", "data": walk(**arrays)} | options, **HERE)
    assert not results.runs()


class Near(Reach):
    def compute_reward(self, achieved, desired, info):
        return super().compute_reward(achieved, desired, {"tolerance": 0.5})


def test_hindsight_relabels_recorded_steps_if_it_has_an_environment_and_needs_no_infos():
    cavvy.collect("random", env=Near, episodes=8, name="walks", **HERE)
    options = BRIEF | {"data": "dataset:walks", "settings": SMALL | {"buffer": "her"}}
    plain = cavvy.offline("iql", env=Near, **options | {"settings": SMALL})
    relabelled = cavvy.offline("iql", env=Near, **options)
    assert relabelled.members[0].weights_sha256 != plain.members[0].weights_sha256
    with pytest.raises(InputError, match="her asks an environment for rewards"):
        cavvy.offline("iql", **options)
    options["settings"] |= {"copy_info_dict": True}
    with pytest.raises(InputError, match="without their infos"):
        cavvy.offline("iql", env=Near, **options)
