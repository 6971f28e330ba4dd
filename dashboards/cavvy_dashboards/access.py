"""Who may see the dashboard. A browser that has signed in is known by a random cookie."""

import hashlib
import hmac
import ipaddress
import os
import secrets
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

import streamlit as st
from streamlit.errors import StreamlitSecretNotFoundError

from cavvy import InputError
from cavvy.inputs import read_text

PASSWORD, PASSWORD_FILE = "CAVVY_DASHBOARD_PASSWORD", "CAVVY_DASHBOARD_PASSWORD_FILE"
USERS = "CAVVY_DASHBOARD_USERS"
COOKIE = "cavvy_browser"
_SHORTEST_PASSWORD = 8
_LARGEST_FILE = 2**20
_STAY_SECONDS = 12 * 3600
_TICKET_SECONDS = 60
_GUESS_SECONDS = 0.5
_LONGEST_WAIT = 300

_admitted: dict[str, tuple[str, float]] = {}
_tickets: dict[str, tuple[str, float, float]] = {}
_failures: dict[str | None, tuple[int, float]] = {}
_guessing = threading.Lock()


@dataclass(frozen=True)
class Login:
    """The ways of signing in that have been set up."""

    password: str | None = field(repr=False)
    providers: list[str | None]
    """The OIDC providers in Streamlit's secrets. None is the one without a name."""
    users: list[str]
    """Globs for the e-mail addresses that OIDC may admit. `*` admits every account."""

    @classmethod
    def current(cls) -> "Login":
        users = os.environ.get(USERS, "").lower().replace(",", " ").split()
        login = cls(_password(), _providers(), users)
        if login.providers and not users:
            raise InputError(
                f"OIDC needs {USERS}, or every account of the provider could sign in. List who "
                "may, as in 'ada@example.org,*@lab.example', or set it to '*' to admit them all."
            )
        return login

    @property
    def is_required(self) -> bool:
        return bool(self.password or self.providers)

    def allows(self, claims: Mapping[str, Any]) -> bool:
        email = str(claims.get("email") or "").lower()
        is_theirs = bool(email) and claims.get("email_verified") not in (False, "false")
        is_listed = is_theirs and any(fnmatchcase(email, own) for own in self.users)
        return is_listed or "*" in self.users


def is_loopback(host: str | None) -> bool:
    try:
        address = ipaddress.ip_address(host or "")
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def require_login(*addresses: str | None) -> Login:
    """The login, which must exist unless the server's addresses are all loopback."""
    login = Login.current()
    for address in addresses:
        if not (login.is_required or is_loopback(address)):
            raise InputError(
                f"Other machines can reach {address or 'this address'}, so the dashboard needs a "
                f"login there. Set {PASSWORD} or {PASSWORD_FILE}, or set up Streamlit's OIDC login."
            )
    return login


def check_password(given: str, password: str, client: str | None) -> None:
    """Refuse a wrong password. Each failure doubles a client's wait, and all guesses take turns."""
    with _guessing:
        count, until = _failures.get(client, (0, 0.0))
        if (left := until - time.monotonic()) > 0:
            raise InputError(f"Too many attempts. Try again in {int(left) + 1} s.")
        if hmac.compare_digest(_digest(given), _digest(password)):
            _failures.pop(client, None)
            return
        time.sleep(_GUESS_SECONDS)
        wait = min(2**count - 1, _LONGEST_WAIT)
        _failures[client] = (count + 1, time.monotonic() + wait)
    raise InputError("That is not the password.")


def issue_ticket(name: str, since: float | None = None) -> str | None:
    """What a browser exchanges for its cookie, unless a sign-in made `since` then has run out."""
    now, ticket = time.time(), secrets.token_urlsafe(32)
    until = min(now, since or now) + _STAY_SECONDS
    if until <= now:
        return None
    _tickets[ticket] = (name, until, now + _TICKET_SECONDS)
    return ticket


def admit(ticket: str) -> str | None:
    """A new cookie, once for each ticket. One that somebody knew before a sign-in is worthless."""
    name, until, expiry = _tickets.pop(ticket, ("", 0.0, 0.0))
    if time.time() >= expiry:
        return None
    browser = secrets.token_urlsafe(32)
    _admitted[browser] = (name, until)
    return browser


def dismiss(browser: str | None) -> None:
    _admitted.pop(browser or "", None)


def name_of(browser: str | None) -> str | None:
    """Who has signed in with this browser, if anybody has."""
    name, until = _admitted.get(browser or "", (None, 0.0))
    return name if time.time() < until else None


def _digest(text: str) -> bytes:
    """Of one length for any text, so that a comparison's time does not give the length away."""
    return hashlib.sha256(text.encode(errors="replace")).digest()


def _password() -> str | None:
    password, path = os.environ.get(PASSWORD), os.environ.get(PASSWORD_FILE)
    if password and path:
        raise InputError(f"Set {PASSWORD} or {PASSWORD_FILE}, not both.")
    if path:
        try:
            password = read_text(path, _LARGEST_FILE).rstrip("\r\n")
        except InputError as error:  # Its message has the path, and a stranger may read this one.
            cause = getattr(error.__cause__, "strerror", "it is not a short text")
            raise InputError(f"Could not read the file in {PASSWORD_FILE}: {cause}.") from None
    elif not password:
        return None
    if len(password.strip()) < _SHORTEST_PASSWORD or len(password.splitlines()) > 1:
        raise InputError(
            f"The dashboard's password should be one line of at least {_SHORTEST_PASSWORD} "
            "characters."
        )
    return password


def _providers() -> list[str | None]:
    try:
        section = st.secrets.get("auth") or {}
    except StreamlitSecretNotFoundError as error:
        if error.__cause__ is None:
            return []
        raise InputError("Streamlit's secrets.toml is not valid TOML.") from None
    named = [key for key, own in section.items() if isinstance(own, Mapping) and "client_id" in own]
    providers = [None, *named] if "client_id" in section else named
    if section and not (providers and section.get("redirect_uri") and section.get("cookie_secret")):
        raise InputError(
            "[auth] in Streamlit's secrets.toml needs redirect_uri, cookie_secret and a provider's "
            "client_id."
        )
    return providers
