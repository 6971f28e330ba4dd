"""What is installed, its settings, and what failed to load."""

import json
from dataclasses import asdict
from typing import Any

import pandas as pd
import streamlit as st

from cavvy.registry.listing import list_plugins
from cavvy_dashboards import address, elements


def page() -> None:
    listing = _listing()
    plugins = pd.DataFrame(listing["plugins"])
    for text in listing["problems"]:
        elements.problem("A package failed to load:", text)
    if plugins.empty:
        return
    unusable = plugins[plugins["problem"].notna()]
    if len(unusable):
        elements.section("Installed, but not usable")
        elements.table(unusable[["kind", "name", "package", "problem"]], "unusable")
    kinds = list(dict.fromkeys(plugins["kind"]))
    chosen = address.several("Kind", "kind", kinds, placeholder="Any", width=520)
    plugins = plugins[plugins["kind"].isin(chosen or kinds)]
    shown = plugins[["kind", "name", "package", "version", "summary"]]
    elements.table(shown, "plugins", {"name": {"width": 160}}, most_rows=9)
    found = {f"{own['name']} ({own['kind']})": own for own in plugins.to_dict("records")}
    default = next((label for label, own in found.items() if own["settings"]), None)
    label = address.one("Settings of", "plugin", list(found), default, width=520)
    _settings(found[label]["settings"])


@st.cache_resource(show_spinner="Importing every plugin")
def _listing() -> dict[str, Any]:
    return asdict(list_plugins())


def _settings(settings: list[dict[str, Any]]) -> None:
    if not settings:
        st.caption("It has no settings.")
        return
    rows = pd.DataFrame(
        {
            "setting": own["name"],
            "default": json.dumps(own["default"], ensure_ascii=False).strip('"'),
            "per member": own["per_member"],
            "description": own["description"],
        }
        for own in settings
    )
    elements.table(rows, "settings", most_rows=17)
