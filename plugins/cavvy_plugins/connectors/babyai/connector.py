"""The references `babyai:LEVEL` and `babyai:bot`."""

from collections.abc import Mapping
from typing import Any, cast

import gymnasium

from cavvy import InputError
from cavvy.contracts import Episode, PolicySource
from cavvy.errors import suggest
from cavvy.inputs import spelled
from cavvy_plugins.connectors.babyai.vocabulary import mission_of
from cavvy_plugins.connectors.gymnasium import Env, Gymnasium, registration

_PREFIX = "BabyAI-"
_ADVISER = f"{__package__}.adviser:Adviser"


class BabyAI(Gymnasium):
    """BabyAI's levels, with the mission as tokens, and its bot as the policy `babyai:bot`."""

    def environment(self, name: str, arguments: Mapping[str, Any]) -> Env:
        from cavvy_plugins.connectors.babyai.level import Level  # It registers the levels too.

        # Adapted here too, so that the user's wrappers already see cells as categories.
        return cast(Env, self.adapt(Level(super().environment(_level_id(name), arguments))))

    def spelling(self, name: str) -> str:
        registration(f"{_PREFIX}{name}")
        return spelled(name, _levels())

    def mission(self, episode: Episode) -> str | None:
        return mission_of(episode)

    def policy(self, name: str) -> PolicySource:
        if name.lower() != "bot":
            raise InputError(f"BabyAI has no policy '{name}', only babyai:bot.", "policy")
        return PolicySource("babyai-bot", settings={"advised": True}, instruments=[_ADVISER])


def _levels() -> dict[str, str]:
    """The Gymnasium id of each level's name. A name without a version means the newest."""
    specs = [spec for spec in gymnasium.registry.values() if spec.id.startswith(_PREFIX)]
    specs.sort(key=lambda spec: spec.version or 0)
    return {name.removeprefix(_PREFIX): own.id for own in specs for name in (own.name, own.id)}


def _level_id(name: str) -> str:
    spellings, wanted = _levels(), name.lower().removeprefix(_PREFIX.lower())
    if found := spellings.get(spelled(wanted, spellings)):
        return found
    newest = [own for own in spellings if "-v" not in own]
    if wanted == "bot":
        raise InputError("babyai:bot is a policy. A level is named like babyai:GoToLocal.", "env")
    hint = suggest(name[len(name) - len(wanted) :], spellings if "-v" in wanted else newest)
    hint = hint or f" The levels are {', '.join(sorted(newest))}."
    raise InputError(f"BabyAI has no level '{name}'.{hint}", "env")
