"""What a match between two policies comes to."""

from collections.abc import Sequence

import numpy as np

from cavvy.engine.scores import LEVEL


def tally(margins: Sequence[Sequence[float]]) -> tuple[int, int, int]:
    """A policy's wins, draws and losses, from its leads in the games on each side.

    Where one of two sides always has more points, as predators do, that shows nothing of the
    players. A game is then won by beating that side's mean lead in the match.
    """
    each = [np.array(own, float) for own in margins]
    if len(each) == 2 and all(map(len, each)):
        first = np.concatenate([each[0], -each[1]])
        sizes = np.abs(first[np.abs(first) > LEVEL])
        is_graded = len(sizes) > 1 and np.ptp(sizes) > LEVEL
        if is_graded and (first.min() >= -LEVEL or first.max() <= LEVEL):
            each = [each[0] - first.mean(), each[1] + first.mean()]
    leads = np.concatenate(each)
    wins, losses = int((leads > LEVEL).sum()), int((leads < -LEVEL).sum())
    return wins, len(leads) - wins - losses, losses
