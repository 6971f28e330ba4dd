"""The `league` job."""

import math
from dataclasses import replace
from typing import Any, cast

import numpy as np

from cavvy.contracts import Matchmaker, Range
from cavvy.contracts.records.point import Point
from cavvy.engine.learners.game_envs import MOST_OPPONENTS, opponents_at_once
from cavvy.errors import InputError, RunError
from cavvy.jobs.games.ladder import Ladder
from cavvy.jobs.search.pbt import PBT
from cavvy.policies.in_games import require_no_statistics
from cavvy.references.objects import display_name
from cavvy.registry.choices import is_written_out, resolve_part
from cavvy.results.games import Match
from cavvy.runs import planning
from cavvy.runs.setup import Setup
from cavvy.specs.games import GENERATIONS, LeagueSpec
from cavvy.specs.jobs import MATCHMAKER


class League(PBT):
    """Train a population whose members play each other, and snapshots of the past.

    It is PBT whose objective is the rating, and which copies nobody unless settings are searched.
    """

    Spec = LeagueSpec
    spec: LeagueSpec

    def set_up(self, spec: Any, **plan: Any) -> Setup:
        interval = spec.interval or -(-spec.budget // GENERATIONS)
        every = 2 * interval if spec.eval_every is None else spec.eval_every
        settled = {"interval": interval, "eval_every": every, "opponent": spec.opponent or "random"}
        try:
            setup = super().set_up(spec.model_copy(update=settled), is_league=True)
        except InputError as error:
            if error.key == "opponent" and not spec.opponent:
                message = f"A league needs a game, and {display_name(spec.env)} has one agent."
                raise InputError(message, "env") from None
            raise
        require_no_statistics(setup.plan.env, None, "a member", "wrappers")
        own = planning.under(MATCHMAKER, spec.settings)
        chosen = resolve_part(setup.catalog, "matchmaker", spec.matchmaker, own)
        self._matchmaker: Matchmaker = chosen.plugin(chosen.settings)
        if is_written_out(spec.settings) or spec.preset:
            return setup
        usual = setup.choice.settings.for_league(setup.plan.spaces)
        given = {key.partition(".")[0] for key in spec.settings}
        given |= setup.choice.parts.keys() if spec.start_from else set()  # The weights have those.
        usual = {key: own for key, own in usual.items() if key.partition(".")[0] not in given}
        return replace(setup, choice=setup.choice.changed(setup.catalog, usual))

    def find_ranges(self, spec: Any, setup: Setup) -> tuple[dict[str, Any], dict[str, Range]]:
        return super().find_ranges(spec, setup) if spec.search else ({}, {})

    def makes(self, spec: Any) -> set[str]:
        return super().makes(spec) - {"schedule"} | {"mixture"}

    def first_state(self) -> dict[str, Any]:
        return super().first_state() | {
            "pool": [],
            "matches": [],
            "recorded": 0,
            "draws": 0,
            "must_draw": True,
        }

    def attach(self, *arguments: Any, **options: Any) -> None:
        super().attach(*arguments, **options)
        self._ladder = Ladder(self, self.spec.population, self.spec.games)
        self._seats = opponents_at_once(self.setup.choice.flat()["n_envs"])
        # With few environments a member has few opponents at once, so they change more often.
        self._draw_every = max(
            1, cast(int, self.spec.interval) // -(-MOST_OPPONENTS // self._seats)
        )

    def stops(self) -> list[int]:
        return [
            *super().stops(),
            *[self.next_multiple(self._draw_every)] * (self._seats < MOST_OPPONENTS),
        ]

    def prepare(self) -> None:
        state = self.state
        if not state["pool"]:
            self.snapshot_moved()
            self._ladder.place(self._ladder.enter())
        super().prepare()
        if state["must_draw"]:
            state["must_draw"], state["draws"] = False, state["draws"] + 1
            members = [own.index for own in self.population.members if own.status != "completed"]
            self.population.face({index: self._draw(index) for index in members})

    def review(self) -> None:
        self.state["must_draw"] = True
        is_last = self.steps >= (self.spec.budget or 0) or not self.population.running
        if is_last or self.crossed(cast(int, self.spec.interval), self.state["step"]):
            super().review()

    def measure(self) -> dict[int, dict[str, Any]]:
        self.store(self.population.flush())
        self.snapshot_moved()
        players = self._ladder.enter()
        self._ladder.place(players)
        recorded, self.state["recorded"] = self.state["recorded"], len(self.state["matches"])
        found = self._standings(list(map(Match.from_json, self.state["matches"][recorded:])))
        steps = {index: player[1] for index, player in players.items()}
        rated = [(i, own["objective"]) for i, own in found.items() if own["objective"] is not None]
        self.store([Point(i, steps[i], "league/rating", own) for i, own in rated if i in steps])
        return found

    def outcome(self) -> dict[str, Any]:
        for index, own in self._standings(self._ladder.play_off()).items():
            entry = self.state["members"][index]
            entry |= own | {"matches": [*entry.get("matches", ()), *own["matches"]]}
        if all(entry["objective"] is None for entry in self.state["members"]):
            raise RunError("No member could be rated, since every match met a fault.")
        rated = [own["objective"] for own in self.state["members"]]
        steps = [
            [step for _, step in self._ladder.snapshots(m.index)] for m in self.population.members
        ]
        return super().outcome() | {"ratings": rated, "snapshots": steps}

    def _standings(self, matches: list[Match]) -> dict[int, dict[str, Any]]:
        self._rescore()
        return {
            own.index: {
                "objective": self._ladder.ratings(own.index).get(self._ladder.latest(own.index)),
                "matches": [m.to_json() for m in matches if m.player[0] == own.index],
            }
            for own in self.candidates
        }

    def _rescore(self) -> None:
        """A snapshot's score is its rating, and one between generations has none."""
        leagues = range(0, self.spec.members, self.spec.population)
        each = [self._ladder.ratings(first) for first in leagues]
        self.snapshots.rescore({player: own for league in each for player, own in league.items()})

    def _draw(self, member: int) -> list[Any]:
        """The weights of a member's opponents, by systematic sampling."""
        heir_of = self.state.get("sources", {}).get(str(member), member)
        pool = self._ladder.candidates(member, heir_of)
        weights = np.array(self._matchmaker.weights(member, list(pool.values())), float)
        if weights.shape != (len(pool),) or (weights < 0).any() or not 0 < weights.sum() < math.inf:
            raise RunError(
                f"The matchmaker should give {len(pool)} weights, of which none is negative and "
                f"not all are 0. It gave {weights.tolist()}."
            )
        generator = np.random.default_rng([self.spec.seed, member, self.state["draws"], 1])
        order = generator.permutation(len(pool))
        marks = (generator.random() + np.arange(self._seats)) / self._seats * weights.sum()
        places = np.searchsorted(weights[order].cumsum(), marks, "right").clip(max=len(pool) - 1)
        return [self._ladder.weights(list(pool)[place]) for place in order[places]]
