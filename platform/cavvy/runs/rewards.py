"""Rewards that a run learned, kept so that another run can train on them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from cavvy.errors import InputError, damaged
from cavvy.references.parsing import Reference
from cavvy.spaces import Spaces
from cavvy.stacked import State
from cavvy.store import runs
from cavvy.store.artifacts import Artifact
from cavvy.store.runs import RunWriter
from cavvy.store.workspace import Workspace


@dataclass(frozen=True)
class LearnedReward:
    name: str
    settings: dict[str, Any]
    """An agent's settings that name the reward source, such as `reward` and `reward.hidden`."""
    weights: list[State]
    """One for each member that learned one."""
    spaces: Spaces


def save_reward(writer: RunWriter, settings: dict[str, Any], weights: Mapping[int, State]) -> None:
    """Each member's weights have a member axis of length 1."""
    files = {str(i): _file(writer.folder, i).write_tensors(own) for i, own in weights.items()}
    writer.write(layout=writer.run.layout | {"reward": {"settings": settings, "files": files}})


def find_reward(reference: str) -> LearnedReward:
    """`run:NAME` for every member's, or `run:NAME/MEMBER` for one."""
    workspace, wanted = Workspace.current(), Reference.parse(reference, "run")
    try:
        run = runs.find(workspace, wanted.require("run:NAME or run:NAME/MEMBER", [int]).name)
        if "reward" not in run.layout:
            raise InputError(f"The run '{run.name}' has learned no reward that can be reused.")
        files = run.layout["reward"]["files"]
        members = list(files) if wanted.member is None else [str(wanted.member)]
        if not set(members) <= set(files):
            known = ", ".join(files)
            raise InputError(f"'{run.name}' has no reward of member {members[0]}. It has {known}.")
    except InputError as error:
        raise InputError(str(error), "reward_from") from None
    weights = []
    for member in members:
        file = _file(runs.folder(workspace, run), member)
        if file.digest() != files[member]:
            raise damaged("reward", file)
        weights.append(file.read_tensors())
    settings = run.layout["reward"]["settings"]
    return LearnedReward(run.name, settings, weights, Spaces.from_json(run.spaces))


def _file(folder: Artifact, member: int | str) -> Artifact:
    return folder / "rewards" / f"{member}.safetensors"
