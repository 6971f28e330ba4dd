import gymnasium
import numpy as np
import pytest

import cavvy
from cavvy import results
from cavvy.contracts import MetricProcessor
from cavvy.engine import evaluator
from cavvy.engine.envs.config import HELD_OUT, episode_seed
from tests.platform.environments import Counting, Poisoned

SHORT = {"n_steps": 32, "batch_size": 32, "n_epochs": 2}


def train(**options):
    options = {"steps": 256, "seeds": 2, "workers": 1, "settings": SHORT, "quiet": True} | options
    return cavvy.train("ppo", options.pop("env", "CartPole-v1"), **options)


def test_short_episodes_are_not_favoured(monkeypatch):
    def length(seed):
        return np.random.default_rng(seed).choice([1, 100])

    class Uneven(Counting):
        def reset(self, *, seed=None, options=None):
            self.length = length(seed)
            return super().reset(seed=seed)

    monkeypatch.setattr(evaluator, "_SIDE_BY_SIDE", 2)
    result = cavvy.evaluate("random", env=Uneven, episodes=12)
    lengths = [length(episode_seed(HELD_OUT, 0, 0, number)) for number in range(12)]
    assert result.members[0].returns == lengths and set(lengths) == {1, 100}
    assert (result.score.low, result.score.high) == (None, None)


def test_an_endless_episode_is_capped_and_reported():
    result = cavvy.evaluate("random", env=Counting, env_args={"length": None}, episodes=2)
    assert (result.members[0].returns, result.members[0].capped) == ([10_000, 10_000], 2)
    assert "2 episodes capped" in repr(result)


def test_a_longer_limit_of_the_environments_own_stands(monkeypatch):
    monkeypatch.setattr("cavvy.engine.envs.config.EPISODE_CAP", 10)
    limit = [{"TimeLimit": {"max_episode_steps": 30}}]
    result = cavvy.evaluate("random", env=Counting, env_args={"length": None}, wrappers=limit)
    assert (result.score.mean, result.members[0].capped) == (30, 0)


def test_scores_come_from_the_evaluation_environment_and_fail_with_it():
    run = train(env=Counting, eval_env=lambda: Counting(5), steps=32)
    assert (run.score.mean, results.metrics(run.name, "rollout/return").value[0]) == (5, 3)
    with pytest.raises(cavvy.RunError, match="No member could be evaluated"):
        train(env=Counting, eval_env=Poisoned, steps=32)


def test_an_episode_limit_truncates():
    settings = {"max_episode_steps": 7}
    result = cavvy.evaluate("random", env=Counting, env_args={"length": None}, settings=settings)
    assert (result.metrics["avg_length"], result.members[0].capped) == (7, 0)


def test_evaluating_never_or_often_gives_the_same_weights():
    settings = SHORT | {"normalize_observations": True}
    never, often = (train(eval_every=every, settings=settings) for every in (0, 32))
    assert [m.weights_sha256 for m in never.members] == [m.weights_sha256 for m in often.members]
    assert len(results.metrics(often.name, "eval/return")) == 2 * 8


def test_evaluate_inherits_the_environment_and_repeats_the_reported_episodes():
    run = train(
        env_args={"max_episode_steps": 30},
        wrappers=[{"ClipReward": {"max_reward": 0.5}}],
        settings=SHORT | {"frame_stack": 3},
    )
    again = cavvy.evaluate(run, workers=1)
    assert [m.returns for m in again.members] == [m.returns for m in run.members]
    assert again.metrics["avg_reward"] == pytest.approx(again.metrics["avg_length"] / 2)
    assert max(run.members[0].returns) <= 15


