"""From the episodes that a member ended to its score."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from cavvy.contracts.population import Score
from cavvy.engine.collection import NO_SCORE, FinishedEpisode
from cavvy.engine.meter import SUCCESS_RATE, Meter, success_rate


def agent_means(agents: Sequence[str], episodes: Sequence[Mapping[Any, float]]) -> dict[str, float]:
    """Each agent's mean return over the episodes that it took part in."""
    each = {name: [own[name] for own in episodes if name in own] for name in agents}
    return {name: statistics.fmean(returns) for name, returns in each.items() if returns}


def score_of(
    endings: dict[int, FinishedEpisode],
    meter: Meter,
    problem: str | None,
    agents: Sequence[str],
    lost: int,
) -> Score:
    if problem:
        notes = [*meter.notes, f"{NO_SCORE}{problem} during evaluation."]
        return Score([], [], metrics=dict.fromkeys(meter.means()), notes=notes)
    ordered = [endings[number] for number in sorted(endings)]
    each = [{agents[n]: own for n, own in ending.agent_returns.items()} for ending in ordered]
    metrics, rate = meter.means(), success_rate([ending.info for ending in ordered])
    if rate is not None:
        metrics.setdefault(SUCCESS_RATE, rate)
    return Score(
        [ending.total_reward for ending in ordered],
        [ending.length for ending in ordered],
        sum(ending.capped for ending in ordered),
        metrics,
        meter.notes,
        agent_means(agents, each),
        lost,
    )
