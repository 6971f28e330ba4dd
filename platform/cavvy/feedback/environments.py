"""The environments that a workspace knows: those that were added, and those of its runs."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from cavvy.engine.envs.config import EnvConfig
from cavvy.errors import InputError, suggest
from cavvy.references.objects import LIVE, display_name, searched_folders, strings_in
from cavvy.registry.catalog import Catalog
from cavvy.specs.jobs import TrainSpec
from cavvy.store.environments import EnvironmentRecord
from cavvy.store.models import Run
from cavvy.store.workspace import Workspace

_OPTIONS = ("env_args", "wrappers", "plugins")


@dataclass(frozen=True)
class KnownEnvironment:
    """How to make an environment from any folder. `run` is the first to use one never added."""

    name: str
    env: str
    env_args: dict[str, Any]
    wrappers: list[Any]
    plugins: list[str]
    folders: list[str]
    spaces: dict[str, Any]
    """As `Spaces.from_json` takes them."""
    run: str | None = None

    @property
    def seats(self) -> list[str]:
        """Its agents, if it is a game."""
        return list(self.spaces.get("agents") or self.spaces.get("players") or ())


def untried(env: Any, options: Mapping[str, Any]) -> KnownEnvironment:
    """From a reference and its options, without making it, and so without its spaces."""
    for key in options.keys() - _OPTIONS:
        raise InputError(f"There is no option '{key}'.{suggest(key, _OPTIONS)}", key)
    spec = TrainSpec.parse({"agent": "random", "env": env, **options})
    folders = list(dict.fromkeys(map(str, [Path.cwd(), *searched_folders()])))
    made = spec.env, spec.env_args, spec.wrappers, spec.plugins
    return KnownEnvironment(display_name(spec.env), *made, folders, {})


def config_of(known: KnownEnvironment) -> EnvConfig:
    return EnvConfig(known.env, known.env_args, known.wrappers)


def known_environments() -> list[KnownEnvironment]:
    """Each environment that a person can play, once, by name."""
    workspace = Workspace.current()
    if not workspace.exists:
        return []
    columns = (Run.name, Run.spec, Run.layout, Run.spaces, Run.provenance)
    with workspace.reading() as session:
        added = session.execute(sa.select(EnvironmentRecord.__table__)).mappings()
        found = {row["name"]: KnownEnvironment(**row) for row in added}
        runs = session.execute(sa.select(*columns).order_by(Run.number)).all()
    seen = set(map(_identity, found.values()))
    for own in _of_runs(runs):
        if _identity(own) not in seen:
            seen.add(_identity(own))
            is_plain = not (own.env_args or own.wrappers or own.name in found)
            name = own.name if is_plain else f"{own.name} as in {own.run}"
            found.setdefault(name, replace(own, name=name))
    return sorted(found.values(), key=lambda own: own.name.casefold())


def opponents_in(known: KnownEnvironment) -> list[str]:
    """The runs that trained in a game, newest first, and then `random`."""
    with Workspace.current().reading() as session:
        runs = session.execute(sa.select(Run.name, Run.spec).order_by(Run.number.desc())).all()
    made = [known.env, known.env_args, known.wrappers]
    trained = [(name, spec) for name, spec in runs if "agent" in spec]
    fitting = [
        name for name, spec in trained if [spec.get(key) for key in ("env", *_OPTIONS[:2])] == made
    ]
    return [*(f"run:{name}" for name in fitting), "random"]


def add_environment(env: Any, name: str | None = None, **options: Any) -> KnownEnvironment:
    """Try an environment, and let the dashboard offer it under a name, by default its own.

    It takes `env_args`, `wrappers` and `plugins`. Adding the same one again renews its spaces.
    """
    given = untried(env, options)
    name = given.name if name is None else name
    if not 0 < len(name) <= 200 or name != name.strip() or not name.isprintable():
        message = "A name is 1 to 200 printable characters, with no space at either end."
        raise InputError(message, "name")
    if _is_live([given.env, given.env_args, given.wrappers, given.plugins]):
        raise InputError(
            "The dashboard cannot import what a script or notebook defines. Put it in a file, and "
            "give it as file.py:Name.",
            "env",
        )
    spaces = config_of(given).spaces(Catalog(given.plugins))
    known = replace(untried(env, options), name=name, spaces=spaces.to_json())
    with Workspace.current().writing() as session:
        if (there := session.get(EnvironmentRecord, name)) and _identity(there) != _identity(known):
            raise InputError(
                f"Another environment has been added as '{name}'. Choose another name, or remove "
                "that one first.",
                "name",
            )
        session.merge(EnvironmentRecord(**{k: v for k, v in asdict(known).items() if k != "run"}))
    return known


def remove_environment(name: str) -> None:
    """Forget an added environment. Its datasets stay."""
    known = {own.name: own for own in known_environments()}
    if name not in known:
        raise InputError(f"The workspace knows no environment '{name}'.{suggest(name, known)}")
    if run := known[name].run:
        raise InputError(f"'{name}' was never added. It is known because the run '{run}' used it.")
    with Workspace.current().writing() as session:
        session.execute(sa.delete(EnvironmentRecord).where(EnvironmentRecord.name == name))


def _of_runs(runs: Any) -> Iterator[KnownEnvironment]:
    """A run that another tool trained says in its layout where it plays."""
    for name, spec, layout, spaces, provenance in runs:
        made = layout.get("policy") or spec
        parts = made.get("env"), made.get("env_args") or {}, made.get("wrappers") or []
        if parts[0] and spaces and not _is_live(parts):
            plugins = [own for own in spec.get("plugins", ()) if not _is_live(own)]
            folders = strings_in([provenance.get("directory"), provenance.get("import_from")])
            yield KnownEnvironment(display_name(parts[0]), *parts, plugins, folders, spaces, name)


def _identity(own: KnownEnvironment | EnvironmentRecord) -> str:
    return json.dumps([own.env, own.env_args, own.wrappers], sort_keys=True)


def _is_live(data: Any) -> bool:
    return any(text.startswith(LIVE) for text in strings_in(data))
