"""Drives an imitation run. A method with iterations gets a fresh learner for each."""

import statistics
import sys
from dataclasses import asdict
from typing import Any

from cavvy.contracts import ImitationMethod, IterationResult
from cavvy.contracts.records.point import Point
from cavvy.engine.evaluator import EvalConfig
from cavvy.jobs.imitation.examples import Examples
from cavvy.jobs.training.job import TrainingJob
from cavvy.registry.choices import Choice
from cavvy.results import estimate
from cavvy.runs.rewards import save_reward
from cavvy.runs.scoring import HELD_OUT_EPISODES


class Iterations(TrainingJob):
    """`state` has the method's `memory`, and the `outcome` so far."""

    method: ImitationMethod
    choice: Choice
    """The method's settings, with those of its parts."""
    examples: Examples

    def drive(self) -> None:
        if self.method.iteration_steps:
            self.snapshots_kept = sys.maxsize
            self.eval_every = self.spec.eval_every or 0
        if "memory" not in self.state:
            self._begin()
        self._publish()
        self.train()
        if reward := self.method.reusable_reward():
            for field, part in self.choice.parts.items():
                reward |= part.flat(f"reward.{field}.") if f"reward.{field}" in reward else {}
            save_reward(self.context.writer, reward, self.population.rewards())
        self.finish()

    def stops(self) -> list[int]:
        every = self.method.iteration_steps
        return [self.next_multiple(every), self.spec.budget or 0] if every else []

    def review(self) -> None:
        self._conclude_iteration(is_last=self.steps >= (self.spec.budget or 0))
        self._restart()
        self._publish()

    def _begin(self) -> None:
        self.state["memory"], outcome = {}, self.state["outcome"]
        first = self.population.members[0].index
        eval_config = EvalConfig(self._episodes, held_out=True, random=True)
        played = self.population.play(eval_config, [first]) if self.population.plan.has_env else {}
        outcome["random_return"] = played[first].mean if played else None
        outcome |= self.method.begin(self.population, self.state["memory"])
        if self.method.iteration_steps:
            outcome |= {"iterations": [], "conclusions": []}
            self._restart()

    def _restart(self) -> None:
        if self.population.running:
            end = min(self.next_multiple(self.method.iteration_steps or 1), self.spec.budget or 0)
            self.population.restart(end - self.steps, self.examples.starts)
            self.state["since"] = self.steps

    def _conclude_iteration(self, is_last: bool) -> None:
        population, outcome, step = self.population, self.state["outcome"], self.steps
        running = [member.index for member in population.running]
        self.store(population.flush())
        self.evaluate()
        logged = self.context.writer.means_after(self.state["since"], running)
        scores = population.evaluate(self._episodes, held_out=True, members=running)
        outcomes, points = self.method.review(population, self.state["memory"], is_last), []
        for index in running:
            iteration_result = outcomes.get(index) or IterationResult(
                {}, stop="its episodes met a NaN"
            )
            earlier = [own for own in outcome["iterations"] if own["member"] == index]
            losses = {k.removeprefix("train/"): v for k, v in logged[index].items() if "loss" in k}
            record: dict[str, Any] = {"member": index, "iteration": len(earlier) + 1, "step": step}
            record |= iteration_result.record | {"return": scores[index].mean, "losses": losses}
            outcome["iterations"].append(record)
            points += [
                Point(index, step, f"imitation/{key}", value)
                for key, value in iteration_result.record.items()
                if isinstance(value, float)
            ]
            if iteration_result.stop or is_last:
                self._stop(index, iteration_result, [*earlier, record])
        self.store(points)

    def _stop(
        self, index: int, iteration_result: IterationResult, records: list[dict[str, Any]]
    ) -> None:
        outcome, reason = self.state["outcome"], iteration_result.stop or "used up its steps"
        final = records[(iteration_result.final or len(records)) - 1]
        [snapshot] = [own for own in self.snapshots.by_member()[index] if own.step == final["step"]]
        self.population.retire_all([index], reason, self.snapshots.read(snapshot))
        random = {"step": None, "return": outcome["random_return"]}
        parts = [
            {"step": own["step"], "share": share, "return": own["return"]}
            for own, share in zip([random, *records], iteration_result.mixture, strict=False)
            if share > 0
        ]
        is_known = parts and all(own["return"] is not None for own in parts)
        mixed = sum(own["share"] * own["return"] for own in parts) if is_known else None
        outcome["conclusions"].append(
            {
                "member": index,
                "reason": reason,
                "iteration": final["iteration"],
                "step": final["step"],
            }
            | {"mixture": parts, "mixture_return": mixed}
        )
        returns = [own["mixture_return"] for own in outcome["conclusions"]]
        outcome["mixture_return"] = asdict(estimate([own for own in returns if own is not None]))

    def _publish(self) -> None:
        self.context.writer.write(outcome=self.state["outcome"])

    def progress(self) -> tuple[float, str]:
        fraction, remark = super().progress()
        latest = {own["member"]: own for own in self.state["outcome"].get("iterations", ())}
        if margins := [own["margin"] for own in latest.values() if "margin" in own]:
            remark += f", margin {statistics.fmean(margins):.3g}"
        return fraction, remark

    @property
    def _episodes(self) -> int:
        return self.spec.eval_episodes or HELD_OUT_EPISODES
