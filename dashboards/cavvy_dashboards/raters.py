"""Whose name feedback is stored under."""

import streamlit as st

from cavvy_dashboards import login
from cavvy_dashboards.access import Login


def ask() -> str:
    """Without a login a name can be typed. It stays from page to page."""
    if not Login.current().is_required:
        st.text_input(
            "Your name",
            key="rater",
            placeholder=login.user(),
            width=160,
            bind="query-params",
            persist_state="session",
        )
    return present() or ""


def present() -> str | None:
    """Whoever is there now, which at a click need not be who was there when the page was drawn."""
    typed = "" if Login.current().is_required else st.session_state.get("rater", "").strip()
    return typed or login.user()
