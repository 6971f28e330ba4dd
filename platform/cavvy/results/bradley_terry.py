"""Ratings from games: the Bradley-Terry model, on Elo's scale.

A lead of 400 stands for odds of ten to one, and a draw counts as half a win for each side.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

_ELO = 400 / math.log(10)
# A normal prior keeps finite the rating of one who won every game. It is too wide to matter else.
_PRECISION = (_ELO / 1000) ** 2
_RESAMPLES = 1000
_DOUBT = np.array([0.25, 0.5, 0.25])  # One more game, so that a sweep is not taken for certainty.


def fit(players: int, pairs: NDArray[Any], results: NDArray[Any]) -> NDArray[Any]:
    """Ratings with a mean of 0. Each row of `pairs` has two players' numbers, and that of `results`
    the first one's wins, draws and losses."""
    first, second = pairs.T
    games, points = results.sum(1), results @ [1, 0.5, 0]
    strength = np.zeros(players)
    for _ in range(200):  # Newton's method, on a concave log-posterior.
        chance = expected_score(_ELO * (strength[first] - strength[second]))
        surprise, weight = points - games * chance, games * chance * (1 - chance)
        slope = np.bincount(first, surprise, players) - np.bincount(second, surprise, players)
        curvature = np.zeros((players, players))
        np.add.at(curvature, (first, second), -weight)
        curvature += curvature.T
        curvature[np.diag_indices(players)] += _PRECISION - curvature.sum(1)
        step = np.linalg.solve(curvature, slope - _PRECISION * strength)
        strength += step / max(1, np.abs(step).max())
        if np.abs(step).max() < 1e-7:
            break
    return _ELO * strength


def intervals(players: int, pairs: NDArray[Any], results: NDArray[Any]) -> NDArray[Any]:
    """Each rating's 95% interval, `[low or high, player]`, by a Bayesian bootstrap of each pair."""
    draws = np.random.default_rng(0).gamma(results + _DOUBT, size=(_RESAMPLES, *results.shape))
    draws *= results.sum(1, keepdims=True) / draws.sum(2, keepdims=True)
    low, high = np.percentile([fit(players, pairs, own) for own in draws], [2.5, 97.5], axis=0)
    ratings = fit(players, pairs, results)
    return np.array([np.minimum(low, ratings), np.maximum(high, ratings)])


def expected_score(lead: Any) -> Any:
    """The share of the points that a lead in rating stands for."""
    return 0.5 + 0.5 * np.tanh(lead / _ELO / 2)
