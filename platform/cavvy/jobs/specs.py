"""What a job is asked to do, as plain data that can be stored and sent."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from cavvy.errors import InputError, suggest
from cavvy.jobs.fields import (
    Arguments,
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
from cavvy.registry.validation import as_meant, explain

MOST_MEMBERS = 10_000
MOST_IN_A_SEARCH = 100_000
DEFAULT_STEPS = 100_000
_REPLAY_SEED = 1_000_000
STRATEGY, METHOD = "strategy.", "method."
BESIDE = (STRATEGY, METHOD, "sampler.")
"""The prefixes of settings that are not the agent's."""


class Spec(BaseModel):
    """What every job takes."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True
    )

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
    device: str = option("cpu", "auto, cpu, cuda, cuda:N or cuda:N,N,...")


class LearningSpec(EngineSpec):
    """What every job that trains takes."""

    agent: Reference = Field(description="An agent's name, or file.py:Class.")
    env: Reference = Field(description="A Gymnasium id, module:id, or file.py:Class.")
    steps: int | None = option(
        None, f"Environment steps for each member: {DEFAULT_STEPS:,} by default.", ge=1
    )
    seeds: int = option(4, "How many members to train.", ge=1, le=MOST_MEMBERS)
    preset: RunReference | None = option(
        None, "Settings to start from: zoo, a file in the Zoo's format, or the best of run:NAME."
    )
    start_from: RunReference | None = option(None, "Start from these weights, as run:NAME.")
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
    eval_wrappers: Wrappers | None = option(
        None, "Wrappers to evaluate in, in place of the others."
    )
    keep_snapshots: int = option(10, "Policies kept for each member, best and last included.", ge=2)
    log_info: Names = option([], "Keys of the environment's info to log.")
    track: Names = option([], "Trackers to send metrics to, such as tensorboard.")
    env_workers: int | None = option(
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

    episodes: int | None = option(
        None, "Stop a member after this many episodes. Steps then have no default limit.", ge=1
    )
    target_return: float | None = option(None, "Stop a member once an evaluation reaches this.")
    schedule: RunReference | None = option(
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

    search: Values = option(
        {},
        "A setting's range: log:A:B, uniform:A:B, int:A:B, discount:A:B or choice:A,B,... "
        "The agent has default ones.",
    )
    objective: Reference = option(
        "return", "What to seek: return, length, a metric processor, or a logged metric."
    )
    direction: Literal["max", "min"] = option("max", "Whether to seek the max or the min.")


class PBTSpec(SearchSpec):
    """Train a population whose worst members copy the best and vary their settings."""

    seeds: int = option(1, "How many separate populations to train.", ge=1)
    population: int = option(8, "Members in a population.", ge=2)
    interval: int | None = option(None, "Steps in a generation: by default a tenth of all.", ge=1)
    warmup: int = option(0, "Steps before the first member is replaced.", ge=0)
    strategy: Reference = option("truncation", "Who copies whom. Set it with strategy.KEY.")
    shared_buffer: bool = option(False, "Let a population's members share one replay buffer.")

    @property
    def members(self) -> int:
        return self.seeds * self.population

    @property
    def agent_settings(self) -> dict[str, Any]:
        return {key: value for key, value in self.settings.items() if not key.startswith(STRATEGY)}


class TuneSpec(SearchSpec):
    """Search settings with Optuna, and confirm the best on fresh seeds."""

    seeds: int = option(3, "Seeds for each trial.", ge=1)
    trials: int = option(32, "How many trials to run. The first has the starting settings.", ge=1)
    batch: int = option(8, "Trials trained at once. Fewer let the sampler learn sooner.", ge=1)
    space: Reference | None = option(
        None, "In place of ranges, a function from an Optuna trial to settings."
    )
    sampler: Literal["tpe", "random", "grid"] = option("tpe", "tpe, random or grid.")
    pruner: Literal["median", "hyperband", "none"] = option("median", "median, hyperband or none.")
    eval_every: int | None = option(
        None, "Steps between a pruner's looks at a trial: by default a fifth of them.", ge=1
    )
    timeout: float | None = option(None, "Seconds that the search may take.", gt=0)
    confirm: int = option(3, "How many of the best trials to train again.", ge=1)
    confirm_seeds: int = option(4, "Fresh seeds for each of those.", ge=1)

    @property
    def members(self) -> int:
        return max(min(self.batch, self.trials) * self.seeds, self.confirm * self.confirm_seeds)

    @model_validator(mode="after")
    def _limit_trials(self) -> Self:
        if (total := self.trials * self.seeds) > MOST_IN_A_SEARCH:
            raise ValueError(
                f"Trials times seeds make {total:,} members, and {MOST_IN_A_SEARCH:,} is the most"
            )
        return self

    @property
    def rung(self) -> int:
        return self.eval_every or max(1, (self.budget or 0) // 5)


class ImitateSpec(LearningSpec):
    """Learn from demonstrations or from an expert, and score on the true reward."""

    method: Reference = Field(
        description="apprenticeship, bc, dagger, gail, airl, or file.py:Class."
    )
    agent: Reference = option("ppo", "The learner: an agent's name, or file.py:Class.")
    steps: int | None = option(None, "Steps for each member. Each method has a default.", ge=1)
    demos: RunReference | None = option(
        None, "A dataset's name, FILE.npz, or as in imitation:PATH."
    )
    expert: RunReference | None = option(
        None, "A policy to ask, or to record if there are no demos. Of a run, its best member."
    )
    min_return: float | None = option(None, "Leave out demonstrations with a lower return.")
    max_demos: int | None = option(None, "Use only this many: the first that are left.", ge=1)


class PlayingSpec(EngineSpec):
    """What the jobs that play a finished policy take."""

    policy: RunReference = Field(
        description="run:NAME[/MEMBER|/best][@STEP|@best], random, FILE.cavvy, or as in zoo:PATH."
    )
    env: Reference | None = option(None, "Where to play: by default where the policy was trained.")
    episodes: int = option(10, "Episodes for each member.", ge=1)
    stochastic: bool = option(False, "Sample actions, instead of taking the best.")
    metrics: References = option([], "Metric processors to run: by default all.")


class EvaluateSpec(PlayingSpec):
    """Play a policy, and report its return and metrics."""

    render: bool = option(False, "Show the episodes in a window, one at a time.")


class CollectSpec(PlayingSpec):
    """Record a policy's episodes as a dataset, which takes the run's name."""

    append: RunReference | None = option(None, "A stored dataset to add the episodes to instead.")
    video: bool = option(False, "Film each episode.")
    same_start: bool = option(False, "Start every episode from the same state.")
    each_checkpoint: bool = option(False, "Record every saved policy of each member of a run.")


class ImportSpec(Spec):
    """Store another tool's logs and policies as a run."""

    source: RunReference = Field(description="What to import, as in zoo:FOLDER.")
    episodes: int = option(10, "Episodes to score each member's last policy on.", ge=1)
