"""Tables of text, drawn in a terminal or a notebook. No cell is read as markup."""

import functools
import html
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cavvy.references.objects import display_name

if TYPE_CHECKING:
    from rich.console import RenderableType

_LONG_FLOAT = re.compile(r"(?<![\w./])\d+\.\d{5,}(e[-+]?\d+)?(?![\w./])")


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    labels: Collection[int] = (0,)
    """The columns that hold words. The rest hold numbers."""

    def for_terminal(self, *, is_dense: bool = False) -> list["RenderableType"]:
        from rich import box, table
        from rich.text import Text

        drawn = table.Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=is_dense)
        for place, name in enumerate(self.header):
            drawn.add_column(
                Text(name), justify="left" if place in self.labels else "right", overflow="fold"
            )
        for row in self.rows:
            drawn.add_row(*map(Text, row))
        return [Text(self.title, style="bold"), drawn]

    def as_html(self) -> str:
        rows = [tagged("th", self.header), *(tagged("td", row) for row in self.rows)]
        body = "".join(f"<tr>{row}</tr>" for row in rows)
        return f"{tagged('b', [self.title])}<table>{body}</table>"


def metric_label(name: str) -> str:
    """A metric, held out or logged, without the folder of its processor's file."""
    own = name.removeprefix("eval/")
    return name.removesuffix(own) + display_name(own)


def shortened(texts: Collection[str]) -> dict[str, str]:
    """Each text with its long floats cut to three digits, or to as many as keep the texts apart."""
    for digits in range(3, 17):
        cut = functools.partial(_rounded, digits=digits)
        short = {text: _LONG_FLOAT.sub(cut, text) for text in texts}
        if len(set(short.values())) == len(short):
            return short
    return {text: text for text in texts}


def _rounded(found: re.Match[str], digits: int) -> str:
    """A discount such as 0.99951234 keeps its nines, and so many digits after them."""
    nines = re.match(r"0\.(9*)", found[0])
    whole = len(found[0].partition(".")[0])
    return f"{float(found[0]):.{max(whole, digits + (len(nines[1]) if nines else 0))}g}"


def tagged(tag: str, texts: Iterable[str]) -> str:
    """An HTML element for each text."""
    return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)


def as_text(shown: "RenderableType", width: int, *, soft_wrap: bool = False) -> str:
    """What a terminal would show, without colours."""
    from rich.console import Console

    console = Console(color_system=None, force_jupyter=False, width=width)
    with console.capture() as captured:
        console.print(shown, soft_wrap=soft_wrap)
    return captured.get().rstrip()