def test_best_goes_by_the_stored_evaluations():
    run = train(seeds=3, steps=640, eval_every=64)
    curve = results.metrics(run.name, "eval/return")
    final = curve[curve.step == 640].set_index("member").value
    best_member = cavvy.evaluate(f"run:{run.name}/best", episodes=1).members[0]
    best_ever = cavvy.evaluate(f"run:{run.name}/best@best", episodes=1).members[0]
    assert (best_member.index, best_member.steps) == (final.idxmax(), 640)
    assert curve.set_index(["member", "step"]).value[best_ever.index, best_ever.steps] == max(
        curve.value
    )


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("run:poel", "Did you mean 'pole'"),
        ("pole", "Did you mean 'run:pole'"),
        ("run:pole/7", "has no member 7"),
        ("run:pole@5", "It has steps 0, 32"),
        ("run:pole/", "should look like"),
    ],
)
def test_a_wrong_reference_says_what_there_is(reference, message):
    train(name="pole", steps=32)
    with pytest.raises(cavvy.InputError, match=message):
        cavvy.evaluate(reference)


def test_a_policy_is_refused_in_other_spaces():
    with pytest.raises(cavvy.InputError, match="does not fit the environment: it observes"):
        cavvy.evaluate(train(steps=32), env="Acrobot-v1")


def test_a_failing_metric_is_null_and_the_others_stand(capsys):
    class Broken(MetricProcessor):
        def measure(self, episode):
            raise KeyError("goal")

    class Furthest(MetricProcessor):
        needs_observations = True

        def measure(self, episode):
            assert episode.observations["observation"][:, 0].tolist() == list(range(301))
            return episode.observations["observation"].max()

    result = cavvy.evaluate(
        "random", env=Counting, env_args={"length": 300}, episodes=2, plugins=[Broken, Furthest]
    )
    assert result.metrics == {
        "avg_reward": 300,
        "avg_length": 300,
        "avg_reward_freq": 1,
        "furthest": 300,
    } | dict.fromkeys(
        ["broken", "avg_entropy", "avg_value", "avg_action_prob", "success_rate", "value_error"]
    )
    assert "The metric 'broken' failed: KeyError" in capsys.readouterr().err


def test_render_shows_one_episode_at_a_time():
    shown = []

    class Watched(Counting):
        def __init__(self, render_mode=None):
            super().__init__()
            self.render_mode = render_mode

        def step(self, action):
            shown.extend([(self.render_mode, self.seen[0])] * bool(self.render_mode))
            return super().step(action)

    cavvy.evaluate("random", env=Watched, episodes=2, render=True)
    assert shown == [("human", count) for count in (0, 1, 2, 0, 1, 2)]


def test_predict_takes_one_observation_or_a_batch_and_plays_as_evaluation_does():
    run = train(settings=SHORT | {"normalize_observations": True, "frame_stack": 2})
    policy = cavvy.load(f"run:{run.name}/1")
    env = policy.make_env()
    observation, _ = env.reset(seed=episode_seed(HELD_OUT, 0, 1, 0))
    seen, actions, over = [], [], False
    while not over:
        seen.append(observation)
        actions.append(policy.predict(observation))
        observation, _, terminated, truncated, _ = env.step(actions[-1])
        over = terminated or truncated
    assert len(actions) == run.members[1].returns[0]
    assert policy.predict(np.stack(seen)).tolist() == actions
    with pytest.raises(cavvy.InputError, match=r"shape \(2, 4\)"):
        policy.predict(np.zeros(3))


def test_sampled_actions_differ_from_greedy_ones():
    policy = cavvy.load(train(env="Pendulum-v1", steps=32))
    batch = np.zeros((50, 3))
    assert np.ptp(policy.predict(batch)) == 0
    assert np.std(policy.predict(batch, stochastic=True)) > 0.5
    assert policy.predict(batch[0]) in gymnasium.make("Pendulum-v1").action_space


def test_check_reports_what_an_environment_is_like():
    from cavvy.jobs.checking import check_env
    from tests.platform.environments import Unrepeatable

    report = check_env("Pendulum-v1")
    assert (report.seeded, report.replayable, report.time_limit) == (True, True, 200)
    assert "sac" in report.agents and "dqn" not in report.agents
    assert -1700 < report.random_return < -900
    careless = check_env(Unrepeatable)
    assert (careless.seeded, careless.replayable, careless.random_return) == (False, False, 3)
    assert "super().reset(seed=seed)" in careless.problems[0]
