"""What pages are made of. A user's text goes only where Streamlit reads no Markdown."""

import contextlib
import json
import logging
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import streamlit as st

from cavvy import CavvyError, results

STATUSES: dict[str, Any] = {
    "running": "blue",
    "waiting": "violet",
    "completed": "green",
    "interrupted": "orange",
    "failed": "red",
}
_ROW_HEIGHT = 33


@contextlib.contextmanager
def contained() -> Iterator[None]:
    """Show a failure as text, and let the rest of the dashboard go on."""
    try:
        yield
    except CavvyError as error:
        problem("This cannot be shown.", str(error))
    except (Exception, SystemExit) as error:
        logging.getLogger(__name__).exception("A page failed")
        title = "This page failed. The server's log says where."
        problem(title, f"{type(error).__name__}: {error}")


def problem(title: str, text: str) -> None:
    st.error(title)
    st.code(text, language=None, wrap_lines=True)


def suggest(message: str, command: str) -> None:
    st.info(message)
    st.code(command, language="bash", wrap_lines=True)


def facts(status: str, values: Mapping[str, object]) -> None:
    """A status and a row of labelled values. The status and the labels are Markdown."""
    with st.container(horizontal=True, gap="medium", vertical_alignment="center"):
        st.badge(status, color=STATUSES.get(status, "gray"))
        for label, value in values.items():
            if value not in (None, "", "-"):
                with st.container(width="content", gap=None):
                    st.caption(label, width="content")
                    st.text(str(value))


def section(title: str, caption: str = "") -> None:
    with st.container(gap=None):
        st.markdown(f"##### {title}", anchors=False)
        if caption:
            st.caption(caption)


def table(
    frame: pd.DataFrame,
    name: str,
    columns: Mapping[str, Any] | None = None,
    *,
    shown: pd.DataFrame | None = None,
    most_rows: int = 12,
) -> None:
    """A table and its download. `shown` is drawn in its place, if that should look different."""
    with st.container(gap=None):
        st.dataframe(
            frame if shown is None else shown,
            key=f"table-{name}",
            hide_index=True,
            column_config=columns,
            placeholder="",
            row_height=_ROW_HEIGHT,
            height="content" if len(frame) <= most_rows else _ROW_HEIGHT * (most_rows + 1) + 16,
        )
        download(name, lambda: frame)


def pairs(values: Mapping[str, Any], key: str, name: str) -> None:
    """A table of names, in the column `key`, and their values in full."""
    rows = pd.DataFrame({key: list(values), "value": list(map(as_text, values.values()))})
    table(rows, name, most_rows=40)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def download(name: str, frame: Callable[[], pd.DataFrame], label: str = "CSV") -> None:
    download_file(f"{name}.csv", lambda: results.to_csv(frame()), label)


def download_file(file: str, contents: Callable[[], str | bytes], label: str) -> None:
    """`contents` is called only when the button is pressed."""
    with st.container(horizontal_alignment="right", width="stretch"):
        st.download_button(
            label,
            contents,
            file_name="".join(c if c.isalnum() or c in "._-" else "-" for c in file),
            key=f"download-{file}",
            on_click="ignore",
            type="tertiary",
            icon=":material/download:",
            size="small",
        )


def run_script(file: Path) -> None:
    st.html(f"<script>{file.read_text('utf-8')}</script>", unsafe_allow_javascript=True)


def duration(seconds: float) -> str:
    whole = round(seconds)
    return f"{whole // 3600}:{whole // 60 % 60:02}:{whole % 60:02}"
