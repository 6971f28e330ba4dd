"""Which runs are the same contender, and which played the same environment."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import methodcaller
from pathlib import PurePath
from typing import Any, TypeVar

from cavvy.references.objects import display_name, file_of, strings_in
from cavvy.references.parsing import Reference
from cavvy.results.display import shortened
from cavvy.results.record import RETURN, VARIANT, Measure, MemberResult, counted
from cavvy.results.result import Result
from cavvy.results.statistics import Estimate

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)
Configuration = dict[str, str]
"""All that decides how a run learns, apart from its agent and seeds, as text."""

_ELSEWHERE = {
    "agent",
    "method",
    "teacher",
    "env",
    "env_args",
    "eval_env",
    "eval_env_args",
    "opponent",
    "settings",
}
_IMMATERIAL = {
    *("name", "tags", "seed", "seeds", "confirm_seeds", "plugins", "workers", "env_workers"),
    *("device", "checkpoint_every", "keep_snapshots", "eval_every", "eval_episodes"),
    *("log_info", "track", "metrics", "render", "allow_import", "video", "append", "source"),
    *("keep_checkpoints", "compile", "track_members"),
}
_SOUGHT = {"objective", "direction"}
"""They steer a search. Elsewhere they only choose among policies, after training."""
SOURCES = (
    *("data", "demos", "expert", "datasets"),
    *("reward_from", "start_from", "schedule", "forked_from"),
)
"""What a run learns from, which each environment has its own of."""
_LAST_RESORTS = (*SOURCES, "steps", "policy", "files")
_BESIDE_THE_AGENT = ("method.", "sampler.")
_FEEDBACK = {
    "scripted": "scripted feedback",
    "people": "human feedback",
    "mixed": "partly scripted feedback",
}


@dataclass(frozen=True)
class Entry:
    """One contender in one environment."""

    contender: str
    env: str
    runs: list[Result]
    configuration: Configuration
    counted: list[tuple[Result, MemberResult]]
    """The members that have a score or failed, one for each seed."""
    repeated: list[tuple[Result, MemberResult]]
    """Those left out because a newer run has their seed."""
    measure: Measure = RETURN

    @property
    def kind(self) -> tuple[str, str, str | None]:
        return self.runs[0].agent, self.runs[0].job, _method(self.runs[0])

    @cached_property
    def merits(self) -> list[float]:
        """Of each counted member: higher is better, with -inf for one that has no value."""
        return [self.measure.merit(member) for _, member in self.counted]

    @cached_property
    def score(self) -> Estimate:
        return self.measure.estimate([member for _, member in self.counted])

    @property
    def steps(self) -> int:
        return max((member.steps for _, member in self.counted), default=0)


def group(runs: Sequence[Result]) -> list[Entry]:
    """Other arguments make another environment, unless the contenders would then share none."""
    apart = _group(runs, split_envs=True)
    if shared_envs(apart):
        return apart
    together = _group(runs, split_envs=False)
    return together if shared_envs(together) else apart


def shared_envs(entries: Sequence[Entry]) -> list[str]:
    """Where every contender has members that count, leaving aside those that have none at all."""
    present = [entry for entry in entries if entry.counted]
    everyone = len({entry.contender for entry in present})
    return [env for env, count in Counter(own.env for own in present).items() if count == everyone]


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def differing(env_configs: Iterable[Configuration]) -> list[str]:
    env_configs = list(env_configs)
    keys = dict.fromkeys(key for configuration in env_configs for key in configuration)
    return [
        key for key in keys if len({configuration.get(key) for configuration in env_configs}) > 1
    ]


def _group(runs: Sequence[Result], split_envs: bool) -> list[Entry]:
    envs = _env_names(runs) if split_envs else {run.id: _scored_in(run) for run in runs}
    env_configs = {
        run.id: _configuration(run) | ({} if split_envs else _arguments(run)) for run in runs
    }
    several_jobs = len({run.job for run in runs}) > 1
    names: dict[str, str] = {}
    for family, own in grouped(runs, lambda run: _family(run, several_jobs)).items():
        keys = _telling_keys(own, envs, env_configs)
        marks = _marks(keys, [env_configs[run.id] for run in own])
        names |= {run.id: " ".join([family, *its]) for run, its in zip(own, marks, strict=True)}
    cells = grouped(runs, lambda run: (names[run.id], envs[run.id]))
    # Runs with no environment have no return, so they can be set only against one another.
    has_env = any(run.env for run in runs)
    return [
        Entry(
            *cell, own, env_configs[own[0].id], *_by_seed([r for r in own if r.env or not has_env])
        )
        for cell, own in cells.items()
    ]


def _family(run: Result, several_jobs: bool) -> str:
    variants = [tag.removeprefix(VARIANT) for tag in run.tags if tag.startswith(VARIANT)]
    name = "/".join([run.agent, *variants])
    how = _method(run) or (run.job if several_jobs and run.job != "train" else None)
    marks = [how] if how and how != run.agent else []
    if run.labels and run.spec.get("reward_from"):
        marks.append(f"reward from {_FEEDBACK[run.labels]}")
    if run.forked_from:
        marks.append(f"forked at {run.forked_from['step']:,}")
    return f"{name} ({', '.join(marks)})" if marks else name


def _method(run: Result) -> str | None:
    """How it imitated, or who answered its queries."""
    if "teacher" in run.spec and run.labels:
        return _FEEDBACK[run.labels]
    return display_name(run.spec["method"]) if run.spec.get("method") else None


def _telling_keys(
    runs: Sequence[Result], envs: Mapping[str, str], env_configs: Mapping[str, Configuration]
) -> list[str]:
    """A few keys that tell apart each environment's configurations, at best the user's own."""
    distinct = {
        (envs[run.id], *sorted(env_configs[run.id].items())): run.id for run in runs
    }.values()
    alike = [
        [env_configs[id] for id in own] for own in grouped(distinct, envs.__getitem__).values()
    ]
    given = {key for run in runs for key in run.spec.get("settings", {})}
    keys = []
    while alike := [own for own in alike if len(own) > 1]:
        ranks = {
            key: (
                key != "preset",
                key in _LAST_RESORTS and 1 + _LAST_RESORTS.index(key),
                key not in given,
                sum(n * n for own in alike for n in Counter(one.get(key) for one in own).values()),
                key,
            )
            for key in {key for own in alike for key in differing(own)}
        }
        keys.append(min(ranks, key=ranks.__getitem__))
        alike = [
            part for own in alike for part in grouped(own, methodcaller("get", keys[-1])).values()
        ]
    return keys


def _marks(keys: Sequence[str], env_configs: Sequence[Configuration]) -> list[list[str]]:
    """`KEY=VALUE` for each key that each configuration has."""
    short = {key: shortened({own[key] for own in env_configs if key in own}) for key in keys}
    return [[f"{key}={short[key][own[key]]}" for key in keys if key in own] for own in env_configs]


def _by_seed(
    runs: Sequence[Result],
) -> tuple[list[tuple[Result, MemberResult]], list[tuple[Result, MemberResult]]]:
    newest: dict[int, tuple[Result, MemberResult]] = {}
    repeated = []
    for run in sorted(runs, key=lambda run: run.created_at, reverse=True):
        for member in counted(run) if run.status in ("completed", "failed") else []:
            if newest.setdefault(member.seed, (run, member))[1] is not member:
                repeated.append((run, member))
    return [newest[seed] for seed in sorted(newest)], repeated


def _configuration(run: Result) -> Configuration:
    spec, trained = run.spec, run.provenance["env_args"]
    # What a search ends with is its result. What it was asked is its configuration.
    settings = spec.get("settings", {}) if run.is_search else run.members[0].settings
    left_out = _ELSEWHERE | _IMMATERIAL | (set() if run.is_search else _SOUGHT)
    left_out |= set() if spec.get("data") else {"validation", "online"}
    options = {k: v for k, v in spec.items() if k not in left_out}
    options |= {
        k: v for k, v in spec.get("settings", {}).items() if k.startswith(_BESIDE_THE_AGENT)
    }
    options["files"] = _code(run)
    for kind in ("wrapper", "callback"):
        options[f"{kind}s"] = [
            _call(own[kind], own["arguments"]) for own in spec.get(f"{kind}s", [])
        ]
    options["forked_from"] = run.forked_from and run.forked_from["name"]
    options["trained_with"] = {
        key: _text(trained[key]) if key in trained else "default"
        for key, scored in spec.get("eval_env_args", {}).items()
        if key not in trained or trained[key] != scored
    }
    if Reference.parse(spec.get("preset") or "").prefix == "run" and not run.is_search:
        options["preset"] = "tuned"
    if run.env and _scored_in(run) != run.env:
        options["trained_in"] = run.env
    given = {key: value for key, value in options.items() if value not in (None, [], {})}
    # An imported policy keeps its environment's spaces among its settings.
    return {key: text for key, text in _flat(settings | given) if not key.startswith("spaces.")}


def _code(run: Result) -> list[str]:
    """The digests of a run's local files, after those of any earlier ones with their last step."""
    provenance, measuring = run.provenance, _measuring_files(run)

    def short(own: Mapping[str, Any]) -> list[str]:
        files = own.get("files", {})
        return sorted(digest[:6] for path, digest in files.items() if path not in measuring)

    earlier = [f"{'+'.join(short(own))}@{own['step']}" for own in provenance.get("changes", ())]
    return earlier + short(provenance)


