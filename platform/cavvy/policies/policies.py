"""The members that a policy reference names, with their weights."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from cavvy.contracts import Origin, PolicySource
from cavvy.contracts.population import Member
from cavvy.engine.envs.traits import Traits
from cavvy.errors import InputError
from cavvy.spaces import Spaces
from cavvy.specs.jobs import EngineSpec
from cavvy.stacked import State
from cavvy.stacked.rows import nest
from cavvy.store.models import Run


@dataclass
class Policies:
    """What a reference names. `run` is where it was trained, if that was here."""

    name: str
    agent: str
    plugins: list[str]
    members: list[Member]
    weights: dict[int, State] = field(default_factory=dict)
    spaces: Spaces | None = None
    """What it was made for, if it works in nothing else."""
    origin: Origin | None = None
    """Where it is scored, with its arguments and wrappers as a spec keeps them."""
    instruments: list[dict[str, Any]] = field(default_factory=list)
    run: Run | None = None
    notes: list[str] = field(default_factory=list)
    critic: str = "true"
    """As `EvalConfig.critic`."""
    failures: dict[int, str] = field(default_factory=dict)
    """Why each of the members that had failed did so."""

    @classmethod
    def of_run(cls, run: Run, plugins: list[str], members: list[Member]) -> "Policies":
        """Without weights. A run that another tool trained says in its layout how to play it."""
        made = (run.layout or {}).get("policy") or run.spec
        wrappers = made["wrappers"] if made.get("eval_wrappers") is None else made["eval_wrappers"]
        env = made.get("eval_env") or made["env"]
        origin = (
            Origin(env, made["env_args"] | made.get("eval_env_args", {}), wrappers) if env else None
        )
        spaces = Spaces.from_json(run.spaces)
        critic = (run.layout or {}).get(
            "critic", "true" if wrappers == made["wrappers"] else "other"
        )
        return cls(
            run.name, made["agent"], plugins, members, {}, spaces, origin, run=run, critic=critic
        )

    @classmethod
    def of_source(cls, name: str, source: PolicySource, plugins: Sequence[str]) -> "Policies":
        return cls(
            name,
            source.agent,
            list(plugins),
            [Member(0, 0, dict(source.settings), "completed", steps=source.steps)],
            {0: nest("agent.", source.weights)} if source.weights else {},
            source.spaces,
            source.origin and plain_origin(source.origin),
            EngineSpec.parse({"wrappers": list(source.instruments)}).wrappers,
            notes=list(source.notes),
        )

    @property
    def traits(self) -> Traits:
        """What the probe found when it was trained, if that is known."""
        return Traits(**((self.run and self.run.provenance.get("environment")) or {}))

    def require_fit(self, spaces: Spaces, key: str) -> None:
        if self.spaces and (reason := self.spaces.mismatch(spaces)):
            message = f"The policy of '{self.name}' does not fit the environment: {reason}."
            raise InputError(message, key)


def plain_origin(origin: Origin) -> Origin:
    """An origin with its arguments and wrappers as a spec keeps them."""
    spec = EngineSpec.parse({"env_args": origin.env_args, "wrappers": list(origin.wrappers)})
    return Origin(origin.env, spec.env_args, spec.wrappers)
