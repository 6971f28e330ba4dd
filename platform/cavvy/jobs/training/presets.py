"""Settings that come from elsewhere: a connector, another run's best, or PBT's schedule."""

from typing import Any

from cavvy import results
from cavvy.contracts import Preset
from cavvy.errors import InputError
from cavvy.inputs import read_text, read_value, user_path, with_keys_spelled
from cavvy.inputs.json_text import parse_json
from cavvy.inputs.text import MIB
from cavvy.policies.named_code import NamedCode
from cavvy.references.objects import Imports, display_name
from cavvy.references.parsing import Reference
from cavvy.registry.arguments import encode_arguments
from cavvy.registry.catalog import Catalog
from cavvy.registry.choices import resolve
from cavvy.specs.jobs import EngineSpec, LearningSpec

_LARGEST_SCHEDULE = 64 * MIB


def find_preset(spec: LearningSpec, catalog: Catalog) -> Preset:
    reference = spec.preset or ""
    if Reference.parse(reference).prefix == "run":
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
    try:
        resolve(catalog, spec.agent, preset.settings)
    except InputError as error:
        if not (key := error.key or "").startswith("settings"):
            raise
        place = preset.places.get(key.removeprefix("settings."), f"the preset {reference}")
        raise InputError(f"In {place}: {error}", "preset") from error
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
    if Reference.parse(reference).prefix == "run":
        _finished(reference, spec.agent, "schedule")
        return results.schedule(reference)
    try:
        entries = _read_schedule(reference)
    except InputError as error:
        raise InputError(str(error), "schedule") from None
    steps = [entry["step"] for entry in entries]
    if steps[:1] != [0] or steps != sorted(set(steps)):
        raise InputError(f"The steps in {reference} should start at 0 and rise.", "schedule")
    code = NamedCode(user_path(reference), spec.plugins, Imports(spec.allow_import))
    return list(code.setting(entries))


def _read_schedule(path: str) -> list[dict[str, Any]]:
    text = read_text(path, _LARGEST_SCHEDULE)
    try:
        entries = parse_json(text)
        return list(map(_entry, entries if isinstance(entries, list) else [None]))
    except InputError as error:
        raise InputError(f"Could not read the schedule {path}: {error}") from None


def _entry(given: Any) -> dict[str, Any]:
    entry = with_keys_spelled(given) if isinstance(given, dict) else {}
    step, settings = read_value(str(entry.get("step"))), entry.get("settings")
    is_whole = type(step) is int or (type(step) is float and step.is_integer())
    if len(entry) != 2 or not is_whole or not isinstance(settings, dict):
        raise InputError('It should hold a list of {"step": N, "settings": {...}}.')
    return {"step": int(step), "settings": with_keys_spelled(settings)}


def _finished(reference: str, agent: str, key: str) -> results.Result:
    try:
        run = results.show(reference)
    except InputError as error:
        raise InputError(str(error), key) from None
    if run.status != "completed":
        raise InputError(f"The run '{run.name}' has not finished.", key)
    if run.lacks_winner:
        raise InputError(f"The search '{run.name}' ended without a winner.", key)
    if run.agent != display_name(agent):
        raise InputError(f"'{run.name}' is a run of {run.agent}, not {display_name(agent)}.", key)
    return run
