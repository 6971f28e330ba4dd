"""Two finished policies as the several policies of one environment, each seen as it was trained."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cavvy.engine.agents.lineup import prefix_of
from cavvy.policies.in_games import Part, parts_of
from cavvy.policies.policies import Policies
from cavvy.registry.catalog import Catalog
from cavvy.registry.choices import Choice, resolve
from cavvy.registry.policy_settings import FIXED, RANDOM
from cavvy.stacked import State
from cavvy.stacked.rows import nest


@dataclass(frozen=True)
class Pairing:
    """The first policy is the one that is scored."""

    choice: Choice
    weights: State
    parts: dict[str, tuple[Policies, Part]]

    @classmethod
    def of(
        cls,
        seated: Sequence[tuple[Policies, Sequence[str]]],
        catalog: Catalog,
        shared: Sequence[str] | None,
        settings: dict[str, Any],
    ) -> "Pairing":
        """Each policy comes with its agents. `shared` are those that a heuristic is told apart
        from: all, or None if they cannot share spaces."""
        names: dict[str, str] = {}
        parts: dict[str, tuple[Policies, Part]] = {}
        given, weights = dict(settings), State()
        for number, (policies, agents) in enumerate(seated):
            is_alone = policies.spaces is None and (shared is None or policies.agent == RANDOM)
            for some in [[agent] for agent in agents] if is_alone else [agents]:
                for part in parts_of(policies, some):
                    name = f"part_{len(parts)}"
                    about = part.about | {"scored": number == 0}
                    if part.spaces is None and not is_alone:
                        about["among"] = list(shared or ())
                    parts[name], given[f"policies.{name}.{FIXED}"] = (policies, part), about
                    names |= dict.fromkeys(part.agents, name)
                    weights |= nest(prefix_of(name), part.weights)
        return cls(resolve(catalog, RANDOM, given | {"policies": names}), weights, parts)
