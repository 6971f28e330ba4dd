"""Tables of text, drawn in a terminal or a notebook. No cell is read as markup."""

import html
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import RenderableType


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
