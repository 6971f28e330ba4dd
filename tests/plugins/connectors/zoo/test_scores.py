"""A model of Stable-Baselines3 scores in Cavvy what `evaluate_policy` gives it."""

import json
import shutil

import gymnasium
import numpy as np
import onnxruntime
import pytest
import sb3_contrib as contrib
import stable_baselines3 as sb3
from gymnasium import spaces
from sb3_contrib.common.maskable import evaluation as maskable
from stable_baselines3.common import atari_wrappers
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

import cavvy
from cavvy import InputError, results
from cavvy.results.comparisons import contenders
from cavvy_plugins.connectors.zoo.wrappers import ATARI
from tests.plugins.sb3 import shaken

HERE, QUICK = __name__, {"workers": 1, "quiet": True}
ACTIONS = {
    "choice": spaces.Discrete(4),
    "choices": spaces.MultiDiscrete([2, 2]),
    "switches": spaces.MultiBinary(2),
    "box": spaces.Box(-1, 2, (2,)),
    "whole": spaces.Box(-1, 2, (2,), np.int64),
}


class Course(gymnasium.Env):
    """Eight steps whose rewards tell any two actions apart. Only the first option is legal."""

    def __init__(self, does="choice", offset=0.0, pay=1.0, mask_in="info"):
        self.action_space, self.offset, self.pay, self.mask_in = ACTIONS[does], offset, pay, mask_in
        self.observation_space = spaces.Box(offset - 3, offset + 3, (3,))
        if mask_in == "observation":
            parts = {"place": self.observation_space, "action_mask": spaces.MultiBinary(4)}
            self.observation_space = spaces.Dict(parts)

    def action_masks(self):
        return np.int8([1, 0, 0, 0] if self.action_space.shape == () else [1, 0, 1, 0])

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.look()

    def step(self, action):
        self.time += 1
        done = np.ravel(action) @ [1.0, 0.37][: np.size(action)]
        seen, info = self.look()
        return seen, self.pay * (1 + done * self.time), self.time == 8, False, info

    def look(self):
        place = np.float32(self.offset + 2 * np.sin(self.time * np.array([1, 2.3, 4.1]) + 1))
        if self.mask_in == "observation":
            return {"place": place, "action_mask": self.action_masks()}, {}
        return place, {"action_mask": self.action_masks()}


