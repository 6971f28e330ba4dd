"""Trained folders: the published ones, their logs, and damaged or hostile ones."""

import csv
import io
import pickle
import shutil
import sys
import types

import gymnasium
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import cavvy
from cavvy import InputError
from cavvy.references.objects import Imports
from cavvy_plugins.connectors.zoo.models import read_policy
from cavvy_plugins.connectors.zoo.runs import read_run
from tests.plugins.sb3 import Noise, Trap, change_data, rewrite, shaken

PUBLISHED = {
    "ppo/CartPole-v1_1": (500.0, 0.0),
    "ppo/Acrobot-v1_1": (-73.5, 18.2),
    "ppo/Pendulum-v1_1": (-172.2, 104.2),
    "a2c/MountainCar-v0_1": (-111.3, 24.1),
    "dqn/CartPole-v1_1": (500.0, 0.0),
    "sac/MountainCarContinuous-v0_1": (94.7, 1.1),
}
ZIP, CONFIG, ARGS = "CartPole-v1.zip", "CartPole-v1/config.yml", "CartPole-v1/args.yml"
NORMALIZER = "CartPole-v1/vecnormalize.pkl"


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_agents_score_their_published_returns(data, name):
    (mean, deviation), episodes = PUBLISHED[name], 30
    result = cavvy.evaluate(f"zoo:{data}/zoo/{name}", episodes=episodes, workers=1, quiet=True)
    assert abs(result.to_json()["return"]["mean"] - mean) <= 3 * deviation / episodes**0.5
    is_normalised = name.endswith(("Acrobot-v1_1", "/MountainCar-v0_1"))
    assert (result.metrics["value_error"] is None) == is_normalised


def test_published_logs_keep_their_numbers(data):
    path = data / "zoo/ppo/Pendulum-v1_1"
    [member] = read_run(str(path), Imports()).members
    logs = [file.read_text().splitlines()[1:] for file in path.glob("*.monitor.csv")]
    first = [float(next(csv.DictReader(lines))["r"]) for lines in logs]
    points = {(name, step): value for name, step, value, _ in member.points}
    assert (member.seed, member.steps, member.episodes) == (620965731, 102_400, 512)
    assert sorted(points["rollout/return", 200 * n] for n in range(1, 5)) == sorted(first)
    with np.load(path / "evaluations.npz") as logged:
        assert points["eval/return", logged["timesteps"][3]] == logged["results"][3].mean()


@pytest.fixture
def folder(tmp_path):
    """As the Zoo leaves it. Each model's normaliser has its number of steps as its mean."""
    path = tmp_path / "logs/ppo/CartPole-v1_1"
    (path / "CartPole-v1").mkdir(parents=True)
    (path / CONFIG).write_text("policy: MlpPolicy\nnormalize: true\n")
    (path / ARGS).write_text("algo: ppo\nenv: CartPole-v1\nseed: 7\n")
    env = VecNormalize(DummyVecEnv([lambda: gymnasium.make("CartPole-v1")]))
    model = sb3.PPO("MlpPolicy", env, seed=0, policy_kwargs={"net_arch": [4], "ortho_init": False})
    for steps, name, normalizer in [
        (40, "rl_model_40_steps.zip", "rl_model_vecnormalize_40_steps.pkl"),
        (60, "best_model.zip", NORMALIZER),
        (100, ZIP, NORMALIZER),
    ]:
        model.num_timesteps, env.obs_rms.mean[:] = steps, steps
        shaken(model).save(path / name)
        env.save(path / normalizer)
    header = '#{"t_start": 5.0, "env_id": "CartPole-v1"}\nr,l,t\n'
    (path / "0.monitor.csv").write_text(f"{header}10,10,1\n30,30,2\n")
    (path / "1.monitor.csv").write_text(f"{header}20,10,1.5\n7,2")
    evaluations = {"results": [[9, 11], [1, 3]], "ep_lengths": [[9, 11], [1, 3]]}
    np.savez(path / "evaluations.npz", timesteps=[60, 80], **evaluations)
    return path


