"""JSON that a person may have edited."""

import json
from collections.abc import Callable
from typing import Any

from cavvy.errors import InputError
from cavvy.inputs.names import with_keys_spelled
from cavvy.inputs.text import line_after


def parse_json(text: str, spell: Callable[[str], str] = str) -> Any:
    """`spell` is applied to every key, and a key that is given twice is refused."""

    def as_mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if key in found:
                raise InputError(f"The key '{key}' is given twice.")
            found[key] = value
        return with_keys_spelled(found, spell)

    try:
        return json.loads(text, object_pairs_hook=as_mapping)
    except InputError:
        raise
    except json.JSONDecodeError as error:
        is_long = line_after(text.rstrip()) > 1
        place = f", on line {line_after(text[: error.pos])}" if is_long else ""
        raise InputError(f"That is not JSON{place}: {error.msg}.") from None
    except (ValueError, RecursionError):
        raise InputError("That JSON is nested too deeply, or has an endless number.") from None
