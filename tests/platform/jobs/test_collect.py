import io
import math

import numpy as np
import pytest

import cavvy
from cavvy import InputError, RunError, jobs, results
from cavvy.contracts import Episode, MetricProcessor, decode_video
from cavvy.spaces import Spaces
from cavvy.store.parts import PartWriter
from cavvy_plugins.metrics.averages import AverageActionProbability
from cavvy_plugins.metrics.value_error import CriticError
from tests.kills import run_and_kill
from tests.platform.environments import Counting, Noting

HERE = {"workers": 1, "quiet": True}
PPO = {"settings": {"n_steps": 64, "n_epochs": 1}, "eval_episodes": 1, **HERE}


def starts(dataset):
    return [tuple(episode.observations["observation"][0]) for episode in dataset]


def test_an_episode_holds_every_step_with_its_final_observation_and_infos():
    arguments = {"length": 300, "ending": "truncated"}
    run = cavvy.collect("random", env=Counting, env_args=arguments, episodes=2, name="d", **HERE)
    first, _ = cavvy.dataset("dataset:d")
    assert first.observations["observation"][:, 0].tolist() == list(range(301))
    assert [info["count"] for info in first.infos] == list(range(1, 301))
    assert (first.total_reward, first.terminated, first.truncated) == (300, False, True)
    assert set(first.actions.tolist()) == {0, 1}
    assert first.values is first.probabilities is first.entropies is first.features is None
    assert run.metrics["avg_value"] is None
    assert run.to_json()["dataset"] == "d"


def test_what_is_recorded_repeats_in_the_environment_and_follows_from_the_policy():
    import gymnasium

    trained = cavvy.train("ppo", "CartPole-v1", steps=128, seeds=1, **PPO)
    run = cavvy.collect(trained, episodes=3, **HERE)
    dataset, policy, env = cavvy.dataset(run), cavvy.load(trained), gymnasium.make("CartPole-v1")
    assert dataset.action_names == ["left", "right"]
    for episode in dataset:
        seen = [env.reset(seed=episode.seed)[0], *(env.step(a)[0] for a in episode.actions)]
        assert np.array_equal(seen, episode.observations["observation"])
        assert np.array_equal(policy.predict(np.array(seen[:-1])), episode.actions)
        chances = episode.probabilities
        assert np.array_equal(chances.argmax(1), episode.actions)
        assert episode.entropies == pytest.approx(-(chances * np.log(chances)).sum(1), abs=1e-5)
        assert episode.features.shape == (len(episode), 64)
    values = np.concatenate([episode.values for episode in dataset])
    assert run.metrics["avg_value"] == pytest.approx(values.mean(), rel=1e-5)
    assert jobs.measure_dataset(run) == pytest.approx(run.metrics)


@pytest.mark.parametrize(
    ("agent", "env", "settings", "has"),
    [
        ("dqn", "CartPole-v1", {}, "values features"),
        ("sac", "Pendulum-v1", {"network.hidden": [8]}, "values features entropies"),
        ("td3", "Pendulum-v1", {"network.hidden": [8], "share_trunk": True}, "values features"),
        ("a2c", "CartPole-v1", {"network": "gru"}, "values features entropies probabilities"),
    ],
)
def test_each_agent_supplies_what_it_has_and_nothing_else(agent, env, settings, has):
    settings = settings | {"max_episode_steps": 5}
    trained = cavvy.train(agent, env, steps=5, seeds=1, settings=settings, eval_every=0, **HERE)
    [episode] = cavvy.dataset(cavvy.collect(trained, episodes=1, **HERE))
    fields = ("values", "features", "entropies", "probabilities")
    assert {name for name in fields if getattr(episode, name) is not None} == set(has.split())


def test_recording_is_seeded_appends_new_episodes_and_can_repeat_one_start():
    def collect(**options):
        return cavvy.collect("random", env="CartPole-v1", **HERE | {"episodes": 3} | options)

    first, again, other = (starts(cavvy.dataset(collect(seed=seed))) for seed in (1, 1, 2))
    assert first == again != other
    collect(name="d", seed=1)
    appended = collect(append="d", seed=1)
    assert starts(cavvy.dataset("d"))[:3] == first
    assert len(set(starts(cavvy.dataset(appended)))) == 6
    assert len(appended.members[0].returns) == 3
    same = cavvy.dataset(collect(same_start=True, episodes=70))
    assert len(set(starts(same))) == 1
    assert len({episode.actions.tobytes() for episode in same}) > 60
    with pytest.raises(InputError, match="Cannot add to 'd': it observes"):
        cavvy.collect("random", env="Pendulum-v1", append="d", **HERE)


def test_recordings_never_start_where_scores_do():
    Noting.seeds.clear()
    cavvy.evaluate("random", env=Noting, episodes=20, **HERE)
    scored = set(Noting.seeds)
    recorded = cavvy.dataset(cavvy.collect("random", env=Noting, episodes=20, **HERE))
    assert not scored & {episode.seed for episode in recorded}


