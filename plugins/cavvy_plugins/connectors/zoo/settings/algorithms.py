"""The arguments of each Stable-Baselines3 algorithm as settings of the agent of that name."""

from cavvy_plugins.connectors.zoo.files.entry import Keys
from cavvy_plugins.connectors.zoo.settings.networks import SOFT, translate_network

AGENTS = {
    "ppo": "ppo",
    "ppo_lstm": "ppo",
    "a2c": "a2c",
    "dqn": "dqn",
    "ddpg": "ddpg",
    "td3": "td3",
    "sac": "sac",
    "tqc": "tqc",
    "crossq": "crossq",
    "qrdqn": "qrdqn",
}
"""The agent for each of the Zoo's algorithms."""

_ON_POLICY = "n_steps gae_lambda ent_coef vf_coef max_grad_norm normalize_advantage use_sde"
_OFF_POLICY = "buffer_size learning_starts batch_size gradient_steps n_steps"
_Q_LEARNING = f"""{_OFF_POLICY} tau target_update_interval max_grad_norm exploration_fraction
    exploration_initial_eps exploration_final_eps"""
_SOFT = f"{_OFF_POLICY} ent_coef target_entropy use_sde sde_sample_freq use_sde_at_warmup"
_SOFT_POLICY = "n_critics log_std_init use_expln clip_mean"
_SAME = {
    "ppo": f"{_ON_POLICY} sde_sample_freq batch_size n_epochs clip_range clip_range_vf target_kl",
    "a2c": f"{_ON_POLICY} sde_sample_freq use_rms_prop rms_prop_eps",
    "dqn": _Q_LEARNING,
    "qrdqn": _Q_LEARNING,
    "ddpg": f"{_OFF_POLICY} tau",
    "td3": f"{_OFF_POLICY} tau policy_delay target_policy_noise target_noise_clip",
    "sac": f"{_SOFT} tau target_update_interval",
    "tqc": f"{_SOFT} tau target_update_interval top_quantiles_to_drop_per_net",
    "crossq": f"{_SOFT} policy_delay",
}
_SAME_IN_POLICY = {
    "ppo": "ortho_init log_std_init",
    "a2c": "ortho_init log_std_init",
    "dqn": "",
    "ddpg": "n_critics",
    "td3": "n_critics",
    "qrdqn": "n_quantiles",
    "sac": _SOFT_POLICY,
    "tqc": f"{_SOFT_POLICY} n_quantiles",
    "crossq": f"{_SOFT_POLICY} batch_norm batch_norm_momentum batch_norm_eps renorm_warmup_steps",
}
_EXPLORERS = {"normal": "gaussian", "ornstein-uhlenbeck": "ornstein-uhlenbeck"}
_RECURRENT_DEFAULTS = {"n_steps": 128, "batch_size": 128}


def translate_algorithm(entry: Keys, algorithm: str) -> None:
    """Take every key of an entry that concerns learning."""
    agent, settings = AGENTS[algorithm], entry.result.settings
    policy = entry.inner("policy_kwargs")
    entry.copy("n_envs", "gamma", "learning_rate", *_SAME[agent].split())
    policy.copy(*_SAME_IN_POLICY[agent].split())
    entry.idle("stats_window_size", "it changes only what is logged")
    translate_network(entry, policy, algorithm)
    _optimizer(policy, agent)
    _normalization(entry)
    if agent in ("ppo", "a2c"):
        _rollouts(entry, policy)
    else:
        _replay(entry)
    if agent in ("ddpg", "td3", *SOFT):
        _action_noise(entry)
    if settings["network"] == "lstm":
        # There a minibatch is one stretch of the rollout, and gradients pass through all of it.
        sizes = [settings.setdefault(key, size) for key, size in _RECURRENT_DEFAULTS.items()]
        if all(isinstance(size, int | float) for size in sizes):
            settings["sequence_length"] = min(sizes)


def _rollouts(entry: Keys, policy: Keys) -> None:
    settings = entry.result.settings
    settings["scale_actions"] = False  # The Zoo's deviations are in the environment's units.
    policy.fixed(full_std=True, use_expln=False, squash_output=False)
    if isinstance(limit := settings.get("clip_range_vf"), int | float) and limit < 0:
        settings["clip_range_vf"] = None


