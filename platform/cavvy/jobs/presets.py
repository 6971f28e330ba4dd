"""Settings that come from elsewhere: a connector, another run's best, or PBT's schedule."""

import json
from pathlib import Path
from typing import Any

from cavvy import results
from cavvy.contracts import Preset
from cavvy.errors import InputError
from cavvy.jobs.named_code import NamedCode
from cavvy.jobs.specs import EngineSpec, LearningSpec
from cavvy.registry.arguments import encode_arguments
from cavvy.registry.catalog import Catalog
from cavvy.registry.objects import Imports, display_name


def find_preset(spec: LearningSpec, catalog: Catalog) -> Preset:
    reference = spec.preset or ""
    if reference.startswith("run:"):
        return Preset(_finished(reference, spec.agent, "preset").winner.settings)
    found = catalog.connector(reference, spec.allow_import)
    if found is None and reference.lower().endswith((".yml", ".yaml")):
        found = catalog.connector(f"zoo:{reference}", spec.allow_import)
    if found is None:
        message = f"There is no preset '{reference}'. Write zoo, a YAML file, or run:NAME."
        raise InputError(message, "preset")
    try:
        preset: Preset = found[0].preset(found[1], spec.agent, spec.env)
    except InputError as error:
        raise InputError(str(error), "preset") from error
    return preset


def on_top_of(preset: Preset, spec: LearningSpec) -> LearningSpec:
    """The spec with the preset's budget and environment written out, so that it stands alone."""

    def inside(own: list[Any], given: Any) -> list[Any]:
        first = EngineSpec.parse({"wrappers": list(given)}).wrappers
        return own if own[: len(first)] == first else first + own

    changes: dict[str, Any] = {
        "wrappers": inside(spec.wrappers, preset.wrappers),
        "env_args": encode_arguments(dict(preset.env_args)) | spec.env_args,
    }
    if preset.eval_wrappers is not None and spec.eval_wrappers is None:
        changes["eval_wrappers"] = inside(spec.wrappers, preset.eval_wrappers)
    if spec.steps is None:
        changes["steps"] = preset.steps
    return spec.model_copy(update=changes)


def schedule_of(reference: str, spec: LearningSpec) -> list[dict[str, Any]]:
    """Entries of `step` and `settings`, from a PBT run or from the file that it was exported to."""
    if reference.startswith("run:"):
        _finished(reference, spec.agent, "schedule")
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
    return list(
        NamedCode(Path(reference), spec.plugins, Imports(spec.allow_import)).setting(entries)
    )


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
