"""An Optuna study as `tune` needs it: trials in batches, and safe to kill at any moment."""

import itertools
import json
import math
from collections.abc import Callable, Mapping
from typing import Any

import optuna
from optuna.trial import FrozenTrial, Trial, TrialState

from cavvy.contracts import Range
from cavvy.jobs.specs import TuneSpec

Space = Mapping[str, Range] | Callable[[Trial], Mapping[str, Any]]


def grid_of(ranges: Mapping[str, Range]) -> list[dict[str, Any]]:
    """Every combination of discrete ranges."""
    axes = [own.choices or range(int(own.low), int(own.high) + 1) for own in ranges.values()]
    return [dict(zip(ranges, values, strict=True)) for values in itertools.product(*axes)]


class Study:
    """Trial 0 runs the starting settings. A trial that was running at a kill is run again."""

    def __init__(
        self,
        storage: optuna.storages.BaseStorage,
        name: str,
        spec: TuneSpec,
        space: Space,
        start: Mapping[str, Any],
        rungs: int,
    ) -> None:
        self._storage, self._spec, self._space, self._start = storage, spec, space, start
        pruners: dict[str, Callable[[], optuna.pruners.BasePruner]] = {
            "none": optuna.pruners.NopPruner,
            "median": lambda: optuna.pruners.MedianPruner(n_warmup_steps=2),
            "hyperband": lambda: optuna.pruners.HyperbandPruner(max_resource=rungs),
        }
        self._study = optuna.create_study(
            storage=storage,
            study_name=name,
            direction="maximize" if spec.direction == "max" else "minimize",
            pruner=pruners[spec.pruner](),
            load_if_exists=True,
        )
        self._id = storage.get_study_id_from_name(name)
        self._grid = None
        if spec.sampler == "grid" and isinstance(space, Mapping):
            own = {key: start.get(key) for key in space}
            self._grid = [own, *(point for point in grid_of(space) if point != own)]

    @property
    def size(self) -> int:
        """How many trials the study should come to."""
        return min(self._spec.trials, len(self._grid)) if self._grid else self._spec.trials

    def trials(self, *states: TrialState) -> list[FrozenTrial]:
        return self._study.get_trials(deepcopy=False, states=states)

    def running(self) -> list[int]:
        return [trial.number for trial in self.trials(TrialState.RUNNING)]

    def finished(self) -> int:
        return len(self.trials(TrialState.COMPLETE, TrialState.PRUNED, TrialState.FAIL))

    def ask(self, count: int) -> dict[int, dict[str, Any]]:
        """Up to `count` trials with their searched values, beginning with any left running."""
        asked = {number: self._suggest(number) for number in self.running()}
        while len(asked) < count and (number := self.finished() + len(asked)) < self.size:
            fixed = self._grid[number] if self._grid else self._start if number == 0 else None
            if fixed is not None and not self.trials(TrialState.WAITING):
                self._study.enqueue_trial(self._parameters(fixed))
            number = self._study.ask().number
            asked[number] = self._suggest(number)
        return asked

    def annotate(self, number: int, **attributes: Any) -> None:
        for key, value in attributes.items():
            self._trial(number).set_user_attr(key, value)

    def should_prune(self, reports: Mapping[int, tuple[int, float]]) -> list[int]:
        """Report each trial's rung and value, and then ask which of them to give up."""
        trials = {number: self._trial(number) for number in sorted(reports)}
        reported = {t.number: t.intermediate_values for t in self.trials(TrialState.RUNNING)}
        for number, (rung, value) in reports.items():
            if rung not in reported[number]:
                trials[number].report(value, rung)
        return [number for number, trial in trials.items() if trial.should_prune()]

    def prune(self, number: int) -> None:
        self._study.tell(number, state=TrialState.PRUNED)

    def complete(self, number: int, value: float | None) -> None:
        """A trial without a value gets the worst there is. As a failure it would teach nothing."""
        worst = -math.inf if self._spec.direction == "max" else math.inf
        self._study.tell(number, worst if value is None else value)

    def fail(self, number: int) -> None:
        self._study.tell(number, state=TrialState.FAIL)

    def best(self, count: int) -> list[FrozenTrial]:
        sign = -1 if self._spec.direction == "max" else 1
        valued = [t for t in self.trials(TrialState.COMPLETE) if math.isfinite(t.values[0])]
        return sorted(valued, key=lambda trial: sign * trial.values[0])[:count]

    def _trial(self, number: int) -> Trial:
        key = self._storage.get_trial_id_from_study_id_trial_number(self._id, number)
        return Trial(self._study, key)

    def _suggest(self, number: int) -> dict[str, Any]:
        # A sampler for each trial: one with a single seed would repeat itself after a restart.
        seed = (self._spec.seed * 1_000_003 + number) % 2**32
        is_tpe = self._spec.sampler == "tpe"
        sampler = optuna.samplers.TPESampler if is_tpe else optuna.samplers.RandomSampler
        self._study.sampler = sampler(seed=seed)
        trial, space = self._trial(number), self._space
        if not isinstance(space, Mapping):
            return dict(space(trial)) if number else {}
        keys = [key for key in space if number or self._start.get(key) in space[key]]
        values = {key: _suggest(trial, key, space[key]) for key in keys}
        return values if number else {}

    def _parameters(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Settings as Optuna's parameters. One that lies outside its range has none."""
        parameters = {}
        for key, own in self._space.items() if isinstance(self._space, Mapping) else ():
            if values.get(key) in own:
                if own.kind == "discount":
                    parameters[f"1 - {key}"] = 1 - values[key]
                else:
                    parameters[key] = _plain(values[key])
        return parameters


def _suggest(trial: Trial, key: str, own: Range) -> Any:
    if own.choices:
        plain = [_plain(choice) for choice in own.choices]
        return own.choices[plain.index(trial.suggest_categorical(key, plain))]
    if own.kind == "int":
        return trial.suggest_int(key, int(own.low), int(own.high))
    if own.kind == "discount":
        return 1 - trial.suggest_float(f"1 - {key}", 1 - own.high, 1 - own.low, log=True)
    return trial.suggest_float(key, own.low, own.high, log=own.kind == "log")


def _plain(choice: Any) -> Any:
    """Optuna stores only simple choices."""
    return json.dumps(choice) if isinstance(choice, list | tuple | dict) else choice
