"""Play an environment, and keep the good episodes as a dataset."""

import json
import re
import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Any

import streamlit as st

from cavvy import CavvyError, feedback
from cavvy.feedback.environments import opponents_in
from cavvy_dashboards import address, controls, elements, login, playing, raters, shell

_PLAYER = st.components.v2.component(
    "cavvy_player",
    html=Path(__file__).with_name("player.html").read_text("utf-8"),
    css=Path(__file__).with_name("player.css").read_text("utf-8"),
    js=Path(__file__).with_name("player.js").read_text("utf-8"),
)


def page() -> None:
    seats, token = playing.seats_of(login.user()), st.query_params.get("session")
    if token in seats:
        _play(seats[token])
        return
    if token:
        st.info("That session is not open any more. The episodes that were kept are safe.")
    _start()
    waiting = [own for own in seats.values() if own.session.is_alive() or own.session.can_keep]
    if waiting:
        elements.section("Your sessions")
    for seat in waiting:
        with st.container(horizontal=True, vertical_alignment="center"):
            st.button("Resume", key=f"resume-{seat.token}", on_click=_show, args=[seat.token])
            st.button("End", key=f"end-{seat.token}", on_click=_ask_to_end, args=[seat])
            st.text(_about(seat.session))
        _confirm_end(seat)


def _start() -> None:
    known = {own.name: own for own in feedback.known_environments()}
    if not known:
        message = "You can play the environment of any run, or one that you add with:"
        elements.suggest(message, "cavvy env add CartPole-v1")
        return
    with st.container(horizontal=True):
        env = known[address.subject("Environment", "env", list(known), width=340)]
        usual = re.sub(r"[^\w.]+", "-", env.name)[:180].strip("-") + "-demos"
        dataset = address.text("Dataset to add to", "into", placeholder=usual, width=300)
        seed = st.number_input("Seed", 0, 2**31, None, placeholder="Any", key="seed", width=140)
        rater = raters.ask()
        game: dict[str, Any] = {}
        if env.seats:
            game["seat"] = address.one("Play as", "seat", env.seats, width=200)
            game["opponent"] = address.one("Against", "against", opponents_in(env), width=300)
    st.caption("The list has the environments of runs, and those from `cavvy env add`.")
    # A second click would otherwise open a second session.
    if st.button("Start playing", type="primary", key=f"start-{st.session_state.get('started')}"):
        try:
            with st.spinner("Starting the environment"):
                session = feedback.open_session(
                    env, dataset.strip() or usual, rater=rater, seed=seed, **game
                )
                token = playing.seat(session, login.user()).token
        except CavvyError as error:
            elements.problem("The session could not start.", str(error))
            return
        st.session_state["started"] = st.query_params["session"] = token
        st.rerun()


def _play(seat: playing.Seat) -> None:
    session = seat.session
    with st.container(horizontal=True, vertical_alignment="center"):
        st.text(_about(session), width="stretch")
        st.button("End session", on_click=_ask_to_end, args=[seat], icon=":material/close:")
    _confirm_end(seat)
    buttons = controls.buttons(session.spaces)
    data = {
        "url": shell.url(playing.PATH),
        "session": seat.token,
        "buttons": [asdict(own) for own in buttons],
        "sliders": [] if buttons else [asdict(own) for own in controls.sliders(session.spaces)],
    }
    _PLAYER(key=f"player-{seat.token}", data=data)
    elements.section("Learn from the kept episodes")
    st.code(_imitation(session), language="bash", wrap_lines=True)


def _about(session: "feedback.Session") -> str:
    game = f" as {session.seat} against {session.opponent or 'random'}," if session.seat else ""
    who = f"{session.rater} plays {session.env.name}{game} with seed {session.seed}"
    return f"{who}. Kept episodes go to the dataset {session.dataset}."


def _imitation(session: "feedback.Session") -> str:
    env = session.env
    words = ["cavvy", "imitate", "bc", env.env, "--demos", f"dataset:{session.dataset}"]
    words += [f"--env-arg={key}={json.dumps(value)}" for key, value in env.env_args.items()]
    words += [f"--wrapper={json.dumps({w['wrapper']: w['arguments']})}" for w in env.wrappers]
    return shlex.join(words + [f"--plugin={own}" for own in env.plugins])


def _show(token: str) -> None:
    st.query_params["session"] = token


def _ask_to_end(seat: playing.Seat) -> None:
    if seat.session.can_keep:
        st.session_state["ending"] = seat.token
    else:
        _end(seat, keep=False)


def _confirm_end(seat: playing.Seat) -> None:
    with st.container():  # Always there, so that the player below it is not made anew.
        if st.session_state.get("ending") != seat.token:
            return
        st.warning("This episode has not been kept.")
        with st.container(horizontal=True):
            st.button("Keep it and end", on_click=_end, args=[seat, True], type="primary")
            st.button("Discard it and end", on_click=_end, args=[seat, False])
            st.button("Play on", on_click=st.session_state.pop, args=["ending", None])
        if refusal := st.session_state.pop("not_kept", None):
            elements.problem("The episode could not be kept.", refusal)


def _end(seat: playing.Seat, keep: bool) -> None:
    if login.user() != seat.user:  # A callback runs before the page asks who is there.
        return
    try:
        if keep and seat.session.can_keep:
            seat.session.keep()
    except CavvyError as error:
        st.session_state["not_kept"] = str(error)
        return
    playing.leave(seat.token)
    st.query_params.pop("session", None)
