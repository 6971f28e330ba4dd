"""A plugin under test, with the agent and environment that it is tried in."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cavvy.contracts import Progress
from cavvy.engine.agents.learner import Learner
from cavvy.engine.envs.config import EnvConfig
from cavvy.engine.learners.isolation import SEEDS, shrunk
from cavvy.engine.plan import Imitating
from cavvy.errors import InputError, describe
from cavvy.references.objects import display_name, name_object
from cavvy.registry.catalog import Catalog
from cavvy.registry.choices import Choice
from cavvy.spaces import Spaces
from cavvy.stacked import Members


class ContractError(AssertionError):
    """A plugin broke its contract. The message says how, and what usually causes that."""


@dataclass(frozen=True)
class Subject:
    """`prefix` is where the plugin sits in the agent's settings, and empty for the agent itself."""

    choice: Choice
    prefix: str
    env: EnvConfig
    spaces: Spaces
    imitating: Imitating | None = None

    @property
    def part(self) -> Choice:
        return dict(self.choice.walk())[self.prefix]

    def learner(self) -> Learner:
        return Learner([self.choice] * len(SEEDS), Members(SEEDS), self.spaces, Progress())

    def require(self, holds: Any, problem: str) -> None:
        if not holds:
            name = display_name(self.part.name).rpartition(":")[2]
            raise ContractError(f"The {self.part.kind} {name} {problem}")

    @contextlib.contextmanager
    def during(self, activity: str) -> Iterator[None]:
        """Report any error with what the check was doing."""
        try:
            yield
        except ContractError:
            raise
        except Exception as error:
            self.require(False, f"failed {activity}: {describe(error)}")


def subjects(
    hosts: Sequence[tuple[Any, EnvConfig]],
    settings: Mapping[str, Any] | None,
    part: tuple[str, Any] | None = None,
    env: Any = None,
) -> list[Subject]:
    """Each of the `(agent, environment)` pairs that fits. `part` is a setting and its plugin."""
    catalog, found, refusals = Catalog(), [], []
    prefix = f"{part[0]}." if part else ""
    given = {prefix + key: value for key, value in (settings or {}).items()}
    given |= dict([part]) if part else {}
    if env is not None:
        hosts = [(agent, EnvConfig(name_object(env))) for agent in dict(hosts)]
    for agent, env_config in hosts:
        choice, spaces = (
            shrunk(catalog, name_object(agent), given, given),
            env_config.spaces(catalog),
        )
        if refusal := choice.refusal(spaces):
            refusals.append(refusal)
        else:
            found.append(Subject(choice, prefix, env_config, spaces))
    if not found:
        reasons = "; ".join(dict.fromkeys(refusals))
        raise InputError(f"Nothing can be checked: {reasons}. Pass an env that fits.", "env")
    return found
