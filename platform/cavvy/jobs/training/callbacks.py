"""A run's callbacks: what they are shown, what they can do, and their state in a checkpoint."""

import base64
import copy
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import safetensors.torch
import torch

from cavvy.contracts import Callback
from cavvy.contracts.callback import TrainingEpisode
from cavvy.contracts.population import Member, Score
from cavvy.contracts.records.point import Point
from cavvy.engine.agents import attributes
from cavvy.engine.envs.generators import GlobalGenerators
from cavvy.engine.envs.steering import Request
from cavvy.engine.evaluator import EvalConfig
from cavvy.errors import InputError, describe
from cavvy.policies.loading import Policy
from cavvy.policies.policies import Policies
from cavvy.references.objects import LIVE, display_name, load_object
from cavvy.registry.arguments import decode_arguments
from cavvy.registry.catalog import Catalog
from cavvy.runs.driver import STOPPED_BY, Driver, NoCallbacks
from cavvy.runs.scoring import values_of
from cavvy.specs.jobs import EvaluateSpec, LearningSpec
from cavvy.stacked import State, pack, unpack
from cavvy.stacked.rows import nest, section

STATE = "callbacks"
"""Their key in the job's state."""


class Callbacks(NoCallbacks):
    """Each population that they are attached to finds them as they were made."""

    def __init__(self, spec: LearningSpec, catalog: Catalog) -> None:
        self._seed = spec.seed
        with GlobalGenerators(spec.seed):
            self._each = [_make(catalog, **own) for own in spec.callbacks]
        self._fresh = copy.deepcopy(self._captured())
        self.follow_updates = any(type(c).on_update is not Callback.on_update for c in self._each)

    def attach(self, driver: Driver) -> None:
        self._driver, saved = driver, driver.state.pop(STATE, None)
        self._is_new, self._generators = saved is None, GlobalGenerators(self._seed)
        self._metrics: dict[int, dict[str, float]] = {
            m.index: {} for m in driver.population.members
        }
        state = safetensors.torch.load(base64.b64decode(saved)) if saved else self._fresh
        for number, callback in enumerate(self._each):
            own = copy.deepcopy(section(f"{number}.", state))
            if hasattr(callback, "load_state_dict"):
                callback.load_state_dict(unpack(own["state_dict"])[0])
            else:
                attributes.restore([callback], own, torch.device("cpu"), given=())
        if saved:
            self._metrics, generators = unpack(state["seen"])
            self._generators.restore(generators)

    def state(self) -> dict[str, Any]:
        state = self._captured() | {"seen": pack([self._metrics, self._generators.state()])}
        return {STATE: base64.b64encode(safetensors.torch.save(state)).decode()}

    def started(self) -> None:
        if self._is_new:
            self._call("on_start")

    def updated(self) -> None:
        latest = self._driver.population.latest
        for index, own in latest.items():
            self._metrics[index] |= own.metrics
        self._call("on_update", {index: own.episodes for index, own in latest.items()})

    def evaluated(self, scores: dict[int, Score]) -> None:
        for index, score in scores.items():
            values = values_of(score).items()
            self._metrics[index] |= {f"eval/{k}": v for k, v in values if v is not None}
        self._call("on_evaluation")

    def ended(self) -> None:
        self._call("on_end")

    def _call(self, moment: str, episodes: Mapping[int, list[TrainingEpisode]] = {}) -> None:
        population = self._driver.population
        for callback in self._each:
            alive = [member for member in population.members if member.status != "failed"]
            members = [
                _Member(
                    self._driver, callback, m, self._metrics[m.index], episodes.get(m.index, [])
                )
                for m in (alive if moment == "on_end" else population.running)
            ]
            if members:
                with self._generators:
                    getattr(callback, moment)(_Run(self._driver, callback, members))

    def _captured(self) -> State:
        state: State = {}
        for number, callback in enumerate(self._each):
            if hasattr(callback, "state_dict"):
                own = {"state_dict": pack([callback.state_dict()])}
            else:
                own = attributes.capture([callback], given=())
            state |= nest(f"{number}.", own)
        return state


def _make(catalog: Catalog, callback: str, arguments: dict[str, Any]) -> Callback:
    if callback.startswith(LIVE) and isinstance(given := load_object(callback), Callback):
        return given
    kind = catalog.load("callback", callback, "callbacks")
    try:
        made: Callback = kind(**decode_arguments(arguments))
    except Exception as error:
        message = f"Could not make the callback {display_name(callback)}: {describe(error)}"
        raise InputError(message, "callbacks") from error
    return made


def _reason(callback: Callback, reason: str) -> str:
    return f"{STOPPED_BY}{type(callback).__name__}{': ' * bool(reason)}{reason}"


class _Run:
    """Implements `CallbackRun`."""

    def __init__(self, driver: Driver, callback: Callback, members: list["_Member"]) -> None:
        self._driver, self._callback, self.members = driver, callback, members
        self.name, self.steps = driver.context.writer.run.name, driver.steps

    def stop(self, reason: str = "") -> None:
        population, self._driver.context.is_stopped = self._driver.population, True
        running = [member.index for member in population.running]
        population.retire_all(running, _reason(self._callback, reason))


class _Member:
    """Implements `CallbackMember`."""

    def __init__(
        self,
        driver: Driver,
        callback: Callback,
        member: Member,
        metrics: dict[str, float],
        episodes: list[TrainingEpisode],
    ) -> None:
        self._driver, self._callback, self._population = driver, callback, driver.population
        self._member, self.metrics, self.episodes = member, metrics, episodes
        self.index, self.seed, self.steps = member.index, member.seed, member.steps

    @property
    def settings(self) -> dict[str, Any]:
        return copy.deepcopy(self._member.settings)

    def log(self, name: str, value: float) -> None:
        if math.isfinite(value := float(value)):
            self.metrics[name] = value
            self._driver.log(Point(self.index, self.steps, name, value))

    def policy(self) -> Policy:
        run, plugins = self._driver.context.writer.run, self._population.plan.plugins
        policies = Policies.of_run(run, plugins, [replace(self._member, status="completed")])
        policies.weights = self._population.weights([self.index])
        return Policy(
            EvaluateSpec.parse({"policy": f"run:{run.name}", "seed": self.seed}), policies
        )

    def evaluate(self, episodes: int) -> Score:
        eval_config = EvalConfig(episodes, metrics=self._population.plan.metrics)
        return self._population.play(eval_config, [self.index])[self.index]

    def get_attr(self, name: str) -> list[Any]:
        return self._population.steer(self.index, Request("get", name))

    def set_attr(self, name: str, value: Any) -> None:
        self._population.steer(self.index, Request("set", name, [value]))

    def env_method(self, name: str, *arguments: Any, **options: Any) -> list[Any]:
        return self._population.steer(self.index, Request("call", name, list(arguments), options))

    def retune(self, settings: Mapping[str, Any]) -> None:
        self._population.retune(self.index, settings)

    def stop(self, reason: str = "") -> None:
        if self._population.plan.shared_buffer:
            raise InputError("Members that share a buffer can only stop together, by run.stop().")
        self._population.retire(self.index, _reason(self._callback, reason))
