"""Signing in and out.

A page's connection cannot set a cookie. So the page is given a ticket, and exchanges it at a route.
"""

import getpass
import json

import streamlit as st
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from cavvy import InputError, feedback
from cavvy_dashboards import access, shell
from cavvy_dashboards.access import Login

PATH = "/sign-in"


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


def recognise() -> str | None:
    """The user. A browser that is back from an OIDC provider is signed in, if its account may."""
    login, claims = Login.current(), st.user.to_dict()
    is_new = not st.session_state.get("recognised")
    st.session_state["recognised"] = True  # A tab left open must not undo signing out.
    if is_new and login.providers and claims.get("is_logged_in") and login.allows(claims):
        name, since = str(claims.get("email") or claims.get("sub")), claims.get("iat")
        if name != user():
            _enter(name, since if isinstance(since, int | float) else None)
    return user()


def ask() -> None:
    """The form that stands in for every page."""
    login = Login.current()
    with st.container(horizontal_alignment="center"), st.container(width=380):
        st.header("Sign in to Cavvy", anchor=False)
        if _browser() and not st.session_state.get("signed_out"):
            st.info("Your sign-in has ended. An answer given after that was not saved.")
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
        typed = st.text_input("Your name", key="name", max_chars=100, autocomplete="username")
        given = st.text_input(
            "Password", key="password", type="password", autocomplete="current-password"
        )
        if not st.form_submit_button("Sign in", type="primary", width="stretch"):
            return
    try:
        name = feedback.rater_name(typed)
    except InputError:
        st.error("Give your name. Your answers and demonstrations are stored under it.")
        return
    try:
        access.check_password(given, password, st.context.ip_address)
    except InputError as error:
        st.error(str(error))
        return
    _enter(name)


def _enter(name: str, since: float | None = None) -> None:
    if ticket := access.issue_ticket(name, since):
        call = f"cavvySignIn({json.dumps(shell.url(PATH))}, {json.dumps(ticket)})"
        st.html(f"<script>{call}</script>", unsafe_allow_javascript=True)
        st.caption("Signing in…")
        st.stop()


async def _exchange(request: Request) -> Response:
    browser = access.admit(request.headers.get("x-ticket", ""))
    if browser is None:
        return PlainTextResponse("Sign in again.", 403)
    access.dismiss(request.cookies.get(access.COOKIE))
    response = Response(status_code=204)
    # Behind a TLS proxy, only the browser knows that the connection is secure.
    is_secure = request.headers.get("origin", "").startswith("https:")
    response.set_cookie(access.COOKIE, browser, httponly=True, secure=is_secure)
    return response


def _sign_out() -> None:
    access.dismiss(_browser())
    st.session_state["signed_out"] = True
    if st.user.get("is_logged_in"):
        st.logout()


def _browser() -> str | None:
    return st.context.cookies.get(access.COOKIE)


ROUTES = shell.routes(PATH, _exchange)