def test_each_checkpoint_has_its_own_steps_and_normaliser(folder):
    found = {when: read_policy(f"{folder}{when}", Imports()) for when in ("", "@40", "@best")}
    means = {when: own.weights["inputs.0.mean"][0, 0] for when, own in found.items()}
    assert [own.steps for own in found.values()] == [100, 40, 60]
    assert means == {"": 100, "@40": 40, "@best": 100}
    assert "no normaliser of its own" in found["@best"].notes[0] and not found["@40"].notes
    with pytest.raises(InputError, match=r"no model @41\. It has @40, @best"):
        read_policy(f"{folder}@41", Imports())
    with pytest.raises(InputError, match="Name one trained folder"):
        read_policy(str(folder.parent), Imports())


def test_logs_become_points_at_the_steps_of_all_environments(folder):
    source = read_run(str(folder), Imports())
    returns = [point for point in source.members[0].points if point[0].endswith("return")]
    assert [point[:3] for point in returns] == [
        ("rollout/return", 10, 10),
        ("rollout/return", 20, 20),
        ("rollout/return", 50, 30),
        ("eval/return", 60, 10),
        ("eval/return", 80, 2),
    ]
    assert any("middle of a line" in note for note in source.notes)


def test_seeds_import_as_one_run_that_outlives_their_folders(folder):
    second = shutil.copytree(folder, folder.with_name("CartPole-v1_2"))
    (second / ARGS).write_text("algo: ppo\nenv: CartPole-v1\nseed: 8\n")
    seen = np.random.default_rng(0).normal(100, 2, (30, 4))
    wanted = cavvy.load(f"zoo:{folder}@best").predict(seen)
    result = cavvy.import_run(f"zoo:{folder.parent}/Cart*", name="theirs", episodes=2, quiet=True)
    assert [(member.seed, member.steps) for member in result.members] == [(7, 100), (8, 100)]
    (second / CONFIG).write_text("policy: MlpPolicy\nnormalize: true\ngamma: 0.5\n")
    with pytest.raises(InputError, match="differ in gamma"):
        cavvy.import_run(f"zoo:{folder.parent}")
    shutil.rmtree(folder.parent)
    assert (cavvy.load("run:theirs/1@best").predict(seen) == wanted).all()
    assert len(cavvy.evaluate("run:theirs", episodes=1, workers=1, quiet=True).members) == 2


def test_logs_of_an_environment_that_is_not_installed_still_import(folder):
    (folder / ARGS).write_text("algo: ppo\nenv: AntBulletEnv-v0\n")
    assert cavvy.import_run(f"zoo:{folder}", quiet=True).to_json()["return"]["mean"] == 2


@pytest.mark.parametrize(
    ("old", "today"),
    [("Pendulum-v0", "Pendulum-v1"), ("LunarLander-v2", "LunarLander-v3"), ("Ant-v3", "Ant-v4")],
)
def test_an_old_id_leads_to_todays(folder, old, today):
    (folder / ARGS).write_text(f"env: {old}")
    source = read_policy(str(folder), Imports())
    assert source.origin.env == today and f"{old} no longer exists" in source.notes[0]


def test_atari_is_played_in_whole_games_with_true_rewards(tmp_path):
    env = sb3.common.env_util.make_atari_env("ale_py:BreakoutNoFrameskip-v4", seed=0)
    arguments = {"features_extractor_kwargs": {"features_dim": 8}, "ortho_init": False}
    model = sb3.A2C("CnnPolicy", sb3.common.vec_env.VecFrameStack(env, 4), policy_kwargs=arguments)
    model.save(tmp_path / "model.zip")
    wrapper = "stable_baselines3.common.atari_wrappers.AtariWrapper"
    (tmp_path / "config.yml").write_text(f"frame_stack: 4\nenv_wrapper: [{wrapper}]")
    (tmp_path / "args.yml").write_text("env: BreakoutNoFrameskip-v4")
    options = {"episodes": 1, "stochastic": True, "workers": 1, "quiet": True}
    result = cavvy.collect(f"zoo:{tmp_path}", name="game", **options)
    assert cavvy.dataset("dataset:game")[0].final_info["lives"] == 0
    assert result.metrics["value_error"] is None


