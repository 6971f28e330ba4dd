"""Zoo entries become the settings that they mean, or are refused by name."""

import importlib.util
import inspect
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import sb3_contrib
import stable_baselines3 as sb3
import torch
from gymnasium import spaces

import cavvy
from cavvy import InputError, results
from cavvy.references.objects import Imports
from cavvy.registry.catalog import Catalog
from cavvy.registry.choices import resolve
from cavvy_plugins.connectors.zoo.files.documents import read_document
from cavvy_plugins.connectors.zoo.settings import presets
from cavvy_plugins.connectors.zoo.settings.algorithms import AGENTS
from cavvy_plugins.connectors.zoo.settings.networks import SOFT
from cavvy_plugins.connectors.zoo.settings.presets import read_preset, zoo_folder
from cavvy_plugins.connectors.zoo.wrappers import ATARI
from tests.plugins.off_policy import world
from tests.support import learner

PAGE = (Path(__file__).parents[4] / "docs" / "zoo-presets.md").read_text()
QUICK = {"seeds": 1, "workers": 1, "eval_episodes": 1, "eval_every": 0, "quiet": True}
BY_EPISODES = {"max_episode_steps": 4, "learning_starts": 4, "gradient_steps": 2}


def zoo(agent, env, name=""):
    return read_preset(name, agent, env, Imports())


@pytest.fixture
def own(tmp_path):
    def read(agent, *lines):
        path = tmp_path / "own.yml"
        path.write_text("Own-v1:\n" + "".join(f"  {line}\n" for line in lines))
        return zoo(agent, "Own-v1", str(path))

    return read


def their_class(algorithm):
    contrib = {"ppo_lstm": "RecurrentPPO", "tqc": "TQC", "crossq": "CrossQ", "qrdqn": "QRDQN"}
    if algorithm in contrib:
        return getattr(sb3_contrib, contrib[algorithm])
    return getattr(sb3, algorithm.upper())


def test_every_entry_resolves_or_is_refused_by_name_as_the_docs_say(monkeypatch):
    catalog, total, resolved = Catalog(), 0, 0
    for algorithm, agent in AGENTS.items():
        document, refused = read_document(zoo_folder() / f"{algorithm}.yml"), []
        entries = document.data
        monkeypatch.setattr(presets, "read_document", lambda *_, read=document: read)
        for key, entry in entries.items():
            try:
                preset = zoo(agent, "CartPole-v1", f"{algorithm}/{key}")
            except InputError as error:
                named = re.findall(r"^  (\w+)", str(error), re.MULTILINE)
                assert set(named) <= entry.keys()
                refused.append(f"`{key}` (`{named[0]}`)")
            else:
                resolve(catalog, agent, preset.settings)
                assert preset.steps == entry["n_timesteps"]
        count = len(entries) - len(refused)
        row = f"| `{algorithm}` | {len(entries)} | {count} | {', '.join(refused)} |"
        assert row.replace("  ", " ") in PAGE
        total, resolved = total + len(entries), resolved + count
    assert re.search(f"Of the {total} entries in .*, {resolved} resolve", PAGE)


@pytest.mark.parametrize("algorithm", AGENTS)
def test_where_an_entry_is_silent_stable_baselines3s_default_holds(own, algorithm):
    agent, policy = AGENTS[algorithm], "MlpLstmPolicy" if "lstm" in algorithm else "MlpPolicy"
    ours = resolve(Catalog(), agent, own(agent, f"policy: {policy}").settings).flat()
    parameters = inspect.signature(their_class(algorithm)).parameters
    theirs = {name: given.default for name, given in parameters.items() if name in ours}
    assert len(theirs) >= 9
    assert {name: ours[name] for name in theirs} == theirs
    assert ours.get("explorer") == ("epsilon" if "dqn" in agent else None)


