"""A table in which a click on a run's name opens that run."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
import streamlit as st
from streamlit import column_config as column

from cavvy_dashboards import elements, pages

_MARK = ":material/arrow_outward: "


def show(
    saved: pd.DataFrame, name: str, shown: pd.DataFrame, columns: Mapping[str, Any], most_rows: int
) -> None:
    """`shown` may have the columns `run`, `status` and `progress`. `saved` is what downloads."""
    common = {
        "run": column.ButtonColumn(
            type="tertiary", alignment="left", pinned=shown.columns[0] == "run", key="opened"
        ),
        "status": column.MultiselectColumn(
            options=list(elements.STATUSES), color=list(elements.STATUSES.values()), width=110
        ),
        "progress": column.ProgressColumn(
            min_value=0, max_value=1, format="percent", step=0.01, width=100
        ),
    }
    shown = shown.assign(status=shown["status"].str.split())
    if "run" in shown:
        shown = shown.assign(run=_MARK + shown["run"])
    elements.table(saved, name, common | dict(columns), shown=shown, most_rows=most_rows)
    if click := st.session_state.get("opened"):
        pages.go_to("run", run=click["label"].removeprefix(_MARK))
