"""The `zoo` job: the Zoo's own trainer, in a process for each seed."""

import contextlib
import re
import time
from collections.abc import Callable
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from gymnasium.envs.registration import EnvSpec
from pydantic import Field, field_validator

from cavvy import InputError, RunError, jobs
from cavvy.contracts import Job, MemberSource, RunSource
from cavvy.inputs import user_path
from cavvy.references.objects import Imports
from cavvy_plugins.connectors.gymnasium import Gymnasium
from cavvy_plugins.connectors.zoo.runs import read_folders
from cavvy_plugins.connectors.zoo.settings.hyperparameters import choose
from cavvy_plugins.connectors.zoo.training import child, processes
from cavvy_plugins.connectors.zoo.wrappers import plain_arguments

_SEEDS = 2**32 - 10_000
"""NumPy's legacy seeds end at 2**32, and the Zoo adds each environment's number to its seed."""


class ZooSpec(jobs.Spec):
    """Train with RL Baselines3 Zoo's own trainer, and import the result."""

    agent: str = Field(description="One of the Zoo's algorithms, such as tqc, trpo or qrdqn.")
    env: str = Field(description="A Gymnasium id, module:id, or file.py:Class.")
    steps: int | None = Field(
        None, description="Environment steps for each member: by default the Zoo's.", ge=1
    )
    seeds: int = Field(4, description="How many members to train.", ge=1, le=10_000)
    preset: str | None = Field(None, description="A hyperparameter file in the Zoo's format.")
    settings: dict[str, Any] = Field(
        {}, description="Hyperparameters under the Zoo's names, with dotted keys for nested ones."
    )
    env_args: dict[str, Any] = Field({}, description="Keyword arguments for the environment.")
    eval_every: int | None = Field(
        None, description="Steps between evaluations: by default a tenth of all. 0 is never.", ge=0
    )
    eval_episodes: int | None = Field(
        None, description="Episodes in an evaluation: by default 5, and 10 at the end.", ge=1
    )
    checkpoint_every: int | None = Field(
        None, description="Steps between saved policies, besides the best and the last.", ge=1
    )
    workers: int | None = Field(
        None, description="Seeds to train side by side: by default one for each core.", ge=1
    )

    @field_validator("agent")
    @classmethod
    def _lower(cls, agent: str) -> str:
        return agent.lower()

    @field_validator("env")
    @classmethod
    def _absolute(cls, env: str) -> str:
        file, _, name = env.rpartition(":")
        return f"{user_path(file).resolve()}:{name}" if file.endswith(".py") else env


class ZooTrainer(Job):
    """Train with RL Baselines3 Zoo's own trainer, and import the result."""

    Spec = ZooSpec
    positional = ("agent", "env")

    def check(self, spec: ZooSpec) -> None:
        _request(spec)

    def run(self, spec: ZooSpec, folder: Path, say: Callable[[str], None]) -> RunSource:
        request, notes = _request(spec)
        places = {
            seed: folder / f"seed-{seed}" for seed in range(spec.seed, spec.seed + spec.seeds)
        }
        steps = request["hyperparameters"]["n_timesteps"]
        say(f"The Zoo trains {spec.agent} on {spec.env}: {steps:,} steps for each seed.")
        started = time.monotonic()
        try:
            lock = FileLock(folder / "lock").acquire(timeout=0)
        except Timeout:
            raise InputError("The same job is already running in this workspace.") from None
        with lock:
            requests = {place: request | {"seed": seed} for seed, place in places.items()}
            waiting = {
                place: own for place, own in requests.items() if not processes.is_done(place, own)
            }
            if len(waiting) < len(places):
                say(f"{len(places) - len(waiting)} of them finished earlier.")
            failures = processes.train_all(waiting, spec.workers or jobs.cores(), say)
        if len(failures) == len(places):
            place, failure = next(iter(failures.items()))
            raise RunError(f"{failure} Its output is in {place / child.LOG}.")
        finished = [place for place in places.values() if place not in failures]
        source = read_folders(
            [next(place.glob(f"{child.LOGS}/*/*")) for place in finished], _imports(spec)
        )
        trained = dict(zip(finished, source.members, strict=True))
        members = [
            trained.get(place) or MemberSource(seed, 0, failure=failures[place])
            for seed, place in places.items()
        ]
        return replace(
            source,
            members=members,
            seconds=time.monotonic() - started if len(waiting) == len(places) else source.seconds,
            versions={**source.versions, "rl_zoo3": metadata.version("rl_zoo3")},
            notes=[*notes, *source.notes],
        )


def _request(spec: ZooSpec) -> tuple[dict[str, Any], list[str]]:
    """All that a seed's process needs but its seed, and notes for the user."""
    if spec.seed + spec.seeds > _SEEDS:
        raise InputError(f"The Zoo's seeds must be below {_SEEDS:,}.", "seed")
    arguments = plain_arguments(spec.env_args, "env_args")
    try:
        with contextlib.closing(Gymnasium().environment(spec.env, arguments)) as env:
            name = spec.env.rpartition(":")[2]
            is_id = env.spec is not None and env.spec.id == name
            own = env.spec if is_id else EnvSpec(re.sub(r"\W", "", name) + "-v0")
    except InputError as error:
        raise InputError(str(error), "env") from error
    except Exception as error:
        raise InputError(f"Could not make {spec.env}: {error!r}", "env") from error
    assert own is not None
    given = spec.settings | {f"env_kwargs.{key}": value for key, value in arguments.items()}
    chosen, notes = choose(spec.agent, own, env, spec.preset, given, _imports(spec))
    steps = spec.steps or chosen.get("n_timesteps", 100_000)
    if type(steps) not in (int, float) or not 1 <= steps < 2**62:
        raise InputError(f"'n_timesteps' should be a number from 1 up, not {steps!r}.", "settings")
    request = {
        "agent": spec.agent,
        "env": spec.env,
        "id": own.id,
        "plugins": spec.plugins,
        "hyperparameters": chosen | {"n_timesteps": int(steps)},
        "eval_every": max(1, int(steps) // 10) if spec.eval_every is None else spec.eval_every,
        "eval_episodes": spec.eval_episodes or 5,
        "checkpoint_every": spec.checkpoint_every or 0,
    }
    return request, notes


def _imports(spec: ZooSpec) -> Imports:
    """What the user named as a plugin or as the environment runs anyway."""
    source = spec.env.rpartition(":")[0]
    return Imports([*spec.allow_import, *spec.plugins, *([source] if source else [])])
