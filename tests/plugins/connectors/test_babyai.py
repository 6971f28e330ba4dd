"""BabyAI's vocabulary, levels and bot."""

import itertools

import cloudpickle
import gymnasium
import numpy as np
import pytest

import cavvy
from cavvy import InputError
from cavvy.engine.envs.config import EnvConfig, time_limit
from cavvy.registry.catalog import Catalog
from cavvy_plugins.connectors.babyai import vocabulary
from cavvy_plugins.connectors.babyai.vocabulary import decode, encode

pytest.importorskip("minigrid")

from minigrid.core.actions import Actions
from minigrid.envs.babyai.core import verifier

from cavvy_plugins.connectors.babyai.adviser import ADVICE, Adviser

LEVELS = [name for name in gymnasium.registry if name.startswith("BabyAI-")]


def level(name, *wrappers, **arguments):
    wrappers = [{"wrapper": wrapper, "arguments": {}} for wrapper in wrappers]
    return EnvConfig(f"babyai:{name}", arguments, wrappers).make(Catalog())


def succeeds(env, seed, first_actions=()):
    """Whether the bot finishes an episode that somebody else began."""
    _, info = env.reset(seed=seed)
    first_actions = iter(first_actions)
    while True:
        _, _, terminated, truncated, info = env.step(next(first_actions, info[ADVICE]))
        if terminated or truncated:
            return info["is_success"]


def test_saved_tokens_keep_their_meaning():
    first_version = (
        "red green blue purple yellow grey door key ball box object go to pick up open put next "
        "a the in front of you behind on your left right and, then after"
    )
    assert encode(first_version).tolist() == [*range(2, 35), *[0] * 39]
    assert len(set(vocabulary.WORDS)) == len(vocabulary.WORDS) <= vocabulary.CAPACITY


def test_every_sentence_of_the_grammar_fits_and_reads_back():
    class Described(verifier.ObjDesc):
        def find_matching_objs(self, env):
            self.obj_set = [None] * env

    kinds = (verifier.OBJ_TYPES, verifier.COLOR_NAMES, verifier.LOC_NAMES)
    things = [Described(*each) for each in itertools.product(*([None, *own] for own in kinds))]
    door, ball = Described("door"), Described("ball", "red", "front")
    put = verifier.PutNextInstr(ball, ball)
    both = verifier.AndInstr(put, put)
    missions = [*map(verifier.GoToInstr, things), verifier.OpenInstr(door)]
    missions += [verifier.PickupInstr(ball), verifier.BeforeInstr(both, both)]
    missions += [verifier.AfterInstr(both, both)]
    for text in (mission.surface(count) for mission in missions for count in (1, 2)):
        assert decode(encode(text)) == text
        assert encode(text) in vocabulary.SPACE
    assert vocabulary.PADDING not in encode(missions[-1].surface(1))


def test_a_strange_word_is_marked_and_a_long_mission_is_refused():
    assert decode(encode("Go to the PINK ball")) == "go to the <unknown> ball"
    assert decode([13, 63, 0]) == "go <unknown>"
    with pytest.raises(InputError, match="73 tokens, and at most 72"):
        encode("go " * 73)


def test_every_level_is_quiet_keeps_to_its_spaces_and_states_a_true_limit(capsys):
    for name in LEVELS:
        env = level(name)
        limit = time_limit(env)
        observation, _ = env.reset(seed=1)
        assert observation in env.observation_space, name
        assert decode(observation["mission"]) == env.get_wrapper_attr("mission"), name
        assert limit in (None, env.unwrapped.max_steps), name
    assert len(LEVELS) > 90
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("name", "arguments", "limit"),
    [
        ("GoToLocal", {}, 64),
        ("PutNextLocal", {}, 128),
        ("PickupLoc", {}, 64),
        ("Synth", {}, None),
        ("BossLevel", {}, None),
        ("BossLevel", {"max_steps": 50}, 50),
        ("GoToLocal", {"max_episode_steps": 9}, 9),
    ],
)
def test_the_limit_is_known_unless_it_depends_on_the_mission(name, arguments, limit):
    assert time_limit(level(name, **arguments)) == limit


