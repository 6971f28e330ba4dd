"""Widgets whose value lives in the page's address, so that a view can be shared."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import streamlit as st

from cavvy import InputError

Option = TypeVar("Option")
_NONE_CHOSEN = [""]


def one(
    label: str,
    key: str,
    options: Sequence[Option],
    default: Option | None = None,
    *,
    widget: Callable[..., Any] = st.selectbox,
    **arguments: Any,
) -> Option:
    """One of `options`: the one in the address, or else `default`, or else the first."""
    fallback = options[0] if default is None else default
    value = _by_text(options).get(st.query_params.get(key, ""), fallback)
    widget(label, options=options, **_tied(key, value), **arguments)
    return value


def switch(label: str, key: str, options: Sequence[str], **arguments: Any) -> str:
    """One of a few, as buttons. The options are Markdown, so they must not be a user's text."""
    return one(label, key, options, widget=st.segmented_control, required=True, **arguments)


def subject(label: str, key: str, options: Sequence[str], **arguments: Any) -> str:
    """What a page is about. It is always in the address, since the default changes with time."""
    given = st.query_params.get(key)
    if given is None:
        st.query_params[key] = options[0]
    elif given not in options:
        st.selectbox(label, options, **_tied(key, None), **arguments)
        raise InputError(f"There is no {label.lower()} '{given}' here. Choose another above.")
    return one(label, key, options, **arguments)


def several(
    label: str,
    key: str,
    options: Sequence[Option],
    default: Sequence[Option] = (),
    **arguments: Any,
) -> list[Option]:
    known, given = _by_text(options), st.query_params.get_all(key)
    value = [known[text] for text in dict.fromkeys(given) if text in known]
    value = value if given else list(default)
    st.multiselect(label, options, **_tied(key, value, bool(default)), **arguments)
    return value


def text(label: str, key: str, **arguments: Any) -> str:
    value = st.query_params.get(key, "")
    st.text_input(label, **_tied(key, value), **arguments)
    return value


def flag(label: str, key: str, **arguments: Any) -> bool:
    value = st.query_params.get(key) == "True"
    st.toggle(label, **_tied(key, value), **arguments)
    return value


def _by_text(options: Sequence[Option]) -> dict[str, Option]:
    return {str(option): option for option in options}


def _tied(key: str, value: Any, has_default: bool = False) -> dict[str, Any]:
    """Show `value` in the widget, and return the arguments that send a change to the address."""

    def write() -> None:
        chosen = st.session_state[key]
        if chosen == [] and has_default:
            st.query_params[key] = _NONE_CHOSEN
        elif chosen is None or chosen is False or chosen in ("", []):
            st.query_params.pop(key, None)
        else:
            st.query_params[key] = chosen

    st.session_state[key] = value
    return {"key": key, "on_change": write}
