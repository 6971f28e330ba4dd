"""The reference pages, made from the models. `python -m tests.manual.reference` rewrites them."""

import inspect
import json
from typing import Literal, get_args, get_origin

from cavvy.contracts.settings import Part, PerMember
from cavvy.experiments.schema import experiment_schema
from cavvy.jobs import Spec
from cavvy.registry.catalog import Catalog
from cavvy.registry.choices import marked, settings_model
from cavvy.registry.listing import list_plugins
from cavvy.specs.catalog import find_job, job_names
from cavvy.specs.jobs import LearningSpec
from tests.manual.pages import ROOT

NOTICE = "This page is made from the code by `make reference`."
BOUNDS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}
KINDS = {
    "agent": ("Agents", "Agent", ""),
    "explorer": ("Explorers", "Explorer", "explorer."),
    "buffer": ("Buffers", "Buffer", "buffer."),
    "network": ("Networks", "Network", "network."),
    "reward": ("Reward sources", "Reward source", "reward."),
    "strategy": ("PBT strategies", "Strategy", "strategy."),
    "matchmaker": ("Matchmakers", "Matchmaker", "matchmaker."),
    "method": ("Imitation methods", "Method", ""),
    "sampler": ("Feedback samplers", "Sampler", "sampler."),
}


def options():
    layout = experiment_schema()
    found = layout["definitions"]
    of_a_stage = ("job", "resources", "slurm", "matrix")
    stage = {key: found["job-train"]["properties"][key] for key in of_a_stage}
    keys = {key: layout["properties"][key] for key in ("name", "stages")}
    for key, own in stage.items():
        keys[f"stages.NAME.{key}"] = own
        inner = found.get(key, {}).get("properties", {})
        keys |= {f"stages.NAME.{key}.{k}": v for k, v in inner.items()}
    parts = [
        "# Options",
        "A job's options are the keys of its stage, the arguments of its Python function and, "
        f"with `-` for `_`, [its flags](command-line.md#flags). {NOTICE}",
        "## An experiment file",
        "Besides these keys, a stage takes its job's options. At the top level, an option, "
        "`resources` or `slurm` is a default for every stage that takes it.",
        _table(["Key", "Meaning"], [[f"`{k}`", _text(v["description"])] for k, v in keys.items()]),
        "## Every job",
        _options(Spec, {}),
        "## Every job that trains",
        _options(LearningSpec, Spec.model_fields),
    ]
    for name in job_names():
        spec = find_job(name).spec
        trains = issubclass(spec, LearningSpec)
        also = "every job that trains" if trains else "every job"
        also = f"[{also}](#{also.replace(' ', '-')})"
        parts += [
            f"## {name}",
            f"{_text(inspect.cleandoc(spec.__doc__))} It takes the options of {also}, and these:",
            _options(spec, (LearningSpec if trains else Spec).model_fields),
        ]
    return _page(parts)


def settings():
    catalog = Catalog()
    built_in = [plugin for plugin in list_plugins().plugins if plugin.package == "cavvy"]
    shared = settings_model(catalog.load("agent", "random")).model_fields
    parts = [
        "# Settings",
        "Give these with `--set KEY=VALUE`, or under `settings`. Members of one cohort may differ "
        "in a setting that is marked *per member*, so PBT can search it. `cavvy plugins NAME` "
        f"shows the same for any installed plugin. {NOTICE}",
    ]
    for kind, (heading, noun, prefix) in KINDS.items():
        parts.append(f"## {heading}")
        if kind == "agent":
            parts += ["Every agent takes these, unless its own table says otherwise."]
            parts += [_settings(catalog, next(p for p in built_in if p.name == "random"), "", {})]
        for plugin in [own for own in built_in if own.kind == kind]:
            model = settings_model(catalog.load(kind, plugin.name))
            parts += [f"### {noun} {plugin.name}", _text(plugin.summary)]
            parts += [_settings(catalog, plugin, prefix, shared if kind == "agent" else {})]
            if ranges := getattr(model, "search", None):
                listed = ", ".join(f"`{key}={own}`" for key, own in ranges.items())
                parts.append(f"Searched by default: {listed}.")
    rest = [
        [own.kind, f"`{own.name}`", _text(own.summary)] for own in built_in if own.kind not in KINDS
    ]
    parts += ["## Plugins with no settings", _table(["Kind", "Name", "Is"], rest)]
    return _page(parts)


def _options(spec, above):
    rows = [
        [f"`{name}`", _default(field), _allowed(field), _text(field.description)]
        for name, field in spec.model_fields.items()
        if _differs(field, above.get(name))
    ]
    return _table(["Option", "Default", "Allowed", "Meaning"], rows)


def _settings(catalog, plugin, prefix, above):
    model = settings_model(catalog.load(plugin.kind, plugin.name))
    rows, parts, free = [], marked(model, Part), marked(model, PerMember)
    for setting in plugin.settings:
        field = model.model_fields[setting.name]
        if _differs(field, above.get(setting.name)):
            key = setting.name if setting.name in model.unprefixed else prefix + setting.name
            allowed = _allowed(field)
            if setting.name in parts:
                heading = KINDS[parts[setting.name].kind][0].lower()
                allowed = f"[{heading}](#{heading.replace(' ', '-')})"
            meaning = _text(setting.description) + (" *Per member.*" * (setting.name in free))
            rows.append([f"`{key}`", _default(field), allowed, meaning])
    return _table(["Setting", "Default", "Allowed", "Meaning"], rows)


def _differs(field, other):
    def shown(own):
        return own and (_default(own), _allowed(own), own.description)

    return shown(field) != shown(other)


def _default(field):
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if value is None or value in ([], {}):
        return ""
    return f"`{value if isinstance(value, str) else json.dumps(value, separators=(',', ':'))}`"


def _allowed(field):
    """The choices, or the bounds."""
    kinds = [field.annotation, *get_args(field.annotation)]
    choices = [
        f"`{own}`" for kind in kinds if get_origin(kind) is Literal for own in get_args(kind)
    ]
    bounds = [
        f"{sign} {getattr(item, name):,}"
        for item in field.metadata
        for name, sign in BOUNDS.items()
        if hasattr(item, name)
    ]
    return ", ".join(choices or bounds)


def _text(prose):
    return " ".join(prose.split()).replace("|", r"\|").replace("*", r"\*")


def _table(headers, rows):
    lines = [headers, ["---"] * len(headers), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) if rows else ""


def _page(parts):
    return "\n\n".join(filter(None, parts)) + "\n"


GENERATED = {ROOT / "docs/options.md": options, ROOT / "docs/settings.md": settings}

if __name__ == "__main__":
    for path, make in GENERATED.items():
        path.write_text(make())
