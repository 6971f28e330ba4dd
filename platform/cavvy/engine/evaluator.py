"""The evaluator: whole episodes, assigned to environments beforehand so that none is favoured."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch

from cavvy.contracts import Decision, Environments, Episode, Insight, Progress, Situation
from cavvy.contracts.population import Member, Score
from cavvy.engine.collection import Ending
from cavvy.engine.environments import open_environments
from cavvy.engine.episodes import Episodes
from cavvy.engine.learner import Learner
from cavvy.engine.meter import Meter
from cavvy.engine.plan import Plan
from cavvy.engine.players import Player, make_player
from cavvy.engine.recipe import CHOOSING, HELD_OUT, SEARCHING, Recipe, episode_seed, time_limit
from cavvy.engine.recorder import Recorder
from cavvy.engine.scores import score_of
from cavvy.engine.team_collector import make_collector
from cavvy.registry.arguments import as_json
from cavvy.registry.catalog import Catalog
from cavvy.registry.choices import resolve
from cavvy.stacked import Members, State

EPISODE_CAP = 10_000
_SIDE_BY_SIDE = 16
_PICTURES_SIDE_BY_SIDE = 4  # While recording, when each holds an episode of pictures in memory.
_STEPS_AT_A_TIME = 128


@dataclass(frozen=True)
class Match:
    """Which episodes to play, and how."""

    episodes: int
    held_out: bool = False
    stochastic: bool = False
    metrics: Sequence[str] = ()
    one_at_a_time: bool = False
    round: int | None = None
    """Set for episodes that steer a search. Each round has new ones, so none can be overfitted."""
    recorded_from: int | None = None
    """Set to hand whole episodes over: the first one's number. No score ever uses their seeds."""
    same_start: bool = False
    random: bool = False
    """Act at random, whatever the weights."""
    critic: str = "true"
    """What the critic learned from, whatever its settings say: `true`, `other` or `untrained`."""
    env: Recipe | None = None
    """Record here, in place of the evaluation environment."""


class Recorded(NamedTuple):
    """A member's numbered episode, or the reason why it plays no more.

    The agents of a multi-agent environment have one each, with the same number.
    """

    member: int
    number: int
    episode: Episode | None
    capped: bool = False
    problem: str | None = None


