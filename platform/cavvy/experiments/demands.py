"""What a stage needs of a machine, and what a machine has left to give."""

from dataclasses import dataclass, field
from typing import Any

from cavvy.engine.processes.placement import gpu_numbers, most_threads, visible_gpus
from cavvy.engine.processes.workers import cores as cores
from cavvy.errors import InputError, suggest
from cavvy.experiments.stage import Stage
from cavvy.specs.games import TournamentSpec
from cavvy.specs.jobs import EngineSpec, LearningSpec, PlayingSpec

_LEAST = {"cpus": 1, "gpus": 0}
_MOST = 100_000


@dataclass(frozen=True)
class Demand:
    """It is worked out once, where the experiment is submitted.

    So a stage has the same cohorts and threads, and the same weights, wherever it then runs.
    """

    cpus: int | None
    """None if it makes do with what there is."""
    gpus: int
    planned: int
    """The cores that its cohorts are laid out for."""
    most_threads: int
    cohorts: int
    trains: bool

    @classmethod
    def of(cls, stage: Stage) -> "Demand":
        asked, spec = _read(stage.resources), stage.kind.parse(stage.spec)
        device = spec.device if isinstance(spec, EngineSpec) else "cpu"
        named = len(gpu_numbers(device))
        gpus = asked.get("gpus", min(named, len(visible_gpus())) if device == "auto" else named)
        if device != "auto" and gpus < named:
            message = f"The device {device} needs more GPUs than the {gpus} in 'resources'."
            raise InputError(message, "resources.gpus")
        planned = asked.get("cpus") or gpus or cores()
        cohorts = (spec.workers or gpus or planned) if isinstance(spec, EngineSpec) else 1
        if isinstance(spec, LearningSpec):
            cohorts = min(cohorts, spec.members)
        # A job with workers of its own may well train, with another tool.
        trains = "workers" in type(spec).model_fields and not isinstance(
            spec, PlayingSpec | TournamentSpec
        )
        return cls(asked.get("cpus"), gpus, planned, most_threads(), cohorts, trains)

    @property
    def threads(self) -> int:
        return min(max(1, self.planned // self.cohorts), self.most_threads)

    def fits(self, cores: int, gpus: int) -> bool:
        return (self.cpus or 1) <= cores and self.gpus <= gpus

    def __str__(self) -> str:
        return in_words(self.cpus or 0, self.gpus) or "1 CPU"


def in_words(cpus: int, gpus: int) -> str:
    counts = {"CPU": cpus, "GPU": gpus}
    return ", ".join(f"{n} {kind}{'s' * (n > 1)}" for kind, n in counts.items() if n)


@dataclass(frozen=True, eq=False)
class Grant:
    cores: int
    gpus: tuple[str, ...] = ()
    """As `CUDA_VISIBLE_DEVICES` names them."""


@dataclass
class Machine:
    """Cores and GPUs, each lent to one stage at a time."""

    cores: int = field(default_factory=lambda: cores())
    gpus: tuple[str, ...] = field(default_factory=visible_gpus)
    lent: list[Grant] = field(default_factory=list)

    def take(self, demand: Demand, among: int | None = 1) -> Grant | None:
        """A share for one `among` so many, or None for now. With nobody else to come, all."""
        wanted = self.cores // (among or 1)
        if demand.gpus:
            wanted = min(wanted, self.cores * demand.gpus // max(1, len(self.gpus)))
        elif among is not None:
            wanted = min(wanted, demand.cohorts * demand.threads)
        wanted = demand.cpus or min(self.cores, max(wanted, demand.threads, demand.gpus))
        free = [gpu for gpu in self.gpus if not any(gpu in own.gpus for own in self.lent)]
        if wanted > self.cores - sum(own.cores for own in self.lent) or demand.gpus > len(free):
            return None
        self.lent.append(Grant(wanted, tuple(free[: demand.gpus])))
        return self.lent[-1]

    def give_back(self, grant: Grant) -> None:
        self.lent.remove(grant)

    def __str__(self) -> str:
        return in_words(self.cores, len(self.gpus)) + ("" if self.gpus else " and no GPU")


def _read(resources: Any) -> dict[str, int]:
    if not isinstance(resources, dict):
        raise InputError("'resources' should look like {cpus: 4, gpus: 1}.", "resources")
    for key, value in resources.items():
        if key not in _LEAST:
            message = f"There is no resource '{key}'.{suggest(str(key), _LEAST)}"
            raise InputError(message, f"resources.{key}")
        if type(value) is not int or not _LEAST[key] <= value <= _MOST:
            message = f"'{key}' should be a whole number from {_LEAST[key]} to {_MOST:,}."
            raise InputError(message, f"resources.{key}")
    return resources
