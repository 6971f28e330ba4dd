"""What a job is asked to do, as plain data that can be stored and sent."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from cavvy.specs.base import (
    DEFAULT_STEPS,
    OPPONENT,
    SIDES,
    EngineSpec as EngineSpec,
    LearningSpec as LearningSpec,
    Spec as Spec,
)
from cavvy.specs.fields import (
    Arguments,
    Callbacks,
    Device,
    Names,
    Reference,
    References,
    RunReference,
    Values,
    option,
)

MOST_IN_A_SEARCH = 100_000
_REPLAY_SEED = 1_000_000
STRATEGY, METHOD, MATCHMAKER = "strategy.", "method.", "matchmaker."
BESIDE = (STRATEGY, METHOD, MATCHMAKER, "sampler.")
"""The prefixes of settings that are not the agent's."""


class DataSpec(LearningSpec):
    """What the jobs take whose members may begin with a dataset in their replay buffers."""

    data: RunReference | None = option(
        None, "A dataset that fills an off-policy agent's replay buffer before it trains."
    )

    @property
    def is_offline(self) -> bool:
        """Whether the data is all that the members learn from."""
        return False


class MayBeOfflineSpec(DataSpec):
    """What the jobs take that can learn from data alone."""

    env: Reference = option(
        "", "A Gymnasium id, module:id, or file.py:Class. Offline, it is optional and only scores."
    )
    validation: float = option(
        0.1, "With no environment, the share of the data to hold out and measure on.", ge=0, lt=1
    )


class OfflineSpec(MayBeOfflineSpec):
    """Learn from a dataset alone, on several seeds at once."""

    positional = ("agent",)

    data: RunReference = Field(description="A dataset's name, FILE.npz, or as in minari:ID.")
    steps: int | None = option(
        None, f"Updates for each member: {DEFAULT_STEPS:,} by default.", ge=1
    )

    @property
    def is_offline(self) -> bool:
        return True


class TrainSpec(DataSpec):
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


class SearchSpec(MayBeOfflineSpec):
    """What the jobs that search settings take."""

    retries_faults = False

    search: Values = option(
        {},
        "A setting's range: log:A:B, uniform:A:B, int:A:B, discount:A:B or choice:A,B,... "
        "The agent has default ones.",
    )
    objective: Reference = option(
        "return", "What to seek: return, length, a metric, or one that training logs."
    )
    data: RunReference | None = option(
        None, "A dataset to learn from alone, as the job offline does. Steps then count updates."
    )
    online: bool = option(False, "With data, also learn from the environment, as train does.")

    @property
    def is_offline(self) -> bool:
        return self.data is not None and not self.online


class PBTSpec(SearchSpec):
    """Train a population whose worst members copy the best and vary their settings."""

    one_member = None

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

    extended_by = "trials"
    one_member = "--seeds 1 --batch 1 --confirm 1 --confirm-seeds 1"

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

    positional = ("method", "env")

    method: Reference = Field(
        description="apprenticeship, bc, dagger, gail, airl, or file.py:Class."
    )
    env: Reference = option(
        "", "A Gymnasium id, module:id, or file.py:Class. bc can do without, and has no return."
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

    positional = ("policy",)

    policy: RunReference = Field(
        description="run:NAME[/MEMBER|/best][@STEP|@best], random, FILE.cavvy, or as in zoo:PATH."
    )
    env: Reference | None = option(None, "Where to play: by default where the policy was trained.")
    episodes: int = option(10, "Episodes for each member.", ge=1)
    stochastic: bool = option(False, "Sample actions, instead of taking the best.")
    metrics: References = option(
        [], "Metric processors or keys of info to measure: by default all processors."
    )


class EvaluateSpec(PlayingSpec):
    """Play a policy, and report its return and metrics."""

    scores_failures = True

    render: bool = option(False, "Show the episodes in a window, one at a time.")
    opponent: RunReference | None = option(None, OPPONENT)
    sides: Names = option([], SIDES)


class CollectSpec(PlayingSpec):
    """Record a policy's episodes as a dataset, which takes the run's name."""

    append: RunReference | None = option(None, "A stored dataset to add the episodes to instead.")
    video: bool = option(False, "Film each episode.")
    same_start: bool = option(False, "Start every episode from the same state.")
    each_checkpoint: bool = option(False, "Record every saved policy of each member of a run.")


class ForkSpec(Spec):
    """Make a new run that goes on from a checkpoint of another."""

    positional = ("parent",)

    parent: RunReference = Field(description="RUN for its last checkpoint, or RUN@STEP.")
    steps: int | None = option(None, "Each member's new total: by default the parent's.", ge=1)
    settings: Values = option({}, "The settings to change, in every member.")
    env_args: Arguments = option({}, "The environment's arguments to change.")
    eval_env_args: Arguments = option({}, "The evaluation environment's arguments to change.")
    callbacks: Callbacks | None = option(None, "Callbacks in place of the parent's.")
    keep_checkpoints: int | None = option(None, "How many of the latest checkpoints to keep.", ge=2)
    workers: int | None = option(None, "Processes to use. It changes no result.", ge=1)
    device: Device | None = option(None, "Another device than the parent's.")


class ImportSpec(Spec):
    """Store another tool's logs and policies as a run."""

    positional = ("source",)

    source: RunReference = Field(description="What to import, as in zoo:FOLDER.")
    episodes: int = option(10, "Episodes to score each member's last policy on.", ge=1)
