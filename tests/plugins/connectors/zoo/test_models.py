"""Models of Stable-Baselines3 act in Cavvy as they do at home."""

import io

import numpy as np
import onnxruntime
import pytest
import sb3_contrib as contrib
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import cavvy
from cavvy.contracts import PolicyInput
from cavvy.references.objects import Imports
from cavvy_plugins.connectors.zoo.models import read_policy
from tests.plugins.sb3 import Doubling, Noise, change_data, rewrite, shaken
from tests.support import learner

SMALL = {"net_arch": [16, 8]}
LSTM = {"net_arch": [8], "lstm_hidden_size": 8}
CNN = {"features_extractor_kwargs": {"features_dim": 16}}
HER = {"replay_buffer_class": sb3.HerReplayBuffer}
CASES = {
    "ppo": (sb3.PPO, "Mlp", "vector", "choice", {}, {}),
    "ppo-box": (sb3.PPO, "Mlp", "index", "box", {"activation_fn": torch.nn.GELU}, {}),
    "ppo-sde": (sb3.PPO, "Mlp", "vector", "box", {"squash_output": True}, {"use_sde": True}),
    "ppo-cnn": (sb3.PPO, "Cnn", "picture", "box", CNN | {"share_features_extractor": False}, {}),
    "a2c": (sb3.A2C, "Mlp", "indices", "choices", {"net_arch": {"pi": [8], "vf": []}}, {}),
    "trpo": (contrib.TRPO, "Mlp", "vector", "switches", SMALL, {}),
    "dqn": (sb3.DQN, "Mlp", "vector", "choice", {}, {}),
    "dqn-dict": (sb3.DQN, "MultiInput", "mixed", "choice", SMALL, {}),
    "qrdqn": (contrib.QRDQN, "Mlp", "vector", "choice", {"n_quantiles": 7}, {}),
    "ddpg": (sb3.DDPG, "Mlp", "vector", "box", SMALL, {}),
    "td3": (sb3.TD3, "Cnn", "picture", "box", CNN | SMALL, {}),
    "sac": (sb3.SAC, "Mlp", "vector", "box", SMALL, {}),
    "sac-her": (sb3.SAC, "MultiInput", "goal", "box", SMALL, HER),
    "tqc": (contrib.TQC, "Mlp", "vector", "box", SMALL | {"n_critics": 3}, {"use_sde": True}),
    "crossq": (contrib.CrossQ, "Mlp", "vector", "box", SMALL, {}),
    "ars": (contrib.ARS, "Mlp", "vector", "box", SMALL, {}),
    "ars-linear": (contrib.ARS, "Linear", "vector", "choice", {}, {}),
    "lstm": (contrib.RecurrentPPO, "MlpLstm", "vector", "box", LSTM | {"n_lstm_layers": 2}, {}),
    "lstm-actor": (
        contrib.RecurrentPPO,
        "MlpLstm",
        "vector",
        "choice",
        LSTM | {"enable_critic_lstm": False},
        {},
    ),
}


def saved(path, case, wrap=lambda env: env, sees=None):
    algorithm, policy, usual, does, arguments, options = CASES[case]
    env = wrap(DummyVecEnv([lambda: Noise(sees or usual, does)] * 3))
    if issubclass(algorithm, sb3.common.off_policy_algorithm.OffPolicyAlgorithm):
        options = options | {"buffer_size": 30}
    own = env if algorithm is not contrib.ARS else Noise(usual, does)
    model = algorithm(f"{policy}Policy", own, policy_kwargs=dict(arguments), seed=0, **options)
    shaken(model).save(path / "model.zip")
    return model, env


def assert_same_actions(model, env, ours, plain=None):
    """`plain` gives what the environments gave, where `env` changes that."""
    plain = plain or env.unwrapped
    plain.seed(1)
    raw = plain.reset()
    env.seed(1)
    seen, state, first, taken = env.reset(), None, np.ones(3, bool), []
    for _ in range(12):
        wanted, state = model.predict(seen, state, first, deterministic=True)
        np.testing.assert_allclose(ours(raw, first=first), wanted, atol=2e-5)
        taken += wanted.tolist()
        seen, _, first, _ = env.step(wanted)
        raw = seen if plain is env else plain.step(wanted)[0]
    assert len(np.unique(taken, axis=0)) > 1


