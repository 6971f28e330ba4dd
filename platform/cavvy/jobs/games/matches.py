"""What a match between two policies comes to."""

from cavvy.contracts.population import Score
from cavvy.engine.games.seating import sides_of
from cavvy.engine.plan import Plan
from cavvy.engine.scores import DRAW_RATE, WIN_RATE


def legs(plan: Plan, games: int) -> list[int]:
    """How many games each of the two policies plays on one side, with the other on all the rest.

    With two sides, one policy's taking them in turn is fair already.
    """
    if len(sides_of(plan.spaces.seats, plan.sides)) == 2:
        return [games]
    return [own for own in (games - games // 2, games // 2) if own]


def tally(score: Score, leg: int) -> tuple[int, int, int]:
    """The wins, draws and losses of the policy that had the first leg."""
    games = len(score.returns)
    wins, draws = (round((score.metrics.get(key) or 0) * games) for key in (WIN_RATE, DRAW_RATE))
    losses = games - wins - draws
    return (losses, draws, wins) if leg else (wins, draws, losses)
