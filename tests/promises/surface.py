"""All that programs may rely on, as pairs of an owner and one fact about it.

`python -m tests.promises.surface` adds what is new to `surface.txt`, and never removes a line.
"""

import dataclasses
import importlib
import inspect
import itertools
import pkgutil
import re
from pathlib import Path

from gymnasium import Env
from pydantic import BaseModel
from torch.nn import Module

from cavvy.jobs import JOBS, demands, list_plugins
from cavvy.jobs.matrix import AXES
from cavvy.registry.hooks import Hooks
from cavvy_flows import cli

FILE = Path(__file__).with_name("surface.txt")
ROOT = Path(__file__).parents[2]
MODULES = [
    "cavvy",
    *(f"cavvy.{name}" for name in ("contracts", "feedback", "jobs", "results")),
    *(f"cavvy.{name}" for name in ("spaces", "stacked", "testing")),
    "cavvy_dashboards",
    "cavvy_flows",
]
RETURNED = {
    "cavvy.load()": "cavvy.jobs.loading:Policy",
    "cavvy.contracts.Population members": "cavvy.contracts.population:Member",
    "cavvy.contracts.Population.evaluate()": "cavvy.contracts.population:Score",
    "cavvy.results.reproduction()": "cavvy.results.commands:Reproduction",
    "cavvy.results.imitation()": "cavvy.results.students:Imitation",
    "cavvy.results.experiment() stages": "cavvy.results.submissions:StageResult",
    "cavvy.delete()": "cavvy.jobs.deleting:Deleted",
    "cavvy_flows.run_experiment()": "cavvy_flows.experiment_result:ExperimentResult",
}
"""Classes that users are handed and cannot import."""
MADE_BY_CAVVY = {"Result", "MemberResult", "Comparison", "Study", "SubmissionResult", "Feedback"}
MADE_BY_CAVVY |= {"Session", "Moment", "Context", "RunInfo", "Demonstrations"}
"""Their attributes are public, and their constructors are not."""
ONLY = {
    "RewardModel": {"reward"},
    "ExperimentResult": {"name", "status", "error", "stages", "to_json"},
    "Counter": {"value"},
}
"""The other members of these serve Cavvy itself."""
FOREIGN_BASES = (Module, Env, Exception, ValueError, AssertionError, KeyboardInterrupt)


def current():
    facts = {*_python(), *_hooks(), *_plugins(), *_commands(), *_experiments(), *_variables()}
    return facts | {(owner, "") for owner, _ in facts}


def pinned():
    facts = set()
    for line in FILE.read_text().splitlines():
        if not line.startswith(" "):
            owner = line
        facts.add((owner, line.strip() if line.startswith(" ") else ""))
    return facts


def _python():
    seen = {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            owner, value = f"{module.__name__}.{name}", getattr(module, name)
            value = getattr(value, "fn", value)  # A Prefect task has one.
            yield owner, ""
            if not inspect.isclass(value) and not inspect.isfunction(value):
                continue
            if seen.setdefault(value, owner) != owner:
                yield owner, f"is {seen[value]}"
            elif inspect.isclass(value):
                yield from _class(owner, value, constructed=name not in MADE_BY_CAVVY)
            else:
                yield from ((owner, fact) for fact in _call("", value))
    for owner, reference in RETURNED.items():
        yield from _class(owner, pkgutil.resolve_name(reference), constructed=False)


def _class(owner, kind, constructed):
    yield owner, ""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("cavvy")]
    for base in kind.__mro__[1:]:
        if _is_exported(base) if base in ours else base in FOREIGN_BASES:
            yield owner, f"is a {base.__name__}"
    if issubclass(kind, BaseModel):
        yield from ((owner, fact) for fact in _fields(kind))
    elif constructed and (dataclasses.is_dataclass(kind) or _defines(ours, "__init__")):
        yield from ((owner, fact) for fact in _call("", kind))
    inherited = {name for base in ours[1:] if _is_exported(base) for name in _members([base])}
    names = _members(ours) - (inherited - set(vars(kind)))
    for name in ONLY.get(kind.__name__, names & {"known"} if issubclass(kind, Env) else names):
        value = inspect.getattr_static(kind, name, None)
        if inspect.isfunction(value) or isinstance(value, classmethod | staticmethod):
            yield from ((owner, fact) for fact in _call(f".{name}", getattr(kind, name)))
        else:
            yield owner, f".{name}"
    for name in getattr(kind, "__abstractmethods__", ()):
        yield owner, f".{name} must be defined"


