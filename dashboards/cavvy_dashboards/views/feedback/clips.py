"""Episodes and segments as a rater sees them: without their rewards, unless those are asked for."""

import string
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import streamlit as st

from cavvy import feedback
from cavvy.feedback import Target
from cavvy_dashboards import charts, controls

_ACROSS = 4
_MOST_SERIES, _MOST_STEPS = 10, 500


def clip(target: Target) -> "feedback.Clip":
    """Those of the present query are kept, since cutting a video takes a while."""
    targets, held = st.session_state.get("clips", (None, {}))
    if targets != st.session_state["targets"]:
        held = {}
        st.session_state["clips"] = st.session_state["targets"], held
    if target not in held:
        held[target] = feedback.clip(target)
    found: feedback.Clip = held[target]
    return found


def show(
    targets: Sequence[Target], shows_reward: bool, below: Callable[[int], object] | None = None
) -> None:
    across = min(len(targets), _ACROSS)
    rows = range(0, len(targets), across)
    columns = [column for _ in rows for column in st.columns(across, gap="medium")]
    for place, target in enumerate(targets):
        letter = string.ascii_uppercase[place] if len(targets) > 1 else ""
        with columns[place], st.container(key=f"target-{place}", border=True):
            _show(target, letter, shows_reward)
            if below:
                below(place)


def show_step(shown: "feedback.Clip", step: int) -> None:
    observation = {key: own[step] for key, own in (shown.episode.observations or {}).items()}
    frame = shown.frame(step)
    pixels = controls.picture(shown.spaces, observation) if frame is None else frame
    with st.container(key="target-step", border=True):
        st.text(f"Before step {step}")
        if pixels is not None:
            st.image(pixels, width="stretch", output_format="PNG")
        if frame is None and (text := controls.observation_text(shown.spaces, observation)):
            st.code(text, language=None)


def _show(target: Target, letter: str, shows_reward: bool) -> None:
    shown = clip(target)
    facts = [f"{len(shown.steps):,} step{'s' * (len(shown.steps) != 1)}"]
    if shows_reward and (rewards := shown.episode.rewards) is not None:
        facts.append(f"true return {rewards[shown.steps].sum():,.5g}")
    with st.container(horizontal=True, vertical_alignment="center"):
        if letter:
            st.badge(f"**{letter}**")
        st.text(shown.mission or "", width="stretch")
        st.caption(", ".join(facts), width="content")
    if shown.video:
        st.video(shown.video, muted=True, width="stretch")
    else:
        _plot(shown, str(target))
    st.text(str(target))


def _plot(shown: "feedback.Clip", name: str) -> None:
    """The first few numbers of the observation, over time."""
    steps = np.array(shown.steps)[:: -(-len(shown.steps) // _MOST_STEPS)]
    columns = {}
    for key, leaf in (shown.episode.observations or {}).items():
        for place, column in enumerate(leaf[steps].reshape(len(steps), -1).T[:_MOST_SERIES]):
            label = f"{key.removeprefix('observation')}[{place}]" if leaf.ndim > 1 else key
            columns[label] = column.astype(float)
    names = list(columns)[:_MOST_SERIES]
    data = pd.DataFrame({name: columns[name] for name in names} | {"step": steps})
    axes = charts.number("step", "step", {"tickMinStep": 1}), charts.number("value", None)
    series = charts.colour("series", charts.in_turn(names), {"columns": 5})
    spec = charts.lines(*axes, series, band=False, dots=len(steps) < 3)
    charts.show(
        spec, data.melt("step", var_name="series"), f"observations of {name}", 240, csv=False
    )
    st.caption("It was not filmed. For a video, collect with `--video`.")
