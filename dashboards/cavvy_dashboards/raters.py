"""Whose name feedback is stored under."""

import streamlit as st

from cavvy_dashboards import address, login
from cavvy_dashboards.access import Login


def name() -> str:
    """The signed-in user's. Without a login it can be typed, and is this account's by default."""
    user = login.user() or ""
    if Login.current().is_required:
        return user
    before, was_cleared = st.session_state.get("rater_before"), st.session_state.get("rater") == ""
    if before and not was_cleared:  # Another page has another address.
        st.query_params.setdefault("rater", before)
    typed = address.text("Your name", "rater", placeholder=user, width=180).strip()
    st.session_state["rater_before"] = typed
    return typed or user
