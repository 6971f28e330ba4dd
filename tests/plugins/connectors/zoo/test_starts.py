"""A member that starts from a model of Stable-Baselines3 acts and judges as the model does."""

import functools
import pickle

import gymnasium
import numpy as np
import pytest
import sb3_contrib as contrib
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.noise import OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import cavvy
from cavvy.contracts import PolicyInput, Progress
from cavvy.engine.agents.learner import Learner
from cavvy.engine.learners.population import Population
from cavvy.jobs.training.learning import set_up
from cavvy.specs.jobs import TrainSpec
from cavvy.stacked import Members
from cavvy.stacked.rows import join
from cavvy_plugins.agents import PPO
from cavvy_plugins.connectors.pickles import load
from tests.plugins.sb3 import Doubling, Noise, Trap, change_data, shaken

SMALL = {"net_arch": [16, 8]}
CNN = {"features_extractor_kwargs": {"features_dim": 16}}
MIXED = {"features_extractor_kwargs": {"cnn_output_dim": 8}}
APART = {"share_features_extractor": False}
SDE = {"use_sde": True}
FORKED = {"net_arch": {"pi": [8], "vf": [6, 4]}}
TWO_SIZES = {"net_arch": {"pi": [8], "qf": [12, 6]}}
CASES = {
    "ppo": (sb3.PPO, "Mlp", "vector", "choice", {}, {}),
    "ppo-index": (sb3.PPO, "Mlp", "index", "box", FORKED | {"activation_fn": torch.nn.GELU}, {}),
    "ppo-goal": (sb3.PPO, "MultiInput", "goal", "switches", SMALL, {}),
    "ppo-sde": (sb3.PPO, "Mlp", "vector", "box", {"use_expln": True, "full_std": False}, SDE),
    "ppo-squashed": (sb3.PPO, "Mlp", "vector", "box", SMALL | {"squash_output": True}, SDE),
    "ppo-linear": (sb3.PPO, "Mlp", "picture", "box", {"net_arch": []}, SDE),
    "ppo-cnn": (sb3.PPO, "Cnn", "picture", "box", CNN, {}),
    "ppo-cnn-sde": (sb3.PPO, "Cnn", "planes", "box", CNN | {"normalize_images": False}, SDE),
    "ppo-cnn-apart": (sb3.PPO, "Cnn", "picture", "box", CNN | APART | FORKED, {}),
    "ppo-mixed": (sb3.PPO, "MultiInput", "mixed", "box", MIXED | FORKED, {}),
    "a2c": (sb3.A2C, "Mlp", "indices", "choices", {"net_arch": {"pi": [8], "vf": []}}, {}),
    "a2c-mixed": (sb3.A2C, "MultiInput", "mixed", "box", {"net_arch": {"pi": [], "vf": [4]}}, {}),
    "a2c-cnn": (sb3.A2C, "Cnn", "planes", "choice", CNN, {}),
    "dqn": (sb3.DQN, "Mlp", "index", "choice", {}, {}),
    "dqn-cnn": (sb3.DQN, "Cnn", "picture", "choice", CNN, {}),
    "dqn-mixed": (sb3.DQN, "MultiInput", "mixed", "choice", MIXED | SMALL, {}),
    "ddpg": (sb3.DDPG, "Mlp", "vector", "box", TWO_SIZES, {}),
    "ddpg-cnn": (sb3.DDPG, "Cnn", "planes", "box", CNN | SMALL, {}),
    "td3": (sb3.TD3, "MultiInput", "goal", "box", SMALL | {"n_critics": 3}, {}),
    "td3-cnn": (sb3.TD3, "Cnn", "picture", "box", CNN | {"share_features_extractor": True}, {}),
    "sac": (sb3.SAC, "Mlp", "vector", "box", TWO_SIZES | {"activation_fn": torch.nn.Tanh}, {}),
    "sac-sde": (sb3.SAC, "Mlp", "vector", "box", SMALL | {"clip_mean": 0.3}, SDE),
    "sac-cnn": (sb3.SAC, "Cnn", "picture", "box", CNN | SMALL, {}),
    "sac-mixed": (sb3.SAC, "MultiInput", "mixed", "box", MIXED | SMALL, SDE),
    "tqc": (contrib.TQC, "Mlp", "vector", "box", TWO_SIZES | {"n_quantiles": 5}, {}),
    "qrdqn": (contrib.QRDQN, "Mlp", "vector", "choice", {"n_quantiles": 7}, {"batch_size": 20}),
}
QUICK = {"seeds": 2, "workers": 1, "eval_every": 0, "eval_episodes": 1, "quiet": True}
close = functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-4)


