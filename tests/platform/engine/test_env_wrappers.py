"""Wrappers that normalise, wrappers in exports, and wrappers that a new run inherits."""

import json

import gymnasium
import pytest

import cavvy
from cavvy import results
from cavvy.engine.envs.config import HELD_OUT, episode_seed
from tests.platform import unruly
from tests.platform.engine.test_env_answers import LEARNING
from tests.platform.engine.test_env_traits import HERE, SHORT, essence, train
from tests.platform.environments import Counting

NORMALIZERS = ["NormalizeObservation", unruly.Standardize]
UNIT = {"RescaleAction": {"min_action": -1.0, "max_action": 1.0}}


def exported(run, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    cavvy.export(run, f"onnx:{tmp_path}/policy.onnx")
    session = onnxruntime.InferenceSession(f"{tmp_path}/policy.onnx")
    about = session.get_modelmeta().custom_metadata_map
    return session, {key.removeprefix("cavvy."): json.loads(text) for key, text in about.items()}


@pytest.mark.parametrize("normalizer", NORMALIZERS)
def test_a_normalisers_statistics_go_with_the_policy_and_stay_as_they_are(normalizer, tmp_path):
    options = {"steps": 3072, "settings": LEARNING, "eval_every": 0}
    run = train(unruly.Valve, wrappers=[normalizer, UNIT], **options)
    assert min(member.score for member in run.members) > -0.004  # Always 50 earns -0.013.

    cavvy.export(run, f"cavvy:{tmp_path}/policy.cavvy")
    again = cavvy.evaluate(f"{tmp_path}/policy.cavvy", allow_import=["tests"], **HERE)
    assert essence(again) == essence(run)

    recorded = cavvy.dataset(cavvy.collect(f"run:{run.name}/0", same_start=True, **HERE))
    assert len({seen for own in recorded for [seen] in own.observations["observation"]}) == 1

    policy = cavvy.load(f"run:{run.name}/0")
    env, bare = policy.make_env(), unruly.Valve()
    session, about = exported(f"run:{run.name}/0", tmp_path)
    for number, expected in enumerate(run.members[0].returns):
        seed = episode_seed(HELD_OUT, 0, 0, number)
        assert env.step(policy.predict(env.reset(seed=seed)[0]))[1] == pytest.approx(expected, 1e-3)
        [[action]] = session.run(None, {"observation": bare.reset(seed=seed)[0][None]})
        assert bare.step(action)[1] == pytest.approx(expected, abs=1e-5)
    assert about["output"] == "the bare environment's action" and not about["unfolded_wrappers"]

    heir = train(unruly.Valve, start_from=run, settings=SHORT | {"learning_rate": 0})
    assert min(member.score for member in heir.members) > -0.004


@pytest.mark.parametrize(
    "wrappers",
    [
        ["NormalizeReward"],
        ["NormalizeReward", {"ClipReward": {"min_reward": -0.5, "max_reward": 0.5}}],
        [unruly.ScaleRewards],
    ],
)
def test_a_normalised_reward_is_learned_from_and_never_scored(wrappers):
    run = train(Counting, wrappers=wrappers)
    logged = results.metrics(run.name).query("name in ('rollout/return', 'eval/return')")
    assert set(logged.value) == {3} == {run.score.mean}
    assert cavvy.dataset(cavvy.collect(run, episodes=1, **HERE))[0].rewards.tolist() == [1, 1, 1]
    assert essence(run)[0][0] != essence(train(Counting))[0][0]


def test_a_copied_member_takes_the_statistics_along_and_resumes_exactly(capsys):
    options = {"population": 2, "interval": 20, "settings": SHORT, "eval_episodes": 1, **HERE}
    options |= {"wrappers": ["NormalizeObservation"], "search": {"ent_coef": "uniform:0:0.1"}}
    whole = cavvy.pbt("ppo", "Pendulum-v1", steps=100, **options)

    class Stop:
        is_due = True

        @cavvy.hookimpl
        def cavvy_checkpoint_saved(self, step):
            if step == 60 and Stop.is_due:
                Stop.is_due = False
                raise KeyboardInterrupt

    with pytest.raises(cavvy.Interrupted):
        cavvy.pbt("ppo", "Pendulum-v1", steps=100, name="cut", plugins=[Stop], **options)
    assert essence(cavvy.resume("cut", quiet=True)) == essence(whole)
    assert "not exact" not in capsys.readouterr().err


class Reversed(gymnasium.ActionWrapper):
    def action(self, action):
        return 2 - action


def test_an_export_flattens_looks_actions_up_and_reads_a_mask(tmp_path):
    run = train(unruly.Lanes, wrappers=["FlattenObservation", Reversed], steps=20)
    session, _ = exported(run, tmp_path)
    policy, bare = cavvy.load(run), unruly.Lanes()
    for seed in range(6):
        feed = {key: own[None] for key, own in bare.reset(seed=seed)[0].items()}
        inside = policy.predict(policy.make_env().reset(seed=seed)[0])
        assert session.run(None, feed)[0].tolist() == [2 - inside]
    session, _ = exported(train(unruly.Lanes, steps=20), tmp_path / "masked")
    assert session.run(None, feed)[0].tolist() == [bare.open]


def test_an_export_says_what_it_could_not_fold(tmp_path, capsys):
    wrappers = ["NormalizeObservation", {"DelayObservation": {"delay": 2}}, UNIT]
    _, about = exported(train(unruly.Valve, wrappers=wrappers, steps=20), tmp_path)
    seen = "the observation after it passes through NormalizeObservation, DelayObservation"
    assert (about["input"], about["output"]) == (seen, "the bare environment's action")
    assert about["wrapper_arguments"][1] == {"delay": 2}
    assert about["wrapper_statistics"]["NormalizeObservation.obs_rms.mean"][0] > 990
    assert seen in capsys.readouterr().err


@pytest.mark.parametrize("key", ["start_from", "preset"])
def test_a_run_of_the_same_environment_brings_its_arguments_and_wrappers(key):
    def made(env=unruly.Valve, **options):
        spec = train(env, steps=20, seeds=1, **{key: f"run:{first.name}"}, **options).spec
        return spec["env_args"], [own["wrapper"] for own in spec["wrappers"]]

    first = train(unruly.Valve, steps=20, env_args={"centre": 60}, wrappers=[UNIT])
    assert made() == ({"centre": 60}, ["RescaleAction"])
    assert made(env_args={"centre": 40}) == ({"centre": 40}, ["RescaleAction"])
    assert made(wrappers=[UNIT, "NormalizeReward"])[1] == ["RescaleAction", "NormalizeReward"]
    assert made(lambda: unruly.Valve(), wrappers=[UNIT])[0] == {}
