"""A policy as one safetensors file, which needs no workspace."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from pydantic import BaseModel, Field

from cavvy.contracts import Origin
from cavvy.contracts.population import Member
from cavvy.errors import InputError
from cavvy.inputs import require_memory, user_path
from cavvy.policies.named_code import NamedCode
from cavvy.policies.policies import Policies
from cavvy.references.objects import Imports, strings_in
from cavvy.references.parsing import Reference
from cavvy.registry.catalog import Catalog
from cavvy.spaces import Spaces
from cavvy.stacked import State
from cavvy.stacked.rows import digest, nest, section

FORMAT = 2
_MANIFEST, _DIGEST = "cavvy.policy", "cavvy.sha256"


class _Member(BaseModel):
    index: int
    seed: int
    steps: int
    settings: dict[str, Any]


class _Manifest(BaseModel):
    """A member's tensors are stored under its index and a dot."""

    format: int = FORMAT
    cavvy: str
    name: str
    agent: str
    plugins: list[str]
    members: list[_Member] = Field(min_length=1)
    best: int | None
    spaces: dict[str, Any] | None
    origin: dict[str, Any] | None
    instruments: list[dict[str, Any]]
    critic: str
    failures: dict[str, str] = {}


def write_policy_file(policies: Policies, best: int | None, path: Path) -> None:
    """`best` is the member that stands for all where only one is wanted."""
    members = [_Member.model_validate(asdict(member)) for member in policies.members]
    stored = _Manifest(
        cavvy=version("cavvy"),
        name=policies.name,
        agent=policies.agent,
        plugins=_needed_plugins(policies),
        members=members,
        best=best,
        spaces=policies.spaces.to_json() if policies.spaces else None,
        origin=asdict(policies.origin) if policies.origin else None,
        instruments=policies.instruments,
        critic=policies.critic,
        failures={str(index): reason for index, reason in policies.failures.items()},
    ).model_dump()
    tensors = {
        key: value.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for index, weights in policies.weights.items()
        for key, value in nest(f"{index}.", weights).items()
    }
    manifest = json.dumps(stored)
    header = {_MANIFEST: manifest, _DIGEST: _digest(manifest, tensors)}
    path.write_bytes(safetensors.torch.save(tensors, header))


def read_policy_file(
    path: str | Path,
    plugins: Sequence[str],
    imports: Imports,
    only_best: bool = False,
    with_failed: bool = False,
) -> Policies:
    file = user_path(path)
    stored, tensors = _read(file)
    code = NamedCode(file, plugins, imports)
    try:
        manifest = _Manifest.model_validate(stored)
        spaces = Spaces.from_json(manifest.spaces) if manifest.spaces else None
        used = code.plugins(manifest.plugins, stored)
        members = [
            Member(own.index, own.seed, code.setting(own.settings), "completed", steps=own.steps)
            for own in manifest.members
        ]
        failures = {int(index): reason for index, reason in manifest.failures.items()}
        agent, instruments = code.setting(manifest.agent), code.wrappers(manifest.instruments)
        origin = code.origin(Origin(**manifest.origin), Catalog(used)) if manifest.origin else None
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        problem = str(error).partition("\n")[0]
        raise InputError(f"{file} has a malformed manifest: {problem}.") from None
    if not with_failed:
        members = [member for member in members if member.index not in failures] or members
    if only_best:
        members = [member for member in members if member.index == manifest.best] or members[:1]
    weights = {m.index: own for m in members if (own := section(f"{m.index}.", tensors))}
    return Policies(
        str(path),
        agent,
        used,
        members,
        weights,
        spaces,
        origin,
        instruments,
        critic=manifest.critic,
        failures=failures,
    )


def _read(file: Path) -> tuple[Any, State]:
    try:
        require_memory(file.stat().st_size, file)
        data = file.read_bytes()
    except OSError as error:
        raise InputError(f"Could not read {file}: {error.strerror}.") from None
    if data[8:9] != b"{":
        raise InputError(f"{file} is not a Cavvy policy file, or has lost its start.")
    try:
        header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
        about = header.get("__metadata__") or {}
        if _MANIFEST not in about:
            raise InputError(f"{file} holds tensors, but is not a Cavvy policy file.")
        stored = json.loads(about[_MANIFEST])
        if stored["format"] > FORMAT:
            raise InputError(
                f"{file} has format {stored['format']}, from the newer Cavvy "
                f"{stored.get('cavvy')}. This one reads format {FORMAT}. Upgrade it."
            )
        tensors = safetensors.torch.load(data)
    except InputError:
        raise
    except (
        safetensors.SafetensorError,
        LookupError,
        TypeError,
        ValueError,
        RecursionError,
    ) as error:
        raise InputError(f"{file} is cut short or damaged: {error}.") from None
    if about.get(_DIGEST) != _digest(about[_MANIFEST], tensors):
        raise InputError(f"{file} has been altered or damaged: it does not match its SHA-256.")
    return stored, tensors


def _digest(manifest: str, tensors: State) -> str:
    return hashlib.sha256((manifest + digest(tensors)).encode()).hexdigest()


def _needed_plugins(policies: Policies) -> list[str]:
    """Without those, such as a tracker's, that register only what the policy does not use."""
    env = Reference.parse(policies.origin.env).prefix if policies.origin else ""
    used = {policies.agent, env, *strings_in([member.settings for member in policies.members])}
    entries = Catalog(policies.plugins).entries.values()
    idle = {entry.package for entry in entries}
    idle -= {entry.package for entry in entries if entry.plugin.name in used}
    return [name for name in policies.plugins if name not in idle]