def save(path, case, wrap=lambda env: env, policy_kwargs=(), **more):
    """The model, its environment, and the options that start a run from it."""
    algorithm, policy, sees, does, arguments, options = CASES[case]
    env = wrap(DummyVecEnv([lambda: Noise(sees, does)]))
    if issubclass(algorithm, sb3.common.off_policy_algorithm.OffPolicyAlgorithm):
        options = options | {"buffer_size": 30}
    arguments = arguments | dict(policy_kwargs)
    model = algorithm(f"{policy}Policy", env, policy_kwargs=arguments, seed=0, **options | more)
    shaken(model).save(path / "model.zip")
    given = {"agent": case.partition("-")[0], "env": Noise, "start_from": f"zoo:{path}/model.zip"}
    return model, env, given | {"env_args": {"sees": sees, "does": does}}


def started(**options):
    """Two members before their first update, and the run's environment for scoring."""
    setup = set_up(TrainSpec.parse(options))
    learner = Learner([setup.choice] * 2, Members([0, 1]), setup.plan.spaces, Progress(total=100))
    learner.load_weights(join(setup.start.read() * 2))
    return learner, setup.plan.eval_env.make(setup.catalog)


def settings_of(**options):
    return set_up(TrainSpec.parse(options)).choice.flat()


def batched(learner, observation):
    raw = {}
    for leaf in learner.spaces.observations.leaves:
        value = torch.from_numpy(np.array(leaf.read(observation), leaf.dtype))
        raw[leaf.key] = value.expand(2, 1, 1, *leaf.shape)
    return PolicyInput(observation=raw, first=torch.zeros(2, 1, 1, dtype=torch.bool))


@torch.no_grad()
def assert_alike(model, seen, learner, observation):
    """`seen` is the model's input, and `observation` the members'. Returns the model's action."""
    action = model.predict(seen, deterministic=True)[0]
    inputs, agent, policy = batched(learner, observation), learner.agent, model.policy
    output, theirs = learner.act(inputs, greedy=True), policy.obs_to_tensor(seen)[0]
    pairs = [(learner.spaces.actions.to_env(output.action[:, 0, 0].numpy()), action)]
    if isinstance(model, sb3.DQN):
        pairs.append((output.q_values, policy.q_net(theirs)))
        pairs.append((agent.target_network(inputs)[0], policy.q_net_target(theirs)))
    elif isinstance(model, contrib.QRDQN):
        pairs.append((output.q_values, policy.quantile_net(theirs).mean(1)))
        pairs.append((agent.target_network(inputs)[0], policy.quantile_net_target(theirs)))
    elif isinstance(model, contrib.TQC):
        unit = torch.tensor(policy.scale_action(action))
        for ours, own in (
            (agent.critics, policy.critic),
            (agent.target_critics, policy.critic_target),
        ):
            pairs.append((ours(inputs, unit.expand(2, 1, 1, -1)), own(theirs, unit)))
    elif hasattr(policy, "critic"):
        unit = torch.tensor(policy.scale_action(action))
        for ours, own in (
            (agent.critics, policy.critic),
            (agent.target_critics.network, policy.critic_target),
        ):
            values = (critic(inputs, unit.expand(2, 1, 1, -1))[0] for critic in ours.each)
            pairs += zip(values, own(theirs, unit), strict=True)
        if isinstance(model, sb3.TD3):
            pairs.append((agent.target_actor(inputs)[0].tanh(), policy.actor_target(theirs)))
        else:
            spread = policy.actor.action_dist.distribution.stddev  # As `predict` left it.
            pairs.append((output.distribution.normal.log_std.exp(), spread))
    else:
        pairs.append((learner.explain(inputs, output).value, policy.predict_values(theirs)))
        if (entropy := policy.get_distribution(theirs).entropy()) is not None:
            pairs.append((output.distribution.entropy(), entropy))
    for ours, wanted in pairs:
        close(np.asarray(ours).reshape(2, -1), [np.asarray(wanted).ravel()] * 2)
    return action