@pytest.mark.parametrize(
    ("algorithm", "policy", "arguments"),
    [
        ("ppo", "MlpPolicy", {}),
        ("ppo", "MlpPolicy", {"net_arch": {"pi": [5, 6]}}),
        ("a2c", "MlpPolicy", {"net_arch": [{"pi": [5], "vf": [7, 3]}]}),
        ("a2c", "CnnPolicy", {}),
        ("ppo", "CnnPolicy", {"net_arch": [9], "features_extractor_kwargs": {"features_dim": 8}}),
        ("ppo", "CnnPolicy", {"share_features_extractor": False}),
        ("ppo_lstm", "MlpLstmPolicy", {}),
        ("ppo_lstm", "MlpLstmPolicy", {"lstm_hidden_size": 8, "net_arch": {"pi": [], "vf": [4]}}),
        ("ppo_lstm", "MlpLstmPolicy", {"shared_lstm": True, "enable_critic_lstm": False}),
        ("dqn", "MlpPolicy", {}),
        ("dqn", "CnnPolicy", {}),
        ("ddpg", "MlpPolicy", {}),
        ("td3", "MlpPolicy", {"net_arch": {"pi": [5], "qf": [7, 3]}, "n_critics": 3}),
        ("sac", "MlpPolicy", {}),
        ("sac", "CnnPolicy", {"n_critics": 1}),
        ("sac", "MultiInputPolicy", {}),
        ("tqc", "MlpPolicy", {}),
        ("qrdqn", "MlpPolicy", {}),
        ("crossq", "MlpPolicy", {}),
        ("crossq", "MlpPolicy", {"net_arch": [5]}),
    ],
)
@pytest.mark.filterwarnings("ignore:As shared layers")
def test_networks_have_as_many_weights_as_the_originals(own, algorithm, policy, arguments):
    agent, is_replayed = AGENTS[algorithm], AGENTS[algorithm] not in ("ppo", "a2c")
    seen = spaces.Box(0, 255, (2, 36, 36), np.uint8) if "Cnn" in policy else spaces.Box(0, 1, (3,))
    env = world(seen, spaces.Discrete(4) if "dqn" in agent else spaces.Box(-1, 1, (2,)))
    preset = own(agent, f"policy: {policy}", f'policy_kwargs: "{arguments}"')
    small = {"buffer_size": 1} if is_replayed else {}
    built = learner(agent, env, preset.settings | small).agent
    weights = [own for name, own in built.named_parameters() if name in built.weights()]
    made = env()
    if policy == "MultiInputPolicy":
        made.observation_space = spaces.Dict(only=seen)
    theirs = their_class(algorithm)(policy, made, policy_kwargs=dict(arguments), **small).policy
    originals = [weight for name, weight in theirs.named_parameters() if "target" not in name]
    assert sum(map(torch.numel, weights)) == sum(map(torch.numel, originals)) + (agent in SOFT)


@pytest.mark.parametrize(
    ("agent", "lines", "expected"),
    [
        (
            "ppo",
            ["normalize: true"],
            {"normalize_observations": True, "scale_rewards": "deviation"},
        ),
        ("ppo", ["normalize: dict(norm_obs=False)"], {"normalize_observations": False}),
        ("sac", ["normalize: {norm_reward: no}"], {"scale_rewards": None}),
        ("ppo", ["clip_range: lin_0.1", "clip_range_vf: -1"], {"clip_range": "lin_0.1"}),
        ("ppo", ["policy_kwargs: {activation_fn: torch.nn.ELU}"], {"network.activation": "elu"}),
        (
            "ppo",
            ["policy_kwargs: dict(net_arch=[32, dict(vf=[8])])"],
            {"share_trunk": True, "network.hidden": [32], "actor_head": [], "critic_head": [8]},
        ),
        (
            "ppo",
            ["policy: MlpLstmPolicy", "n_steps: 32", "policy_kwargs: {enable_critic_lstm: false}"],
            {"network": "lstm", "critic": "mlp", "network.memory": 256, "sequence_length": 32},
        ),
        ("a2c", ["policy_kwargs: dict(optimizer_class=th.optim.Adam)"], {"use_rms_prop": False}),
        (
            "a2c",
            ["policy_kwargs: dict(optimizer_class=RMSpropTFLike)"],
            {"rms_prop_tf_like": True, "rms_prop_eps": 1e-8},
        ),
        (
            "tqc",
            ["replay_buffer_class: HerReplayBuffer", "replay_buffer_kwargs: {n_sampled_goal: 2}"],
            {"buffer": "her", "n_sampled_goal": 2, "copy_info_dict": False},
        ),
        ("td3", ["train_freq: [2, episode]"], {"train_freq": [2, "episode"]}),
        ("dqn", ["train_freq: [8, step]", "n_steps: 3"], {"train_freq": 8, "n_steps": 3}),
        (
            "td3",
            ["noise_type: ornstein-uhlenbeck", "noise_std: 0.5"],
            {"explorer": "ornstein-uhlenbeck", "explorer.sigma": 0.5},
        ),
    ],
)
def test_keys_become_settings(own, agent, lines, expected):
    flat = resolve(Catalog(), agent, own(agent, *lines).settings).flat()
    assert {key: flat[key] for key in expected} == expected


