"""A stage's `slurm` section. Slurm itself judges the names and values of sbatch's options."""

import re
from dataclasses import dataclass
from typing import Any

from cavvy.errors import InputError

_SIGNAL = re.compile(r"(R?)B?R?:?((?:SIG)?(?:USR1|USR2|HUP|TERM)(?:@\d+)?)", re.IGNORECASE)
_UNUSABLE = {
    "wrap": "Cavvy writes the job's script. Give shell lines as 'setup'",
    "clusters": "Cavvy follows jobs only on the cluster that it runs on",
    **dict.fromkeys(
        ("wait", "test_only", "parsable", "quiet"), "Cavvy would not learn the job's id"
    ),
}


@dataclass(frozen=True)
class SlurmOptions:
    sbatch: dict[str, str | bool]
    """By their long names, with `_` for `-`. True stands for a flag that takes no value."""
    setup: list[str]
    at_once: int | None
    """The most jobs of an array that may run together."""

    @classmethod
    def read(cls, section: Any) -> "SlurmOptions":
        if not isinstance(section, dict):
            raise InputError("'slurm' should look like {partition: gpu, time: 120}.", "slurm")
        given = {key: own for key, own in section.items() if own is not None and own is not False}
        setup = given.pop("setup", [])
        setup = [setup] if isinstance(setup, str) else setup
        if not isinstance(setup, list) or not all(isinstance(line, str) for line in setup):
            message = "'setup' should be a list of shell lines. Quote a line that has a colon."
            raise InputError(message, "slurm.setup")
        sbatch = {key: _value(key, own) for key, own in given.items()}
        limit = re.fullmatch(r"%([1-9]\d{0,8})", str(sbatch.get("array")))
        if sbatch.pop("array", None) and not limit:
            message = "Cavvy numbers an array's jobs. 'array' only limits how many run, as in '%4'."
            raise InputError(message, "slurm.array")
        if not (warning := _SIGNAL.fullmatch(str(sbatch.get("signal", "USR2@120")))):
            message = "'signal' should be USR1, USR2, HUP or TERM and seconds, as in USR2@300."
            raise InputError(message, "slurm.signal")
        sbatch["signal"] = f"{warning[1]}B:{warning[2]}".upper()  # The job has no steps.
        if not re.fullmatch(r"[1-9]\d{0,4}", str(sbatch.get("cpus_per_task", 1))):
            raise InputError("'cpus-per-task' should be a whole number.", "slurm.cpus_per_task")
        return cls(sbatch, setup, int(limit[1]) if limit else None)


def _value(key: str, given: Any) -> str | bool:
    name, where = str(key).replace("_", "-"), f"slurm.{key}"
    if not re.fullmatch(r"[a-z][a-z0-9-]+", name):
        raise InputError(f"'{name}' is no long option of sbatch. Write it as in 'mem'.", where)
    if key in _UNUSABLE:
        raise InputError(f"'{name}' cannot be used: {_UNUSABLE[key]}.", where)
    parts = given if isinstance(given, list) else [given]
    if not all(isinstance(own, str | int | float) and str(own).isprintable() for own in parts):
        raise InputError(f"'{name}' should be one line of text, a number, a list or true.", where)
    return given is True or ",".join(map(str, parts))