def cut(path):
    path.write_bytes(path.read_bytes()[:-200])


def tensors(path, change):
    weights, buffer = sb3.common.save_util.load_from_zip_file(path)[1]["policy"], io.BytesIO()
    torch.save(change(weights), buffer)
    rewrite(path, **{"policy.pth": buffer.getvalue()})


def other_normaliser(path):
    VecNormalize(DummyVecEnv([lambda: gymnasium.make("Pendulum-v1")])).save(path)


def text(content):
    return lambda path: path.write_text(content)


NAN = {"action_net.bias": torch.full((2,), torch.nan)}
HUGE = {"lstm_hidden_size": 10**4}
RECURRENT = b"csb3_contrib.common.recurrent.policies\nRecurrentActorCriticPolicy\n."
DAMAGE = {
    "cut short or not a Stable": (ZIP, cut),
    "no 'policy.pth'": (ZIP, lambda path: rewrite(path, **{"policy.pth": None})),
    "not a Stable-Baselines3 model": (ZIP, lambda path: rewrite(path, data="[1")),
    "'action_space' in": (ZIP, lambda path: change_data(path, action_space=b"\x80\x04\x95")),
    "diverged": (ZIP, lambda path: tensors(path, lambda own: own | NAN)),
    "no place for": (ZIP, lambda path: tensors(path, lambda own: own | {"x": torch.ones(1)})),
    r"of shape \(3, 4\)": (
        ZIP,
        lambda path: change_data(path, action_space=pickle.dumps(gymnasium.spaces.Discrete(3))),
    ),
    "far more weights": (
        ZIP,
        lambda path: change_data(path, policy_class=RECURRENT, policy_kwargs=HUGE),
    ),
    r"vecnormalize\.pkl is damaged": (NORMALIZER, cut),
    r"vecnormalize\.pkl is missing": (NORMALIZER, lambda path: path.unlink()),
    "does not go with": (NORMALIZER, other_normaliser),
    "3 stacked frames": (CONFIG, text("{normalize: true, frame_stack: 3}")),
    "vec_env_wrapper 'mine.Own'": (CONFIG, text("{normalize: true, vec_env_wrapper: mine.Own}")),
    "does not fit": (ARGS, text("env: Acrobot-v1")),
    "line 3 should hold": ("0.monitor.csv", text('#{"t_start": 1}\nr,l,t\n1,x,3\n')),
    "not a monitor file": ("0.monitor.csv", text("r,l,t\n")),
    "not an .npz": ("evaluations.npz", cut),
    "lacks 'results'": ("evaluations.npz", lambda path: np.savez(path, timesteps=[1])),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_damage_is_named_and_nothing_is_imported(folder, cause):
    file, harm = DAMAGE[cause]
    harm(folder / file)
    with pytest.raises(InputError, match=cause):
        cavvy.import_run(f"zoo:{folder}", quiet=True)
    assert not cavvy.results.runs()


def test_no_file_can_run_code(folder, tmp_path, monkeypatch):
    made = tmp_path / "made"
    (tmp_path / "trap.py").write_text(f"import os\nos.mkdir({str(made)!r})")
    monkeypatch.syspath_prepend(tmp_path)
    trap = pickle.dumps(Trap(made))
    attempts = [
        (ZIP, lambda path: change_data(path, policy_class=trap)),
        (ZIP, lambda path: change_data(path, policy_class=b"ctrap\nPolicy\n.")),
        (ZIP, lambda path: change_data(path, observation_space=trap)),
        (ZIP, lambda path: change_data(path, policy_kwargs={"activation_fn": {"class": "trap:A"}})),
        (ZIP, lambda path: tensors(path, lambda own: own | {"x": Trap(made)})),
        (NORMALIZER, lambda path: path.write_bytes(trap)),
        (CONFIG, text("env_wrapper: trap.Wrapper")),
        (CONFIG, text("normalize: __import__('trap')")),
        (CONFIG, text(f"!!python/object/apply:os.mkdir ['{made}']")),
        (ARGS, text("env: trap:Env-v0")),
        (ARGS, text("{env: Mine-v0, gym_packages: [trap]}")),
        (ARGS, text("{env: CartPole-v1, env_kwargs: {x: {'python:object': 'trap:A'}}}")),
    ]
    for file, harm in attempts:
        original = (folder / file).read_bytes()
        harm(folder / file)
        with pytest.raises(InputError):
            cavvy.evaluate(f"zoo:{folder}", episodes=1, workers=1, quiet=True)
        (folder / file).write_bytes(original)
    change_data(folder / ZIP, lr_schedule=trap)
    cavvy.load(f"zoo:{folder}")
    assert not made.exists()


@pytest.fixture
def imitation(monkeypatch):
    """Classes under `imitation`'s names, which pickle as its own do."""

    class RunningNorm(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("running_mean", torch.arange(4.0) / 4)
            self.register_buffer("running_var", torch.arange(1.0, 5.0))
            self.register_buffer("count", torch.tensor(9, dtype=torch.int))

    class NormalizeFeaturesExtractor(FlattenExtractor):
        def __init__(self, space, normalize_class):
            super().__init__(space)
            self.normalize = normalize_class()

        def forward(self, seen):
            return (seen - self.normalize.running_mean) / (self.normalize.running_var + 1e-5).sqrt()

    class FeedForward32Policy(ActorCriticPolicy):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs, net_arch=[32, 32])

    base = types.ModuleType("imitation.policies.base")
    for own in (RunningNorm, NormalizeFeaturesExtractor, FeedForward32Policy):
        own.__module__, own.__qualname__ = base.__name__, own.__name__
        setattr(base, own.__name__, own)
    for name in ("imitation", "imitation.policies", base.__name__):
        monkeypatch.setitem(sys.modules, name, base)
    return base


def test_imitations_experts_and_cloned_policies_act_as_they_did(tmp_path, imitation):
    arguments = {
        "features_extractor_class": imitation.NormalizeFeaturesExtractor,
        "features_extractor_kwargs": {"normalize_class": imitation.RunningNorm},
    }
    model = sb3.PPO(
        imitation.FeedForward32Policy, Noise(does="box"), policy_kwargs=arguments, seed=0
    )
    model.policy.action_net.bias.data += torch.tensor([6, 0])
    shaken(model).save(tmp_path / "expert/model.zip")
    torch.save(model.policy, tmp_path / "final.th")
    seen = np.random.default_rng(0).uniform(-3, 3, (30, 4)).astype(np.float32)
    for name in ("expert", "final.th"):
        ours = cavvy.load(f"imitation:{tmp_path / name}").predict(seen)
        np.testing.assert_allclose(ours, model.predict(seen, deterministic=True)[0], atol=1e-5)
    options = {"env": Noise, "env_args": {"does": "box"}, "workers": 1, "quiet": True}
    assert cavvy.evaluate(f"imitation:{tmp_path}/final.th", **options).metrics["avg_value"] is None

    cut(tmp_path / "final.th")
    torch.save(Trap(tmp_path / "made"), tmp_path / "trap.th")
    for name, cause in {"final.th": "cut short", "trap.th": "not a whole policy"}.items():
        with pytest.raises(InputError, match=cause):
            cavvy.load(f"imitation:{tmp_path / name}")
    assert not (tmp_path / "made").exists()