def assert_same_episode(model, env, learner, ours, steps=5):
    env.seed(1)
    seen, (observation, _) = env.reset(), ours.reset(seed=1)
    for _ in range(steps):
        action = assert_alike(model, seen, learner, observation)
        seen, observation = env.step(action)[0], ours.step(action[0])[0]


@pytest.mark.parametrize("case", CASES)
def test_members_begin_as_the_model(tmp_path, case):
    model, env, options = save(tmp_path, case)
    assert_same_episode(model, env, *started(**options))


@pytest.mark.parametrize(
    ("case", "order", "keys"),
    [
        ("ppo", "normalise, stack", None),
        ("sac", "stack, normalise", None),
        ("td3", "normalise", ["observation", "desired_goal"]),
        ("dqn-mixed", "normalise, stack", ["speed"]),
        ("ppo-cnn", "stack", None),
        ("a2c-cnn", "stack", None),
        ("ppo-linear", "stack", None),
    ],
)
def test_the_normaliser_and_the_frame_stack_come_along(tmp_path, case, order, keys):
    def wrap(env):
        for step in order.split(", "):
            normalising = {"clip_obs": 0.8, "epsilon": 0.01, "norm_obs_keys": keys}
            env = VecFrameStack(env, 3) if step == "stack" else VecNormalize(env, **normalising)
        return env

    model, env, options = save(tmp_path, case, wrap)
    config = f"policy: x, frame_stack: {1 + 2 * ('stack' in order)}, normalize: {'norm' in order}"
    (tmp_path / "config.yml").write_text(f"{{{config}}}")
    if normalizer := model.get_vec_normalize_env():
        env.seed(0)
        env.reset()
        for _ in range(7):
            env.step(np.array([env.action_space.sample()]))
        normalizer.training = False
        normalizer.save(tmp_path / "vecnormalize.pkl")
    learner, ours = started(**options)
    assert_same_episode(model, env, learner, ours)
    if normalizer:
        close(learner.view.moments[0].count.flatten(), [8.0001] * 2)
        scaled = learner.view.scale(torch.full((2, 1, 1), 0.5)).flatten()
        close(scaled, [normalizer.normalize_reward(np.array(0.5))] * 2)


@pytest.mark.parametrize("strategy", ["FINAL", sb3.her.GoalSelectionStrategy.FINAL])
def test_a_model_with_hindsight_goes_on_with_it(tmp_path, strategy):
    own = {"n_sampled_goal": 2, "goal_selection_strategy": strategy}
    her = {"replay_buffer_class": sb3.HerReplayBuffer, "replay_buffer_kwargs": own}
    settings = settings_of(**save(tmp_path, "td3", **her)[2])
    assert [settings[key] for key in ("buffer", *own)] == ["her", 2, "final"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "folder",
    [
        "ppo/CartPole-v1_1",
        "ppo/Acrobot-v1_1",
        "ppo/Pendulum-v1_1",
        "a2c/MountainCar-v0_1",
        "dqn/CartPole-v1_1",
        "sac/MountainCarContinuous-v0_1",
    ],
)
def test_members_begin_as_the_zoos_own_models(data, folder):
    agent, name = folder.removesuffix("_1").split("/")
    path, env = data / "zoo" / folder, DummyVecEnv([lambda: gymnasium.make(name)])
    # Their pickles are of the `gym` package, so every one is replaced.
    replaced = {"observation_space": env.observation_space, "action_space": env.action_space}
    replaced |= {"learning_rate": 0.0, "lr_schedule": None, "clip_range": 0.2, "train_freq": 1}
    replaced |= {"exploration_schedule": None, "_last_obs": None, "buffer_size": 1}
    model = getattr(sb3, agent.upper()).load(path / f"{name}.zip", custom_objects=replaced)
    if (file := path / name / "vecnormalize.pkl").exists():
        env = VecNormalize(env, training=False)
        vars(env.obs_rms).update(load(file).state["obs_rms"].state)
    learner, ours = started(agent=agent, env=name, start_from=f"zoo:{path}")
    assert_same_episode(model, env, learner, ours, steps=50)


