"""From the episodes that a member ended to its score."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from cavvy.contracts.population import Score
from cavvy.engine.collection import GAME, NO_SCORE, FinishedEpisode
from cavvy.engine.meter import SUCCESS_RATE, Meter, success_rate
from cavvy.spaces import Spaces

WIN_RATE, DRAW_RATE = "win_rate", "draw_rate"
_OF_POLICY = "return/"
"""Among metrics, the prefix of a policy's return."""
LEVEL = 1e-9  # Returns that differ by less than this differ only by rounding.


def agent_means(agents: Sequence[str], episodes: Sequence[Mapping[Any, float]]) -> dict[str, float]:
    """Each agent's mean return over the episodes that it took part in."""
    each = {name: [own[name] for own in episodes if name in own] for name in agents}
    return {name: statistics.fmean(returns) for name, returns in each.items() if returns}


def game_metrics(spaces: Spaces, has_opponent: bool) -> list[str]:
    """Those that every evaluation has."""
    return [_OF_POLICY + name for name in spaces.roles] + [WIN_RATE, DRAW_RATE] * has_opponent


def returns_by_agent(ending: FinishedEpisode, seats: Sequence[str]) -> dict[str, float]:
    """Of the agents that took part, an opponent's apart."""
    if game := ending.info.get(GAME):
        return {
            seats[seat]: float(game.returns[seat])
            for seat in (game.side & game.took_part).nonzero()[0]
        }
    return {seats[seat]: own for seat, own in ending.agent_returns.items()}


def returns_by_policy(by_agent: Mapping[str, float], spaces: Spaces) -> dict[str, float]:
    """Of one episode, as metrics: the mean over each policy's agents."""
    each = {
        n: [by_agent[a] for a in own.agents if a in by_agent] for n, own in spaces.roles.items()
    }
    return {_OF_POLICY + name: statistics.fmean(own) for name, own in each.items() if own}


def _margin(ending: FinishedEpisode, spaces: Spaces) -> float | None:
    """The scored agents' lead over an opponent's, or else over those of fixed policies."""
    game = ending.info.get(GAME)
    if game and not game.side.all():
        both = [game.returns[own & game.took_part].tolist() for own in (game.scored, ~game.side)]
    elif len(learning := spaces.learning_seats) < len(spaces.seats):
        each = returns_by_agent(ending, spaces.seats).items()
        both = [[own for seat, own in each if (seat in learning) is ours] for ours in (True, False)]
    else:
        return None
    return statistics.fmean(both[0] or [0]) - statistics.fmean(both[1] or [0])


def score_of(
    endings: dict[int, FinishedEpisode],
    meter: Meter,
    problem: str | None,
    spaces: Spaces,
    lost: int,
) -> Score:
    if problem:
        notes = [*meter.notes, f"{NO_SCORE}{problem} during evaluation."]
        return Score([], [], metrics=dict.fromkeys(meter.means()), notes=notes)
    ordered = [endings[number] for number in sorted(endings)]
    each = [returns_by_agent(ending, spaces.seats) for ending in ordered]
    metrics, rate = meter.means(), success_rate([ending.info for ending in ordered])
    if rate is not None:
        metrics.setdefault(SUCCESS_RATE, rate)
    by_policy = [returns_by_policy(own, spaces) for own in each]
    metrics |= agent_means([_OF_POLICY + name for name in spaces.roles], by_policy)
    margins = [own for ending in ordered if (own := _margin(ending, spaces)) is not None]
    if any(GAME in own.info and not own.info[GAME].side.all() for own in ordered):
        metrics[WIN_RATE] = statistics.fmean(own > LEVEL for own in margins)
        metrics[DRAW_RATE] = statistics.fmean(abs(own) <= LEVEL for own in margins)
    is_empty = all(abs(ending.total_reward) <= LEVEL for ending in ordered) and not margins
    if is_empty and any(abs(own) > LEVEL for episode in each for own in episode.values()):
        meter.notes.append("The agents' rewards cancel out. For a score, give --opponent random.")
    return Score(
        [ending.total_reward for ending in ordered],
        [ending.length for ending in ordered],
        sum(ending.capped for ending in ordered),
        metrics,
        meter.notes,
        agent_means(spaces.seats, each),
        lost,
        margins,
    )
