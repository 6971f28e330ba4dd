"""Checks every request before Streamlit sees it, including those for videos and downloads."""

from urllib.parse import urlsplit

import streamlit as st
from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from cavvy import InputError
from cavvy_dashboards import access, shell

_OPEN_ENDPOINTS = ("_stcore/stream", "_stcore/health", "_stcore/host-config")
_PRIVATE_FOLDERS = ("media", "_stcore", "component", "app")


class Guard:
    """ASGI middleware. What it lets a stranger have is enough to draw the sign-in form."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        request = HTTPConnection(scope)
        try:
            _check(request)
        except InputError as error:
            is_http = scope["type"] == "http"
            refusal = PlainTextResponse(str(error), 403) if is_http else WebSocketClose(1008)
            return await refusal(scope, receive, send)

        async def marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                _mark(request, MutableHeaders(scope=message))
            await send(message)

        return await self._app(scope, receive, marked)


def _check(request: HTTPConnection) -> None:
    reached_at, _ = request.scope.get("server") or (None, None)
    login = access.require_login(st.get_option("server.address"), reached_at)
    host, origin = request.headers.get("host", ""), request.headers.get("origin")
    try:
        name, origin_host = urlsplit(f"//{host}").hostname, urlsplit(origin or "").netloc
    except ValueError:
        raise InputError("The request's Host or Origin is malformed.") from None
    # Any site can point a name of its own at 127.0.0.1, and would then be this page's origin.
    if not (login.is_required or access.is_loopback(name)):
        raise InputError("Without a login, the dashboard answers only as localhost or 127.0.0.1.")
    # Streamlit would also trust other ports, and would look up this machine's outside address.
    if origin and origin_host != host and origin not in st.get_option("server.corsAllowedOrigins"):
        raise InputError("The dashboard takes no requests from other sites.")
    is_signed_in = access.name_of(request.cookies.get(access.COOKIE)) is not None
    if login.is_required and not is_signed_in and _is_private(request.scope["path"]):
        raise InputError("Sign in to the dashboard first.")


def _is_private(path: str) -> bool:
    inside = shell.inside(path)
    folders = inside.split("/")[:-1]
    is_open = inside in _OPEN_ENDPOINTS or folders[:1] == ["static"]
    return not is_open and any(folder in _PRIVATE_FOLDERS for folder in folders)


def _mark(request: HTTPConnection, headers: MutableHeaders) -> None:
    headers["X-Frame-Options"] = "SAMEORIGIN"
    if _is_private(request.scope["path"]):
        headers["Cache-Control"] = "private, no-cache"