class Evaluator:
    """Plays saved weights in environments of its own, so training never notices."""

    def __init__(self, plan: Plan, catalog: Catalog, device: torch.device) -> None:
        self._plan, self._catalog, self._device = plan, catalog, device

    def evaluate(
        self, match: Match, members: Sequence[Member], weights: Sequence[State]
    ) -> list[Score]:
        if match.one_at_a_time and len(members) > 1:
            pairs = zip(members, weights, strict=True)
            return [self.evaluate(match, [member], [own])[0] for member, own in pairs]
        meters = [Meter(self._catalog, match.metrics, self._plan.spaces) for _ in members]
        recorder = None
        if match.metrics:
            recorder = Recorder(self._plan.spaces, meters[0].needs_observations)
        endings: list[dict[int, Ending]] = [{} for _ in members]
        problems: dict[int, str] = {}
        for ended, faults in self._play(match, members, weights, recorder):
            problems |= faults
            for number, ending, episodes in ended:
                endings[ending.member][number] = ending
                for episode in episodes:
                    meters[ending.member].add(episode)
        return [
            score_of(endings[row], meter, problems.get(row), self._plan.spaces.agents)
            for row, meter in enumerate(meters)
        ]

    def record(
        self, match: Match, members: Sequence[Member], weights: Sequence[State]
    ) -> Iterator[list[Recorded]]:
        """The episodes as they end, a few at a time."""
        if match.env:
            plan = replace(self._plan, eval_env=match.env)
            elsewhere = Evaluator(plan, self._catalog, self._device)
            yield from elsewhere.record(replace(match, env=None), members, weights)
            return
        for ended, faults in self._play(match, members, weights, Recorder(self._plan.spaces, True)):
            found = [
                Recorded(members[row].index, -1, None, problem=why) for row, why in faults.items()
            ]
            for number, ending, episodes in ended:
                for own in episodes:
                    own = replace(own, infos=[as_json(info) for info in own.infos])
                    found.append(Recorded(members[ending.member].index, number, own, ending.capped))
            yield found

    def _play(
        self,
        match: Match,
        members: Sequence[Member],
        weights: Sequence[State],
        recorder: Recorder | None,
    ) -> Iterator[tuple[list[tuple[int, Ending, list[Episode]]], dict[int, str]]]:
        """After each collection: the numbered episodes that ended, and the rows that failed."""
        plan, width = self._plan, self._width(match)

        def seed_of(slot: int, turn: int) -> int | None:
            number = turn * width + slot % width
            member = members[slot // width]
            return self._seed(match, member, number) if number < match.episodes else None

        choices = [resolve(self._catalog, plan.agent, member.settings) for member in members]
        noise = [self._seed(replace(match, same_start=False), member, None) for member in members]
        player = make_player(
            choices,
            weights,
            Members(noise, self._device),
            plan.spaces,
            Progress(max(member.steps for member in members), total=plan.steps),
            width,
            match.random,
        )
        of_team = isinstance(player, Learner) and player.agent.learns_as_team
        true_values = match.critic == "true" and not (of_team and plan.spaces.n_agents > 1)
        insights: list[Insight] = []
        act = functools.partial(_act, player, not match.stochastic, insights if recorder else None)
        turns = [[0] * width for _ in members]
        seeds = [self._seed(match, member, env) for member in members for env in range(width)]
        with contextlib.closing(self._open(seeds)) as environments:
            episodes = Episodes(environments, plan.spaces, (len(members), width), seed_of)
            collector = make_collector(
                episodes, self._device, player.memory_size, self._cap, keeps_infos=bool(recorder)
            )
            while not episodes.all_idle:
                insights.clear()
                collection = collector.collect(act, _STEPS_AT_A_TIME, until_idle=True)
                for insight in insights if match.critic == "untrained" else ():
                    insight.value = None
                whole = recorder.add(collection, insights) if recorder else None
                ended = []
                for ending, played in whole or ((each, []) for each in collection.endings):
                    row, member = ending.member, members[ending.member]
                    number = turns[row][ending.env] * width + ending.env
                    turns[row][ending.env] += 1
                    stamped = [
                        replace(
                            episode,
                            seed=self._seed(match, member, number),
                            member=_identity(member),
                            step=member.steps,
                            gamma=_gamma(choices[row].settings) if true_values else None,
                        )
                        for episode in played
                    ]
                    ended.append((number, ending, stamped))
                yield ended, {row: fault.problem for row, fault in collection.faults.items()}

    def _width(self, match: Match) -> int:
        has_pictures = any(leaf.is_pixels for leaf in self._plan.spaces.observations.leaves)
        if match.recorded_from is not None and has_pictures:
            return min(match.episodes, _PICTURES_SIDE_BY_SIDE)
        return 1 if match.one_at_a_time else min(match.episodes, _SIDE_BY_SIDE)

    def _seed(self, match: Match, member: Member, number: int | None) -> int:
        """The seed of a numbered episode, or for None that of the policy's noise."""
        seed, first = self._plan.seed, match.recorded_from
        if first is not None:
            if match.same_start:
                return episode_seed(SEARCHING, seed, -1)
            place = -1 - first if number is None else first + number
            return episode_seed(SEARCHING, seed, -1, _identity(member), place)
        number = -1 if number is None else number
        if match.held_out:
            return episode_seed(HELD_OUT, seed, member.index, number)
        if match.round is not None:
            return episode_seed(SEARCHING, seed, match.round, number)
        return episode_seed(CHOOSING, seed, number)

    def _open(self, seeds: list[int]) -> Environments:
        return open_environments(self._plan.eval_env, self._plan.plugins, self._plan.spaces, seeds)

    @functools.cached_property
    def _cap(self) -> int:
        """An environment's own time limit stands, even if it is longer than the cap."""
        recipe = self._plan.eval_env
        with recipe.made(self._catalog) as env:
            own_limit = time_limit(env)
        return recipe.max_episode_steps or max(own_limit or 0, EPISODE_CAP)


def _act(
    player: Player, greedy: bool, insights: list[Insight] | None, situation: Situation
) -> Decision:
    decision = player.act(situation, greedy)
    if insights is not None:
        insights.append(player.explain(situation, decision))
    return decision


def _identity(member: Member) -> int:
    """Snapshots of one member are recorded as a group, and start from the same states."""
    return member.index if member.group is None else member.group


def _gamma(settings: Any) -> float | None:
    return None if settings.reward or settings.scale_rewards else float(settings.gamma)
