"""Tables as LaTeX that compiles with booktabs alone, whatever their text."""

import itertools
import re
import unicodedata
from collections.abc import Iterator, Sequence

from cavvy.results.display import Table

_ROWS_ON_A_PAGE = 32
_LONGEST_CAPTION = 800
"""In characters. TeX sets a caption on one line first, and stops if that is too wide."""
_GREEK = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi o pi rho varsigma "
    "sigma tau upsilon varphi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega "
    "mu pm times leq geq approx infty rightarrow cdot"
)
_SYMBOLS = "αβγδεζηθικλμνξοπρςστυφχψωΓΔΘΛΞΠΣΦΨΩµ±×≤≥≈∞→·"  # noqa: RUF001
_MARKS = (
    {mark: rf"\{mark}" for mark in "&%$#_{}"}
    | {mark: f"{{{mark}}}" for mark in "[]*"}  # After \\ or a rule they would be its arguments.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {'"': r"\texttt{\char34}", "`": r"\`{}"}
    | {
        mark: rf"$\{name}$" if len(name) > 1 else name
        for mark, name in zip(_SYMBOLS, _GREEK.split(), strict=True)
    }
)
_IN_EVERY_FONT = re.compile(
    "[ -~\xdf\xe6\xc6\xf8\xd8\u0142\u0141\u2013\u2014\u2018\u2019\u201c\u201d]"
)
_ACCENTED = re.compile("[a-zA-Z][\u0300-\u0304\u0306-\u0308\u030a-\u030c\u0327]")
_PREAMBLE = r"""% Needs \usepackage{booktabs}.
% LuaLaTeX and XeLaTeX set any character that your font has. pdfLaTeX shows its code instead.
\providecommand{\cavvychar}[2]{\ifdefined\Umathcode#1\else[U+#2]\fi}
% A table that is wider than the line shrinks to fit, if graphicx is loaded.
\providecommand{\cavvyfit}[1]{\sbox0{#1}\ifdim\wd0>\linewidth\ifdefined\resizebox
  \sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi\makebox[\linewidth]{\usebox0}}
"""


def document(tables: Sequence[Table], remarks: Sequence[str]) -> str:
    """A `table` for each page of rows, ready for `\\input`.

    The first caption takes as many of the remarks as it can hold, and the rest follow the tables.
    """
    held = sum(end <= _LONGEST_CAPTION for end in itertools.accumulate(map(len, remarks)))
    lines = [_PREAMBLE]
    for place, own in enumerate(tables):
        for first in range(0, len(own.rows), _ROWS_ON_A_PAGE):
            title = f"{own.title}{', continued' if first else ''}."
            caption = " ".join([title, *([] if place or first else remarks[:held])])
            lines += _float(own, caption, own.rows[first : first + _ROWS_ON_A_PAGE])
            if len(own.rows) > _ROWS_ON_A_PAGE:
                lines.append(r"\clearpage")  # LaTeX can hold back only so many tables.
    lines += [rf"{{\footnotesize\noindent {escaped(own)}\par}}" for own in remarks[held:]]
    return "\n".join([*lines, ""])


def escaped(text: str) -> str:
    plain = "".join(map(_character, unicodedata.normalize("NFC", " ".join(text.split()))))
    return re.sub(r"(?<=-)(?=-)", "{}", plain)


def _character(own: str) -> str:
    if own in _MARKS:
        return _MARKS[own]
    if _IN_EVERY_FONT.match(own) or _ACCENTED.fullmatch(unicodedata.normalize("NFD", own)):
        return own
    return rf"\cavvychar{{{own}}}{{{ord(own):04X}}}" if own.isprintable() else ""


def _float(table: Table, caption: str, rows: Sequence[Sequence[str]]) -> Iterator[str]:
    columns = range(len(table.header))
    alignment = "".join("l" if place in table.labels else "r" for place in columns)
    yield from [r"\begin{table}", r"\centering\footnotesize\setlength{\tabcolsep}{4pt}"]
    yield rf"\caption[{{{escaped(table.title)}}}]{{{escaped(caption)}}}\smallskip"
    yield from [rf"\cavvyfit{{\begin{{tabular}}{{{alignment}}}", r"\toprule"]
    yield from [" & ".join(map(escaped, table.header)) + r" \\", r"\midrule"]
    for row in rows:
        cells = ((escaped if place in table.labels else _number)(row[place]) for place in columns)
        yield " & ".join(cells) + r" \\"
    yield from [r"\bottomrule", r"\end{tabular}}", r"\end{table}", ""]


def _number(cell: str) -> str:
    if cell == "-":
        return "--"
    value, bracket, interval = cell.replace("-", "$-$").partition(" [")
    return rf"{value} {{\scriptsize[{interval}}}" if bracket else value
