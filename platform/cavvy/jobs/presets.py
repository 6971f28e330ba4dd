"""Settings that come from elsewhere: another run's best, or the schedule that PBT found."""

import json
from pathlib import Path
from typing import Any

from cavvy import results
from cavvy.errors import InputError
from cavvy.registry.objects import display_name


def settings_of(preset: str, agent: str) -> dict[str, Any]:
    if not preset.startswith("run:"):
        raise InputError(f"There is no preset '{preset}'. Name a run, as in run:NAME.", "preset")
    run = _finished(preset, agent, "preset")
    return dict(run.winner.settings)


def schedule_of(reference: str, agent: str) -> list[dict[str, Any]]:
    """Entries of `step` and `settings`, from a PBT run or from the file that it was exported to."""
    if reference.startswith("run:"):
        _finished(reference, agent, "schedule")
        return results.schedule(reference)
    try:
        entries = json.loads(Path(reference).read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"Could not read the schedule {reference}: {error}", "schedule") from None
    if not isinstance(entries, list) or not all(map(_is_entry, entries)):
        message = f'{reference} should hold a list of {{"step": N, "settings": {{...}}}}.'
        raise InputError(message, "schedule")
    steps = [entry["step"] for entry in entries]
    if steps[:1] != [0] or steps != sorted(set(steps)):
        raise InputError(f"The steps in {reference} should start at 0 and rise.", "schedule")
    return entries


def _is_entry(entry: Any) -> bool:
    return isinstance(entry, dict) and {key: type(value) for key, value in entry.items()} == {
        "step": int,
        "settings": dict,
    }


def _finished(reference: str, agent: str, key: str) -> results.Result:
    try:
        run = results.show(reference)
    except InputError as error:
        raise InputError(str(error), key) from None
    if run.status != "completed":
        raise InputError(f"The run '{run.name}' has not finished.", key)
    if run.agent != display_name(agent):
        raise InputError(f"'{run.name}' is a run of {run.agent}, not {display_name(agent)}.", key)
    return run