@pytest.mark.parametrize("case", CASES)
def test_actions_equal_predict(tmp_path, case):
    model, env = saved(tmp_path, case)
    assert_same_actions(model, env, cavvy.load(f"zoo:{tmp_path}/model.zip").predict)


@pytest.mark.parametrize(
    ("case", "sees", "order"),
    [
        ("lstm", "vector", "normalise, stack"),
        ("sac", "vector", "stack, normalise"),
        ("ppo-cnn", "picture", "stack"),
        ("dqn-dict", "mixed", "normalise, stack"),
    ],
)
def test_the_normaliser_and_the_frame_stack_come_along(tmp_path, case, sees, order):
    def wrap(env):
        for step in order.split(", "):
            keys = {"norm_obs_keys": ["speed"]} if sees == "mixed" else {}
            env = (
                VecFrameStack(env, 3) if step == "stack" else VecNormalize(env, clip_obs=1, **keys)
            )
        return env

    model, env = saved(tmp_path, case, wrap)
    (tmp_path / "config.yml").write_text(
        f"{{policy: x, frame_stack: 3, normalize: {',' in order}}}"
    )
    if normalizer := model.get_vec_normalize_env():
        env.seed(0)
        env.reset()
        normalizer.training = False
        normalizer.save(tmp_path / "vecnormalize.pkl")
    plain = DummyVecEnv([lambda: Noise(sees, CASES[case][3])] * 3)
    assert_same_actions(model, env, cavvy.load(f"zoo:{tmp_path}").predict, plain)


@pytest.mark.parametrize("sees", ["picture", "planes"])
def test_a_bare_zip_learns_its_stack_and_layout_from_the_environment(tmp_path, sees):
    model, _ = saved(tmp_path, "ppo-cnn", lambda env: VecFrameStack(env, 2), sees)
    arguments = {"env": Noise, "env_args": {"sees": sees, "does": "box"}, "workers": 1}
    cavvy.collect(f"zoo:{tmp_path}/model", episodes=1, name="seen", **arguments)
    episode = cavvy.dataset("dataset:seen")[0]
    frames = episode.observations["observation"]
    pairs = [np.concatenate([0 * frames[:1], frames[:-2]]), frames[:-1]]
    stacks = np.concatenate(pairs, axis=-1 if sees == "picture" else 1)
    np.testing.assert_allclose(
        episode.actions, model.predict(stacks, deterministic=True)[0], atol=2e-5
    )


@pytest.mark.parametrize("does", ["choice", "choices", "switches"])
def test_masks_are_honoured(tmp_path, does):
    model = shaken(contrib.MaskablePPO("MlpPolicy", Noise(does=does), seed=0))
    model.save(tmp_path / "model.zip")
    random = np.random.default_rng(0)
    seen = random.uniform(-3, 3, (40, 4)).astype(np.float32)
    masks = random.random((40, 6 if does == "switches" else 5)) < 0.6
    masks[:, ::2] = True
    wanted = model.predict(seen, deterministic=True, action_masks=masks)[0]
    assert (wanted != model.predict(seen, deterministic=True)[0]).any()
    assert (cavvy.load(f"zoo:{tmp_path}").predict(seen, mask=masks) == wanted).all()


def explained(path, case, members=1):
    model, _ = saved(path, case)
    source = read_policy(str(path), Imports())
    ours = learner("sb3", lambda: Noise("vector", CASES[case][3]), source.settings, range(members))
    ours.agent.load_weights({k: torch.cat([v] * members) for k, v in source.weights.items()})
    seen = torch.linspace(-3, 3, 24).view(6, 4).sin()

    def decide(greedy=True):
        inputs = PolicyInput(
            observation={"observation": seen.expand(members, 1, 6, 4)},
            first=torch.ones(members, 1, 6, dtype=torch.bool),
        )
        output = ours.act(inputs, greedy)
        return output.action[:, 0], ours.agent.explain(inputs, output)

    return model.policy.eval().requires_grad_(False), seen, decide, ours