def test_one_message_names_every_key_that_cannot_be_honoured(own):
    with pytest.raises(InputError) as caught:
        own(
            "sac",
            "gama: 0.9",
            "train_freq: [1, epoch]",
            "noise_std: 0.1",
            "n_timesteps: many",
            "normalize: dict(clip_obs=5)",
            "policy_kwargs: dict(optimizer_kwargs=dict(weight_decay=0.1), net_arch=[0], depth=2)",
        )
    assert set(re.findall(r"^  ([\w.]+):", str(caught.value), re.MULTILINE)) == {
        "gama",
        "train_freq",
        "noise_type",
        "n_timesteps",
        "normalize.clip_obs",
        "policy_kwargs.optimizer_kwargs.weight_decay",
        "policy_kwargs.net_arch",
        "policy_kwargs.depth",
    }
    assert "Did you mean 'gamma'?" in str(caught.value)


FAULTS = {
    "  gamma: 0.1\n  gamma: 0.2": "already given",
    "  gamma: !!float much": "not a valid float",
    "  gamma: !include other.yml": "is not allowed",
    "Other-v0:\n  n_steps: 3": "already given",
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("is_before", [True, False])
def test_a_fault_blocks_only_its_own_entry(tmp_path, fault, is_before):
    shared = "shared: &shared\n  gamma: 0.5\n"
    wanted, other = (
        "CartPole-v1:  # Mine\n  <<: *shared\n  n_steps: 7\n",
        f"Other-v0:\n  n_envs: 2\n{fault}\n",
    )
    text = shared + (other + wanted if is_before else wanted + other)
    (path := tmp_path / "own.yml").write_text(text)
    preset = zoo("ppo", "CartPole-v1", str(path))
    assert (preset.settings["gamma"], preset.settings["n_steps"]) == (0.5, 7)
    assert preset.places["n_steps"].endswith(f"line {text.splitlines().index('  n_steps: 7') + 1}")
    with pytest.raises(InputError, match=FAULTS[fault]):
        zoo("ppo", "Other-v0", str(path))


@pytest.mark.parametrize("fault", ["  gamma: *missing", "  gamma: [0.1", "\tgamma: 0.1"])
def test_a_file_that_is_not_yaml_is_refused_with_the_line_whatever_the_entry(tmp_path, fault):
    (path := tmp_path / "own.yml").write_text(f"CartPole-v1:\n  n_steps: 7\nOther-v0:\n{fault}")
    with pytest.raises(InputError, match=r"own\.yml, line 4: .*YAML"):
        zoo("ppo", "CartPole-v1", str(path))


def test_a_damaged_heading_does_not_lead_to_the_default(tmp_path):
    (path := tmp_path / "own.yml").write_text(
        "default:\n  gamma: 0.5\nA-v0:\n  n_envs: 1\n CartPole-v1:\n"
    )
    with pytest.raises(InputError, match="line 5"):
        zoo("ppo", "CartPole-v1", str(path))


def test_a_key_with_no_effect_gets_a_note(own):
    (note,) = own("dqn", "optimize_memory_usage: true").notes
    assert note.startswith("optimize_memory_usage is not needed")


def test_look_up_goes_by_id_then_atari_then_default():
    assert zoo("ppo", "gymnasium:CartPole-v1").settings["learning_rate"] == "lin_0.001"
    untuned = zoo("ppo", "Hopper-v5")
    assert "learning_rate" not in untuned.settings
    assert "--preset zoo:ppo/Hopper-v4" in untuned.notes[0]
    game = zoo("dqn", "ALE/Pong-v5")
    assert (game.settings["reward"], game.settings["frame_stack"]) == ("clip", 4)
    assert game.wrappers == [{ATARI: {"whole_games": False}}]
    assert game.eval_wrappers == [{ATARI: {"whole_games": True}}]
    assert game.env_args == {"frameskip": 1}
    assert zoo("dqn", "PongNoFrameskip-v4").env_args == {}


@pytest.mark.parametrize(
    ("agent", "name", "cause"),
    [
        ("vdqn", "", "no presets for vdqn"),
        ("sac", "ppo_lstm", "for ppo, not sac"),
        ("ppo", "ppo_lstn", "Did you mean 'ppo_lstm'"),
        ("ppo", "ppo/Hoper-v4", "Did you mean 'Hopper-v4'"),
        ("ppo", "missing.yml", "Could not read missing.yml"),
        ("ppo", "config.py", "will not run"),
    ],
)
def test_presets_that_do_not_exist(agent, name, cause):
    with pytest.raises(InputError, match=cause):
        zoo(agent, "CartPole-v1", name)


def test_only_the_zoos_own_files_need_the_extra(monkeypatch, own):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"cavvy\[zoo\]"):
        zoo("ppo", "CartPole-v1")
    assert own("ppo", "n_timesteps: !!float 2e4").steps == 20_000