def _measuring_files(run: Result) -> set[str]:
    """Those that the run names only for their metric processors, which change no policy."""

    def files(options: Any) -> set[str]:
        return {str(file) for text in strings_in(options) if (file := file_of(text))}

    keys = {"metrics"} if run.is_search else {"metrics", "objective"}
    named = files([run.spec.get(key) for key in keys])
    return named and named - files([own for key, own in run.spec.items() if key not in keys])


def _flat(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, _text(value)


def _call(reference: str, arguments: Mapping[str, Any]) -> str:
    listed = ",".join(f"{key}={_text(value)}" for key, value in arguments.items())
    return PurePath(reference).name + (f"({listed})" if listed else "")


def _scored_in(run: Result) -> str:
    return display_name(run.spec.get("eval_env") or "") or run.env or "no environment"


def _arguments(run: Result) -> Configuration:
    """Of the environment that it was scored in."""
    given = run.provenance["env_args"] | run.spec.get("eval_env_args", {})
    return {f"env_args.{key}": _text(value) for key, value in given.items()}


def _env_names(runs: Sequence[Result]) -> dict[str, str]:
    """Each run's environment, with its opponent and those arguments in which the runs differ."""
    names = {}
    for env, own in grouped(runs, _scored_in).items():
        given = [{k.partition(".")[2]: v for k, v in _arguments(run).items()} for run in own]
        for run, its in zip(own, given, strict=True):
            its |= {"against": run.opponent} if run.opponent else {}
        keys = sorted(differing(given))
        for run, its in zip(own, given, strict=True):
            names[run.id] = " ".join([env, *(f"{key}={its[key]}" for key in keys if key in its)])
    return names


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, list):
        return f"[{','.join(map(_text, value))}]"
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
        return str(int(value))
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