def test_probabilities_entropy_values_and_features_are_the_models_own(tmp_path):
    policy, seen, decide, _ = explained(tmp_path, "ppo")
    diagnostics, chances = decide()[1], policy.get_distribution(seen).distribution
    torch.testing.assert_close(diagnostics.probabilities[0, 0], chances.probs)
    torch.testing.assert_close(diagnostics.entropy[0, 0], chances.entropy())
    torch.testing.assert_close(diagnostics.value[0, 0], policy.predict_values(seen)[:, 0])
    torch.testing.assert_close(diagnostics.features[0, 0], policy.mlp_extractor.forward_actor(seen))


def test_other_families_give_the_values_that_they_have(tmp_path):
    start = (torch.zeros(2, 6, 8),) * 2, torch.ones(6)
    values = {
        "dqn": lambda policy, seen: policy.q_net(seen).amax(1),
        "sac": lambda policy, seen: torch.minimum(*policy.critic(seen, policy(seen, True)))[:, 0],
        "tqc": lambda policy, seen: policy.critic(seen, policy(seen, True)).mean((1, 2)),
        "lstm": lambda policy, seen: policy.predict_values(seen, *start)[:, 0],
    }
    for case, value in values.items():
        policy, seen, decide, _ = explained(tmp_path, case)
        diagnostics = decide()[1]
        torch.testing.assert_close(
            diagnostics.value[0, 0], value(policy, seen), atol=1e-4, rtol=1e-4
        )
        assert diagnostics.probabilities is None and (diagnostics.entropy is None) == (
            case != "lstm"
        )
    assert explained(tmp_path, "ars")[2]()[1].value is None


@pytest.mark.parametrize("case", ["sac", "ppo-sde"])
def test_samples_have_the_models_spread_and_members_do_not_mix(tmp_path, case):
    policy, seen, decide, ours = explained(tmp_path, case, members=2)
    samples = torch.stack([decide(greedy=False)[0] for _ in range(300)])
    torch.manual_seed(0)
    if case == "ppo-sde":
        policy.reset_noise(6000)
    theirs = torch.tensor(policy.predict(seen.repeat(1000, 1).numpy())[0]).view(1000, 6, 2)
    torch.testing.assert_close(samples.flatten(0, 1).std(0), theirs.std(0), atol=0, rtol=0.2)
    assert not torch.equal(samples[:, 0], samples[:, 1])
    before, weights = decide()[0], ours.agent.weights()
    ours.agent.load_weights(
        {key: torch.stack([own[0], 0 * own[1]]) for key, own in weights.items()}
    )
    assert torch.equal(decide()[0][0], before[0])
    assert decide()[0][1].tolist() == [[6, 0]] * 6


def test_layers_that_old_models_shared_still_serve_both_heads(tmp_path):
    arch = {"net_arch": {"pi": [16, 8], "vf": [16]}}
    env = DummyVecEnv([lambda: Noise(does="box")] * 3)
    model = shaken(sb3.PPO("MlpPolicy", env, policy_kwargs=arch, seed=0))
    model.save(tmp_path / "model.zip")
    old, buffer = model.policy.state_dict(), io.BytesIO()
    for kind in ("weight", "bias"):
        old[f"mlp_extractor.shared_net.0.{kind}"] = old[f"mlp_extractor.policy_net.0.{kind}"]
        old[f"mlp_extractor.policy_net.0.{kind}"] = old.pop(f"mlp_extractor.policy_net.2.{kind}")
        del old[f"mlp_extractor.value_net.0.{kind}"]
    torch.save(old, buffer, _use_new_zipfile_serialization=False)
    rewrite(tmp_path / "model.zip", **{"policy.pth": buffer.getvalue()})
    arguments = {"net_arch": [16, {"pi": [8]}], "sde_net_arch": None}
    change_data(tmp_path / "model.zip", policy_kwargs=arguments)
    assert_same_actions(model, env, cavvy.load(f"zoo:{tmp_path}").predict)


