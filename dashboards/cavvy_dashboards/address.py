"""Widgets whose value lives in the page's address, so that a view can be shared.

What an address asks for and a page does not have is named above the page.
"""

import hashlib
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from cavvy import InputError

Option = TypeVar("Option")
_NONE_CHOSEN = [""]
_top: ContextVar[DeltaGenerator] = ContextVar("top")


def begin() -> None:
    _top.set(st.container())


def left_out(text: str) -> None:
    """Say above the page that something which was asked for is not shown."""
    with _top.get(), st.container(horizontal=True, vertical_alignment="center"):
        st.badge("Left out", icon=":material/warning:", color="orange")
        st.text(text, width="stretch")


def digest() -> str:
    """For the key of something that should start afresh when the selection changes."""
    selection = sorted((key, st.query_params.get_all(key)) for key in st.query_params)
    return hashlib.sha256(repr(selection).encode()).hexdigest()[:12]


def one(
    label: str,
    key: str,
    options: Sequence[Option],
    default: Option | None = None,
    *,
    widget: Callable[..., Any] = st.selectbox,
    resets: Sequence[str] = (),
    **arguments: Any,
) -> Option:
    """One of `options`: the one in the address, or else `default`, or else the first.

    Choosing another takes the keys in `resets` out of the address.
    """
    fallback = options[0] if default is None else default
    value = [fallback, *_known(label, st.query_params.get_all(key)[-1:], options)][-1]
    widget(label, options=options, **_tied(key, value, resets=resets), **arguments)
    return value


def switch(label: str, key: str, options: Sequence[str], **arguments: Any) -> str:
    """One of a few, as buttons. The options are Markdown, so they must not be a user's text."""
    return one(label, key, options, widget=st.segmented_control, required=True, **arguments)


def exactly(
    label: str,
    key: str,
    options: Sequence[Option],
    default: Option | None = None,
    *,
    resets: Sequence[str] = (),
    **arguments: Any,
) -> Option:
    """As `one`, but nothing else is shown in place of what the address names."""
    given = st.query_params.get(key)
    if given is not None and given not in map(str, options):
        st.selectbox(label, options, **_tied(key, None, resets=resets), **arguments)
        raise InputError(f"There is no {label.lower()} '{given}' here. Choose another above.")
    return one(label, key, options, default, resets=resets, **arguments)


def subject(label: str, key: str, options: Sequence[str], **arguments: Any) -> str:
    """What a page is about. It is always in the address, since the default changes with time."""
    st.query_params.setdefault(key, options[0])
    return exactly(label, key, options, **arguments)


def several(
    label: str,
    key: str,
    options: Sequence[Option],
    default: Sequence[Option] | None = None,
    **arguments: Any,
) -> list[Option]:
    """Those in the address. If it names none that is among `options`, then `default`."""
    given = st.query_params.get_all(key)
    value = [] if given == _NONE_CHOSEN else _known(label, given, options) or list(default or ())
    st.multiselect(label, options, **_tied(key, value, default is not None), **arguments)
    return value


def text(label: str, key: str, *, resets: Sequence[str] = (), **arguments: Any) -> str:
    value = st.query_params.get(key, "")
    st.text_input(label, **_tied(key, value, resets=resets), **arguments)
    return value


def flag(label: str, key: str, **arguments: Any) -> bool:
    value = st.query_params.get(key) == "True"
    st.toggle(label, **_tied(key, value), **arguments)
    return value


def _known(label: str, given: Sequence[str], options: Sequence[Option]) -> list[Option]:
    known, asked = {str(option): option for option in options}, dict.fromkeys(given)
    if missing := [f"'{own}'" for own in asked if own not in known]:
        left_out(f"Not among the choices for {label}: {', '.join(missing)}")
    return [known[own] for own in asked if own in known]


def _tied(
    key: str, value: Any, has_default: bool = False, resets: Sequence[str] = ()
) -> dict[str, Any]:
    """Show `value` in the widget, and return the arguments that send a change to the address."""

    def write() -> None:
        for other in resets:
            st.query_params.pop(other, None)
        chosen = st.session_state[key]
        if chosen == [] and has_default:
            st.query_params[key] = _NONE_CHOSEN
        elif chosen is None or chosen is False or chosen in ("", []):
            st.query_params.pop(key, None)
        else:
            st.query_params[key] = chosen

    st.session_state[key] = value
    return {"key": key, "on_change": write}
