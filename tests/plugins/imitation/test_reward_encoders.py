"""GAIL, AIRL and rewards from feedback, with a network in front of their layers."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

import cavvy
from cavvy import InputError, feedback, results
from cavvy.testing import check_method
from tests.plugins.pictures import Snow

BRIEF = {"seeds": 2, "eval_every": 0, "eval_episodes": 1, "workers": 1, "quiet": True}
SNOW = {"env_args": {"side": 8, "longest": 1}}
CNN = {"encoder": "cnn", "encoder.convolutions": [[4, 4, 4]], "encoder.hidden": [16]}
LEARNER = {"n_envs": 16, "n_steps": 8, "batch_size": 128, "n_epochs": 4, "learning_rate": 0.01}
LEARNER |= {"network.hidden": [8], "gamma": 0.0}
DISCRIMINATOR = {"disc_every": 128, "disc_batch_size": 32, "disc_learning_rate": 0.01}
FIT = {"reward.updates": 100, "reward.learning_rate": 0.01, "reward.ensemble": 2}
SEEN = []


def brighter_half(state, observation):
    return None, int(observation[4:].mean() > observation[:4].mean())


def shares_right(run):
    played = cavvy.evaluate(run, episodes=100, workers=1, quiet=True)
    return [member.score for member in played.members]


class Spy(nn.Linear):
    """Notes the largest value of each leaf while it is trained."""

    def __init__(self, input_shape, output_size):
        super().__init__(1, output_size)
        self.dropout = nn.Dropout(0.1)

    def forward(self, leaves):
        if self.training and torch.is_grad_enabled():
            SEEN.append({key: leaf.max().item() for key, leaf in leaves.items()})
        return self.dropout(super().forward(leaves["far"]))


class Mixed(gymnasium.Env):
    """A grey picture, a category, and a measurement near 1,000."""

    observation_space = spaces.Dict(
        picture=spaces.Box(0, 255, (8, 8, 3), np.uint8),
        kind=spaces.Discrete(9),
        far=spaces.Box(0, 2000, (1,)),
    )
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.seen(), {}

    def step(self, action):
        return self.seen(), float(action), False, True, {}

    def seen(self):
        far = self.np_random.uniform(900, 1100, 1).astype(np.float32)
        kind = int(self.np_random.integers(9))
        return {"picture": np.full((8, 8, 3), 51, np.uint8), "kind": kind, "far": far}


def imitate(method, settings, steps=2560):
    expert = {"expert": f"heuristic:{__file__}:brighter_half", "max_demos": 200}
    settings = LEARNER | DISCRIMINATOR | settings
    return cavvy.imitate(method, Snow, steps=steps, settings=settings, **expert, **SNOW, **BRIEF)


def taught_by(run):
    return cavvy.train("ppo", Snow, reward_from=run, steps=1920, settings=LEARNER, **SNOW, **BRIEF)


def test_gail_learns_from_pictures():
    assert min(shares_right(imitate("gail", CNN))) > 0.95


def test_airls_reward_from_pictures_keeps_its_encoder_and_teaches_a_fresh_agent():
    run = imitate("airl", CNN)
    assert min(shares_right(run)) > 0.95
    taught = taught_by(run)
    assert taught.members[0].settings["reward.encoder.convolutions"] == [[4, 4, 4]]
    assert min(shares_right(taught)) > 0.95


def test_comparisons_of_pictures_teach_a_reward_that_samplers_and_agents_use():
    settings = LEARNER | FIT | {f"reward.{key}": value for key, value in CNN.items()}
    asking = {"teacher": "scripted", "queries": 200, "rounds": 2, "round_episodes": 100}
    loop = feedback.loop("ppo", Snow, steps=1920, settings=settings, **asking, **SNOW, **BRIEF)
    assert min(shares_right(loop)) > 0.95
    own = {key: value for key, value in settings.items() if key.startswith("reward.")}
    fit = feedback.fit(loop.outcome["dataset"], settings=own, quiet=True)
    assert fit.outcome["feedback"]["accuracy"] > 0.95
    assert min(shares_right(taught_by(fit))) > 0.95
    options = {"sampler": "disagreement", "reward_from": fit, "count": 3}
    assert len(feedback.sample_queries([loop.outcome["dataset"]], "test", **options)) == 3


@pytest.mark.parametrize("job", ["gail", "airl", "feedback"])
def test_a_users_module_gets_pixels_and_categories_as_they_are_and_measurements_standardised(job):
    SEEN.clear()
    options = {"steps": 128, **BRIEF}
    if job == "feedback":
        settings = LEARNER | {"reward.encoder": Spy, "reward.updates": 2}
        feedback.loop("ppo", Mixed, teacher="scripted", rounds=1, settings=settings, **options)
    else:
        settings = LEARNER | DISCRIMINATOR | {"encoder": Spy}
        cavvy.imitate(job, Mixed, expert="random", settings=settings, **options)
    assert SEEN
    for largest in SEEN:
        assert (largest["picture"], largest["kind"]) == (pytest.approx(0.2), 1)
        assert 0 < largest["far"] < 3


def test_pictures_need_no_actions():
    run = imitate("gail", CNN | {"use_action": False}, steps=128)
    assert cavvy.resume(run, steps=256, quiet=True).steps == 256


@pytest.mark.parametrize("method", ["gail", "airl"])
def test_members_stay_apart_and_resume_with_an_encoder(method):
    own = {"encoder": "mlp", "encoder.hidden": [8], "encoder.norm": "batch", "encoder.dropout": 0.1}
    check_method(method, own | {"disc_every": 20, "disc_batch_size": 16})


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"encoder": "gru"}, "can have no memory"),
        ({"encoder": "cnn"}, "cnn needs a picture"),
        ({"encoder": "mlp", "encoder.hiden": [8]}, r"Did you mean '\w+.encoder.hidden'"),
        ({"encoder.hidden": [8]}, "needs 'encoder' to be set"),
    ],
)
def test_an_encoder_that_cannot_work_is_refused_and_leaves_no_run(settings, cause):
    cavvy.collect("random", env="CartPole-v1", episodes=2, name="cart", quiet=True)
    feedback.give("comparison", ["cart/0", "cart/1"], rater="test", scripted=True, ranks=[1, 2])
    own = {f"reward.{key}": value for key, value in settings.items()}
    with pytest.raises(InputError, match=cause):
        cavvy.imitate("gail", "CartPole-v1", demos="cart", settings=settings, **BRIEF)
    with pytest.raises(InputError, match=cause):
        feedback.fit("cart", settings=own, quiet=True)
    with pytest.raises(InputError, match=cause):
        feedback.loop("ppo", "CartPole-v1", teacher="scripted", settings=own, **BRIEF)
    assert [run.name for run in results.runs()] == ["cart"]
