"""The scripted teacher: the only part of a loop that reads the true reward."""

import math
from collections.abc import Sequence

from numpy.random import Generator

from cavvy.contracts.records.targets import Target
from cavvy.feedback.dataset_cache import DatasetCache
from cavvy.feedback.translators import SCRIPTED, Feedback, translate


def true_return(cache: DatasetCache, target: Target) -> float:
    rewards = cache.open(target.dataset)[target.episode].rewards
    steps = target.steps(len(rewards))
    return math.fsum(rewards[steps.start : steps.stop])


def scripted_answer(
    cache: DatasetCache, pair: Sequence[Target], noise: float, generator: Generator
) -> Feedback:
    """The target with the higher true return wins, but a share `noise` of answers is a toss."""
    left, right = (true_return(cache, target) for target in pair)
    if generator.random() < noise:
        left, right = generator.permutation(2)
    ranks = [1 + int(right > left), 1 + int(left > right)]
    return cache.checked(translate("comparison", pair, SCRIPTED, True, {"ranks": ranks}))
