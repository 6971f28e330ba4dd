"""`cavvy env`."""

import json as json_text
from dataclasses import asdict
from typing import Annotated, Any

from cyclopts import App, Parameter

from cavvy import feedback
from cavvy.specs.jobs import TrainSpec
from cavvy_flows.cli.flags import with_flags
from cavvy_flows.cli.output import Json, Output
from cavvy_flows.tables import table

_LONGEST = 120

env = App(name="env", help="List, add and remove the environments that the dashboard offers.")


@env.default
@env.command(name="list")
def listing(*, json: Json = False) -> None:
    """Describe the environments that have been added, and those of this workspace's runs."""
    output, found = Output(json), feedback.known_environments()
    empty = "No environments yet. Add one with: cavvy env add CartPole-v1"
    output.print([asdict(own) for own in found], *([_described(own) for own in found] or [empty]))


@env.command(name="add", help="Try an environment, and let people play it in the dashboard.")
@with_flags(
    TrainSpec,
    ["env"],
    only=["name", "env_args", "wrappers", "plugins"],
    name="Its name in the dashboard: by default its own.",
)
def add(given: dict[str, Any], *, json: Json = False) -> None:
    output = Output(json)
    added = feedback.add_environment(**given)
    output.print(asdict(added), _described(added))


@env.command
def remove(
    name: Annotated[str, Parameter(help="An added environment.")], /, *, json: Json = False
) -> None:
    """Stop offering an environment. Its datasets stay."""
    output = Output(json)
    feedback.remove_environment(name)
    output.print({"removed": name}, f"Removed the environment '{name}'.")


def _described(known: "feedback.KnownEnvironment") -> Any:
    from cavvy.spaces import Spaces

    spaces = Spaces.from_json(known.spaces)
    first = getattr(spaces.actions.space, "start", 0)
    names = [f"{n} {name}" for n, name in enumerate(spaces.action_names or (), start=first)]
    wrappers = [f"{own['wrapper']}({_assigned(own['arguments'])})" for own in known.wrappers]
    facts = {
        "known from": f"the run {known.run}" if known.run else "cavvy env add",
        "reference": known.env != known.name and known.env,
        "arguments": _assigned(known.env_args),
        "wrappers": ", ".join(wrappers),
        "plugins": ", ".join(known.plugins),
        **{_part(leaf): _space(leaf.space) for leaf in spaces.observations.leaves},
        "actions": _space(spaces.actions.space) + ", masked" * spaces.masked,
        "action names": ", ".join(names),
        "time limit": spaces.time_limit,
    }
    return table(["environment", known.name], [row for row in facts.items() if row[1]])


def _assigned(arguments: dict[str, Any]) -> str:
    return ", ".join(f"{key}={json_text.dumps(value)}" for key, value in arguments.items())


def _part(leaf: Any) -> str:
    return f"observation {leaf.key}" if leaf.path else "observation"


def _space(space: Any) -> str:
    """A large space would print every one of its bounds."""
    text = " ".join(str(space).split())
    if len(text) <= _LONGEST or not hasattr(space, "nvec"):
        return text if len(text) <= 4 * _LONGEST else f"{text[: 4 * _LONGEST]}…"
    return f"MultiDiscrete of shape {space.shape}, with up to {space.nvec.max()} values each"
