"""The document that every page starts from, and where addresses lie below the server's base."""

import functools
import re
from collections.abc import Awaitable, Callable
from pathlib import Path

import streamlit as st
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

_STREAMLIT = Path(st.__file__).with_name("static")
_USUAL_PARTS = (
    *("Selectbox", "Multiselect", "ButtonGroup", "Slider", "TextInput", "DownloadButton"),
    *("ArrowVegaLiteChart", "DataFrame"),
)
"""Streamlit would fetch each only once a page has come that shows it."""
_PAGE = re.compile(r"(?!oauth2callback$)[\w-]*")


class Shell:
    """ASGI middleware. It serves Streamlit's document with what must be there before any page."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") == "GET" and _is_page(scope["path"]):
            document = HTMLResponse(_document(), headers={"Cache-Control": "no-cache"})
            return await document(scope, receive, send)
        return await self._app(scope, receive, send)


def url(path: str) -> str:
    return f"/{st.get_option('server.baseUrlPath').strip('/')}".rstrip("/") + path


def inside(path: str) -> str:
    return path.removeprefix(url("/")).strip("/")


def routes(path: str, answer: Callable[[Request], Awaitable[Response]]) -> list[Route]:
    """For POST, below any base: that is not yet known when the app is made."""
    return [Route(base + path, answer, methods=["POST"]) for base in ("", "/{base:path}")]


def _is_page(path: str) -> bool:
    return path.startswith(url("/")) and bool(_PAGE.fullmatch(path.removeprefix(url("/"))))


@functools.cache
def _document() -> str:
    style, script = (
        Path(__file__).with_name(own).read_text("utf-8") for own in ("style.css", "shell.js")
    )
    parts = [file.name for own in _USUAL_PARTS for file in _STREAMLIT.glob(f"static/js/{own}.*.js")]
    ahead = "".join(f'import("./static/js/{own}");' for own in parts)
    # Streamlit appends its styles to the head, and these must come after them.
    own = f"<body><style>{style}</style><script>{script}</script>"
    own += f'<script type="module">{ahead}</script>'
    return (_STREAMLIT / "index.html").read_text("utf-8").replace("<body>", own, 1)
