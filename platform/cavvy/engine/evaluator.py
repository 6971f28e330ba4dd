"""The evaluator: whole episodes, assigned to environments beforehand so that none is favoured."""

import contextlib
import functools
import itertools
from collections import Counter
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch

from cavvy.contracts import Diagnostics, Episode, PolicyInput, PolicyOutput, Progress
from cavvy.contracts.population import Member, Score
from cavvy.engine.agents.learner import Learner
from cavvy.engine.agents.players import Player, make_player
from cavvy.engine.collection import FinishedEpisode, is_rare
from cavvy.engine.collector import Collector, episodes_in
from cavvy.engine.envs.batches import Spares, useful_processes
from cavvy.engine.envs.config import CHOOSING, HELD_OUT, SEARCHING, EnvConfig, episode_seed
from cavvy.engine.envs.copies import Use
from cavvy.engine.envs.generators import GlobalGenerators
from cavvy.engine.envs.statistics import statistics_in
from cavvy.engine.envs.traits import Traits
from cavvy.engine.episodes import Ledger
from cavvy.engine.games.episodes import SeatedEpisodes
from cavvy.engine.games.others import Seated
from cavvy.engine.games.seating import Seating, seatings
from cavvy.engine.meter import Meter
from cavvy.engine.plan import Opponent, Plan
from cavvy.engine.recorder import Recorder
from cavvy.engine.scores import score_of
from cavvy.registry.arguments import as_json
from cavvy.registry.catalog import Catalog
from cavvy.registry.choices import Choice, resolve_each
from cavvy.stacked import Members, State

_SIDE_BY_SIDE, _GAMES_SIDE_BY_SIDE, _VECTOR_SIDE_BY_SIDE = 16, 32, 256
_PICTURES_SIDE_BY_SIDE = 4  # While recording, when each holds an episode of pictures in memory.
_STEPS_AT_A_TIME = 128
_BYTES_AT_A_TIME = 2 * 2**20  # Of each member's observations.
_STEPS_WORTH_A_COPY = 64


@dataclass(frozen=True)
class EvalConfig:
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
    env: EnvConfig | None = None
    """Record here, in place of the evaluation environment."""
    in_order: bool = False
    """Play them on one copy, whatever the probe found."""
    opponents: Mapping[int, Opponent] | None = None
    """Each member's, in place of the plan's. If it is empty, members play themselves."""


class Recorded(NamedTuple):
    """A member's numbered episode, or the reason why it plays no more.

    The agents of a multi-agent environment have one each, with the same number.
    """

    member: int
    number: int
    episode: Episode | None
    capped: bool = False
    problem: str | None = None
    is_recall: bool = False
    """Whether it takes the recording back, which has to be made again `in_order`."""


class Played(NamedTuple):
    """After a collection. Members are named by their row."""

    ended: list[tuple[int, FinishedEpisode, list[Episode]]]
    """The episodes that ended, with their numbers."""
    problems: dict[int, str]
    lost: list[int]
    """How many episodes each member has lost so far."""