def test_each_checkpoint_of_a_member_plays_the_same_starts():
    trained = cavvy.train("ppo", "CartPole-v1", steps=128, seeds=2, **PPO)
    run = cavvy.collect(trained, each_checkpoint=True, episodes=2, **HERE)
    dataset = cavvy.dataset(run)
    seen = {}
    for episode, start in zip(dataset, starts(dataset), strict=True):
        seen.setdefault((episode.member, episode.step), []).append(start)
    assert set(seen) == {(member, step) for member in (0, 1) for step in (0, 64, 128)}
    assert seen[0, 0] == seen[0, 128] != seen[1, 128]
    assert [member.steps for member in run.reported] == [128, 128]


def test_video_has_a_frame_for_each_observation():
    settings = {"max_episode_steps": 4}
    run = cavvy.collect(
        "random", env="CartPole-v1", episodes=2, video=True, settings=settings, **HERE
    )
    for episode in cavvy.dataset(run):
        assert [frame.shape for frame in decode_video(episode.video)] == [(400, 600, 3)] * 5
    with pytest.raises(InputError, match="render_mode"):
        cavvy.collect("random", env=Counting, video=True, **HERE)


def test_a_processor_that_fails_loses_no_episode(capsys):
    class Broken(MetricProcessor):
        def measure(self, episode):
            raise KeyError("goal")

    run = cavvy.collect("random", env=Counting, episodes=5, plugins=[Broken], **HERE)
    assert (run.status, run.metrics["broken"], run.metrics["avg_length"]) == ("completed", None, 3)
    assert len(cavvy.dataset(run)) == 5
    assert "The metric 'broken' failed" in capsys.readouterr().err


def test_episodes_reach_the_disk_as_they_end(monkeypatch):
    held, add = [], PartWriter.add
    monkeypatch.setattr("cavvy.store.parts._PART_BYTES", 20_000)
    monkeypatch.setattr(PartWriter, "add", lambda *a: held.append(len(a[0]._held)) or add(*a))
    run = cavvy.collect("random", env=Counting, episodes=200, **HERE)
    assert len(cavvy.dataset(run)) == len(held) == 200
    assert max(held) < 10


def test_a_killed_recording_resumes_to_the_same_episodes():
    options = {"env": "CartPole-v1", "episodes": 150, **HERE}
    whole = cavvy.dataset(cavvy.collect("random", **options))
    dying = (PartWriter, "flush")
    run_and_kill(lambda: cavvy.collect("random", name="cut", **options), dying, at=4)
    assert (results.show("cut").status, len(cavvy.dataset("cut"))) == ("interrupted", 64)
    resumed = cavvy.resume("cut", quiet=True)
    assert len(resumed.members[0].returns) == 150
    for ours, theirs in zip(cavvy.dataset("cut"), whole, strict=True):
        assert np.array_equal(ours.actions, theirs.actions)


def test_a_damaged_part_is_named(workspace):
    run = cavvy.collect("random", env=Counting, episodes=2, **HERE)
    [part] = workspace.glob("artifacts/datasets/*/*.parquet")
    import pyarrow.parquet

    assert pyarrow.parquet.read_table(io.BytesIO(part.read_bytes())).num_rows == 2
    part.write_bytes(part.read_bytes()[:-9])
    with pytest.raises(RunError, match="missing, cut short or altered"):
        cavvy.dataset(run)[0]


@pytest.mark.parametrize(
    ("terminated", "error"), [(True, (1.25 + 1 + 4) / 3), (False, (0.5 + 2.5) / 2)]
)
def test_value_error_is_against_the_discounted_return(terminated, error):
    # Terminated, the returns are 3, 4 and 4. Cut short, the last value stands in: 4 and 6.
    episode = Episode(
        observations=None,
        rewards=np.array([1.0, 2.0, 4.0]),
        values=np.array([4.25, 3.0, 8.0]) if terminated else np.array([4.5, 3.5, 8.0]),
        gamma=0.5,
        terminated=terminated,
    )
    assert CriticError().measure(episode) == pytest.approx(error)


def test_the_likeliest_action_of_several_numbers_has_their_joint_probability():
    from gymnasium.spaces import Discrete, MultiDiscrete

    metric = AverageActionProbability()
    metric.spaces = Spaces(Discrete(2), MultiDiscrete([2, 3]))
    chances = np.array([[0.2, 0.8, 0.5, 0.25, 0.25]])
    assert metric.measure(Episode(observations=None, probabilities=chances)) == pytest.approx(0.4)


def test_step_metrics_weigh_steps_and_episode_metrics_weigh_episodes():
    def episode(rewards, **fields):
        return {"observations": np.zeros((len(rewards) + 1, 1)), "rewards": rewards, **fields}

    metrics = jobs.measure_dataset(
        [
            episode([5.0], infos=[{"is_success": True}], entropies=[math.log(2)]),
            episode([0.0, 0.0, 0.0], infos=[{}, {}, {"is_success": False}], entropies=[0, 0, 0]),
        ]
    )
    assert metrics["avg_reward"] == 2.5
    assert metrics["avg_reward_freq"] == 0.25
    assert metrics["avg_entropy"] == pytest.approx(math.log(2) / 4)
    assert metrics["success_rate"] == 0.5
    assert metrics["avg_value"] is metrics["value_error"] is None
