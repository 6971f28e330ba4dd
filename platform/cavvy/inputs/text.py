"""From a path that somebody typed to the text in that file."""

import json
import os
import re
from pathlib import Path

from cavvy.errors import InputError

MIB = 2**20
LINE_END = re.compile(r"\r\n|\r|\n")
_LONGEST_PATH, _LONGEST_PART = 4000, 255


def user_path(given: str | Path) -> Path:
    """With `~` expanded."""
    text = str(given)
    try:
        parts = os.fsencode(text).split(b"/")
    except UnicodeError:
        parts = [b"\0"]
    too_long = max(map(len, parts)) > _LONGEST_PART or len(b"/".join(parts)) > _LONGEST_PATH
    if too_long or any(b"\0" in part for part in parts):
        raise InputError(f"{text[:80]!r} cannot be a path: it is too long, or is not text.")
    return Path(os.path.expanduser(text))  # noqa: PTH111  (`~old.yml` is a name.)


def read_text(path: str | Path, most_bytes: int) -> str:
    """A file in UTF-8, UTF-16 or UTF-32. Its line ends stay as they are."""
    try:
        with user_path(path).open("rb") as file:
            data = file.read(most_bytes + 1)
    except OSError as error:
        raise InputError(f"Could not read {path}: {error.strerror}.") from error
    return decode(data, path, most_bytes)


def decode(data: bytes, where: object, most_bytes: int) -> str:
    if len(data) > most_bytes:
        raise InputError(f"{where} is over {most_bytes // MIB:,} MiB, the limit for such a file.")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = line_after(error.object[: error.start].decode(error.encoding, "replace"))
        raise InputError(
            f"{where}, line {line}: This is not Unicode text. Save the file as UTF-8."
        ) from None


def line_after(text: str) -> int:
    """The number of the line on which what follows this text stands."""
    return len(LINE_END.findall(text)) + 1
