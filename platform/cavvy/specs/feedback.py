"""What the jobs that learn from feedback are asked to do."""

from typing import Any, Literal

from pydantic import Field

from cavvy.specs.fields import Reference, RunReferences, Values, option
from cavvy.specs.jobs import LearningSpec, Spec

SAMPLER, REWARD = "sampler.", "feedback"


class FitSpec(Spec):
    """Fit a reward model to the feedback on some datasets. Any agent can then train on it."""

    positional = ("datasets",)
    stands_alone = False

    datasets: RunReferences = Field(description="Stored datasets that have feedback.", min_length=1)
    labels: Literal["all", "people", "scripted"] = option(
        "all", "Whose answers to use: all, people or scripted."
    )
    settings: Values = option({}, "The reward model's settings, as reward.KEY.")


class LoopSpec(LearningSpec):
    """Train on a reward learned from comparisons, in rounds of collect, ask, fit and train."""

    queries: int = option(200, "Comparisons to ask for each member, over all rounds.", ge=1)
    rounds: int = option(5, "How often to ask. Queries and steps are shared evenly.", ge=1)
    teacher: Literal["people", "scripted"] = option(
        "people", "people, in the dashboard, or scripted, which answers from the true reward."
    )
    noise: float = option(
        0.0, "The share of the scripted teacher's answers that are a coin toss.", ge=0, le=1
    )
    sampler: Reference = option("disagreement", "What chooses the pairs. Set it with sampler.KEY.")
    segment: int = option(50, "Steps in each of the two segments that are compared.", ge=1)
    round_episodes: int | None = option(
        None, "Episodes that a member records in a round: at least 10 by default.", ge=2
    )
    enough: float = option(
        0.8, "The share of a round's queries that people must answer or skip.", gt=0, le=1
    )
    video: bool = option(True, "Film the episodes that people are asked about.")
    datasets: RunReferences = option([], "Other datasets whose feedback to learn from as well.")

    @property
    def agent_settings(self) -> dict[str, Any]:
        own = {key: value for key, value in self.settings.items() if not key.startswith(SAMPLER)}
        return {"reward": REWARD} | own
