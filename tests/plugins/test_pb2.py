"""PB2 on made-up populations, whose members' gains are a known function of their settings."""

import json
import math

import numpy as np
import pytest

from cavvy.contracts import Range, Standing
from cavvy_plugins.evolution.pb2 import PB2, GainModel, PB2Settings


def evolved(ranges, gain, generations, members=4):
    """The settings that each generation's replaced members were given."""
    ranges = {key: Range.parse(text) for key, text in ranges.items()}
    strategy, generator = PB2(PB2Settings(candidates=200), ranges), np.random.default_rng(0)
    values = [{key: own.sample(generator) for key, own in ranges.items()} for _ in range(members)]
    scores, memory, chosen = [0.0] * members, {}, []
    for _ in range(generations):
        scores = [score + gain(**own) for score, own in zip(scores, values, strict=True)]
        ranking = sorted(map(Standing, range(members), scores, values), key=lambda own: -own.score)
        moves = strategy.evolve(ranking, generator, memory)
        memory = json.loads(json.dumps(memory, allow_nan=False))
        for move in moves:
            assert scores[move.source] > scores[move.target]
            scores[move.target], values[move.target] = scores[move.source], move.values
        chosen += [move.values for move in moves]
    return chosen


def test_it_finds_the_best_number_and_the_best_choice():
    def gain(rate, kind):
        return (kind == "b") - (math.log10(rate) + 3) ** 2

    last = evolved({"rate": "log:1e-6:1", "kind": "choice:a,b,c"}, gain, 12)[-3:]
    assert np.median([math.log10(own["rate"]) for own in last]) == pytest.approx(-3, abs=0.4)
    assert [own["kind"] for own in last].count("b") >= 2


def test_a_copy_gains_from_its_donors_score_and_a_failure_is_the_worst_gain():
    strategy = PB2(PB2Settings(candidates=5), {"x": Range.parse("uniform:0:2")})
    generator, memory = np.random.default_rng(0), {}
    for scores in ({0: 9, 1: 5, 2: 4, 3: 1}, {3: 12, 0: 10, 1: 3, 2: -math.inf}):
        ranking = [Standing(member, score, {"x": member / 2}) for member, score in scores.items()]
        moves = strategy.evolve(ranking, generator, memory)
    assert [(move.target, move.source) for move in moves] == [(2, 3)]
    assert {x: gain for _, _, x, gain in memory["results"]} == {0: 1, 0.25: -2, 0.5: -2, 0.75: 3}


def test_recent_results_outweigh_old_ones():
    places = np.linspace(0, 1, 4)
    rows = [[t, 0, x, x if t < 6 else 1 - x] for t in range(8) for x in places]
    candidates = [[8, 0, x] for x in places]
    assert GainModel(rows).choose(candidates, candidates, exploration=0) == 0


def test_it_avoids_what_another_member_is_about_to_try():
    model = GainModel([[0, 0, 0.5, 1], [0, 0, 0.5, -1]])
    ends = [[1, 0, 0], [1, 0, 1]]
    assert [model.choose(ends, [own], exploration=1) for own in ends] == [1, 0]