def _replay(entry: Keys) -> None:
    match entry.take("train_freq"):
        case None:
            pass
        case (int() | float() as steps) | [int() | float() as steps, "step"]:
            entry.result.settings["train_freq"] = steps
        case [int() as episodes, "episode"]:
            entry.result.settings["train_freq"] = [episodes, "episode"]
        case other:
            entry.refuse("train_freq", f"should be a number of steps or episodes, not {other!r}")
    entry.idle("optimize_memory_usage", "replay always stores each observation once")
    kind = entry.name("replay_buffer_class", "ReplayBuffer")
    if kind in ("ReplayBuffer", "DictReplayBuffer", "NStepReplayBuffer"):
        entry.inner("replay_buffer_kwargs").fixed(handle_timeout_termination=True)
        return
    if kind == "HerReplayBuffer":
        entry.result.settings |= {"buffer": "her", "copy_info_dict": False}
        options = entry.inner("replay_buffer_kwargs")
        options.copy("n_sampled_goal", "goal_selection_strategy", "copy_info_dict")
        options.fixed(handle_timeout_termination=True, online_sampling=True)
        options.idle("max_episode_length", "episodes may have any length")
        return
    entry.refuse("replay_buffer_class", f"Cavvy has no {kind}")
    if entry.take("replay_buffer_kwargs"):
        entry.refuse("replay_buffer_kwargs", f"these belong to {kind}")


def _action_noise(entry: Keys) -> None:
    settings = entry.result.settings
    kind, sigma = entry.take("noise_type"), entry.take("noise_std")
    explorer = _EXPLORERS.get(str(kind).strip().lower())
    if kind is None and sigma is None:
        settings["explorer"] = "none"
    elif explorer is None:
        entry.refuse("noise_type", f"should be {' or '.join(_EXPLORERS)}, not {kind!r}")
    elif not isinstance(sigma, int | float):
        entry.refuse("noise_std", f"should be a number, not {sigma!r}")
    else:
        settings |= {"explorer": explorer, "explorer.sigma": sigma}


def _normalization(entry: Keys) -> None:
    settings = entry.result.settings
    if entry.peek("normalize") in (None, True, False):
        observations = rewards = entry.flag("normalize", False)
    else:
        options = entry.inner("normalize")
        observations, rewards = options.flag("norm_obs", True), options.flag("norm_reward", True)
        options.fixed(clip_obs=10, clip_reward=10, epsilon=1e-8, training=True)
        if "gamma" in settings:
            options.idle("gamma", "the Zoo replaces it with the algorithm's")
        else:
            options.fixed(gamma=0.99)
    if observations:
        settings["normalize_observations"] = True
    if rewards:
        settings["scale_rewards"] = "deviation"


def _optimizer(policy: Keys, agent: str) -> None:
    settings = policy.result.settings
    if agent == "a2c" and settings.get("use_rms_prop", True) and not policy.peek("optimizer_class"):
        policy.idle("optimizer_kwargs", "without optimizer_class, A2C replaces them with its own")
        return
    if agent == "qrdqn" and not policy.peek("optimizer_class"):
        policy.idle("optimizer_kwargs", "without optimizer_class, QR-DQN replaces them")
        return
    # PPO and A2C raise Adam's epsilon, but only if they are given no options for it.
    has_options = policy.peek("optimizer_kwargs") is not None
    kind, options = policy.name("optimizer_class", "Adam"), policy.inner("optimizer_kwargs")
    if kind == "Adam":
        ours = 1e-5 if agent in ("ppo", "a2c") else 1e-8
        if agent == "qrdqn" and isinstance(size := settings.get("batch_size", 32), int):
            ours, has_options = 0.01 / max(size, 1), True
        if options.take("eps", 1e-8 if has_options else ours) != ours:
            options.refuse("eps", f"only {ours} is possible here, and torch's default is 1e-08")
        betas = (0.5 if agent == "crossq" else 0.9, 0.999)
        if agent == "crossq" and has_options and options.peek("betas") is None:
            options.refuse("betas", f"only {betas} is possible here, and torch's default is not")
        options.fixed(betas=betas, weight_decay=0, amsgrad=False)
        if agent == "a2c":
            settings["use_rms_prop"] = False
    elif agent == "a2c" and kind in ("RMSprop", "RMSpropTFLike"):
        settings["use_rms_prop"] = True
        settings["rms_prop_tf_like"] = kind == "RMSpropTFLike"
        settings["rms_prop_eps"] = options.number("eps", 1e-8)
        options.fixed(alpha=0.99, weight_decay=0, momentum=0, centered=False)
    else:
        policy.refuse("optimizer_class", f"{agent} cannot use {kind}")
