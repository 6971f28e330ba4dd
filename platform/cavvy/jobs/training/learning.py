"""What every job that trains does first: checking its spec against its plugins and environment."""

import functools
from typing import Any

from cavvy.contracts import Preset
from cavvy.engine.envs.config import EnvConfig
from cavvy.engine.games.seating import sides_of
from cavvy.engine.learners.validation import VALIDATION
from cavvy.engine.meter import require_metric
from cavvy.engine.plan import Opponent, Plan
from cavvy.engine.processes.placement import Placement
from cavvy.engine.scores import game_metrics
from cavvy.errors import InputError, suggest
from cavvy.jobs.training import presets
from cavvy.jobs.training.callbacks import Callbacks
from cavvy.jobs.training.inheritance import inherit, own_choice
from cavvy.policies import in_games
from cavvy.policies.finding import find_policies
from cavvy.references.parsing import is_stage
from cavvy.registry.catalog import Catalog
from cavvy.registry.choices import Choice, is_written_out
from cavvy.registry.policy_settings import FIXED, RANDOM
from cavvy.runs import planning
from cavvy.runs.rewards import find_reward
from cavvy.runs.scoring import OF_EPISODES, is_logged
from cavvy.runs.setup import KeptWeights, Setup
from cavvy.spaces import Spaces
from cavvy.specs.base import SELF
from cavvy.specs.jobs import LearningSpec, SearchSpec
from cavvy.stacked import State
from cavvy.tracking.following import add_trackers

# One game says little, so an evaluation against an opponent has as many as are quick to play.
_STEPS_OF_GAMES, _FEWEST_GAMES, _MOST_GAMES = 2000, 10, 100
_NEED_AN_ENVIRONMENT = """env_args wrappers eval_env eval_env_args eval_wrappers log_info metrics"""


def set_up(
    spec: LearningSpec,
    below: dict[str, Any] | None = None,
    learns_reward: bool = False,
    data: Spaces | None = None,
    **options: Any,
) -> Setup:
    """Check a spec. Its settings go on top of `below` or its preset, and `options` in the plan.

    A run with no environment gives the spaces of its `data`.
    """
    if not spec.env and data is None:
        raise InputError("'env' is needed.", "env")
    catalog = Catalog(spec.plugins)
    preset = Preset({})
    if spec.preset and below:
        raise InputError("A schedule brings its own settings, so it takes no preset.", "preset")
    if spec.preset and not is_stage(spec.preset):
        preset = presets.find_preset(spec, catalog)
        spec, below = presets.on_top_of(preset, spec), dict(preset.settings)
    # A stored run has every setting written out, and can go on without the runs it began from.
    is_new, reward = not is_written_out(spec.settings), None
    heir = inherit(spec, below, catalog, data) if is_new else None
    spec, choice = (heir.spec, heir.choice) if heir else (spec, own_choice(spec, below, catalog))
    fixed = in_games.with_fixed(choice, spec)
    if fixed.choice is not choice:
        spec, choice = spec.model_copy(update={"plugins": fixed.plugins}), fixed.choice
        catalog = Catalog(spec.plugins)
    if is_new and not spec.start_from:
        in_games.require_weights(choice, fixed.weights)
    if spec.reward_from or learns_reward:
        planning.require_one_policy(choice, "A learned reward")
    if is_new and spec.reward_from and not is_stage(spec.reward_from):
        reward = find_reward(spec.reward_from)
        choice = choice.changed(catalog, reward.settings)
    if is_new and data and data.lacks_bounds and "scale_actions" in choice.flat():
        # Weights that come from elsewhere keep their units, and are refused if those need bounds.
        unscaled = {} if spec.start_from else {"scale_actions": False}
        choice = choice.changed(catalog, unscaled | spec.agent_settings)
    source = choice.parts.get("reward")
    if source and source.plugin.needs_weights and not (spec.reward_from or learns_reward):
        message = f"The reward '{source.name}' is learned by a run. Name that with reward_from."
        raise InputError(message, "settings.reward")
    if data is None:
        env, eval_env, spaces = _environments(spec, choice, catalog)
    else:
        spec, spaces = _without_env(spec, choice, data), choice.own_spaces(data)
        env = eval_env = EnvConfig("")
        planning.require_fit(catalog, choice, spaces, "")
    if reward and (reason := reward.spaces.mismatch(spaces)):
        raise InputError(f"The reward of '{reward.name}' does not fit: {reason}.", "reward_from")
    fixed.require_fit(spaces, env)
    spec, opponent = _with_opponent(spec, eval_env, spaces, is_new)
    Placement.choose(1, spec.workers, spec.device)
    add_trackers(catalog, spec.track, spec.track_members)
    plan = Plan(
        agent=spec.agent,
        env=env,
        eval_env=eval_env,
        spaces=spaces,
        plugins=spec.plugins,
        seed=spec.seed,
        steps=spec.budget,
        log_info=spec.log_info,
        metrics=_metrics(spec, catalog, eval_env.traits.info_keys, spaces) if data is None else [],
        opponent=Opponent(RANDOM) if spec.opponent == RANDOM else None,
        sides=sides_of(spaces.seats, spec.sides, env.traits.absent),
        is_steered=bool(spec.callbacks),
        env_workers=spec.env_workers,
        **options,
    )
    planning.require_one_copy(plan, spec, choice)
    settled = spec.model_copy(update={"steps": spec.budget})

    def starting_weights() -> list[State]:
        given = (heir or inherit(spec, below, catalog, data)).weights(spaces) or [{}]
        return [own | fixed.weights for own in given]

    start = KeptWeights(starting_weights) if spec.start_from or _has_trained(choice) else None
    notes = [
        *preset.notes,
        *(heir.notes if heir else ()),
        *planning.sharing_notes(plan, spec.members),
    ]
    callbacks = Callbacks(spec, catalog) if spec.callbacks else None
    return Setup(
        settled, plan, catalog, choice, notes, preset.steps, start, callbacks, {}, opponent
    )


