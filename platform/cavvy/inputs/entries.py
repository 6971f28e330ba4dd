"""One top-level entry of a YAML text whose others may not even parse."""

import re
from collections.abc import Callable

from cavvy.inputs.text import LINE_END

Choose = Callable[[list[str]], str | None]
"""Given the top-level keys, names the one to read, or None for all."""

# A key with a plain value is no heading. It is a line of some entry, and has lost its indent.
_HEADING = re.compile(r"""(\s*)["']?(\w[\w/.:-]*?)["']?\s*(:\s*|:\s+[&*{\[#].*|\s#.*)?""")
_ANCHOR, _ALIAS = (re.compile(rf"(?<![^\s\[{{,]){mark}([^\s\[\]{{}},]+)") for mark in ("&", r"\*"))


def with_only_one(text: str, choose: Choose) -> str | None:
    """The text with nothing beneath the other headings, unless the entry uses their anchors.

    Every line keeps its number. It is None if the chosen entry cannot be told from the others.
    """
    lines = LINE_END.split(text)
    headings = {n: found for n, line in enumerate(lines) if (found := _HEADING.fullmatch(line))}
    starts = [number for number, found in headings.items() if not found[1]]
    blocks = {a: "\n".join(lines[a:b]) for a, b in zip(starts, [*starts[1:], None], strict=False)}
    chosen = choose([found[2] for found in headings.values()])
    kept = [start for start in starts if headings[start][2] == chosen]
    for start in kept:
        aliases = set(_ALIAS.findall(blocks[start]))
        sources = [own for own, block in blocks.items() if aliases & {*_ANCHOR.findall(block)}]
        kept += [own for own in sources if own not in kept]
    if not kept:
        return None
    parts = [
        block if start in kept else f"{headings[start][2]}:" + "\n" * block.count("\n")
        for start, block in blocks.items()
    ]
    return "\n" * starts[0] + "\n".join(parts)
