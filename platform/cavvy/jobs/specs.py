"""What a job is asked to do, as plain data that can be stored and sent."""

from collections.abc import Mapping
from pathlib import PurePath
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from cavvy.errors import InputError, suggest
from cavvy.registry.arguments import encode_arguments
from cavvy.registry.objects import name_object
from cavvy.registry.validation import explain

MOST_MEMBERS = 10_000
DEFAULT_STEPS = 100_000
_REPLAY_SEED = 1_000_000
STRATEGY = "strategy."


def _reference(value: Any) -> str:
    if not (isinstance(value, str | PurePath) or callable(value)):
        raise ValueError(f"give a name, a class or a factory, not a {type(value).__name__}")
    return name_object(value)


def _run_reference(value: Any) -> Any:
    if isinstance(value, PurePath):
        return str(value)
    return f"run:{value.name}" if hasattr(value, "members") else value


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _plugins(value: Any) -> list[str]:
    """Classes, files and modules, and any other object that a stored run needs again."""
    return [name_object(getattr(v, "__file__", v)) for v in _listed(value)]


def _settings(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _settings(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_settings(item) for item in value]
    if hasattr(value, "tolist"):
        return value.tolist()
    return name_object(value) if callable(value) else value


def _wrapper(value: Any) -> dict[str, Any]:
    """`Name`, `{Name: arguments}`, `(Name, arguments)`, or the form that this returns."""
    arguments: Any = {}
    if isinstance(value, Mapping) and set(value) == {"wrapper", "arguments"}:
        value, arguments = value["wrapper"], value["arguments"]
    elif isinstance(value, Mapping) and len(value) == 1:
        [(value, arguments)] = value.items()
    elif isinstance(value, tuple) and len(value) == 2:
        value, arguments = value
    if not isinstance(arguments or {}, Mapping):
        raise ValueError("a wrapper's arguments should be a mapping")
    return {"wrapper": _reference(value), "arguments": encode_arguments(dict(arguments or {}))}


def _run_name(name: str) -> str:
    if not 0 < len(name) <= 200 or name != name.strip() or not name.isprintable():
        raise ValueError("use 1 to 200 printable characters, with no space at either end")
    if "/" in name or "@" in name or name.startswith("run:"):
        raise ValueError("'/', '@' and 'run:' have a meaning in references, so a name lacks them")
    return name


Reference = Annotated[str, BeforeValidator(_reference)]
RunReference = Annotated[str, BeforeValidator(_run_reference)]
Names = Annotated[list[str], BeforeValidator(_listed)]
Arguments = Annotated[dict[str, Any], AfterValidator(encode_arguments)]
Wrappers = Annotated[
    list[Annotated[dict[str, Any], BeforeValidator(_wrapper)]], BeforeValidator(_listed)
]


def _field(default: Any, description: str, **bounds: Any) -> Any:
    return Field(default, description=description, **bounds)


class Spec(BaseModel):
    """What every job takes."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True
    )

    name: Annotated[str, AfterValidator(_run_name)] | None = _field(
        None, "The run's name. One that is in use is refused."
    )
    tags: Names = _field([], "Labels to find the run by.")
    seed: int = _field(0, "The first member's seed. It also keys evaluation.", ge=0, lt=2**62)
    settings: Annotated[dict[str, Any], BeforeValidator(_settings)] = _field(
        {}, "The agent's settings, with dotted keys for its parts."
    )
    env_args: Arguments = _field({}, "Keyword arguments for the environment.")
    wrappers: Wrappers = _field(
        [], "Wrappers, innermost first: a Gymnasium name, file.py:Class, or {Name: arguments}."
    )
    plugins: Annotated[list[str], BeforeValidator(_plugins)] = _field(
        [], "Local files or modules that register plugins."
    )
    workers: int | None = _field(
        None, "Processes to use: one for each core or GPU by default. 1 means this one.", ge=1
    )
    device: str = _field("cpu", "auto, cpu, cuda, cuda:N or cuda:N,N,...")

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        """Check plain data. The `InputError` has the key at fault."""
        for key, value in given.items():
            field = cls.model_fields.get(key)
            if isinstance(value, bool) and field and field.annotation is not bool:
                raise InputError(f"'{key}' cannot be {str(value).lower()}.", key)
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            problems = error.errors()
            problem = next((p for p in problems if p["type"] == "extra_forbidden"), problems[0])
            key = str(problem["loc"][0]) if problem["loc"] else ""
            if problem["type"] != "extra_forbidden":
                raise InputError(explain(problem, key), key) from None
            hint = suggest(key, cls.model_fields) or " An agent's settings go under 'settings'."
            raise InputError(f"There is no option '{key}'.{hint}", key) from None


class LearningSpec(Spec):
    """What every job that trains takes."""

    agent: Reference = Field(description="An agent's name, or file.py:Class.")
    env: Reference = Field(description="A Gymnasium id, module:id, or file.py:Class.")
    steps: int | None = _field(
        None, f"Environment steps for each member: {DEFAULT_STEPS:,} by default.", ge=1
    )
    seeds: int = _field(4, "How many members to train.", ge=1, le=MOST_MEMBERS)
    preset: RunReference | None = _field(None, "Start from the best settings of run:NAME.")
    start_from: RunReference | None = _field(None, "Start from these weights, as run:NAME.")
    checkpoint_every: int | None = _field(
        None, "Steps between checkpoints: by default a tenth of the run, or ten minutes.", ge=1
    )
    eval_every: int | None = _field(
        None, "Steps between evaluations: by default a tenth of the run. 0 means never.", ge=0
    )
    eval_episodes: int | None = _field(
        None, "Episodes in an evaluation: by default 5 while training and 10 at the end.", ge=1
    )
    eval_env: Reference | None = _field(
        None, "Another environment to evaluate in. It gets the same arguments and wrappers."
    )
    keep_snapshots: int = _field(10, "Policies kept for each member, best and last included.", ge=2)
    log_info: Names = _field([], "Keys of the environment's info to log.")
    track: Names = _field([], "Trackers to send metrics to, such as tensorboard.")
    env_workers: int | None = _field(
        None, "Processes that step each cohort's environments: spare cores, if they are slow.", ge=1
    )

    @property
    def budget(self) -> int | None:
        """The budget in steps, if there is one."""
        return self.steps or DEFAULT_STEPS

    @property
    def members(self) -> int:
        """How many members train at once."""
        return self.seeds

    @property
    def agent_settings(self) -> dict[str, Any]:
        return self.settings

    @model_validator(mode="after")
    def _limit_members(self) -> Self:
        if self.members > MOST_MEMBERS:
            raise ValueError(
                f"That makes {self.members:,} members, and {MOST_MEMBERS:,} is the most"
            )
        return self


class TrainSpec(LearningSpec):
    """Train an agent on several seeds at once."""

    episodes: int | None = _field(
        None, "Stop a member after this many episodes. Steps then have no default limit.", ge=1
    )
    target_return: float | None = _field(None, "Stop a member once an evaluation reaches this.")
    schedule: RunReference | None = _field(
        None, "Follow the settings of a PBT winner: run:NAME, or the file it was exported to."
    )

    @model_validator(mode="before")
    @classmethod
    def _replay_on_fresh_seeds(cls, given: Any) -> Any:
        return {"seed": _REPLAY_SEED, **given} if given.get("schedule") else given

    @property
    def budget(self) -> int | None:
        return self.steps if self.episodes else super().budget


class SearchSpec(LearningSpec):
    """What the jobs that search settings take."""

    search: Annotated[dict[str, Any], BeforeValidator(_settings)] = _field(
        {},
        "A setting's range: log:A:B, uniform:A:B, int:A:B, discount:A:B or choice:A,B,... "
        "The agent has default ones.",
    )
    objective: Reference = _field(
        "return", "What to seek: return, length, a metric processor, or a logged metric."
    )
    direction: Literal["max", "min"] = _field("max", "Whether to seek the max or the min.")


class PBTSpec(SearchSpec):
    """Train a population whose worst members copy the best and vary their settings."""

    seeds: int = _field(1, "How many separate populations to train.", ge=1)
    population: int = _field(8, "Members in a population.", ge=2)
    interval: int | None = _field(None, "Steps in a generation: by default a tenth of all.", ge=1)
    warmup: int = _field(0, "Steps before the first member is replaced.", ge=0)
    strategy: Reference = _field("truncation", "Who copies whom. Set it with strategy.KEY.")
    shared_buffer: bool = _field(False, "Let a population's members share one replay buffer.")

    @property
    def members(self) -> int:
        return self.seeds * self.population

    @property
    def agent_settings(self) -> dict[str, Any]:
        return {key: value for key, value in self.settings.items() if not key.startswith(STRATEGY)}


class TuneSpec(SearchSpec):
    """Search settings with Optuna, and confirm the best on fresh seeds."""

    seeds: int = _field(3, "Seeds for each trial.", ge=1)
    trials: int = _field(32, "How many trials to run. The first has the starting settings.", ge=1)
    batch: int = _field(8, "Trials trained at once. Fewer let the sampler learn sooner.", ge=1)
    space: Reference | None = _field(
        None, "In place of ranges, a function from an Optuna trial to settings."
    )
    sampler: Literal["tpe", "random", "grid"] = _field("tpe", "tpe, random or grid.")
    pruner: Literal["median", "hyperband", "none"] = _field("median", "median, hyperband or none.")
    eval_every: int | None = _field(
        None, "Steps between a pruner's looks at a trial: by default a fifth of them.", ge=1
    )
    timeout: float | None = _field(None, "Seconds that the search may take.", gt=0)
    confirm: int = _field(3, "How many of the best trials to train again.", ge=1)
    confirm_seeds: int = _field(4, "Fresh seeds for each of those.", ge=1)

    @property
    def members(self) -> int:
        return max(min(self.batch, self.trials) * self.seeds, self.confirm * self.confirm_seeds)

    @property
    def rung(self) -> int:
        return self.eval_every or max(1, (self.budget or 0) // 5)


class EvaluateSpec(Spec):
    """Play a policy, and report its return and metrics."""

    policy: RunReference = Field(description="run:NAME[/MEMBER|/best][@STEP|@best], or random.")
    env: Reference | None = _field(None, "Where to play: by default where the policy was trained.")
    episodes: int = _field(10, "Episodes for each member.", ge=1)
    stochastic: bool = _field(False, "Sample actions, instead of taking the best.")
    metrics: Annotated[list[Reference], BeforeValidator(_listed)] = _field(
        [], "Metric processors to run: by default all."
    )
    render: bool = _field(False, "Show the episodes in a window, one at a time.")