def _has_trained(choice: Choice) -> bool:
    """Whether a fixed policy has weights."""
    return any(given.get(FIXED, {}).get("trained") for given, _ in choice.policies.values())


def _with_opponent(
    spec: LearningSpec, env: EnvConfig, spaces: Spaces, is_new: bool
) -> tuple[LearningSpec, KeptWeights | None]:
    """The spec with its opponent named and that one's plugins, and what a run keeps of it."""
    name = in_games.opponent_named(spec.opponent, env, spaces)
    spec = spec.model_copy(update={"opponent": name or spec.opponent})
    if name and is_new and spec.eval_episodes is None:
        games = min(
            max(_STEPS_OF_GAMES // env.traits.episode_steps // 2 * 2, _FEWEST_GAMES), _MOST_GAMES
        )
        spec = spec.model_copy(update={"eval_episodes": games})
    if name in (None, RANDOM) or is_stage(name):
        return spec, None
    found = functools.cache(lambda: find_policies(str(name), spec, "opponent", only_best=True))
    kept = KeptWeights(
        lambda: [in_games.as_opponent(found(), env, spaces, "opponent").packed()], True
    )
    if not is_new:
        return spec, kept
    kept.read()
    return spec.model_copy(
        update={"plugins": list(dict.fromkeys(spec.plugins + found().plugins))}
    ), kept


def _environments(
    spec: LearningSpec, choice: Choice, catalog: Catalog
) -> tuple[EnvConfig, EnvConfig, Spaces]:
    """Where to train and where to evaluate, both probed, and their spaces."""
    env = planning.env_config(spec.env, spec.env_args, spec.wrappers, choice)
    env, spaces = planning.probed(env, spec.plugins, choice)
    eval_env = env
    planning.require_fit(catalog, choice, spaces, spec.env)
    if spec.eval_env or spec.eval_env_args or spec.eval_wrappers is not None:
        arguments = spec.env_args | spec.eval_env_args
        wrappers = spec.wrappers if spec.eval_wrappers is None else spec.eval_wrappers
        eval_env = planning.env_config(spec.eval_env or spec.env, arguments, wrappers, choice)
        try:
            eval_env, other = planning.probed(eval_env, spec.plugins, choice)
            spaces.masked |= other.masked
            if reason := spaces.mismatch(other):
                raise InputError(f"The policy would not fit the evaluation environment: {reason}.")
        except InputError as error:
            raise InputError(str(error), "eval_env") from error
    return env, eval_env, spaces


def _without_env(spec: LearningSpec, choice: Choice, data: Spaces) -> LearningSpec:
    """Refuse what needs an environment, and let the validation loss choose the best policy."""
    for key in _NEED_AN_ENVIRONMENT.split():
        if getattr(spec, key):
            raise InputError(f"'{key}' needs an environment, and this run has none.", key)
    settings = choice.flat()
    if data.lacks_bounds and settings.get("scale_actions"):
        message = "The data does not show the actions' bounds, so scale_actions must be false."
        raise InputError(message, "settings.scale_actions")
    frames = settings["frame_stack"]
    if frames > 1 and any(leaf.shape[:1] != (frames,) for leaf in data.observations.leaves):
        message = f"The data's observations are no stacks of {frames} frames."
        raise InputError(message, "settings.frame_stack")
    if spec.objective == "return":
        return spec.model_copy(update={"objective": f"{VALIDATION}loss", "direction": "min"})
    if not (spec.objective.startswith(VALIDATION) or is_logged(spec)):
        message = f"With no environment, the objective is a measure such as {VALIDATION}loss."
        raise InputError(message, "objective")
    return spec


def _metrics(
    spec: LearningSpec, catalog: Catalog, info_keys: list[str], spaces: Spaces
) -> list[str]:
    """What evaluations measure, the objective included. Only a search can seek a logged metric."""
    for name in spec.metrics:
        require_metric(catalog, name, info_keys, "metrics")
    always = [*OF_EPISODES, *game_metrics(spaces, spec.opponent not in (None, SELF))]
    if spec.objective in (*always, *spec.metrics) or is_logged(spec):
        return list(dict.fromkeys(spec.metrics))
    try:
        require_metric(catalog, spec.objective, info_keys, "objective")
    except InputError as error:
        if ":" in spec.objective:
            raise
        hint = suggest(spec.objective, [*always, *catalog.names("metric"), *info_keys])
        if isinstance(spec, SearchSpec):
            hint += " A logged metric is named in full, as in train/value_loss."
        raise InputError(f"There is no objective '{spec.objective}'.{hint}", "objective") from error
    return list(dict.fromkeys([*spec.metrics, spec.objective]))
