"""Draws a page again when the workspace has changed, so that no page has to see to that."""

import itertools

import streamlit as st

from cavvy import CavvyError, results
from cavvy_dashboards import login

REFRESH_SECONDS = 5


def follow() -> None:
    """Call it before the page reads anything, or a change in between would be missed."""
    drawn, checks = _state(), itertools.count()
    st.session_state["shows_progress"] = False

    @st.fragment(run_every=REFRESH_SECONDS)
    def check() -> None:
        if next(checks) and (st.session_state["shows_progress"] or _state() != drawn):
            st.rerun()

    check()


def watch_progress() -> None:
    """The page shows something that is running, and so is drawn again at every check."""
    st.session_state["shows_progress"] = True


def _state() -> object:
    try:
        return login.user(), results.revision()
    except CavvyError as error:  # The page says so, and recovers when the workspace does.
        return str(error)
