"""Signing in and out."""

import getpass
import secrets

import streamlit as st

from cavvy import InputError
from cavvy_dashboards import access
from cavvy_dashboards.access import Login


def user() -> str | None:
    """Who is looking: an OIDC address, the name given with the password, or the local account.

    It is None until somebody has signed in, which on a page it never is.
    """
    login = Login.current()
    if not login.is_required:
        try:
            return getpass.getuser()
        except (KeyError, OSError):  # A container's user may have no name.
            return "local"
    return access.name_of(_browser())


def recognise() -> None:
    """Admit the browser if it has come back from an OIDC provider with an account that may."""
    login, claims = Login.current(), st.user.to_dict()
    is_new = not st.session_state.get("recognised")
    if is_new and login.providers and claims.get("is_logged_in") and login.allows(claims):
        access.admit(_browser(), str(claims.get("email") or claims.get("sub")))
        st.session_state["recognised"] = True  # A tab left open must not undo signing out.


def ask() -> None:
    """The form that stands in for every page."""
    login = Login.current()
    with st.container(horizontal_alignment="center"), st.container(width=380):
        st.header("Sign in to Cavvy", anchor=False)
        if st.user.get("is_logged_in"):
            if not login.allows(st.user.to_dict()):
                st.error("This account is not among the dashboard's users.")
            st.button("Sign out", on_click=_sign_out)
        if login.password:
            _ask_password(login.password)
        for provider in login.providers:
            label = f"Sign in with {provider or 'your account'}"
            st.button(label, on_click=st.login, args=[provider], width="stretch")


def show_account() -> None:
    if Login.current().is_required:
        with st.container(
            horizontal=True, horizontal_alignment="right", vertical_alignment="center"
        ):
            st.text(user())
            st.button("Sign out", on_click=_sign_out, type="tertiary", icon=":material/logout:")


def _ask_password(password: str) -> None:
    with st.form("sign_in", border=False):
        name = st.text_input("Your name", key="name", max_chars=100, autocomplete="username")
        given = st.text_input(
            "Password", key="password", type="password", autocomplete="current-password"
        )
        if not st.form_submit_button("Sign in", type="primary", width="stretch"):
            return
    try:
        access.check_password(given, password, st.context.ip_address)
    except InputError as error:
        st.error(str(error))
        return
    access.admit(_browser(), name.strip() or "guest")
    st.rerun()


def _sign_out() -> None:
    access.dismiss(_browser())
    if st.user.get("is_logged_in"):
        st.logout()


def _browser() -> str:
    """Without cookies, signing in lasts as long as the tab's connection."""
    cookie = st.context.cookies.get(access.COOKIE)
    fallback: str = st.session_state.setdefault("browser", secrets.token_urlsafe(32))
    return cookie if cookie and isinstance(cookie, str) else fallback