def test_a_trained_folders_config_is_a_preset(data):
    config = data / "zoo" / "dqn" / "CartPole-v1_1" / "CartPole-v1" / "config.yml"
    trained, shipped = zoo("dqn", "CartPole-v1", str(config)), zoo("dqn", "CartPole-v1")
    assert replace(trained, places={}) == replace(shipped, places={})


@pytest.mark.parametrize(
    ("agent", "env", "preset", "shorter"),
    [
        ("sac", "MountainCarContinuous-v0", "zoo", {"gradient_steps": 2}),
        ("ppo", "CartPoleNoVel-v1", "zoo:ppo_lstm", {"n_epochs": 1}),
        ("ppo", "CarRacing-v3", "zoo", {"n_envs": 1, "n_steps": 8, "n_epochs": 1}),
        ("td3", "Hopper-v5", "zoo:td3/Hopper-v4", {"learning_starts": 6}),
        ("a2c", "ALE/Pong-v5", "zoo", {"n_envs": 1}),
        ("ddpg", "Pendulum-v1", "zoo:ddpg/HumanoidBulletEnv-v0", BY_EPISODES),
        ("sac", "Pendulum-v1", "zoo:sac/donkey-generated-track-v0", BY_EPISODES),
        ("sac", "Pendulum-v1", "zoo:sac/NeckEnvRelative-v2", BY_EPISODES),
    ],
)
def test_each_family_starts_training(agent, env, preset, shorter):
    settings = {"max_episode_steps": 10} | shorter
    run = cavvy.train(agent, env, preset=preset, steps=8, settings=settings, **QUICK)
    assert run.status == "completed"
    assert any("loss" in name for name in results.metric_names(run.name))


def test_atari_trains_on_lives_and_is_scored_on_a_whole_unclipped_game():
    settings = {"learning_starts": 290}
    run = cavvy.train(
        "dqn", "MsPacmanNoFrameskip-v4", preset="zoo", steps=300, settings=settings, **QUICK
    )
    assert run.members[0].episodes >= 1
    assert run.spec["eval_wrappers"] == [{"wrapper": ATARI, "arguments": {"whole_games": True}}]
    assert run.members[0].score > 0
    assert run.members[0].score % 10 == 0