def _defines(bases, name):
    return any(name in vars(base) and not getattr(base, "_is_protocol", False) for base in bases)


def _is_exported(kind):
    return any(kind.__name__ in importlib.import_module(name).__all__ for name in MODULES)


def _members(bases):
    """Names in the class's body, and those that its constructor assigns."""
    names = set()
    for base in bases:
        if not issubclass(base, BaseModel):
            names |= {*vars(base), *inspect.get_annotations(base)}
        init = vars(base).get("__init__")
        if inspect.isfunction(init) and init.__code__.co_filename.startswith(str(ROOT)):
            targets = re.findall(r"^ *(self\..*?)(?::.*)? = ", inspect.getsource(init), re.M)
            names |= set(re.findall(r"self\.(\w+)", " ".join(targets)))
    return {name for name in names if not name.startswith("_")}


def _call(name, function):
    """One fact for the required arguments and one for each other, so that more may be added."""
    arguments = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    arguments = [p for p in arguments if not p.name.startswith("_")]
    required = [p for p in arguments if p.default is p.empty and p.kind != p.VAR_KEYWORD]
    stars = {inspect.Parameter.VAR_POSITIONAL: "*{}", inspect.Parameter.KEYWORD_ONLY: "{}="}
    yield f"{name}({', '.join(stars.get(p.kind, '{}').format(p.name) for p in required)})"
    for place, p in enumerate(arguments, start=1):
        if p.kind == p.VAR_KEYWORD:
            yield f"{name}(**)"
        elif p not in required:
            position = "" if p.kind == p.KEYWORD_ONLY else f" or argument {place}"
            yield f"{name}({p.name}={_plain(p.default)}){position}"


def _plain(value):
    return repr(value) if isinstance(value, str | int | float | None) else "..."


def _fields(model):
    for name, field in model.model_fields.items():
        yield name if field.is_required() else f"{name}={_plain(field.default)}"


def _hooks():
    for name, hook in vars(Hooks).items():
        if name.startswith("cavvy_"):
            yield "hooks", name
            for argument in list(inspect.signature(hook).parameters)[1:]:
                yield "hooks", f"{name}({argument})"


def _plugins():
    for plugin in list_plugins().plugins:
        if plugin.package == "cavvy":
            yield (owner := f"plugin {plugin.kind} {plugin.name}"), ""
            yield from ((owner, f"{own.name}={_plain(own.default)}") for own in plugin.settings)


def _commands():
    def visit(words, app):
        yield (owner := " ".join(words)), ""
        arguments = []
        if app.default_command:
            arguments = app.assemble_argument_collection(default_parameter=root.default_parameter)
        for argument in arguments:
            if argument.is_positional_only() or argument.is_var_positional():
                yield owner, f"argument {argument.index + 1}" + " (required)" * argument.required
            else:
                yield from ((owner, n + " (required)" * argument.required) for n in argument.names)
        for name in app:
            if not name.startswith("-"):
                yield from visit([*words, name], app[name])

    root = cli._app(None)
    yield from (("$ cavvy", name) for name in root if name.startswith("-"))
    yield from visit(["$ cavvy"], root)


def _experiments():
    for key in ("name", "stages", "stages.*.job", "stages.*.resources"):
        yield "experiment", key
    yield from (("experiment", f"stages.*.matrix.{axis}") for axis in AXES)
    yield from (("experiment", f"stages.*.resources.{key}") for key in demands._LEAST)
    for name, job in JOBS.items():
        yield from ((f"experiment job {name}", fact) for fact in _fields(job.spec))


def _variables():
    for package in ("platform", "plugins", "flows", "dashboards"):
        for file in (ROOT / package).rglob("*.py"):
            yield from (
                ("variables", name) for name in re.findall(r'"(CAVVY_\w+)"', file.read_text())
            )


def write():
    facts = sorted(current() | pinned())
    with FILE.open("w") as file:
        for owner, own in itertools.groupby(facts, lambda fact: fact[0]):
            print(owner, *(fact for _, fact in own if fact), sep="\n  ", file=file)


if __name__ == "__main__":
    write()