def test_an_atari_model_brings_its_wrappers_and_starts_its_stack_with_each_life(tmp_path):
    name = "BreakoutNoFrameskip-v4"
    pytest.importorskip("ale_py")
    env = VecFrameStack(DummyVecEnv([lambda: AtariWrapper(gymnasium.make(name), noop_max=0)]), 4)
    model = shaken(sb3.A2C("CnnPolicy", env, policy_kwargs=CNN, seed=0))
    model.save(tmp_path / f"{name}.zip")
    wrapper = "{stable_baselines3.common.atari_wrappers.AtariWrapper: {noop_max: 0}}"
    (tmp_path / "config.yml").write_text(f"{{frame_stack: 4, env_wrapper: [{wrapper}]}}")
    (tmp_path / "args.yml").write_text(f"env: {name}")
    learner, ours = started(agent="a2c", env=name, start_from=f"zoo:{tmp_path}")
    assert learner.choices[0].flat()["reward"] == "clip"
    assert_same_episode(model, env, learner, ours, steps=40)
    assert ours.unwrapped.ale.lives() < 5


def test_a_masking_model_goes_on_with_ppo(tmp_path):
    env = DummyVecEnv([lambda: Noise("vector", "switches")])
    model = shaken(contrib.MaskablePPO("MlpPolicy", env, seed=0))
    model.save(tmp_path / "model.zip")
    options = {"env_args": {"does": "switches"}, "start_from": f"zoo:{tmp_path}/model.zip"}
    assert_same_episode(model, env, *started(agent="ppo", env=Noise, **options))


def test_a_policy_that_imitation_saved_is_a_start_too(tmp_path):
    model, env, options = save(tmp_path, "ppo-index")
    torch.save(model.policy, tmp_path / "final.th")
    options["start_from"] = f"imitation:{tmp_path}/final.th"
    assert_same_episode(model, env, *started(**options))


def test_hyperparameters_come_from_the_model_then_a_preset_then_the_user(tmp_path):
    schedule = LinearSchedule(0.002, 0, 1)
    trained = {"learning_rate": schedule, "clip_range": 0.3, "gamma": 0.9, "n_epochs": 3}
    options = save(tmp_path, "ppo", **trained)[2]
    assert settings_of(**options).items() >= (trained | {"learning_rate": "lin_0.002"}).items()

    preset = tmp_path / "preset.yml"
    preset.write_text(
        "{policy: MlpPolicy, gamma: 0.8, n_epochs: 4, policy_kwargs: {net_arch: [3]}}"
    )
    found = settings_of(**options, preset=preset, settings={"n_epochs": 5})
    wanted = {"clip_range": 0.3, "gamma": 0.8, "n_epochs": 5, "network.hidden": [64, 64]}
    assert found.items() >= wanted.items()

    found = settings_of(**options | {"agent": "a2c"})
    assert (found["gamma"], found["learning_rate"]) == (0.9, 7e-4)


def test_exploration_goes_on_where_training_left_it(tmp_path):
    noise = OrnsteinUhlenbeckActionNoise(np.zeros(2), np.full(2, 0.4))
    found = settings_of(**save(tmp_path, "td3", action_noise=noise, train_freq=3)[2])
    wanted = {"explorer": "ornstein-uhlenbeck", "explorer.sigma": 0.4, "train_freq": 3}
    assert found.items() >= wanted.items()

    model, _, options = save(tmp_path, "sac")
    model.log_ent_coef.data.fill_(np.log(0.03))
    model.save(tmp_path / "model.zip")
    close(started(**options)[0].agent.ent_coef.flatten(), [0.03] * 2)
    close(started(**options, settings={"ent_coef": 0.5})[0].agent.ent_coef.flatten(), [0.5] * 2)

    model, _, options = save(tmp_path, "dqn", exploration_final_eps=0.0, learning_starts=1000)
    learner = started(**options)[0]
    for index in range(7):
        action = learner.explore(batched(learner, index)).action.flatten().tolist()
        assert action == [model.predict(index, deterministic=True)[0]] * 2
    asked = {"exploration_initial_eps": 0.5, "random_warm_up": True}
    assert settings_of(**options, settings=asked).items() >= asked.items()


