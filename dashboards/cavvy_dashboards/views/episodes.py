"""An episode's video beside what the policy earned, expected and chose. Two go side by side."""

import html
import json
from pathlib import Path

import pandas as pd
import streamlit as st

from cavvy import feedback, results
from cavvy_dashboards import address, elements
from cavvy_dashboards.views import episode_charts
from cavvy_dashboards.views.episode_charts import Traced

_COMMAND = "cavvy collect run:NAME/best --episodes 2 --video --each-checkpoint"
_MOST_LISTED = 5_000


def page() -> None:
    names = [own["name"] for own in results.datasets() if own["episodes"]]
    if not names:
        elements.suggest("No episodes have been recorded yet. Record a run's with:", _COMMAND)
        return
    with st.container(horizontal=True, vertical_alignment="bottom"):
        follows = ["episode"] + ["other_episode"] * ("other_dataset" not in st.query_params)
        dataset = address.subject("Dataset", "dataset", names, resets=follows, width=360)
        listed = results.episodes(dataset)
        layouts = ["one episode", "side by side"]
        has_checkpoints = listed["step"].nunique() > 1
        layout = address.switch("Show", "show", layouts[::-1] if has_checkpoints else layouts)
    if layout == "one episode":
        shown = _choose(dataset, listed, "episode", 0)
        _episode(shown, [shown], "left")
    else:
        left, right = st.columns(2, gap="medium")
        with left, st.container(horizontal=True):
            first = _choose(dataset, listed, "episode", 0)
        with right, st.container(horizontal=True):
            other = address.exactly(
                "Dataset", "other_dataset", names, dataset, resets=["other_episode"], width=200
            )
            theirs = listed if other == dataset else results.episodes(other)
            second = _choose(other, theirs, "other_episode", _latest(theirs))
        with left:
            _episode(first, [first, second], "left")
        with right:
            _episode(second, [first, second], "right")
    elements.section("Episodes of this dataset")
    table = listed.dropna(axis="columns", how="all").rename(columns={"step": "trained for"})
    elements.table(table, "episodes")
    elements.run_script(Path(__file__).with_name("playhead.js"))


def _latest(listed: pd.DataFrame) -> int:
    """The first member's last checkpoint, or else the second episode."""
    own = listed[listed["member"] == listed["member"].iloc[0]]
    if own["step"].nunique() > 1:
        return int(own["step"].idxmax())
    return min(1, len(listed) - 1)


def _choose(dataset: str, listed: pd.DataFrame, key: str, default: int) -> Traced:
    """The list is cut short, but the address can name any episode."""
    given = st.query_params.get(key, "")
    asked = [int(given)] if given.isdecimal() and len(given) < 10 else []
    rows = listed[(listed.index < _MOST_LISTED) | listed.index.isin([default, *asked])]
    labels = {}
    for row in rows.to_dict("records"):
        parts = [f"#{row['episode']}"]
        if pd.notna(row["step"]) and pd.notna(row["member"]):
            parts.append(f"member {row['member']:.0f} after {row['step']:,.0f} steps")
        parts += [row["agent"]] if pd.notna(row["agent"]) else []
        parts += [f"return {row['return']:,.5g}"] if pd.notna(row["return"]) else []
        labels[int(row["episode"])] = " · ".join(parts)
    index = address.exactly("Episode", key, list(labels), default, format_func=labels.get)
    return Traced(f"{dataset}-{index}", feedback.clip(feedback.Target(dataset, index)))


def _episode(shown: Traced, together: list[Traced], side: str) -> None:
    episode, is_alone = shown.clip.episode, len(together) == 1
    with st.container(key=f"episode-{side}"):
        screen, plots = st.columns([2, 3], gap="medium") if is_alone else (st.container(),) * 2
        with screen, st.container(gap="xsmall"):
            if episode.video:
                st.video(episode.video, muted=True, width="stretch")
            if shown.clip.mission:
                st.text(f"Mission: {shown.clip.mission}")
            _present_step(shown, max(len(own.clip.episode) for own in together))
            ending = "terminated" if episode.terminated else "was cut short"
            hint = "Click the video to play it, or a chart to go to a step."
            hint = hint if episode.video else "For a video, collect with `--video`."
            st.caption(f"It {ending} after {len(episode):,} steps. {hint}")
        with plots, st.container(gap=None):
            episode_charts.show(shown, together, side)
            names = shown.clip.spaces.action_names
            elements.download(f"{shown.name}-{side}", lambda: results.trace(episode, names))


def _present_step(shown: Traced, span: int) -> None:
    """playhead.js keeps it up to date. The charts are `span` steps wide."""
    steps, actions = len(shown.clip.episode), shown.actions
    facts = html.escape(json.dumps({"steps": steps, "span": span, "actions": actions}))
    first = html.escape(f"Step 0 of {steps}" + (f": {actions[0]}" if actions else ""))
    st.html(f'<p class="present-step" data-episode="{facts}">{first}</p>')
