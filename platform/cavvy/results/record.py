"""What is known of a run and its members, as objects and as JSON."""

import math
import statistics
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Any

from cavvy.results.display import metric_label
from cavvy.results.intervals import Interval
from cavvy.results.statistics import Estimate, estimate

VARIANT = "variant:"


@dataclass(frozen=True, kw_only=True)
class MemberResult:
    index: int
    seed: int
    group: int | None
    """Its population in PBT, or its trial in tuning."""
    status: str
    reason: str | None
    steps: int
    episodes: int
    """How many training episodes it finished."""
    returns: list[float]
    """The true return of each held-out episode of the final policy, or of the last good one."""
    capped: int
    """How many of those were cut off because the environment would not end them."""
    metrics: dict[str, float | None]
    settings: dict[str, Any]
    weights_sha256: str | None
    agent_returns: dict[str, float] = field(default_factory=dict)
    """In a multi-agent environment, each agent's mean return."""
    lost: int = 0
    """In a search, how many held-out episodes met a fault of the environment and were replaced."""

    @property
    def score(self) -> float | None:
        """The mean of `returns`. JSON calls it `return`."""
        return statistics.fmean(self.returns) if self.returns else None

    @property
    def failed(self) -> bool:
        """Whether it stopped on a fault, or its score is no number."""
        return self.status == "failed" or not math.isfinite(self.score or 0)


@dataclass(frozen=True)
class Measure:
    """What members are judged by on their held-out episodes, and which end of it is the best."""

    name: str = "return"
    direction: str = "max"

    @property
    def sign(self) -> int:
        return -1 if self.direction == "min" else 1

    def key_in(self, metrics: Collection[str]) -> str | None:
        """This metric among a member's. A processor is known by its file's name, in any folder."""
        if self.name in metrics:
            return self.name
        return next((own for own in metrics if metric_label(own) == metric_label(self.name)), None)

    def value(self, member: MemberResult) -> float | None:
        """As measured. A member whose return is no number has no other value either."""
        found = member.score
        if self.name != "return" and (found is None or math.isfinite(found)):
            found = member.metrics.get(self.key_in(member.metrics) or "")
        return found if found is not None and math.isfinite(found) else None

    def merit(self, member: MemberResult) -> float:
        """Higher is better in either direction, and a member without a value has -inf."""
        value = self.value(member)
        return -math.inf if value is None else self.sign * value

    def as_measured(self, merits: Interval) -> Interval:
        """A statistic of merits and its interval, in the metric's own units."""
        value, low, high = (None if own is None else self.sign * own + 0.0 for own in merits)
        return (value, low, high) if self.sign > 0 else (value, high, low)

    def estimate(self, members: Sequence[MemberResult]) -> Estimate:
        found = estimate(list(map(self.merit, members)), failed=sum(own.failed for own in members))
        iqm, low, high = self.as_measured((found.iqm, found.low, found.high))
        mean, _, _ = self.as_measured((found.mean, None, None))
        return replace(found, iqm=iqm, mean=mean, low=low, high=high)


RETURN = Measure()


def counted(run: "RunRecord") -> list[MemberResult]:
    """The members that a run is judged by: those reported that have a score, or failed.

    Each winner that a search ended without is a failed member with no score. With no
    environment, a member's measures on held-out data are its score.
    """
    found = [own for own in run.reported if own.failed or (own.returns if run.env else own.metrics)]
    if not run.is_search or (run.has_trials and run.outcome.get("reported")):
        return found
    if "reported" not in run.outcome:
        found = []
    if run.status not in ("completed", "failed") or not run.members:
        return found
    spec = run.spec
    if run.has_trials:
        seeds = range(spec["seeds"], spec["seeds"] + spec["confirm_seeds"])
        lost = [replace(run.members[0], seed=spec["seed"] + seed) for seed in seeds]
    else:
        firsts = {own.group: own for own in reversed(run.members)}
        won = {own.group for own in found}
        lost = [own for group, own in reversed(firsts.items()) if group not in won]
    reason = run.error or "its population has no winner"
    return found + [replace(own, status="failed", reason=reason, returns=[]) for own in lost]


