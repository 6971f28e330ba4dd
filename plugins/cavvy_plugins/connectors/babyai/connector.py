"""The references `babyai:LEVEL` and `babyai:bot`."""

from collections.abc import Mapping
from typing import Any, cast

import gymnasium

from cavvy import InputError
from cavvy.contracts import Episode, PolicySource, suggest
from cavvy_plugins.connectors.babyai.vocabulary import mission_of
from cavvy_plugins.connectors.gymnasium import Env, Gymnasium

_PREFIX = "BabyAI-"
_ADVISER = f"{__package__}.adviser:Adviser"


class BabyAI(Gymnasium):
    """BabyAI's levels, with the mission as tokens, and its bot as the policy `babyai:bot`."""

    def environment(self, name: str, arguments: Mapping[str, Any]) -> Env:
        from cavvy_plugins.connectors.babyai.level import Level  # It registers the levels too.

        # Adapted here too, so that the user's wrappers already see cells as categories.
        return cast(Env, self.adapt(Level(super().environment(_level_id(name), arguments))))

    def mission(self, episode: Episode) -> str | None:
        return mission_of(episode)

    def policy(self, name: str) -> PolicySource:
        if name.lower() != "bot":
            raise InputError(f"BabyAI has no policy '{name}', only babyai:bot.", "policy")
        return PolicySource("babyai-bot", settings={"advised": True}, instruments=[_ADVISER])


def _level_id(name: str) -> str:
    """A level's Gymnasium id. A name without a version means the newest."""
    specs = [spec for spec in gymnasium.registry.values() if spec.id.startswith(_PREFIX)]
    specs.sort(key=lambda spec: spec.version or 0)
    newest = {spec.name.removeprefix(_PREFIX): spec.id for spec in specs}
    spellings = newest | {spec.id.removeprefix(_PREFIX): spec.id for spec in specs}
    wanted = name.lower().removeprefix(_PREFIX.lower())
    for spelling, found in spellings.items():
        if spelling.lower() == wanted:
            return found
    if wanted == "bot":
        raise InputError("babyai:bot is a policy. A level is named like babyai:GoToLocal.", "env")
    hint = suggest(name[len(name) - len(wanted) :], spellings if "-v" in wanted else newest)
    hint = hint or f" The levels are {', '.join(sorted(newest))}."
    raise InputError(f"BabyAI has no level '{name}'.{hint}", "env")
