"""The manual's pages, as Markdown reads them."""

import functools
import re
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


@dataclass(frozen=True)
class Block:
    language: str
    text: str
    file: str | None
    """The name to save it under: its first line as a comment, or a word after its language."""
    place: str


def name_of(page):
    return str(page.relative_to(ROOT))


def blocks(page, name=None):
    found = []
    for token in _tokens(page):
        if token.type in ("fence", "code_block"):
            language, _, file = token.info.partition(" ")
            comment = re.match(r"# ([\w./-]+\.\w+)\n", token.content)
            place = f"{name or name_of(page)}, line {token.map[0] + 1}"
            found.append(Block(language, token.content, file or (comment and comment[1]), place))
    return found


def spans(page):
    """The code within its sentences and tables."""
    return [token.content for token in _inline(page) if token.type == "code_inline"]


def links(page):
    targets = [token.attrs.get("href") or token.attrs.get("src") for token in _inline(page)]
    return [target for target in targets if target and "://" not in target]


def anchors(page):
    """As GitHub names its headings."""
    tokens = _tokens(page)
    titles = [tokens[at + 1].content for at, own in enumerate(tokens) if own.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def _inline(page):
    return [child for token in _tokens(page) for child in token.children or ()]


@functools.cache
def _tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())