@pytest.mark.parametrize(
    ("case", "saved", "given", "message"),
    [
        ("ppo", {}, {"agent": "dqn"}, "model of ppo, whose weights fit ppo and a2c but not dqn"),
        ("ppo", {}, {"env": "CartPole-v1", "env_args": {}}, r"acts in Discrete\(5\), not Disc"),
        ("ppo", {}, {"settings": {"critic.hidden": [8]}}, r"need critic.hidden=\[64,64\], not \[8"),
        ("ppo", {}, {"settings": {"network.activation": "relu"}}, "activation=tanh, not relu"),
        ("ppo", {}, {"settings": {"normalize_observations": True}}, "=false, not true"),
        ("ppo-index", {}, {"settings": {"scale_actions": True}}, "need scale_actions=false"),
        ("ppo", {}, {"settings": {"network.norm": "layer"}}, "need network.norm=null"),
        ("td3", {}, {"settings": {"n_critics": 2}}, "need n_critics=3"),
        ("ppo", {"activation_fn": torch.nn.Mish}, {}, "activation, Mish, is none of"),
        ("ppo", {"features_extractor_class": Doubling}, {}, "extractor, tests.plugins.sb3.Doub"),
    ],
)
def test_what_does_not_fit_is_refused_by_its_cause(tmp_path, case, saved, given, message):
    with pytest.raises(cavvy.InputError, match=message):
        started(**save(tmp_path, case, policy_kwargs=saved)[2] | given)


def test_a_family_that_cavvy_only_plays_is_refused(tmp_path):
    contrib.ARS("MlpPolicy", Noise()).save(tmp_path / "model.zip")
    with pytest.raises(cavvy.InputError, match="play a model of ars but not train it"):
        started(agent="dqn", env=Noise, start_from=f"zoo:{tmp_path}/model.zip")


def test_code_in_the_zip_is_never_run(tmp_path):
    options, trap = save(tmp_path, "td3")[2], pickle.dumps(Trap(tmp_path / "sprung"))
    change_data(tmp_path / "model.zip", learning_rate=trap, action_noise=trap, train_freq=trap)
    setup = set_up(TrainSpec.parse(options))
    assert "learning_rate: it is code" in " ".join(setup.notes)
    assert not (tmp_path / "sprung").exists()


class Heir(PPO):
    pass


def test_a_fine_tuned_run_of_a_subclass_is_a_start_in_turn(tmp_path):
    model, env, options = save(tmp_path, "ppo-mixed", n_steps=8, batch_size=8, n_epochs=1)
    options |= {"agent": Heir, "settings": {"learning_rate": 0}}
    run = cavvy.train(**options, steps=8, **QUICK | {"seeds": 1})
    assert_same_episode(model, env, *started(**options | {"start_from": run}))


@pytest.mark.parametrize(
    ("job", "more"),
    [
        ("train", {}),
        ("pbt", {"seeds": 1, "population": 2, "interval": 5}),
        ("tune", {"seeds": 1, "trials": 2, "batch": 1, "confirm": 1, "confirm_seeds": 1}),
    ],
)
def test_resume_is_exact_without_the_zip(tmp_path, monkeypatch, job, more):
    options = save(tmp_path, "sac", learning_starts=4, batch_size=4)[2] | QUICK | more
    options |= {"steps": 10, "eval_every": 10, "checkpoint_every": 10}
    whole = getattr(cavvy, job)(**options)

    def fail(*_):
        raise OSError("the disk is full")

    with monkeypatch.context() as patch:
        patch.setattr(Population, "save", fail)
        with pytest.raises(Exception, match="the disk is full"):
            getattr(cavvy, job)(**options, name="stopped")
    (tmp_path / "model.zip").unlink()
    digests = [[m.weights_sha256 for m in run.members] for run in (whole, cavvy.resume("stopped"))]
    assert digests[0] == digests[1]
    assert any(digests[0])
