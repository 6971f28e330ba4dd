"""The job that trains on feedback, in rounds of collect, ask, fit and train."""

import math
import shlex
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from cavvy.contracts.records.point import Point
from cavvy.contracts.records.targets import Target
from cavvy.contracts.sampler import Sampler
from cavvy.errors import InputError
from cavvy.feedback import ledger
from cavvy.feedback.asking import make_sampler
from cavvy.feedback.dataset_cache import DatasetCache, require_one_agent
from cavvy.feedback.ensemble import Fitter
from cavvy.feedback.model import RewardModel
from cavvy.feedback.preferences import Preferences
from cavvy.feedback.teacher import scripted_answer
from cavvy.feedback.translators import Feedback
from cavvy.jobs.feedback.asking import Asker
from cavvy.jobs.feedback.fit import account, require_spaces
from cavvy.jobs.training import learning
from cavvy.jobs.training.job import TrainingJob
from cavvy.references.objects import display_name
from cavvy.runs import planning
from cavvy.runs.context import Waiting
from cavvy.runs.rewards import save_reward
from cavvy.runs.setup import Setup
from cavvy.specs.feedback import REWARD, SAMPLER, LoopSpec
from cavvy.store.feedback import QueryRecord
from cavvy.video import require_video


class Loop(TrainingJob):
    """Train on a reward learned from comparisons, in rounds of collect, ask, fit and train.

    `state` has the `plan` of rounds, each with its step and queries, and the `outcome` so far. A
    round is redone from what the store has, so a kill at any point asks nothing twice.
    """

    Spec = LoopSpec
    spec: LoopSpec

    def set_up(self, spec: LoopSpec) -> Setup:
        if spec.reward_from:
            message = "A loop learns its own reward. Give it earlier feedback with 'datasets'."
            raise InputError(message, "reward_from")
        if spec.agent_settings["reward"] != REWARD:
            message = "A loop supplies the reward. Set its model with reward.KEY."
            raise InputError(message, "settings.reward")
        if spec.noise and spec.teacher != "scripted":
            raise InputError("Only the scripted teacher takes 'noise'.", "noise")
        setup = learning.set_up(spec, learns_reward=True)
        own = planning.under(SAMPLER, spec.settings)
        self._sampler: Sampler = make_sampler(setup.catalog, spec.sampler, own)
        if not self._sampler.uses_pool:
            name = display_name(spec.sampler)
            raise InputError(f"'{name}' cannot choose among a loop's new episodes.", "sampler")
        require_one_agent(setup.plan.spaces, display_name(spec.env), "env")
        require_spaces(spec.datasets, setup.plan.spaces)
        if spec.teacher == "people" and spec.video:
            try:
                require_video()
                filmed = replace(setup.plan.env, filmed=True)
                planning.probed(filmed, spec.plugins, setup.choice)
            except InputError as error:
                advice = "People compare videos. To ask without them, give --no-video."
                raise InputError(f"{error}\n{advice}", "video") from error
        return setup

    def makes(self, spec: LoopSpec) -> set[str]:
        return super().makes(spec) - {"checkpoints"} | {"reward"}

    def first_state(self) -> dict[str, Any]:
        spec = cast(LoopSpec, self.setup.spec)
        rounds, steps = min(spec.rounds, spec.queries), spec.budget or 0
        plan = [[steps * n // rounds, len(range(n, spec.queries, rounds))] for n in range(rounds)]
        return {"plan": plan, "outcome": {"teacher": spec.teacher, "rounds": []}}

    def drive(self) -> None:
        self.asker = Asker(self.spec, self.population, self.context, self._sampler)
        self.reward = self.setup.choice.parts["reward"]
        self._publish()
        self.train()
        if left := len(self.state["plan"]) - self._done:
            self.context.reporter.warn(
                f"The agent took its last steps with {left} rounds still to ask. Give it more "
                "steps, or fewer to an update."
            )
        self._save_rewards()
        self.finish()

    def stops(self) -> list[int]:
        return super().stops() + [step for step, _ in self.state["plan"][self._done :][:1]]

    def prepare(self) -> None:
        while self._done < len(plan := self.state["plan"]) and plan[self._done][0] <= self.steps:
            self.checkpoint()
            round, models = self._done + 1, self._models()
            if not self.asker.asked(round):
                self.asker.ask(round, plan[round - 1][1], models)
            asked, cache = self.asker.asked(round), DatasetCache()
            self.state["outcome"]["dataset"] = cache.record(self.asker.dataset_id).name
            if self.spec.teacher == "scripted":
                self._teach(round, cache)
            else:
                self._await(round, len(asked))
            self._learn(round, asked, models, cache)

    @property
    def _done(self) -> int:
        return len(self.state["outcome"]["rounds"])

    def _models(self) -> dict[int, RewardModel]:
        spaces = self.population.plan.spaces
        models = {
            index: RewardModel.alone(self.reward, spaces, weights)
            for index, weights in self.population.rewards().items()
        }
        return {index: model for index, model in models.items() if model.is_fitted}

    def _teach(self, round: int, cache: DatasetCache) -> None:
        answers = []
        for query in self.asker.asked(round, only_open=True):
            pair = [Target(query.dataset, *place) for place in query.places]
            luck = np.random.default_rng([self.spec.seed + query.member, round, query.position + 1])
            answers.append(scripted_answer(cache, pair, self.spec.noise, luck))
        ledger.save(cache, answers)

    def _await(self, round: int, asked: int) -> None:
        answered = asked - len(self.asker.asked(round, only_open=True))
        needed = max(1, math.ceil(self.spec.enough * asked - 1e-9))
        if answered < needed:
            waiting = {"round": round, "rounds": len(self.state["plan"]), "asked": asked}
            waiting |= {"needed": needed, "dataset": self.state["outcome"]["dataset"]}
            self._publish(waiting=waiting)
            raise Waiting(
                f"Round {round} has {answered} of the {needed} answers that it needs. Give them in "
                f"`cavvy dashboard`, then: cavvy resume {shlex.quote(self.context.writer.run.name)}"
            )

    def _learn(
        self,
        round: int,
        asked: list[QueryRecord],
        models: dict[int, RewardModel],
        cache: DatasetCache,
    ) -> None:
        """Fit each member's model. The one before is scored on this round's episodes."""
        outcome, spaces = self.state["outcome"], self.population.plan.spaces
        numbers = [place[0] for query in asked for place in query.places]
        new = range(min(numbers), max(numbers) + 1)
        records = ledger.records([outcome["dataset"], *self.spec.datasets])
        used: dict[str, Feedback] = {}
        points, right, scored = [], 0.0, 0.0
        for member in self.population.running:
            index, seed = member.index, member.seed * len(self.state["plan"]) + round
            own = self._about(records, cache, index, range(new.stop), others=True)
            preferences = Preferences(own, cache, spaces, seed)
            if not preferences.pairs:
                self.context.reporter.warn(f"Member {index} has no answer to learn from yet.")
                continue
            fitter = Fitter(preferences, spaces, self.reward, seed)
            fresh = Preferences(self._about(own, cache, index, new), cache, spaces, seed)
            if index not in models:
                hits, tries = fitter.held_out()
            elif fresh.pairs:
                judge = Fitter(fresh, spaces, self.reward, seed)
                hits, tries = judge.score(models[index], fresh.pairs)
            else:
                hits, tries = 0, 0
            self.population.set_reward(index, fitter.fit(fitter.pairs).weights())
            used |= {record.id: record for record in preferences.used}
            right, scored = right + hits, scored + tries
            if tries:
                points.append(Point(index, member.steps, "reward/accuracy", hits / tries))
        outcome["feedback"] = account(list(used.values()), right, scored)
        outcome["rounds"].append({"step": self.steps, "asked": len(asked)} | outcome["feedback"])
        self.store(points)
        self._save_rewards()
        self._publish()

    def _about(
        self,
        records: Sequence[Feedback],
        cache: DatasetCache,
        member: int,
        episodes: range,
        others: bool = False,
    ) -> list[Feedback]:
        """Answers within these episodes that touch the member's own, and perhaps on `others`."""
        name = self.state["outcome"]["dataset"]
        rows = cache.rows(name)

        def counts(record: Feedback) -> bool:
            numbers = [target.episode for target in record.targets if target.dataset == name]
            if len(numbers) < len(record.targets) and not others:
                return False
            is_within = all(number in episodes for number in numbers)
            return is_within and (
                not numbers or any(rows[n or 0].member == member for n in numbers)
            )

        return list(filter(counts, records))

    def _save_rewards(self) -> None:
        if weights := {index: model.weights() for index, model in self._models().items()}:
            settings = {"reward": REWARD} | self.reward.flat("reward.")
            save_reward(self.context.writer, settings, weights)

    def _publish(self, **more: Any) -> None:
        self.context.writer.write(outcome=self.state["outcome"] | more)

    def progress(self) -> tuple[float, str]:
        fraction, remark = super().progress()
        return fraction, f"round {self._done}, {remark}"
