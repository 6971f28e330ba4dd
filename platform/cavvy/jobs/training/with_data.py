"""The set-up of a job whose members may begin with a dataset in their replay buffers."""

from dataclasses import asdict, replace
from typing import Any

from cavvy.contracts import ReplayBuffer
from cavvy.engine.agents.training_data import TrainingData
from cavvy.errors import InputError
from cavvy.jobs.training import learning
from cavvy.jobs.training.data_reading import DataReader
from cavvy.references.objects import display_name
from cavvy.references.parsing import is_stage
from cavvy.registry.catalog import Catalog
from cavvy.registry.choices import Choice, settings_model
from cavvy.runs.kept_data import kept_data
from cavvy.runs.planning import require_one_policy
from cavvy.runs.setup import Setup
from cavvy.spaces import Spaces
from cavvy.specs.jobs import DataSpec, LearningSpec
from cavvy.store.runs import RunWriter

_ONE_UPDATE_A_STEP = {"n_envs": 1, "gradient_steps": -1, "learning_starts": 0}


def set_up(
    spec: LearningSpec,
    stored: RunWriter | None,
    below: dict[str, Any] | None = None,
    **options: Any,
) -> Setup:
    """`learning.set_up`, and any data: that of the spec, or the copy that a `stored` run has."""
    if not isinstance(spec, DataSpec) or spec.data is None:
        return learning.set_up(spec, below, **options)
    if not spec.env and spec.is_offline and is_stage(spec.data):
        raise InputError("With no 'env', the 'data' must exist already.", "env")
    data, reader, spaces = kept_data(stored, spec.is_offline) if stored else None, None, None
    if not spec.env and spec.is_offline:
        if spec.reward_from:
            raise InputError(
                "Held-out losses use the data's rewards, so 'reward_from' needs an 'env'.",
                "reward_from",
            )
        if data is None:
            reader, data = _read(spec, None)
            spec, spaces = _with_bounds(spec, reader, data), reader.spaces
        spaces = Spaces.from_json(stored.run.spaces) if stored else spaces
    setup = learning.set_up(spec, below, data=spaces, **options)
    _require_replay(setup.choice)
    if data is None and not is_stage(spec.data):
        reader, data = _read(spec, setup.plan.spaces)
    choice = setup.choice if stored else _suited(setup, spec, data)
    setup = replace(setup, choice=choice, plan=replace(setup.plan, data=data))
    require_settings(setup, choice)
    if reader is None:
        return setup
    layout = {}
    if reader.origin and not spec.env:
        layout["policy"] = {"agent": spec.agent, **asdict(reader.origin)}
    return replace(setup, notes=[*setup.notes, *reader.notes], layout=layout)


def require_settings(setup: Setup, choice: Choice) -> None:
    """Refuse settings with which a member would not learn from the run's data as it should."""
    spec, data, settings = setup.spec, setup.plan.data, choice.flat()
    if not isinstance(spec, DataSpec) or spec.data is None:
        return
    _require_replay(choice)
    buffer = choice.parts["buffer"]
    if buffer.plugin.asks_envs and not spec.env:
        raise InputError(f"buffer={buffer.name} asks an environment for rewards. Name one.", "env")
    if getattr(buffer.settings, "copy_info_dict", False):
        message = (
            "Recorded steps reach the buffer without their infos, so copy_info_dict must be false."
        )
        raise InputError(message, "settings.copy_info_dict")
    if spec.is_offline:
        for key, value in _ONE_UPDATE_A_STEP.items():
            if settings.get(key, value) != value:
                message = f"Offline, each step is one update, so '{key}' stays at {value}."
                raise InputError(message, f"settings.{key}")
        if not isinstance(settings.get("train_freq", 1), int):
            message = "An offline run plays no episodes, so 'train_freq' is a number of updates."
            raise InputError(message, "settings.train_freq")
    if data and settings.get("buffer_size", needed := _room(data, choice)) < needed:
        raise InputError(
            f"The data needs a buffer_size of {needed:,}, and {settings['buffer_size']:,} would "
            "lose some of it. Raise it, or leave it out.",
            "settings.buffer_size",
        )


def _read(spec: DataSpec, env_spaces: Spaces | None) -> tuple[DataReader, TrainingData]:
    try:
        reader = DataReader(spec, env_spaces)
        return reader, reader.read()
    except InputError as error:
        raise InputError(str(error), "data") from error


def _require_replay(choice: Choice) -> None:
    require_one_policy(choice, "Learning from data")
    buffer = choice.parts.get("buffer")
    if not (buffer and issubclass(buffer.plugin, ReplayBuffer)):
        raise InputError(
            f"{display_name(choice.name)} has no replay buffer to hold the data. Use an off-policy "
            "agent such as iql, or clone the data with 'cavvy imitate bc'.",
            "agent",
        )


def _with_bounds(spec: DataSpec, reader: DataReader, data: TrainingData) -> DataSpec:
    """With the extremes of the data's actions as `action_bounds`, if nothing else gives any."""
    fields = settings_model(Catalog(spec.plugins).load("agent", spec.agent)).model_fields
    is_free = "action_bounds" in fields.keys() - spec.settings.keys() and not spec.start_from
    if not (is_free and reader.spaces.lacks_bounds):
        return spec
    bounds = [own.tolist() for own in data.recorded.steps.action[0, :, 0].aminmax(dim=0)]
    reader.notes.append(
        "The data does not show the bounds of its actions, so action_bounds are its extremes."
    )
    return spec.model_copy(update={"settings": spec.settings | {"action_bounds": bounds}})


def _suited(setup: Setup, spec: DataSpec, data: TrainingData | None) -> Choice:
    """Without a warm-up, and with room for all the data. What the user has set stays."""
    catalog, choice = setup.catalog, setup.choice
    wanted = _ONE_UPDATE_A_STEP | {"train_freq": 1} if spec.is_offline else {"learning_starts": 0}
    wanted = wanted | {"copy_info_dict": False}
    if getattr(spec, "schedule", None):
        wanted = {}
    changes = {key: value for key, value in wanted.items() if key in choice.flat()}
    choice = choice.changed(catalog, changes).changed(catalog, spec.agent_settings)
    if data and choice.flat().get("buffer_size", room := _room(data, choice)) < room:
        choice = choice.changed(catalog, {"buffer_size": room}).changed(
            catalog, spec.agent_settings
        )
    return choice


def _room(data: TrainingData, choice: Choice) -> int:
    """A buffer holds whole rows of `n_envs` steps."""
    return len(data.used) + int(-len(data.used) % choice.flat()["n_envs"])
