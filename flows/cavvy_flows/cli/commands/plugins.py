"""`cavvy plugins`."""

import json as json_format
import sys
from dataclasses import asdict
from typing import Annotated, Any

from cyclopts import Parameter
from rich.console import RenderableType

from cavvy import InputError
from cavvy.errors import suggest
from cavvy.jobs import Spec
from cavvy.registry.listing import list_plugins
from cavvy_flows.cli.flags import with_flags
from cavvy_flows.cli.output import Json, Output
from cavvy_flows.tables import table

Name = Annotated[str | None, Parameter(help="A plugin whose settings to describe.")]


@with_flags(Spec, only=["plugins"])
def plugins(given: dict[str, Any], name: Name = None, /, *, json: Json = False) -> None:
    output = Output(json)
    listing = list_plugins(**given)
    for problem in listing.problems:
        print(f"Warning: {problem}", file=sys.stderr)
    found = [asdict(plugin) for plugin in listing.plugins if name in (None, plugin.name)]
    if name and not found:
        hint = suggest(name, [plugin.name for plugin in listing.plugins])
        raise InputError(f"There is no plugin '{name}'.{hint}")
    views = [view for plugin in found for view in _details(plugin)] if name else _overview(found)
    output.print({"plugins": found, "problems": listing.problems}, *views)


def _overview(found: list[dict[str, Any]]) -> list[RenderableType]:
    headers = ["kind", "name", "package", "version"]
    rows = [
        [
            *(plugin[header] for header in headers),
            plugin["problem"] or ", ".join(setting["name"] for setting in plugin["settings"]),
        ]
        for plugin in found
    ]
    return [table([*headers, "settings"], rows), "For defaults and meanings: cavvy plugins NAME"]


def _details(plugin: dict[str, Any]) -> list[RenderableType]:
    source = " ".join(filter(None, [plugin["package"], plugin["version"]]))
    title = f"{plugin['name']} ({plugin['kind']}, from {source}). {plugin['summary']}"
    rows = [
        [
            own["name"],
            _spelt(own["default"]),
            "yes" if own["per_member"] else "",
            own["description"],
        ]
        for own in plugin["settings"]
    ]
    settings = table(["setting", "default", "per member", "description"], rows)
    return [title, plugin["problem"] or (settings if rows else "It has no settings.")]


def _spelt(default: Any) -> str:
    """A default as `--set` takes it."""
    return (
        default if isinstance(default, str) else json_format.dumps(default, separators=(",", ":"))
    )