@pytest.mark.parametrize("name", ["gotolocal", "GoToLocal-v0", "BabyAI-GoToLocal-v0"])
def test_a_level_has_several_spellings(name):
    assert level(name).unwrapped.spec.id == "BabyAI-GoToLocal-v0"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("GoToLocl", "Did you mean 'GoToLocal'"),
        ("BabyAI-GoToLocal-v7", "Did you mean 'GoToLocal-v0'"),
        ("", "The levels are .*BossLevel"),
        ("bot", "is a policy"),
    ],
)
def test_a_wrong_level_is_explained(name, message):
    with pytest.raises(InputError, match=message):
        level(name)


def test_a_person_gets_action_names_and_a_picture():
    env = level("GoToLocal", render_mode="rgb_array")
    env.reset(seed=0)
    names = ("left", "right", "forward", "pickup", "drop", "toggle", "done")
    assert env.get_wrapper_attr("action_names") == names
    assert env.render().shape == (256, 256, 3)


def test_cells_stay_categories_in_a_full_view_too():
    assert level("GoToLocal").observation_space["image"].nvec[0, 0].tolist() == [11, 6, 4]
    full = level("GoToLocal", "minigrid.wrappers:FullyObsWrapper")
    assert full.observation_space["image"].nvec.shape == (8, 8, 3)
    assert full.reset(seed=0)[0] in full.observation_space


def test_running_out_of_time_is_no_success():
    assert succeeds(Adviser(level("GoToLocal")), 0, [Actions.drop] * 64) is False


def test_the_bot_solves_go_to_local():
    result = cavvy.evaluate(
        "babyai:bot", env="babyai:GoToLocal", episodes=200, workers=1, quiet=True
    )
    assert result.metrics["success_rate"] >= 0.98
    assert result.metrics["success_rate"] == np.mean(np.array(result.members[0].returns) > 0)


@pytest.mark.parametrize("name", ["KeyInBox", "UnlockToUnlock", "PutNextS5N2Carrying"])
def test_the_bot_solves_levels_that_minigrids_own_gives_up_on(name):
    env = Adviser(level(name))
    assert all(succeeds(env, seed) for seed in range(8))


@pytest.mark.parametrize("name", ["GoToLocal", "PutNextLocal", "UnlockLocal", "MiniBossLevel"])
def test_the_bot_finishes_after_anothers_blunders(name):
    env, generator = Adviser(level(name, max_steps=300)), np.random.default_rng(0)
    # Any action but toggle, which can destroy a box that the mission needs.
    assert all(succeeds(env, seed, generator.integers(5, size=30)) for seed in range(10))


@pytest.mark.parametrize("name", ["GoToSeqS5R2", "Pickup"])
def test_the_bot_gets_past_a_closed_door_and_a_destroyed_box(name):
    """With these draws, the door to a known key is shut, and one of two grey boxes is opened."""
    env, generator = Adviser(level(name)), np.random.default_rng(1)
    _, info = env.reset(seed=1)
    for step in range(100):
        is_blunder = step < 24 and generator.random() < 0.5
        _, _, terminated, _, info = env.step(generator.integers(7) if is_blunder else info[ADVICE])
        if terminated:
            break
    assert info["is_success"]


def test_the_bot_says_done_when_the_mission_is_lost():
    env = Adviser(level("UnlockPickup"))
    _, info = env.reset(seed=0)
    while (
        ahead := env.unwrapped.grid.get(*env.unwrapped.front_pos)
    ) is None or ahead.type != "box":
        info = env.step(info[ADVICE])[-1]
    for action in (Actions.toggle, *[Actions.left] * 4, Actions.drop):
        info = env.step(action)[-1]
    ended = False
    while not ended:
        advice = info[ADVICE]
        *_, ended, info = env.step(advice)
    assert (advice, info["is_success"]) == (Actions.done, False)


def test_a_pickled_level_gives_the_same_advice():
    env = Adviser(level("MiniBossLevel"))
    env.reset(seed=0)
    twin = cloudpickle.loads(cloudpickle.dumps(env))
    for action in np.random.default_rng(0).integers(7, size=20):
        assert env.step(action)[-1] == twin.step(action)[-1]


@pytest.mark.parametrize(
    ("policy", "env", "message"),
    [
        ("babyai:bot", "CartPole-v1", "only BabyAI levels.*not CartPole-v1"),
        ("babyai:bot", "MiniGrid-Empty-5x5-v0", "only BabyAI levels"),
        ("babyai:expert", "babyai:GoToLocal", "only babyai:bot"),
    ],
)
def test_the_bot_is_refused_elsewhere(policy, env, message):
    with pytest.raises(InputError, match=message):
        cavvy.evaluate(policy, env=env, workers=1, quiet=True)