class Tenfold(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 10 * reward


class RunUp(gymnasium.Wrapper):
    """Takes the first step itself, and fines every other."""

    def reset(self, **options):
        self.env.reset(**options)
        seen, *_, info = self.env.step(1)
        return seen, info

    def step(self, action):
        seen, reward, *rest = self.env.step(action)
        return seen, reward - 5, *rest


class Mirror(gymnasium.ObservationWrapper):
    def observation(self, seen):
        return -seen


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Course-v0", Course, disable_env_checker=True)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)


def model_of(algorithm, env, policy="MlpPolicy", steps=0):
    is_off_policy = issubclass(algorithm, sb3.common.off_policy_algorithm.OffPolicyAlgorithm)
    options = {"buffer_size": 50} if is_off_policy else {}
    if algorithm is sb3.PPO:
        options = {"n_steps": 20, "batch_size": 20, "n_epochs": 1}
    model = algorithm(policy, env, policy_kwargs={"net_arch": [8]}, seed=0, **options)
    return shaken(model.learn(steps) if steps else model)


def theirs(model, env, evaluate=evaluate_policy):
    if normalizer := sb3.common.vec_env.unwrap_vec_normalize(env):
        normalizer.training = False
    return pytest.approx(evaluate(model, env, 1)[0], abs=1e-3)


def ours(reference, **options):
    return cavvy.evaluate(f"zoo:{reference}", episodes=1, **QUICK | options).score.mean


@pytest.mark.parametrize(
    ("algorithm", "policy", "arguments"),
    [
        *[(sb3.PPO, "MlpPolicy", {"does": does}) for does in ACTIONS],
        (sb3.A2C, "MultiInputPolicy", {"mask_in": "observation"}),
        (sb3.DQN, "MlpPolicy", {}),
        (contrib.QRDQN, "MlpPolicy", {}),
        (contrib.RecurrentPPO, "MlpLstmPolicy", {}),
        (contrib.MaskablePPO, "MlpPolicy", {}),
        (sb3.SAC, "MlpPolicy", {"does": "whole"}),
        (sb3.TD3, "MlpPolicy", {"does": "whole"}),
        (contrib.TQC, "MlpPolicy", {"does": "box"}),
    ],
)
def test_only_a_maskable_model_heeds_masks_and_none_has_its_actions_rounded(
    tmp_path, algorithm, policy, arguments
):
    env = make_vec_env(Course, env_kwargs=arguments)
    model = model_of(algorithm, env, policy)
    model.save(tmp_path / "model.zip")
    knows_masks = algorithm is contrib.MaskablePPO
    wanted = theirs(model, env, maskable.evaluate_policy if knows_masks else evaluate_policy)
    assert (wanted == 8) == knows_masks
    assert ours(tmp_path / "model.zip", env=Course, env_args=arguments) == wanted


@pytest.mark.parametrize("does", ["choice", "whole"])
@pytest.mark.filterwarnings("error:This policy trained with action masks")
def test_imported_loaded_and_exported_models_send_the_same_actions(tmp_path, does):
    model = model_of(sb3.PPO, Course(does))
    folder = trained_folder(tmp_path, model, {"env_kwargs": {"does": does}})
    cavvy.import_run(f"zoo:{folder}", name="theirs", quiet=True)
    seen = np.random.default_rng(0).uniform(-3, 3, (20, 3)).astype(np.float32)
    wanted = model.predict(seen, deterministic=True)[0]
    for reference in (f"zoo:{folder}", "run:theirs"):
        np.testing.assert_allclose(cavvy.load(reference).predict(seen), wanted, atol=1e-5)
    if does == "whole":
        cavvy.export(f"zoo:{folder}", to=f"onnx:{tmp_path}/model.onnx")
        [sent] = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(
            None, {"observation": seen}
        )
        np.testing.assert_allclose(sent, wanted, atol=1e-5)


def trained_folder(path, model, config=(), **args):
    (folder := path / "Course-v0_1").mkdir(parents=True)
    model.save(folder / "model.zip")
    (folder / "config.yml").write_text(json.dumps({"policy": "MlpPolicy", **dict(config)}))
    (folder / "args.yml").write_text(json.dumps({"algo": "ppo", "env": "Course-v0", **args}))
    return folder


def wrapped(kinds):
    """As the Zoo applies them, and as its configuration names them."""

    def wrap(env):
        for kind in kinds:
            env = kind(env)
        return env

    names = [f"{kind.__module__}.{kind.__name__}" for kind in kinds]
    return make_vec_env(Course, wrapper_class=wrap), {"env_wrapper": names}


@pytest.mark.parametrize(
    "kinds",
    [
        [Tenfold],
        [Mirror, RunUp],
        [gymnasium.wrappers.NormalizeReward, Tenfold],
        [Tenfold, Monitor, RunUp],
        [Mirror],
    ],
)
def test_scores_are_taken_where_the_zoos_monitor_lies(tmp_path, kinds):
    env, config = wrapped(kinds)
    model = model_of(sb3.PPO, env)
    reference, wanted = f"zoo:{trained_folder(tmp_path, model, config)}", theirs(model, env)
    played = cavvy.evaluate(reference, episodes=2, allow_import=HERE, **QUICK)
    assert played.score.mean == wanted
    assert (played.metrics["value_error"] is None) == (kinds != [Mirror])
    imported = cavvy.import_run(reference, name="theirs", allow_import=HERE, episodes=1, quiet=True)
    assert imported.score.mean == wanted
    cavvy.export("run:theirs", to=f"cavvy:{tmp_path}/theirs.cavvy")
    again = cavvy.evaluate(f"{tmp_path}/theirs.cavvy", episodes=1, allow_import=HERE, **QUICK)
    assert again.score.mean == wanted


def test_a_preset_learns_from_shaped_rewards_and_is_scored_beneath_them(tmp_path):
    entry = {"policy": "MlpPolicy", "n_steps": 40, "env_wrapper": f"{HERE}.Tenfold"}
    (preset := tmp_path / "ppo.yml").write_text(json.dumps({"Course-v0": entry}))
    options = {"steps": 40, "seeds": 1, "allow_import": HERE, **QUICK}
    shaped = cavvy.train("ppo", "Course-v0", preset=str(preset), **options)
    assert shaped.score.mean == 8
    assert set(results.metrics(shaped.name, "rollout/return")["value"]) == {8}
    entry.pop("env_wrapper")
    preset.write_text(json.dumps({"Course-v0": entry}))
    plain = cavvy.train("ppo", "Course-v0", preset=str(preset), wrappers=[Tenfold], **options)
    assert plain.score.mean == 80
    assert plain.members[0].weights_sha256 == shaped.members[0].weights_sha256


def test_arguments_that_came_with_a_model_or_its_logs_are_part_of_the_environment(tmp_path):
    folder = trained_folder(tmp_path, model_of(sb3.PPO, Course()), env_kwargs={"pay": 3.0})
    runs = [
        cavvy.import_run(f"zoo:{folder}", episodes=1, quiet=True),
        cavvy.evaluate(f"zoo:{folder}", episodes=1, **QUICK),
        cavvy.evaluate("random", env="Course-v0", env_args={"pay": 3}, episodes=1, **QUICK),
        cavvy.evaluate("random", env="Course-v0", episodes=1, **QUICK),
    ]
    runs.append(cavvy.evaluate(runs[0], episodes=1, **QUICK))
    (folder / "model.zip").unlink()
    (folder / "monitor.csv").write_text('#{"t_start": 1}\nr,l,t\n24,8,1\n')
    runs.append(cavvy.import_run(f"zoo:{folder}", quiet=True))
    envs = {run.id: entry.env for entry in contenders.group(runs) for run in entry.runs}
    paid = "Course-v0 pay=3"
    assert [envs[run.id] for run in runs] == [paid, paid, paid, "Course-v0", paid, paid]


def normalised(path, algorithm, name, offset=100.0, **arguments):
    """Saves `NAME.zip` and `NAME_stats.pkl`, and returns the score."""
    env = VecNormalize(make_vec_env(Course, env_kwargs={"offset": offset} | arguments))
    model = model_of(algorithm, env, steps=20)
    model.save(path / f"{name}.zip")
    env.save(path / f"{name}_stats.pkl")
    return theirs(model, env)


FAR = {"env": Course, "env_args": {"offset": 100.0}}


@pytest.mark.parametrize("algorithm", [sb3.PPO, sb3.DQN])
def test_the_only_normaliser_that_fits_is_used_and_of_two_one_must_be_named(tmp_path, algorithm):
    wanted, model = normalised(tmp_path, algorithm, "agent"), tmp_path / "agent.zip"
    normalised(tmp_path, sb3.PPO, "steering", does="box")
    (tmp_path / "steering_stats.pkl").rename(tmp_path / "vecnormalize.pkl")
    (tmp_path / "replay_buffer.pkl").write_bytes(b"\x80\x04 no normaliser")
    assert ours(model, **FAR) == wanted
    shutil.copy(tmp_path / "agent_stats.pkl", tmp_path / "older")
    with pytest.raises(InputError, match=r"agent_stats\.pkl, older\..*@normalizer=none"):
        ours(model, **FAR)
    assert ours(f"{model}@normalizer=older", **FAR) == wanted
    assert ours(f"{model}@normalizer=none", **FAR) != wanted
    with pytest.raises(InputError, match="no normaliser 'newer'"):
        ours(f"{model}@normalizer=newer", **FAR)
    for name in ("agent_stats.pkl", "older", "vecnormalize.pkl"):
        (tmp_path / name).unlink()
    with pytest.raises(InputError, match="trained on normalised observations"):
        ours(model, **FAR)


@pytest.mark.parametrize(
    ("algorithm", "offset", "can_tell"),
    [(sb3.PPO, 0, True), (sb3.DQN, 100, True), (sb3.DQN, 1, False)],
)
def test_a_plain_model_never_gets_its_neighbours_normaliser(tmp_path, algorithm, offset, can_tell):
    normalised(tmp_path, algorithm, "neighbour", offset)
    options = {"env": Course, "env_args": {"offset": offset}}
    env = make_vec_env(Course, env_kwargs=options["env_args"])
    (model := model_of(algorithm, env, steps=20)).save(path := tmp_path / "plain.zip")
    if not can_tell:
        with pytest.raises(InputError, match="may belong to another model"):
            ours(path, **options)
    assert ours(path if can_tell else f"{path}@normalizer=none", **options) == theirs(model, env)


SEPARATE = ["MaxAndSkipEnv", "EpisodicLifeEnv", "FireResetEnv", "WarpFrame", "ClipRewardEnv"]


@pytest.mark.parametrize("how", ["bare", "separate"])
def test_atari_scores_whole_games_with_true_rewards(tmp_path, how):
    def wrap(env):
        if how == "bare":
            return atari_wrappers.AtariWrapper(env, noop_max=0)
        for name in SEPARATE:
            env = getattr(atari_wrappers, name)(env)
        return env

    game, brief = "AssaultNoFrameskip-v4", {"max_num_frames_per_episode": 1800}
    env = VecFrameStack(make_vec_env(f"ale_py:{game}", wrapper_class=wrap, env_kwargs=brief), 2)
    arguments = {"features_extractor_kwargs": {"features_dim": 8}, "ortho_init": False}
    model = shaken(sb3.A2C("CnnPolicy", env, policy_kwargs=arguments, seed=0))
    model.policy.action_net.bias.data[[2, 3, 4]] += 9  # It moves and shoots.
    model.save(tmp_path / "model.zip")
    options = {"env": game, "env_args": brief}
    if how == "bare":
        options["wrappers"] = [{ATARI: {"noop_max": 0}}]
    else:
        names = [f"{atari_wrappers.__name__}.{name}" for name in SEPARATE]
        (tmp_path / "config.yml").write_text(json.dumps({"frame_stack": 2, "env_wrapper": names}))
        (tmp_path / "args.yml").write_text(f"env: {game}")
    endings = []
    wanted, _ = evaluate_policy(model, env, 1, callback=lambda own, _: endings.append(own["done"]))
    assert sum(endings) > 1
    assert ours(tmp_path / "model.zip", **options) == wanted > 0
