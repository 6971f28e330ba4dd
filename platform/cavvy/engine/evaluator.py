"""The evaluator: whole episodes, assigned to environments beforehand so that none is favoured."""

import contextlib
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from cavvy.contracts import Environments, Episode, MetricProcessor, Progress
from cavvy.contracts.population import Member, Score
from cavvy.engine.collector import Collection, Collector, Ending
from cavvy.engine.environments import open_environments
from cavvy.engine.episodes import Episodes
from cavvy.engine.learner import Learner
from cavvy.engine.plan import Plan
from cavvy.engine.recipe import CHOOSING, HELD_OUT, SEARCHING, episode_seed, time_limit
from cavvy.engine.states import join
from cavvy.errors import describe
from cavvy.registry.catalog import Catalog
from cavvy.registry.choices import resolve
from cavvy.registry.objects import display_name
from cavvy.stacked import Members, State

EPISODE_CAP = 10_000
_SIDE_BY_SIDE = 16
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
        plan, catalog = self._plan, self._catalog
        width = 1 if match.one_at_a_time else min(match.episodes, _SIDE_BY_SIDE)

        def seed(member: Member, number: int) -> int:
            if match.held_out:
                return episode_seed(HELD_OUT, plan.seed, member.index, number)
            if match.round is not None:
                return episode_seed(SEARCHING, plan.seed, match.round, number)
            return episode_seed(CHOOSING, plan.seed, number)

        def seed_of(slot: int, turn: int) -> int | None:
            number = turn * width + slot % width
            return seed(members[slot // width], number) if number < match.episodes else None

        policy = Learner(
            [resolve(catalog, plan.agent, member.settings) for member in members],
            Members([seed(member, -1) for member in members], self._device),
            plan.spaces,
            Progress(max(member.steps for member in members), total=plan.steps),
            training=False,
            n_envs=width,
        )
        if any(weights):
            policy.load_weights(join(weights))
        processors = {name: catalog.load("metric", name, "metrics") for name in match.metrics}
        tallies = [_Tally(width, processors, plan) for _ in members]
        first_seeds = [seed(member, number) for member in members for number in range(width)]
        with contextlib.closing(self._open(first_seeds)) as environments:
            episodes = Episodes(environments, plan.spaces, (len(members), width), seed_of)
            collector = Collector(episodes, self._device, policy.memory_size, self._cap)
            act = functools.partial(policy.act, greedy=not match.stochastic)
            while not episodes.all_idle:
                collection = collector.collect(act, _STEPS_AT_A_TIME, until_idle=True)
                for row, tally in enumerate(tallies):
                    tally.add(collection, row)
        return [tally.score() for tally in tallies]

    def _open(self, seeds: list[int]) -> Environments:
        return open_environments(self._plan.eval_env, self._plan.plugins, self._plan.spaces, seeds)

    @functools.cached_property
    def _cap(self) -> int:
        """An environment's own time limit stands, even if it is longer than the cap."""
        recipe = self._plan.eval_env
        with contextlib.closing(recipe.make(self._catalog)) as env:
            own_limit = time_limit(env)
        return recipe.max_episode_steps or max(own_limit or 0, EPISODE_CAP)


class _Tally:
    """One member's episodes, each passed to the metric processors as it ends."""

    def __init__(self, width: int, processors: dict[str, Any], plan: Plan) -> None:
        self._actions = plan.spaces.actions
        self._endings: list[list[Ending]] = [[] for _ in range(width)]
        self._pieces: list[list[dict[str, Any]]] = [[] for _ in range(width)]
        self._processors: dict[str, MetricProcessor] = {}
        self._values: dict[str, list[float]] = {name: [] for name in processors}
        self._notes: list[str] = []
        self._failed = False
        for name, processor in processors.items():
            try:
                self._processors[name] = processor()
            except Exception as error:
                self._drop(name, error)
        self._keeps_observations = any(p.needs_observations for p in self._processors.values())

    def add(self, collection: Collection, row: int) -> None:
        if fault := collection.faults.get(row):
            self._notes.append(f"No score: {fault.problem} during evaluation.")
            self._failed = True
        starts = [0] * len(self._endings)
        for ending in collection.endings:
            if ending.member == row:
                self._endings[ending.env].append(ending)
                if self._processors:
                    self._cut(collection, row, ending.env, starts[ending.env], ending.time + 1)
                    starts[ending.env] = ending.time + 1
                    self._measure(self._episode(collection, ending))
        if self._processors:
            for env, start in enumerate(starts):
                if collection.steps.valid[row, -1, env]:
                    self._cut(collection, row, env, start, None)

    def score(self) -> Score:
        if self._failed:
            return Score([], [], metrics=dict.fromkeys(self._values), notes=self._notes)
        turns = range(len(self._endings[0]))
        ordered = [own[turn] for turn in turns for own in self._endings if turn < len(own)]
        return Score(
            [ending.total_reward for ending in ordered],
            [ending.length for ending in ordered],
            sum(ending.capped for ending in ordered),
            {name: float(np.mean(v)) if v else None for name, v in self._values.items()},
            self._notes,
        )

    def _cut(self, collection: Collection, row: int, env: int, start: int, end: int | None) -> None:
        steps = collection.steps
        fields = {"action": steps.action, "reward": steps.reward}
        if self._keeps_observations:
            fields |= {f"/{key}": value for key, value in steps.observation.items()}
        piece = {name: value[row, start:end, env].cpu().numpy() for name, value in fields.items()}
        self._pieces[env].append({name: array.copy() for name, array in piece.items()})

    def _episode(self, collection: Collection, ending: Ending) -> Episode:
        pieces, self._pieces[ending.env] = self._pieces[ending.env], []
        whole = {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
        steps, last = collection.steps, (ending.member, ending.time, ending.env)
        observations = None
        if self._keeps_observations:
            observations = {
                key: np.concatenate([whole[f"/{key}"], final[last][None].cpu().numpy()])
                for key, final in steps.next_observation.items()
            }
        return Episode(
            actions=np.asarray(self._actions.to_env(whole["action"])),
            rewards=whole["reward"].astype(np.float64),
            terminated=bool(steps.terminated[last]),
            final_info=ending.info,
            observations=observations,
        )

    def _measure(self, episode: Episode) -> None:
        for name, processor in list(self._processors.items()):
            try:
                value = processor.measure(episode)
                if value is not None and math.isfinite(value):
                    self._values[name].append(float(value))
            except Exception as error:
                self._drop(name, error)

    def _drop(self, name: str, error: Exception) -> None:
        self._processors.pop(name, None)
        self._values[name] = []
        self._notes.append(f"The metric '{display_name(name)}' failed: {describe(error)}")