class Evaluator:
    """Plays saved weights in environments of its own, so training never notices.

    Episodes are played side by side only where that gives what a plain loop would.
    """

    def __init__(self, plan: Plan, catalog: Catalog, device: torch.device, spares: Spares) -> None:
        self._plan, self._catalog, self._device, self._spares = plan, catalog, device, spares
        self._has_drifted = False

    def evaluate(
        self, eval_config: EvalConfig, members: Sequence[Member], weights: Sequence[State]
    ) -> list[Score]:
        if (eval_config.one_at_a_time or self._takes_turns(eval_config)) and len(members) > 1:
            pairs = zip(members, weights, strict=True)
            return [self.evaluate(eval_config, [member], [own])[0] for member, own in pairs]
        meters = [Meter(self._catalog, eval_config.metrics, self._plan.spaces) for _ in members]
        recorder = None
        if eval_config.metrics:
            recorder = Recorder(self._plan.spaces, meters[0].needs_observations)
        endings: list[dict[int, FinishedEpisode]] = [{} for _ in members]
        problems: dict[int, str] = {}
        lost = [0] * len(members)
        for played in self._seeded(eval_config, members, weights, recorder):
            if played is None:
                self._has_drifted = True
                return self.evaluate(eval_config, members, weights)
            problems, lost = problems | played.problems, played.lost
            for number, ending, episodes in played.ended:
                endings[ending.member][number] = ending
                for episode in episodes:
                    meters[ending.member].add(episode)
        return [
            score_of(endings[row], meter, problems.get(row), self._plan.spaces, lost[row])
            for row, meter in enumerate(meters)
        ]

    def record(
        self, eval_config: EvalConfig, members: Sequence[Member], weights: Sequence[State]
    ) -> Iterator[list[Recorded]]:
        """The episodes as they end, a few at a time."""
        if self._takes_turns(eval_config) and len(members) > 1:
            for member, own_weights in zip(members, weights, strict=True):
                yield from self.record(eval_config, [member], [own_weights])
            return
        for played in self._seeded(
            eval_config, members, weights, Recorder(self._plan.spaces, True)
        ):
            if played is None:
                yield [Recorded(members[0].index, -1, None, is_recall=True)]
                return
            ended, faults, _ = played
            found = [
                Recorded(members[row].index, -1, None, problem=why) for row, why in faults.items()
            ]
            for number, ending, episodes in ended:
                for own in episodes:
                    own = replace(own, infos=[as_json(info) for info in own.infos])
                    found.append(Recorded(members[ending.member].index, number, own, ending.capped))
            yield found

    def _seeded(
        self, eval_config: EvalConfig, members: Sequence[Member], *arguments: Any
    ) -> Iterator[Played | None]:
        """`_play`, with global generators that are its own."""
        generators = GlobalGenerators(self._seed(eval_config, members[0], None))
        with contextlib.closing(self._play(eval_config, members, *arguments)) as playing:
            while True:
                with generators:
                    found = list(itertools.islice(playing, 1))
                if not found:
                    return
                yield found[0]

    def _play(
        self,
        eval_config: EvalConfig,
        members: Sequence[Member],
        weights: Sequence[State],
        recorder: Recorder | None,
    ) -> Generator[Played | None, None, None]:
        """Ends with None if the copies turn out to carry state, and all has to be redone."""
        plan, env_config = self._plan, eval_config.env or self._plan.eval_env
        if env_config.filmed or eval_config.same_start or eval_config.one_at_a_time:
            env_config = env_config.singly()
        traits = env_config.traits
        width = self._width(eval_config, traits, members[0].settings.get("n_envs", 1))
        has_seeds = traits.vector in (None, "each cohort")
        lost = [[0] * width for _ in members]
        attempts: Counter[tuple[int, int]] = Counter()

        def seed_for(row: int, number: int) -> int:
            """An episode that was lost is played again from another start."""
            return self._seed(
                eval_config, members[row], number + attempts[row, number] * eval_config.episodes
            )

        def number_of(slot: int, turn: int) -> int:
            row, env = divmod(slot, width)
            return (turn - lost[row][env]) * width + env

        def seed_of(slot: int, turn: int) -> int | None:
            number = number_of(slot, turn)
            return seed_for(slot // width, number) if number < eval_config.episodes else None

        def place_of(slot: int, turn: int) -> int:
            return number_of(slot, turn) + (eval_config.recorded_from or 0)

        choices = resolve_each(self._catalog, plan.agent, [own.settings for own in members])
        if eval_config.random and plan.spaces.roles:  # Only a lineup knows each one's actions.
            choices = resolve_each(self._catalog, "random", [{}] * len(members))
            eval_config, weights = replace(eval_config, random=False), [{}] * len(members)
        noise = [
            self._seed(replace(eval_config, same_start=False), member, None) for member in members
        ]
        player = make_player(
            choices,
            weights,
            Members(noise, self._device),
            plan.spaces,
            Progress(max(member.steps for member in members), total=plan.steps),
            width,
            eval_config.random,
        )
        of_team = isinstance(player, Learner) and player.agent.learns_as_team
        true_values = eval_config.critic == "true" and not (of_team and plan.spaces.n_agents > 1)
        true_values &= not env_config.shapes_rewards
        all_diagnostics: list[Diagnostics] = []
        act = functools.partial(
            _act, player, not eval_config.stochastic, all_diagnostics if recorder else None
        )
        turns = [[0] * width for _ in members]
        seeds = [self._seed(eval_config, member, env) for member in members for env in range(width)]
        uses = [
            Use(member.seed, False, statistics_in(own), eval_config.same_start)
            for member, own in zip(members, weights, strict=True)
            for _ in range(width)
        ]
        step_bytes = sum(own.nbytes for own in plan.spaces.observations.allocate(width).values())
        length = max(1, min(_STEPS_AT_A_TIME, _BYTES_AT_A_TIME // step_bytes))
        steps = traits.episode_steps * eval_config.episodes / width
        processes = useful_processes(traits, len(seeds), steps, plan.spare_cores)
        wanted = seeds, uses, min(processes, plan.env_workers or processes), width, self._device
        with self._spares.lend(env_config, plan.plugins, plan.spaces, *wanted) as batch:
            shape = len(members), width
            if game := self._game(eval_config, members, choices, weights, noise, width):
                counts = eval_config.recorded_from is None
                episodes: Ledger = SeatedEpisodes(
                    batch, plan.spaces, shape, seed_of, game[0], place_of, game[1], counts=counts
                )
            else:
                episodes = episodes_in(batch, plan.spaces, shape, seed_of, are_assigned=True)
            collector = Collector(
                episodes,
                self._device,
                player.memory_size,
                env_config.cap,
                keeps_infos=bool(recorder),
                outlasts_faults=plan.outlasts_faults,
            )
            while not episodes.all_idle:
                all_diagnostics.clear()
                collection = collector.collect(act, length, until_idle=True)
                for diagnostics in all_diagnostics if eval_config.critic == "untrained" else ():
                    diagnostics.value = None
                whole = recorder.add(collection, all_diagnostics) if recorder else None
                ended = []
                for ending, played in whole or ((each, []) for each in collection.endings):
                    row, member = ending.member, members[ending.member]
                    number = turns[row][ending.env] * width + ending.env
                    turns[row][ending.env] += 1
                    stamped = [
                        replace(
                            episode,
                            seed=seed_for(row, number) if has_seeds else None,
                            member=_identity(member),
                            step=member.steps,
                            gamma=_gamma(choices[row].settings) if true_values else None,
                        )
                        for episode in played
                    ]
                    ended.append((number, ending, stamped))
                problems = {row: fault.problem for row, fault in collection.faults.items()}
                for row, (env, _, problem) in collection.lost:
                    lost[row][env] += 1
                    attempts[row, turns[row][env] * width + env] += 1
                    if row not in problems and is_rare(sum(lost[row]), eval_config.episodes):
                        episodes.restart([row * width + env])
                    else:
                        problems.setdefault(row, problem)
                        episodes.stop_member(row)
                yield Played(ended, problems, list(map(sum, lost)))
            is_safe = traits.carries_state or eval_config.in_order or bool(traits.vector)
            is_safe |= (
                width == 1 and eval_config.recorded_from is None
            )  # A recording may come in parts.
            has_drifted = not is_safe and any(batch.each("has_drifted", episodes.slots))
        if has_drifted:
            yield None

    def _game(
        self,
        eval_config: EvalConfig,
        members: Sequence[Member],
        choices: Sequence[Choice],
        weights: Sequence[State],
        seeds: Sequence[int],
        width: int,
    ) -> tuple[list[Seating], tuple[Seated | None, Seated | None]] | None:
        """If other policies take seats: the seatings, the members' copies, and their opponents."""
        plan, given = self._plan, eval_config.opponents
        opponents = [plan.opponent] * len(members) if plan.opponent and given is None else []
        opponents = [given[member.index] for member in members] if given else opponents
        if not (opponents or plan.spaces.players):
            return None
        each, own, theirs = (
            seatings(plan.spaces, plan.sides if opponents else (), bool(given)),
            None,
            None,
        )
        rest = seeds, plan.spaces, width, self._device, not eval_config.stochastic
        if any(seating.needs_copy for seating in each):
            own = Seated(choices, weights, *rest, random=eval_config.random)
        if opponents:
            theirs = Seated.of_opponents(opponents, self._catalog, *rest)
        return each, (own, theirs)

    def _takes_turns(self, eval_config: EvalConfig) -> bool:
        """A vector environment's second round waits for all who play, which moves their noise."""
        traits = (eval_config.env or self._plan.eval_env).traits
        has_own_copies = traits.vector and not traits.is_isolated
        has_rounds = has_own_copies and eval_config.episodes > self._width(eval_config, traits, 1)
        return bool(self._plan.has_one_copy or has_rounds)

    def _width(self, eval_config: EvalConfig, traits: Traits, n_envs: int) -> int:
        """How many copies each member plays in. A process's only instance has `n_envs` for each."""
        in_order = eval_config.in_order or traits.plays_in_order or self._has_drifted
        if not traits.vector and (in_order or eval_config.one_at_a_time or traits.slow_to_build):
            return 1
        has_pictures = any(leaf.is_pixels for leaf in self._plan.spaces.observations.leaves)
        records_pictures = eval_config.recorded_from is not None and has_pictures
        most = _PICTURES_SIDE_BY_SIDE if records_pictures else _SIDE_BY_SIDE
        if traits.vector:
            most = most if has_pictures else _VECTOR_SIDE_BY_SIDE
            return min(eval_config.episodes, most, n_envs if traits.is_isolated else most)
        if self._plan.spaces.players or self._plan.opponent or eval_config.opponents:
            # Every round of moves costs a call of each side's policy, however few the games are.
            return min(eval_config.episodes, most if has_pictures else _GAMES_SIDE_BY_SIDE)
        useful = -(-eval_config.episodes * traits.episode_steps // _STEPS_WORTH_A_COPY)
        return max(1, min(eval_config.episodes, most, useful))

    def _seed(self, eval_config: EvalConfig, member: Member, number: int | None) -> int:
        """The seed of a numbered episode, or for None that of the policy's noise."""
        seed, first = self._plan.seed, eval_config.recorded_from
        if first is not None:
            if eval_config.same_start:
                return episode_seed(SEARCHING, seed, -1)
            place = -1 - first if number is None else first + number
            return episode_seed(SEARCHING, seed, -1, _identity(member), place)
        number = -1 if number is None else number
        if eval_config.held_out:
            return episode_seed(HELD_OUT, seed, member.index, number)
        if eval_config.round is not None:
            return episode_seed(SEARCHING, seed, eval_config.round, number)
        return episode_seed(CHOOSING, seed, number)


def _act(
    player: Player, greedy: bool, diagnostics: list[Diagnostics] | None, inputs: PolicyInput
) -> PolicyOutput:
    output = player.act(inputs, greedy)
    if diagnostics is not None:
        diagnostics.append(player.explain(inputs, output))
    return output


def _identity(member: Member) -> int:
    """Snapshots of one member are recorded as a group, and start from the same states."""
    return member.index if member.group is None else member.group


def _gamma(settings: Any) -> float | None:
    return None if settings.reward or settings.scale_rewards else float(settings.gamma)
