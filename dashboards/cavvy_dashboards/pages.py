"""The list of pages, and what is drawn around each."""

import functools
import importlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import streamlit as st
from streamlit.navigation.page import Page

from cavvy import CavvyError
from cavvy.registry.listing import find_pages
from cavvy_dashboards import address, live, login
from cavvy_dashboards.elements import contained

BUILT_IN = (
    "runs",
    "run",
    "compare",
    "population",
    "games",
    "tuning",
    "imitation",
    "episodes",
    "demonstrate",
    "feedback",
    "experiments",
    "plugins",
)
"""Each is a module of `views` with a function `page`. Its name is its title and its address."""


def draw() -> None:
    st.set_page_config(layout="wide", page_icon=Path(__file__).with_name("icon.svg"))
    with contained():
        is_signed_in = login.recognise() is not None
        pages = [*map(built_in, BUILT_IN), *_added()]
        chosen = st.navigation(pages, position="top" if is_signed_in else "hidden")
        if is_signed_in:
            chosen.run()
        else:
            login.ask()


def built_in(name: str) -> Page:
    def load() -> Any:
        return importlib.import_module(f"cavvy_dashboards.views.{name}").page

    return _page(name, name, load)


def link(name: str, label: str, **selection: Any) -> None:
    """A link to a built-in page with a selection. The label is Markdown."""
    icon = ":material/arrow_forward:"
    st.page_link(built_in(name), label=label, icon=icon, query_params=selection)


def go_to(name: str, **selection: str) -> None:
    st.switch_page(built_in(name), query_params=selection)


def _added() -> list[Page]:
    """Each is imported only when it is opened, so one that is broken costs the others nothing."""
    try:
        found = find_pages()
    except CavvyError:  # The Plugins page says why.
        return []
    pages, taken = [], set(BUILT_IN)
    for name, load in found.items():
        words = re.sub(r"[\W_]+", " ", name).strip() or "page"
        path = words.lower().replace(" ", "-")
        while path in taken:
            path += "-plugin"
        taken.add(path)
        pages.append(_page(words, path, load))
    return pages


def _page(name: str, path: str, load: Callable[[], Any]) -> Page:
    title = name[0].upper() + name[1:]
    # Another package's page may not expect to be drawn again unasked.
    show = functools.partial(_show, title, load, follows=path in BUILT_IN)
    return st.Page(show, title=title, url_path=path, default=path == BUILT_IN[0])


def _show(title: str, load: Callable[[], Any], follows: bool) -> None:
    st.set_page_config(page_title=f"{title} · Cavvy")
    with st.container(horizontal=True, vertical_alignment="center"):
        st.header(title, anchor=False)
        login.show_account()
        if follows:
            live.follow()
    address.begin()
    load()()
