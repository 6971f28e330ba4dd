"""The command line that makes a run again."""

import json
import math
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from cavvy.errors import InputError
from cavvy.references.objects import LIVE, display_name, strings_in
from cavvy.results.queries import lookup
from cavvy.results.result import Result
from cavvy.specs.catalog import find_job

_SINGULAR = (
    *("env_args", "eval_env_args", "wrappers", "eval_wrappers", "callbacks"),
    *("plugins", "tags", "metrics", "references", "labels"),
)
_FLAGS = {"settings": "--set", "tagged": "--tag"}
_COMPARED = (
    *("runs", "tagged", "references", "labels"),
    *("metric", "direction", "resample_envs", "all_pairs"),
)
_BARE = re.compile(r"(?!(?:true|false|null)$)[a-z_/][\w:.,/+-]*", re.IGNORECASE)


@dataclass(frozen=True)
class Reproduction:
    command: str | None
    """Quoted for a POSIX shell. It gives no name, since the run's own is taken."""
    notes: list[str]
    """What the command cannot say, or why there is none."""


def reproduction(run: Result) -> Reproduction:
    """How to make a run again. None of the run's own files is imported to find that out."""
    if run.forked_from:
        return _fork(run, run.forked_from)
    try:
        job = find_job(run.job)
    except InputError:
        return Reproduction(None, [f"No installed plugin has the job '{run.job}'."])
    fields = job.spec.model_fields
    defaults = {
        key: json.loads(json.dumps(field.get_default(call_default_factory=True), default=str))
        for key, field in fields.items()
    }
    spec = run.spec | {"tags": _own_tags(run)}
    if spec["tags"] != run.tags and "workers" in fields and spec["workers"] is None:
        spec["workers"] = run.provenance.get("cohorts")  # A stage's follow from its resources.
    given = {
        key: spec[key]
        for key in (_COMPARED if run.job == "compare" else fields)
        if key != "name" and spec.get(key) is not None
        # A schedule changes the seed's default.
        if spec[key] != defaults[key] or (key == "seed" and spec.get("schedule"))
    }
    values = [given.pop(key, spec[key]) for key in job.positional if spec[key] != ""]
    leading = [str(word) for own in values for word in (own if type(own) is list else [own])]
    command = run.job.split("_") if run.job.startswith("feedback_") else [run.job]
    return Reproduction(_joined(command, leading, given), list(_notes(run, given)))


def _fork(run: Result, parent: Mapping[str, Any]) -> Reproduction:
    """The steps are the run's own, since a resume may have raised them."""
    options = parent.get("options", {})
    given = {"steps": run.spec.get("steps")} | {
        k: v for k, v in options.items() if k not in ("name", "steps")
    }
    given |= {"tags": _own_tags(run), "plugins": run.spec.get("plugins")}
    given = {key: value for key, value in given.items() if value is not None}
    notes = list(_notes(run, options))
    if lookup(parent["id"]) is None:
        notes.append(f"'{parent['name']}' has been deleted, so it must be made again first.")
    return Reproduction(_joined(["fork"], [f"{parent['name']}@{parent['step']}"], given), notes)


def _own_tags(run: Result) -> list[str]:
    return [tag for tag in run.tags if not tag.startswith("experiment:")]


def _joined(command: list[str], leading: list[str], given: Mapping[str, Any]) -> str:
    flags = [word for key, value in given.items() for word in _flags(key, value)]
    dashed = any(word.startswith("-") for word in leading)
    words = [*flags, "--", *leading] if dashed else [*leading, *flags]
    return shlex.join(["cavvy", *command, *words])


def _flags(key: str, value: Any) -> Iterator[str]:
    name = key.removesuffix("s") if key in _SINGULAR else key
    flag = _FLAGS.get(key, "--" + name.replace("_", "-"))
    if isinstance(value, bool):
        yield flag if value else f"--no-{flag[2:]}"
        return
    if key == "references":
        texts = [f"{env}={_ends(ends)}" for env, ends in value.items()]
    elif key == "labels":
        texts = [f"{contender}={label}" for contender, label in value.items()]
    elif isinstance(value, Mapping):
        texts = [f"{inner}={_value(item)}" for inner, item in value.items()]
    elif key.endswith(("wrappers", "callbacks")):
        texts = [_call(own[name.removeprefix("eval_")], own["arguments"]) for own in value]
    elif isinstance(value, list):
        texts = [str(item) for item in value]
    else:
        texts = [str(value)]
    for text in texts:
        yield from [f"{flag}={text}"] if text.startswith("-") or not text else [flag, text]


def _ends(ends: Any) -> str:
    return ends if isinstance(ends, str) else ":".join(map(str, ends))


def _call(reference: str, arguments: Mapping[str, Any]) -> str:
    return _value({reference: arguments} if arguments else reference)


def _value(value: Any) -> str:
    """YAML that reads back as this value."""
    return value if isinstance(value, str) and _BARE.fullmatch(value) else _flow(value)


def _flow(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_flow(k)}: {_flow(item)}" for k, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(_flow, value))}]"
    if isinstance(value, float) and not math.isfinite(value):
        return str(value).replace("inf", ".inf").replace("nan", ".nan")
    return json.dumps(value, ensure_ascii=False)


def _notes(run: Result, given: Mapping[str, Any]) -> Iterator[str]:
    live = [text for text in strings_in(run.spec) if text.startswith(LIVE) and "#" in text]
    for name in dict.fromkeys(map(display_name, live)):
        yield f"'{name}' was defined in a script or notebook. Put it in a file, and name that."
    for key, value in given.items():
        if value in ([], {}) and not run.spec.get("preset"):
            yield f"The run had {key}={value}, which only Python or an experiment file can say."
