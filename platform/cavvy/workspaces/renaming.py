"""The names that one workspace's runs and datasets have in another."""

from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from cavvy.references.parsing import Reference
from cavvy.specs.sources import BARE

_BARE = BARE | dict.fromkeys(("run", "runs", "name"), "run") | {"dataset": "dataset"}
_NO_REFERENCES = ("name", "tags", "labels", "to")


@dataclass
class Names:
    """Of one kind: runs, or datasets. `theirs` and `ours` map ids to names."""

    theirs: dict[str, str]
    ours: dict[str, str]
    here: dict[str, str] = field(init=False)
    """Each name there, with the name that it has or will get here."""

    def __post_init__(self) -> None:
        used = set(self.ours.values())
        taken, self.here = used | {*self.theirs.values()}, {}
        for id, name in self.theirs.items():
            self.here[name] = self.ours.get(id) or (_free(name, taken) if name in used else name)
            taken.add(self.here[name])


def renamed(data: Any, names: dict[str, Names], key: str = "") -> Any:
    """Plain data whose references mean here what they meant there. `names` is by prefix."""
    if isinstance(data, dict):
        kept = () if key == "forked_from" else _NO_REFERENCES
        return {k: v if k in kept else renamed(v, names, k) for k, v in data.items()}
    if isinstance(data, list):
        return [renamed(item, names, key) for item in data]
    if not isinstance(data, str):
        return data
    found = Reference.parse(data, _BARE.get(key, ""))
    name = names[found.prefix].here.get(found.name) if found.prefix in names else None
    if name in (None, found.name):
        return data
    return f"{found.prefix}:" * Reference.parse(data).is_stored + f"{name}{found.selector}"


def _free(name: str, taken: Collection[str]) -> str:
    return next(own for number in count(2) if (own := f"{name}-{number}") not in taken)
