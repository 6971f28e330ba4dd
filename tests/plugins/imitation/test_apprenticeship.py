import numpy as np
import pytest
import torch

import cavvy
from cavvy import InputError, results
from cavvy.contracts import Demonstrations
from cavvy.jobs.imitation.iterations import Iterations
from cavvy.registry.catalog import Catalog
from cavvy_plugins.imitation.apprenticeship import Apprenticeship, ApprenticeshipSettings
from cavvy_plugins.imitation.projection import Projection
from tests.kills import run_and_kill
from tests.platform.environments import Counting
from tests.plugins.gridworld import (
    GAMMA,
    HORIZON,
    MOVES,
    STATES,
    TRUE_WEIGHTS,
    Exact,
    Grid,
    value_of,
    walk,
)
from tests.support import env_config

HERE = {"workers": 1, "quiet": True}
EPSILON = 0.15


def on_the_grid(agent=Exact, **settings):
    """The expert goes right in one episode and down in another, so no one policy matches it."""
    episodes = [walk([0, 0, 0, 4]), walk([1, 1, 1, 4])]
    demos = cavvy.import_dataset([{"observations": own["observations"]} for own in episodes], "e")
    own = {"features": "one-hot", "gamma": GAMMA, "epsilon": EPSILON, "iteration_steps": 1}
    settings = own | {"iterations": 60, "patience": 60, "episodes": 16} | settings
    options = {"seeds": 1, "eval_episodes": 1, "settings": settings}
    return cavvy.imitate("apprenticeship", Grid, agent=agent, demos=demos, **options, **HERE)


def test_on_a_solved_gridworld_the_margin_falls_under_epsilon_and_bounds_the_mixtures_value():
    run = on_the_grid()
    found = run.outcome
    margins = [found["first_margins"]["0"], *(own["margin"] for own in found["iterations"])]
    assert (np.diff(margins) <= 1e-12).all()
    assert margins[-1] < EPSILON < margins[-2]
    assert "under epsilon" in run.members[0].reason
    # The reward keeps its size as the margin shrinks.
    assert [own["losses"]["reward_loss"] for own in found["iterations"]] == pytest.approx(
        [1] * len(found["iterations"])
    )

    def chances(step):
        if step is None:
            return np.full((STATES, len(MOVES)), 1 / len(MOVES))
        policy = cavvy.load(f"run:{run.name}/0@{step}")
        return np.eye(len(MOVES))[policy.predict(np.arange(STATES))]

    [conclusion] = found["conclusions"]
    shares = [part["share"] for part in conclusion["mixture"]]
    assert min(shares) > 0
    assert sum(shares) == pytest.approx(1)
    mixed = sum(part["share"] * value_of(chances(part["step"])) for part in conclusion["mixture"])
    expert = 0.6 * GAMMA**3 / (1 - GAMMA)
    assert np.linalg.norm(TRUE_WEIGHTS) == pytest.approx(1)
    assert abs(mixed - expert) <= EPSILON
    assert min(own["distance"] for own in found["iterations"]) > 2 * EPSILON

    nearest = min(found["iterations"], key=lambda own: own["distance"])
    assert conclusion["step"] == nearest["step"]
    assert cavvy.evaluate(run, episodes=1, **HERE).members[0].steps == nearest["step"]
    assert run.members[0].score == nearest["return"]

    played = cavvy.dataset(cavvy.collect(f"run:{run.name}@mixture", episodes=300, **HERE))
    visits = np.mean(
        [
            GAMMA ** np.arange(HORIZON) @ np.eye(STATES)[e.observations["observation"][:-1]]
            for e in played
        ],
        axis=0,
    )
    assert visits[[3, 12]] == pytest.approx([0.5 * GAMMA**3 / (1 - GAMMA)] * 2, abs=EPSILON + 0.1)


class Stubborn(Exact):
    def learn(self, buffer):
        return {}


def test_a_run_says_whether_it_stalled_or_met_its_limit():
    run = on_the_grid(Stubborn, patience=2)
    assert "stalled" in run.members[0].reason
    assert len(run.outcome["iterations"]) <= 3
    cavvy.jobs.delete_dataset("e")
    run = on_the_grid(iterations=2)
    assert "iteration limit" in run.members[0].reason
    assert len(run.outcome["iterations"]) == 2


