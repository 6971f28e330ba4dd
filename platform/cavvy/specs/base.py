"""The options that jobs share, and the check of plain data against a spec."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from cavvy.errors import InputError, suggest
from cavvy.registry.validation import as_meant, explain
from cavvy.specs.fields import (
    Arguments,
    Callbacks,
    Device,
    Name,
    Names,
    Plugins,
    Reference,
    References,
    RunReference,
    Tags,
    Values,
    Wrappers,
    option,
)

MOST_MEMBERS = 10_000
DEFAULT_STEPS = 100_000
SELF = "self"
OPPONENT = "In a game, the policy to score against, or self. Where rewards cancel out it is random."
SIDES = "The agents of one side of a game, as names or patterns with commas between them."


class Spec(BaseModel):
    """What every job takes."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True
    )

    positional: ClassVar[tuple[str, ...]] = ()
    """The options that the command and the Python function take first, without their names."""
    extended_by: ClassVar[str | None] = None
    """The option that a resume may raise, to extend a finished run."""
    retries_faults: ClassVar[bool] = False
    """Whether a resume takes up the members that a fault of the environment stopped."""
    scores_failures: ClassVar[bool] = False
    """Whether as a stage it can read a run in which every member failed."""
    stands_alone: ClassVar[bool] = True
    """Whether its options name all that it reads, and its run is all that it leaves behind."""

    name: Name | None = option(None, "The run's name. One that is in use is refused.")
    tags: Tags = option([], "Labels to find the run by.")
    seed: int = option(0, "The first member's seed. It also keys evaluation.", ge=0, lt=2**62)
    plugins: Plugins = option([], "Local files or modules that register plugins.")
    allow_import: Names = option(
        [], "Modules or files that a data file may import. Without a value, or as *, any."
    )

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        """Check plain data. The `InputError` has the key at fault."""
        given = as_meant(cls, given)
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


class EngineSpec(Spec):
    """What every job that runs an agent takes."""

    settings: Values = option({}, "The agent's settings, with dotted keys for its parts.")
    env_args: Arguments = option({}, "Keyword arguments for the environment.")
    wrappers: Wrappers = option(
        [], "Wrappers, innermost first: a Gymnasium name, file.py:Class, or {Name: arguments}."
    )
    workers: int | None = option(
        None, "Processes to use: one for each core or GPU by default. 1 means this one.", ge=1
    )
    device: Device = option("cpu", "auto, cpu, cuda, cuda:N or cuda:N,N,...")


class LearningSpec(EngineSpec):
    """What every job that trains takes."""

    positional: ClassVar[tuple[str, ...]] = ("agent", "env")
    extended_by = "steps"
    retries_faults = True
    one_member: ClassVar[str | None] = "--seeds 1"
    """The flags with which only one member trains at a time, if there are any."""

    agent: Reference = Field(description="An agent's name, or file.py:Class.")
    env: Reference = Field(description="A Gymnasium id, module:id, or file.py:Class.")
    steps: int | None = option(
        None, f"Environment steps for each member: {DEFAULT_STEPS:,} by default.", ge=1
    )
    seeds: int = option(4, "How many members to train.", ge=1, le=MOST_MEMBERS)
    preset: RunReference | None = option(
        None, "Settings to start from: zoo, a file in the Zoo's format, or the best of run:NAME."
    )
    start_from: RunReference | None = option(
        None, "Start from these weights: run:NAME, FILE.cavvy, or as in zoo:PATH."
    )
    reward_from: RunReference | None = option(None, "Train on the reward that run:NAME learned.")
    checkpoint_every: int | None = option(
        None, "Steps between checkpoints: by default a tenth of the run, or ten minutes.", ge=1
    )
    eval_every: int | None = option(
        None, "Steps between evaluations: by default a tenth of the run. 0 means never.", ge=0
    )
    eval_episodes: int | None = option(
        None, "Episodes in an evaluation: by default 5 while training and 10 at the end.", ge=1
    )
    eval_env: Reference | None = option(
        None, "Another environment to evaluate in. It gets the same arguments and wrappers."
    )
    eval_env_args: Arguments = option({}, "Arguments that only the evaluation environment gets.")
    eval_wrappers: Wrappers | None = option(
        None, "Wrappers to evaluate in, in place of the others."
    )
    opponent: RunReference | None = option(None, OPPONENT)
    sides: Names = option([], SIDES)
    keep_snapshots: int = option(10, "Policies kept for each member, best and last included.", ge=2)
    keep_checkpoints: int = option(2, "How many of the latest checkpoints to keep.", ge=2)
    metrics: References = option([], "Metric processors or keys of info to measure in evaluations.")
    objective: Reference = option("return", "What the best is best at: return, length or a metric.")
    direction: Literal["max", "min"] = option("max", "Whether the max or the min is best.")
    callbacks: Callbacks = option([], "Callbacks: file.py:Class, or {file.py:Class: arguments}.")
    log_info: Names = option([], "Keys of the environment's info to log.")
    track: References = option([], "Trackers to copy the run to: mlflow, wandb or tensorboard.")
    track_members: bool = option(False, "Send the trackers each member's curves too.")
    compile: Literal["auto", "always", "never"] = option(
        "auto", "Compile the update on a CPU: auto does if the run is long enough to repay it."
    )
    env_workers: int | None = option(
        None, "Processes that step each cohort's environments: spare cores, where that pays.", ge=1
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
