"""The `tournament` job. Its run has no members, and its outcome holds the games and ratings."""

import contextlib
import itertools
import time
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from cavvy.contracts import Job, Origin
from cavvy.contracts.population import Member
from cavvy.engine.envs.config import EnvConfig
from cavvy.engine.envs.probe import probe
from cavvy.engine.envs.teams.roles import EACH, Casting
from cavvy.engine.evaluator import EvalConfig
from cavvy.engine.games.seating import sides_of
from cavvy.engine.learners.population import Population, deal
from cavvy.engine.plan import Plan
from cavvy.engine.processes.placement import Placement
from cavvy.errors import InputError, RunError, UnlikeSpaces
from cavvy.jobs.games.matches import tally
from cavvy.jobs.games.pairing import Pairing
from cavvy.policies import playing
from cavvy.policies.finding import find_policies
from cavvy.policies.policies import Policies
from cavvy.references.objects import display_name
from cavvy.references.parsing import is_stage
from cavvy.registry.catalog import Catalog
from cavvy.registry.policy_settings import RANDOM
from cavvy.results import Result, bradley_terry, show
from cavvy.results.games import RESULTS
from cavvy.runs import planning
from cavvy.runs.launching import Launch
from cavvy.spaces import Spaces
from cavvy.specs.games import MOST_PLAYERS, TournamentSpec
from cavvy.specs.jobs import EvaluateSpec
from cavvy.store.runs import RunWriter
from cavvy.store.workspace import Workspace

Pair = tuple[int, int]
_GAMES_IN_A_SHARE, _MOST_SHARES = 100, 16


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
            self._game = _Game(spec)

    def makes(self, spec: TournamentSpec) -> set[str]:
        return set()

    def start(self, spec: TournamentSpec, launch: Launch) -> Result:
        started = time.monotonic()
        self.check(spec)
        game, count = self._game, len(spec.policies)
        for note in dict.fromkeys(note for own in game.players for note in own.notes):
            launch.reporter.warn(note)
        launch.reporter.say(f"Playing {spec.games:,} games for each pair of {count} policies.")
        pairs = list(itertools.combinations(range(count), 2))
        totals = [game.match(pair, launch) for pair in pairs]
        new = planning.new_run(launch.job, spec, game.plan, game.catalog, [], {})
        new.spec |= asdict(game.origin)
        new.agent, new.status, new.seconds = "", "completed", time.monotonic() - started
        new.outcome = _outcome(spec.policies, pairs, np.array(totals))
        with RunWriter.create(Workspace.current(), new, launch.job):
            return show(new.id)


class _Game:
    """The environment that all play in. Making it checks that each policy fits every seat."""

    def __init__(self, spec: TournamentSpec) -> None:
        self._spec = spec
        self.players = [find_policies(name, spec, "policies", True) for name in spec.policies]
        self.origin = origin = _common_origin(spec, self.players)
        plugins = list(dict.fromkeys(name for own in self.players for name in own.plugins))
        limits = [own.members[0].settings.get("max_episode_steps") for own in self.players]
        self.catalog, limit = Catalog(plugins), next(filter(None, limits), None)
        env = EnvConfig(origin.env, origin.env_args, origin.wrappers, max_episode_steps=limit)
        try:
            env, spaces = probe(env, plugins)
        except UnlikeSpaces:
            env, spaces = probe(replace(env, castings=[Casting(EACH, ())]), plugins)
        if len(spaces.seats) < 2:
            message = f"A tournament needs a game, and {display_name(origin.env)} has one agent."
            raise InputError(message, "env")
        self.plan = Plan(RANDOM, env, env, spaces, plugins, spec.seed)
        self._spaces: dict[str, Spaces] = {}
        sides = sides_of(spaces.seats, spec.sides, env.traits.absent)
        others = [[seat for seat in spaces.seats if seat not in side] for side in sides]
        # Each side against the rest, and the other way round.
        self._seatings = (
            sides if len(sides) == 2 else [*itertools.chain(*zip(sides, others, strict=True))]
        )
        for number, seats in itertools.product(range(len(self.players)), self._seatings):
            self._seated((number, number), seats)

    def match(self, pair: Pair, launch: Launch) -> tuple[int, int, int]:
        """The first one's wins, draws and losses."""
        counts = map(len, deal(range(self._spec.games), len(self._seatings))[::-1])
        each = zip(self._seatings, counts, strict=True)
        return tally(
            [self._leads(pair, n, seats, count, launch) for n, (seats, count) in enumerate(each)]
        )

    def _leads(
        self, pair: Pair, leg: int, seats: list[str], games: int, launch: Launch
    ) -> list[float]:
        """The games are shared among members, whose number follows from the games alone."""
        if not games:
            return []
        (pairing, plan), spec, count = self._seated(pair, seats), self._spec, len(self.players)
        shares = 1 if plan.env.traits.plays_in_order else -(-games // _GAMES_IN_A_SHARE)
        shares = min(shares, _MOST_SHARES, games)
        first = ((pair[0] * count + pair[1]) * len(self._seatings) + leg) * _MOST_SHARES
        indices = range(first, first + shares)
        placement, hosts = launch.workers(
            1 if plan.is_unique else -(-spec.games // _GAMES_IN_A_SHARE)
        )
        members = [Member(index, 0, pairing.choice.flat(), "completed") for index in indices]
        cohorts, weights = [[index] for index in indices], dict.fromkeys(indices, pairing.weights)
        plan = replace(plan, threads=placement.threads)
        made = Population(plan, members, cohorts, hosts, placement.devices, weights=weights)
        with contextlib.closing(made):
            scores = made.play(EvalConfig(-(-games // shares), True, not spec.greedy)).values()
        for score in scores:
            if not score.returns:
                names = " and ".join(spec.policies[number] for number in pair)
                raise RunError(f"{names} could not play. {score.notes[-1]}")
        return [lead for score in scores for lead in score.margins][:games]

    def _seated(self, pair: Pair, seats: list[str]) -> tuple[Pairing, Plan]:
        """The first of the pair has these seats, and the second has the others."""
        plan, everyone = self.plan, self.plan.spaces.seats
        agents = seats, [seat for seat in everyone if seat not in seats]
        seated = [(self.players[number], own) for number, own in zip(pair, agents, strict=True)]
        limit = {"max_episode_steps": plan.env.max_episode_steps}
        try:
            pairing = Pairing.of(
                seated, self.catalog, None if plan.spaces.roles else everyone, limit
            )
            env = replace(plan.env, castings=planning.castings(pairing.choice))
            if (key := repr(env.castings)) not in self._spaces:
                self._spaces[key] = env.spaces(self.catalog)
            spaces = self._spaces[key]
            for name, (policies, part) in pairing.parts.items():
                part.require_fit(policies.name, spaces.roles[name].spaces, env)
        except InputError as error:
            raise InputError(str(error), "policies") from None
        return pairing, replace(plan, env=env, eval_env=env, spaces=spaces)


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
