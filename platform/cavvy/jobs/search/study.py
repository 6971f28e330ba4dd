"""An Optuna study as `tune` needs it: trials in batches, and safe to kill at any moment."""

import contextlib
import itertools
import json
import math
from collections.abc import Callable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import optuna
from optuna.trial import FrozenTrial, Trial, TrialState

from cavvy.contracts import Range
from cavvy.errors import RunError, describe
from cavvy.outages import Unwritable
from cavvy.specs.jobs import TuneSpec
from cavvy.store import studies
from cavvy.store.workspace import Workspace

Space = Mapping[str, Range] | Callable[[Trial], Mapping[str, Any]]


def grid_of(ranges: Mapping[str, Range]) -> list[dict[str, Any]]:
    """Every combination of discrete ranges."""
    axes = [own.choices or range(int(own.low), int(own.high) + 1) for own in ranges.values()]
    return [dict(zip(ranges, values, strict=True)) for values in itertools.product(*axes)]


class _Hyperband(optuna.pruners.HyperbandPruner):
    """Optuna's draws a trial's bracket from the study's name. This one draws it from the seed."""

    def __init__(self, rungs: int, seed: int) -> None:
        super().__init__(max_resource=rungs)
        self._named_by_seed: Any = SimpleNamespace(study_name=str(seed))

    def _get_bracket_id(self, study: optuna.Study, trial: FrozenTrial) -> int:
        return super()._get_bracket_id(self._named_by_seed, trial)


class Study:
    """Trial 0 runs the starting settings. A trial that was running at a kill is run again."""

    def __init__(
        self,
        workspace: Workspace,
        storage: optuna.storages.RDBStorage,
        name: str,
        spec: TuneSpec,
        space: Space,
        start: Mapping[str, Any],
        rungs: int,
    ) -> None:
        self._storage, self._spec, self._space, self._start = storage, spec, space, start
        self._workspace = workspace
        self._known: list[FrozenTrial] | None = None
        """The trials, until the next change. Reading them takes several queries."""
        pruners: dict[str, Callable[[], optuna.pruners.BasePruner]] = {
            "none": optuna.pruners.NopPruner,
            "median": lambda: optuna.pruners.MedianPruner(n_warmup_steps=2),
            "hyperband": lambda: _Hyperband(rungs, spec.seed),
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
        if self._known is None:
            self._known = self._study.get_trials(deepcopy=False)
        return [trial for trial in self._known if trial.state in states]

    def running(self) -> list[int]:
        return [trial.number for trial in self.trials(TrialState.RUNNING)]

    def finished(self) -> int:
        return len(self.trials(TrialState.COMPLETE, TrialState.PRUNED, TrialState.FAIL))

    def ask(self, count: int) -> dict[int, dict[str, Any]]:
        """Up to `count` trials with their searched values, beginning with any left running."""
        asked = dict(map(self._ask, self.running()))
        while len(asked) < count and self.finished() + len(asked) < self.size:
            asked.update([self._ask(None)])
        return asked

    def annotate(self, number: int, **attributes: Any) -> None:
        self._known = None
        for key, value in attributes.items():
            self._trial(number).set_user_attr(key, value)

    def prune(self, reports: Mapping[int, tuple[int, float]]) -> set[int]:
        """Report each trial's rung and value, and return those that are given up by that rung."""
        seen = {t.number: t.intermediate_values for t in self.trials(TrialState.RUNNING)}
        new = [n for n in sorted(reports) if n in seen and reports[n][0] not in seen[n]]
        with self._transaction():
            trials = {number: self._trial(number) for number in new}
            for number, trial in trials.items():
                trial.report(reports[number][1], reports[number][0])
            for number in [number for number, trial in trials.items() if trial.should_prune()]:
                self._study.tell(number, state=TrialState.PRUNED)
        ends = {trial.number: trial.last_step or 0 for trial in self.trials(TrialState.PRUNED)}
        return {n for n, (rung, _) in reports.items() if rung >= ends.get(n, math.inf)}

    def complete(self, values: Mapping[int, float | None]) -> None:
        """A trial without a value gets the worst there is. As a failure it would teach nothing."""
        worst = -math.inf if self._spec.direction == "max" else math.inf
        with self._transaction():
            for number, value in values.items():
                self._study.tell(number, worst if value is None else value)

    def fail(self, number: int) -> None:
        self._known = None
        self._study.tell(number, state=TrialState.FAIL)

    def best(self) -> list[FrozenTrial]:
        """The trials that have a value, best first."""
        sign = -1 if self._spec.direction == "max" else 1
        valued = [t for t in self.trials(TrialState.COMPLETE) if math.isfinite(t.values[0])]
        return sorted(valued, key=lambda trial: sign * trial.values[0])

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[None]:
        try:
            with studies.transaction(self._workspace, self._storage):
                yield
        finally:
            self._known = None

    def _ask(self, number: int | None) -> tuple[int, dict[str, Any]]:
        """In one transaction, since the rest of half a trial would be drawn differently."""
        with self._transaction():
            if number is None:
                number = self.finished() + len(self.running())
                fixed = self._grid[number] if self._grid else self._start if number == 0 else None
                if fixed is not None and not self.trials(TrialState.WAITING):
                    self._study.enqueue_trial(self._parameters(fixed))
                number = self._study.ask().number
            try:
                return number, self._suggest(number)
            except (RunError, Unwritable, optuna.exceptions.StorageInternalError):
                raise
            except Exception as error:
                self.fail(number)
                cause = error
        raise RunError(f"The space failed for trial {number}: {describe(cause)}") from cause

    def _trial(self, number: int) -> Trial:
        key = self._storage.get_trial_id_from_study_id_trial_number(self._id, number)
        return Trial(self._study, key)

    def _suggest(self, number: int) -> dict[str, Any]:
        # A sampler for each trial: one with a single seed would repeat itself after a restart.
        seed = (self._spec.seed * 1_000_003 + number) % 2**32
        if self._spec.sampler == "tpe":
            # The trials of a batch are asked for together. The liar keeps them from crowding.
            self._study.sampler = optuna.samplers.TPESampler(seed=seed, constant_liar=True)
        else:
            self._study.sampler = optuna.samplers.RandomSampler(seed=seed)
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