@dataclass(frozen=True, kw_only=True, repr=False)
class RunRecord:
    id: str
    name: str
    job: str
    status: str
    """`running`, `waiting`, `completed`, `interrupted` or `failed`."""
    error: str | None
    agent: str
    env: str
    tags: list[str]
    created_at: datetime
    seconds: float
    members: list[MemberResult]
    spec: dict[str, Any]
    provenance: dict[str, Any]
    outcome: dict[str, Any]
    """What only its job has, such as `lineage`, `best` or `dataset`. JSON has these at the top."""

    @property
    def is_search(self) -> bool:
        """Whether its members had different settings, so that it counts by its winners."""
        return "search" in self.spec

    @property
    def has_trials(self) -> bool:
        """Whether it is a search that confirms its best trials on fresh seeds."""
        return "confirm_seeds" in self.spec

    @property
    def reported(self) -> list[MemberResult]:
        """The members whose scores are the run's: all, or the winners of a search."""
        chosen = self.outcome.get("reported")
        return [member for member in self.members if chosen is None or member.index in chosen]

    @property
    def winner(self) -> MemberResult:
        """A member with the settings that a search chose. Without a search, all have the same."""
        return next(m for m in self.members if self.outcome.get("winner", m.index) == m.index)

    @property
    def lacks_winner(self) -> bool:
        """Whether it is a search that ended with no member or trial that it could measure."""
        return self.is_search and self.outcome.get("reported") == []

    @property
    def forked_from(self) -> dict[str, Any] | None:
        """If it is a fork, the `id` and `name` of its parent, and the `step` at which they part."""
        return self.provenance.get("forked_from")

    @property
    def labels(self) -> str | None:
        """If its reward was learned from feedback, whose: `people`, `scripted` or `mixed`."""
        learned = self.outcome.get("feedback")
        if not (learned and learned["answers"]):
            return self.spec.get("teacher")
        return {0: "people", learned["answers"]: "scripted"}.get(learned["scripted"], "mixed")

    @cached_property
    def score(self) -> Estimate:
        """The return across the reported members, failed ones included. JSON calls it `return`."""
        return self._estimate(RETURN)

    @cached_property
    def metric_estimates(self) -> dict[str, Estimate]:
        """Each of `metrics`, as `score` is for the return. A member without a value ranks last."""
        return {
            name: self._estimate(Measure(name, self.direction_of(name) or "max"))
            for name in self.metrics
        }

    def direction_of(self, metric: str) -> str | None:
        """`max` or `min`, if this metric was the run's objective."""
        is_sought = metric_label(self.spec.get("objective") or "") == metric_label(metric)
        return self.spec.get("direction") if is_sought else None

    def _estimate(self, measure: Measure) -> Estimate:
        members = counted(self)
        if not self.env and measure == RETURN:
            members = [own for own in members if own.failed]
        is_under_way = self.status not in ("completed", "failed")
        if is_under_way and len(members) < len(self.reported):
            failed = sum(member.failed for member in members)
            return Estimate(members=len(self.reported), failed=failed)
        return measure.estimate(members)

    @property
    def steps(self) -> int:
        """The most steps that any member has taken."""
        return max((member.steps for member in self.members), default=0)

    @property
    def progress(self) -> float | None:
        """The share of the work that is done, from 0 to 1, where the budget tells."""
        spec, steps, episodes = self.spec, self.spec.get("steps"), self.spec.get("episodes")
        if self.status == "completed":
            return 1.0
        if "each_checkpoint" in spec:
            return float(self.outcome.get("episodes", 0) / spec["episodes"])
        if "policy" in spec or not (steps or episodes):
            return None
        shares = [
            max(own.steps / steps if steps else 0, own.episodes / episodes if episodes else 0)
            for own in self.members
        ]
        if not self.has_trials:
            return min(1.0, max(shares, default=0.0))
        planned = spec["trials"] * spec["seeds"] + spec["confirm"] * spec["confirm_seeds"]
        pairs = zip(self.members, shares, strict=True)
        done = sum(1 if own.reason else min(1, share) for own, share in pairs)
        return min(1.0, float(done / planned))

    @property
    def metrics(self) -> dict[str, float | None]:
        """Each metric's mean over the reported members that have a value."""
        found: dict[str, list[float]] = {}
        for member in self.reported:
            for name, value in member.metrics.items():
                found.setdefault(name, []).extend([] if value is None else [value])
        return {name: statistics.fmean(own) if own else None for name, own in found.items()}

    @property
    def agent_returns(self) -> dict[str, float]:
        """Each agent's return, as a mean over the reported members."""
        each = [member.agent_returns for member in self.reported]
        names = dict.fromkeys(name for own in each for name in own)
        return {name: statistics.fmean(own[name] for own in each if name in own) for name in names}

    @property
    def policy_returns(self) -> dict[str, float | None]:
        """With several policies, each one's return. `metrics` has them as `return/NAME`."""
        each = {name.partition("/"): own for name, own in self.metrics.items()}
        return {name: own for (group, _, name), own in each.items() if group == "return" and name}

    @property
    def opponent(self) -> str | None:
        """In a game, the policy that its members were scored against."""
        return None if self.spec.get("opponent") == "self" else self.spec.get("opponent")

    def to_json(self) -> dict[str, Any]:
        document = asdict(self)
        document["created_at"] = self.created_at.isoformat(timespec="seconds")
        document |= document.pop("outcome")
        for member, own in zip(self.members, document["members"], strict=True):
            own["return"] = member.score
        return document | {
            "steps": self.steps,
            "return": asdict(self.score),
            "labels": self.labels,
            "metrics": self.metrics,
            "metric_estimates": {name: asdict(own) for name, own in self.metric_estimates.items()},
            "agent_returns": self.agent_returns,
            "policy_returns": self.policy_returns,
        }
