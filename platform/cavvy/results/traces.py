"""What happened at each step of an episode, as a table."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from cavvy.results.curves import extremes

if TYPE_CHECKING:
    import pandas as pd

    from cavvy.contracts import Episode

_MOST_SERIES = 32


def trace(
    episode: "Episode", action_names: Sequence[str] | None = None, *, most: int | None = None
) -> "pd.DataFrame":
    """Columns `quantity`, `series`, `step` and `value`, for whatever the episode recorded.

    The quantities are reward, value, entropy, probability and action. The critic's value comes with
    the discounted return that followed, if it predicts that. With `most`, a series has no more
    points than that: probabilities are averaged, and the others keep their extremes.
    """
    import pandas as pd

    steps = np.arange(len(episode))
    found = {
        ("reward", "reward"): episode.rewards,
        ("value", "critic's value"): episode.values,
        ("value", "return that followed"): _returns(episode),
        ("entropy", "entropy"): episode.entropies,
    }
    if episode.probabilities is not None:
        count = episode.probabilities.shape[1]
        names = action_names if action_names and len(action_names) == count else range(count)
        for name, column in zip(names, episode.probabilities.T, strict=True):
            found["probability", str(name)] = column
    if episode.actions is not None and len(steps):
        for place, column in enumerate(episode.actions.reshape(len(steps), -1).T[:_MOST_SERIES]):
            found["action", f"action {place}"] = column
    parts = []
    for (quantity, series), recorded in found.items():
        if recorded is None or not len(steps):
            continue
        kept, values = steps, np.asarray(recorded, float)[: len(steps)]
        if most and len(steps) > most and quantity == "probability":
            kept = steps[:: -(-len(steps) // most)]
            values = np.add.reduceat(values, kept) / np.diff(kept, append=len(steps))
        elif most:
            kept = extremes(values, values, most)
            values = values[kept]
        columns = {"quantity": quantity, "series": series, "step": kept, "value": values}
        parts.append(pd.DataFrame(columns))
    empty = pd.DataFrame(columns=["quantity", "series", "step", "value"])
    return pd.concat(parts, ignore_index=True) if parts else empty


def _returns(episode: "Episode") -> list[float] | None:
    """An episode that was cut short would have earned more, so its returns are unknown."""
    if episode.values is None or episode.rewards is None:
        return None
    if episode.gamma is None or not episode.terminated:
        return None
    returns = [0.0]
    for reward in episode.rewards[::-1].tolist():
        returns.append(reward + episode.gamma * returns[-1])
    return returns[:0:-1]