def test_the_projection_stays_in_the_hull_and_bears_a_policy_that_lies_on_it():
    projection = Projection(np.array([4.0, 0.0]), [np.zeros(2)], [1.0])
    assert projection.add(np.array([1.0, 0.0]))  # The line would go on to the expert.
    assert (projection.shares, projection.margin) == ([0, 1], 3)
    assert projection.add(np.array([-1.0, 0.0]))
    assert (projection.shares, projection.margin) == ([0, 1, 0], 3)
    with np.errstate(all="raise"):
        assert not projection.add(np.array([1.0, 0.0]))
    method = Apprenticeship.__new__(Apprenticeship)
    method.settings = ApprenticeshipSettings()
    assert "lies on the projection" in method._why_stop([4, 3, 3], is_new=False, is_last=False)


def expectations(features, episodes, limit=None):
    spaces = env_config(Counting).spaces(Catalog())
    spaces.time_limit = limit
    shown = Demonstrations.of(list(cavvy.dataset(episodes)), spaces)
    return Apprenticeship(ApprenticeshipSettings(features=features), spaces, shown, 0.5)._expert


def counted(length, **fields):
    return {"observations": np.arange(length + 1.0)[:, None], **fields}


def test_feature_expectations_are_discounted_sums_over_whole_episodes():
    sigmoid = torch.arange(3.0).sigmoid().numpy()
    ended = counted(3, terminated=True)
    assert expectations("sigmoid", [ended]) == pytest.approx([sigmoid @ [1, 0.5, 0.25]])
    # A last one that stops early without ending is left out, and one past the limit is cut there.
    found = expectations("standardised", [counted(9), ended, counted(1)], limit=4)
    assert found[0] == pytest.approx((1.875 + 1.75) / 2)
    assert expectations("rbf", [ended])[0] == pytest.approx(1.75)
    own = expectations(lambda seen, action: [seen[0], action], [ended | {"actions": [1, 0, 1]}])
    assert own == pytest.approx([1.0, 1.25])
    assert expectations(lambda seen: seen, [ended]) == pytest.approx([1.0])
    with pytest.raises(InputError, match="no actions"):
        expectations(lambda seen, action: [seen[0] * action], [ended])


@pytest.mark.parametrize(
    ("agent", "settings"),
    [("ppo", {"n_envs": 2, "n_epochs": 1}), ("dqn", {"learning_starts": 16, "train_freq": 16})],
)
def test_a_run_killed_within_an_iteration_ends_as_an_undisturbed_one(agent, settings):
    demos = cavvy.collect("random", env="CartPole-v1", episodes=3, **HERE).name
    settings = settings | {"iterations": 3, "episodes": 2, "epsilon": 0, "max_episode_steps": 30}
    options = {"agent": agent, "demos": demos, "steps": 384, "seeds": 2, "settings": settings}
    options |= {"checkpoint_every": 64, "eval_episodes": 1, **HERE}

    def imitate(name):
        return cavvy.imitate("apprenticeship", "CartPole-v1", name=name, **options)

    whole = imitate("whole")
    run_and_kill(lambda: imitate("cut"), (Iterations, "_conclude_iteration"), at=2)
    cavvy.jobs.delete_dataset(demos)
    resumed = cavvy.resume("cut", quiet=True)
    assert resumed.outcome == whole.outcome
    assert [m.weights_sha256 for m in resumed.members] == [m.weights_sha256 for m in whole.members]
    assert len(results.metrics("cut", "imitation/margin")) == 6


def test_training_starts_from_its_policy_with_the_normaliser_and_the_other_way_round():
    options = {"expert": "random", "seeds": 1, "eval_episodes": 1, "eval_every": 0, **HERE}
    settings = {"iterations": 1, "episodes": 1, "n_envs": 1, "learning_rate": 0}
    apprentice = cavvy.imitate("apprenticeship", Counting, steps=32, settings=settings, **options)
    small = {"n_steps": 8, "network.hidden": [5]}
    trained = cavvy.train(
        "ppo", Counting, start_from=apprentice, steps=8, settings={"n_steps": 8}, seeds=1, **HERE
    )
    assert trained.members[0].settings["normalize_observations"]
    plain = cavvy.train("ppo", Counting, steps=8, settings=small, seeds=1, **HERE)
    again = cavvy.imitate(
        "apprenticeship", Counting, steps=32, settings=settings, start_from=plain, **options
    )
    assert again.members[0].weights_sha256 == plain.members[0].weights_sha256
    with pytest.raises(InputError, match="cannot be extended"):
        cavvy.resume(again, steps=5000)
