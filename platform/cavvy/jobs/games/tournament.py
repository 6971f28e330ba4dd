"""The `tournament` job. Its run has no members, and its outcome holds the games and ratings."""

import contextlib
import itertools
import time
from dataclasses import replace
from typing import Any

import numpy as np

from cavvy.contracts import Job, Origin
from cavvy.engine.evaluator import EvalConfig
from cavvy.engine.games.seating import sides_of
from cavvy.engine.plan import Opponent
from cavvy.engine.processes.placement import Placement
from cavvy.errors import InputError, RunError
from cavvy.jobs.games.matches import legs, tally
from cavvy.policies import in_games, playing
from cavvy.policies.finding import find_policies
from cavvy.policies.policies import Policies
from cavvy.references.objects import display_name
from cavvy.references.parsing import is_stage
from cavvy.results import Result, bradley_terry, show
from cavvy.results.games import RESULTS
from cavvy.runs import planning
from cavvy.runs.launching import Launch
from cavvy.specs.games import MOST_PLAYERS, TournamentSpec
from cavvy.specs.jobs import EvaluateSpec
from cavvy.store.runs import RunWriter
from cavvy.store.workspace import Workspace

Pair = tuple[int, int]


class Tournament(Job):
    """Play policies against each other, and rate them."""

    Spec = TournamentSpec

    def check(self, spec: TournamentSpec) -> None:
        names = spec.policies
        if not 2 <= len(names) <= MOST_PLAYERS:
            message = f"A tournament takes 2 to {MOST_PLAYERS} policies, not {len(names)}."
            raise InputError(message, "policies")
        for name in {name for name in names if names.count(name) > 1}:
            raise InputError(f"'{name}' is there twice.", "policies")
        Placement.choose(1, spec.workers, spec.device)
        if not any(map(is_stage, names)):
            self._draw = _Draw(spec)

    def makes(self, spec: TournamentSpec) -> set[str]:
        return set()

    def start(self, spec: TournamentSpec, launch: Launch) -> Result:
        started = time.monotonic()
        self.check(spec)
        draw, count = self._draw, len(spec.policies)
        for note in dict.fromkeys(note for own in draw.players for note in own.notes):
            launch.reporter.warn(note)
        launch.reporter.say(f"Playing {spec.games:,} games for each pair of {count} policies.")
        pairs = list(itertools.combinations(range(count), 2))
        totals = {pair: np.zeros(3, int) for pair in pairs}
        for leg, host, guests in draw.rounds:
            for guest, counts in draw.play(leg, host, guests, launch).items():
                totals[min(host, guest), max(host, guest)] += counts[:: 1 if host < guest else -1]
        checked = draw.hosts[draw.rounds[0][1]]
        new = planning.new_run(launch.job, spec, checked.plan, checked.catalog, [], {})
        new.spec |= {key: getattr(checked.spec, key) for key in ("env", "env_args", "wrappers")}
        new.agent, new.status, new.seconds = "", "completed", time.monotonic() - started
        new.outcome = _outcome(spec.policies, pairs, np.array(list(totals.values())))
        with RunWriter.create(Workspace.current(), new, launch.job):
            return show(new.id)


