"""What every job that trains does first: checking its spec against its plugins and environment."""

from typing import Any

from cavvy.contracts import Preset
from cavvy.engine.envs.config import EnvConfig
from cavvy.engine.learners.validation import VALIDATION
from cavvy.engine.meter import require_metric
from cavvy.engine.plan import Plan
from cavvy.engine.processes.placement import Placement
from cavvy.errors import InputError, suggest
from cavvy.jobs.training import presets
from cavvy.jobs.training.callbacks import Callbacks
from cavvy.jobs.training.inheritance import inherit, own_choice
from cavvy.references.parsing import is_stage
from cavvy.registry.catalog import Catalog
from cavvy.registry.choices import Choice, is_written_out
from cavvy.runs import planning
from cavvy.runs.rewards import find_reward
from cavvy.runs.scoring import OF_EPISODES, is_logged
from cavvy.runs.setup import Setup, StartingWeights
from cavvy.spaces import Spaces
from cavvy.specs.jobs import LearningSpec, SearchSpec
from cavvy.tracking.following import add_trackers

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
        metrics=_metrics(spec, catalog, eval_env.traits.info_keys) if data is None else [],
        is_steered=bool(spec.callbacks),
        env_workers=spec.env_workers,
        **options,
    )
    planning.require_one_copy(plan, spec, choice)
    settled = spec.model_copy(update={"steps": spec.budget})
    start = None
    if spec.start_from:
        start = StartingWeights(
            lambda: (heir or inherit(spec, below, catalog, data)).weights(spaces)
        )
    notes = [
        *preset.notes,
        *(heir.notes if heir else ()),
        *planning.sharing_notes(plan, spec.members),
    ]
    callbacks = Callbacks(spec, catalog) if spec.callbacks else None
    return Setup(settled, plan, catalog, choice, notes, preset.steps, start, callbacks)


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


def _metrics(spec: LearningSpec, catalog: Catalog, info_keys: list[str]) -> list[str]:
    """What evaluations measure, the objective included. Only a search can seek a logged metric."""
    for name in spec.metrics:
        require_metric(catalog, name, info_keys, "metrics")
    if spec.objective in (*OF_EPISODES, *spec.metrics) or is_logged(spec):
        return list(dict.fromkeys(spec.metrics))
    try:
        require_metric(catalog, spec.objective, info_keys, "objective")
    except InputError as error:
        if ":" in spec.objective:
            raise
        hint = suggest(spec.objective, [*OF_EPISODES, *catalog.names("metric"), *info_keys])
        if isinstance(spec, SearchSpec):
            hint += " A logged metric is named in full, as in train/value_loss."
        raise InputError(f"There is no objective '{spec.objective}'.{hint}", "objective") from error
    return list(dict.fromkeys([*spec.metrics, spec.objective]))
