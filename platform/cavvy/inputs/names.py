"""Names as people type them: in any letter case, and with accents composed or not."""

import re
import unicodedata
from collections.abc import Callable, Collection, Mapping
from typing import Any

from cavvy.errors import InputError


def composed(text: str) -> str:
    """With each accent as one character, which is how names are stored."""
    return unicodedata.normalize("NFC", text)


def is_printable(text: str) -> bool:
    """The two joiners count: Persian, Hindi and emoji are written with them."""
    return text.replace("\u200c", "").replace("\u200d", "").isprintable()


def folded(name: str) -> str:
    """In lower case, with underscores for spaces and dashes."""
    return re.sub(r"[\s-]+", "_", composed(name.strip().casefold()))


def spelled(name: str, known: Collection[str]) -> str:
    """The one known name that this is another way to write, or else the name as it is."""
    if name in known:
        return name
    wanted = folded(name)
    found = {own for own in known if folded(own) == wanted}
    return found.pop() if len(found) == 1 else name


def with_keys_spelled(
    given: Mapping[Any, Any], spell: Callable[[str], str] = folded
) -> dict[str, Any]:
    """A copy with `spell` applied to each key. Two keys that become one are refused."""
    written: dict[str, Any] = {}
    for key in given:
        name = spell(str(key))
        if name in written:
            raise InputError(f"'{written[name]}' and '{key}' are the same key. Give it once.", name)
        written[name] = key
    return {name: given[key] for name, key in written.items()}