class _Draw:
    """Who meets whom. Of each pair, the host is the one that decides what the game shows."""

    def __init__(self, spec: TournamentSpec) -> None:
        self._spec = spec
        self.players = [find_policies(name, spec, "policies", True) for name in spec.policies]
        self._origin = _common_origin(spec, self.players)
        self._plugins = list(dict.fromkeys(name for own in self.players for name in own.plugins))
        self.hosts: dict[int, playing.Checked] = {}
        order = sorted(
            range(len(self.players)), key=lambda n: _demands(self.players[n]), reverse=True
        )
        plan = self._host(order[0]).plan
        if len(plan.spaces.seats) < 2:
            message = (
                f"A tournament needs a game, and {display_name(plan.env.reference)} has one agent."
            )
            raise InputError(message, "env")
        sides_of(plan.spaces.seats, spec.sides)
        self._legs = legs(replace(plan, sides=spec.sides), spec.games)
        self.rounds: list[tuple[int, int, dict[int, Opponent]]] = []
        for leg, (place, host) in itertools.product(range(len(self._legs)), enumerate(order)):
            if guests := order[:place] if leg else order[place + 1 :]:
                own = self._host(host).plan
                seated = {
                    n: in_games.as_opponent(self.players[n], own.env, own.spaces, "policies")
                    for n in guests
                }
                self.rounds.append((leg, host, seated))

    def play(
        self, leg: int, host: int, guests: dict[int, Opponent], launch: Launch
    ) -> dict[int, Any]:
        """The host's wins, draws and losses against each. It is a member once for each guest."""
        checked, spec = self.hosts[host], self._spec
        [member], weights = checked.policies.members, checked.policies.weights
        index = {guest: host * len(self.players) + guest for guest in guests}
        policies = replace(
            checked.policies,
            members=[replace(member, index=own) for own in index.values()],
            weights={own: weights[member.index] for own in index.values() if weights},
        )
        checked = replace(checked, policies=policies, plan=replace(checked.plan, sides=spec.sides))
        workers = launch.workers(1 if checked.plan.is_unique else len(self.players) - 1)
        opponents = {index[guest]: own for guest, own in guests.items()}
        eval_config = EvalConfig(self._legs[leg], True, not spec.greedy, opponents=opponents)
        cohorts = [[own] for own in index.values()]
        with contextlib.closing(checked.populate(workers, cohorts)) as population:
            scores = population.play(eval_config)
        for guest, own in index.items():
            if not scores[own].returns:
                names = f"{spec.policies[host]} and {spec.policies[guest]}"
                raise RunError(f"{names} could not play. {scores[own].notes[-1]}")
        return {guest: np.array(tally(scores[own], 0)) for guest, own in index.items()}

    def _host(self, number: int) -> playing.Checked:
        """One with no spaces of its own, such as a heuristic, takes the first host's division."""
        if number not in self.hosts:
            spec, origin, own = self._spec, self._origin, self.players[number]
            first = next(iter(self.hosts.values()), None)
            limit = first.plan.env.max_episode_steps if first else None
            given = spec.model_dump(include={"seed", "workers", "device"}) | {
                "policy": spec.policies[number],
                "env": origin.env,
                "env_args": origin.env_args,
                "wrappers": origin.wrappers,
                "settings": {"max_episode_steps": limit} if first else {},
            }
            play_spec = EvaluateSpec.parse(given)
            own = replace(own, origin=None, plugins=self._plugins)
            castings = first.plan.env.castings if first and own.spaces is None else ()
            self.hosts[number] = playing.prepare(play_spec, own, castings)
        return self.hosts[number]


def _demands(policies: Policies) -> tuple[bool, int, bool]:
    spaces, frames = policies.spaces, policies.members[0].settings.get("frame_stack", 1)
    return bool(spaces and spaces.roles), frames, spaces is not None


def _common_origin(spec: TournamentSpec, players: list[Policies]) -> Origin:
    """One game for all: the user's options, on top of those that the policies agree on."""
    trained = [own for own in players if own.origin]
    if not (spec.env or trained):
        raise InputError("None of these policies has a game of its own. Name one.", "env")
    given = spec.model_dump(include={"env", "env_args", "wrappers"})
    play_spec = EvaluateSpec.parse(given | {"policy": spec.policies[0]})
    first, *others = [playing.origin_of(play_spec, own) for own in trained or players[:1]]
    for other, policies in zip(others, trained[1:], strict=True):
        differs = {
            "env": display_name(other.env) != display_name(first.env),
            "env_args": other.env_args != first.env_args,
            "wrappers": other.wrappers != first.wrappers,
        }
        for key in filter(differs.get, differs):
            raise InputError(
                f"'{trained[0].name}' has the {key} {getattr(first, key)}, and '{policies.name}' "
                f"{getattr(other, key)}. Say which to play with.",
                key,
            )
    return first


def _outcome(names: list[str], pairs: list[Pair], results: Any) -> dict[str, Any]:
    games = len(names), np.array(pairs), results
    each = zip(names, bradley_terry.fit(*games), *bradley_terry.intervals(*games), strict=True)
    players = [
        {"policy": name, "rating": float(rating), "low": float(low), "high": float(high)}
        for name, rating, low, high in each
    ]
    return {
        "players": sorted(players, key=lambda own: -own["rating"]),
        "pairs": [
            {"policy": names[first], "against": names[second]}
            | dict(zip(RESULTS, own, strict=True))
            for (first, second), own in zip(pairs, results.tolist(), strict=True)
        ],
    }