@pytest.mark.parametrize("case", ["ars-linear", "td3"])
def test_weights_are_found_under_their_old_names(tmp_path, case):
    model, env = saved(tmp_path, case)
    now, buffer = model.policy.state_dict(), io.BytesIO()
    old = {key.replace("action_net.0", "action_net"): tensor for key, tensor in now.items()}
    old |= {key[6:]: tensor for key, tensor in now.items() if key.startswith("actor.features")}
    torch.save(old, buffer)
    rewrite(tmp_path / "model.zip", **{"policy.pth": buffer.getvalue()})
    assert_same_actions(model, env, cavvy.load(f"zoo:{tmp_path}").predict)


class Contrary(ActorCriticPolicy):
    def _predict(self, observation, deterministic=False):
        return 4 - super()._predict(observation, deterministic)


@pytest.mark.parametrize(
    ("policy", "arguments"),
    [("MlpPolicy", {"features_extractor_class": Doubling}), (Contrary, {})],
)
def test_a_users_own_class_needs_leave(tmp_path, policy, arguments):
    env = DummyVecEnv([Noise] * 3)
    model = shaken(sb3.PPO(policy, env, policy_kwargs=arguments, seed=0))
    model.save(tmp_path / "model.zip")
    with pytest.raises(cavvy.InputError, match=r"--allow-import tests\.plugins\."):
        cavvy.load(f"zoo:{tmp_path}")
    assert_same_actions(model, env, cavvy.load(f"zoo:{tmp_path}", allow_import="tests").predict)


def test_a_class_stored_in_the_zip_is_taken_from_the_users_file_instead(tmp_path):
    source = "import torch\nclass Cube(torch.nn.Module):\n  def forward(self, x): return x ** 3\n"
    script, env = {"__name__": "__main__"}, DummyVecEnv([Noise] * 3)
    exec(source, script)
    model = sb3.PPO("MlpPolicy", env, policy_kwargs={"activation_fn": script["Cube"]}, seed=0)
    shaken(model).save(tmp_path / "model.zip")
    with pytest.raises(cavvy.InputError, match="class 'Cube' from the script"):
        cavvy.load(f"zoo:{tmp_path}", allow_import="*")
    (tmp_path / "layers.py").write_text(source)
    ours = cavvy.load(f"zoo:{tmp_path}", allow_import=str(tmp_path / "layers.py"))
    assert_same_actions(model, env, ours.predict)


def test_an_exported_model_needs_no_zoo_folder(tmp_path):
    folder = tmp_path / "trained"
    model, env = saved(folder, "lstm", lambda env: VecFrameStack(VecNormalize(env), 2))
    env.seed(0)
    env.reset()
    env.venv.training = False
    env.venv.save(folder / "vecnormalize.pkl")
    (folder / "config.yml").write_text("policy: x\nframe_stack: 2\nnormalize: {norm_obs: true}")
    cavvy.export(f"zoo:{folder}", to=f"cavvy:{tmp_path}/mine.cavvy")
    folder.rename(tmp_path / "gone")
    cavvy.export(f"{tmp_path}/mine.cavvy", to=f"onnx:{tmp_path}/mine.onnx")
    plain = DummyVecEnv([lambda: Noise(does="box")] * 3)
    assert_same_actions(model, env, cavvy.load(f"{tmp_path}/mine.cavvy").predict, plain)

    session, memory = onnxruntime.InferenceSession(tmp_path / "mine.onnx"), np.zeros((3, 68), "f")

    def through_onnx(raw, first):
        memory[first] = 0
        action, memory[:] = session.run(None, {"observation": raw, "memory": memory})
        return action

    assert_same_actions(model, env, through_onnx, plain)
