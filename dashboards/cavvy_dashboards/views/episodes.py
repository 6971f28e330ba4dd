"""An episode's video beside what the policy earned, expected and chose. Two go side by side."""

from pathlib import Path

import pandas as pd
import streamlit as st

import cavvy
from cavvy import results
from cavvy_dashboards import address, charts, elements

_COMMAND = "cavvy collect run:NAME/best --episodes 2 --video --each-checkpoint"
_ORDER = ("probability", "action", "value", "reward", "entropy")
_MOST_STEPS = 1_000
_MOST_LISTED = 5_000


def page() -> None:
    names = [own["name"] for own in results.datasets() if own["episodes"]]
    if not names:
        elements.suggest("No episodes have been recorded yet. Record a run's with:", _COMMAND)
        return
    with st.container(horizontal=True, vertical_alignment="bottom"):
        dataset = address.subject("Dataset", "dataset", names, width=360)
        listed = results.episodes(dataset)
        layouts = ["one episode", "side by side"]
        has_checkpoints = listed["step"].nunique() > 1
        layout = address.switch("Show", "show", layouts[::-1] if has_checkpoints else layouts)
    if layout == "one episode":
        _episode(dataset, _choose(listed, "episode", 0), "left", wide=True)
    else:
        left, right = st.columns(2, gap="medium")
        with left, st.container(horizontal=True):
            first = _choose(listed, "episode", 0)
        with right, st.container(horizontal=True):
            other = address.one("Dataset", "other_dataset", names, dataset, width=200)
            theirs = listed if other == dataset else results.episodes(other)
            second = _choose(theirs, "other_episode", _latest(theirs))
        with left:
            _episode(dataset, first, "left", wide=False)
        with right:
            _episode(other, second, "right", wide=False)
    elements.section("Episodes of this dataset")
    shown = listed.dropna(axis="columns", how="all").rename(columns={"step": "trained for"})
    elements.table(shown, "episodes")
    elements.run_script(Path(__file__).with_name("playhead.js"))


def _latest(listed: pd.DataFrame) -> int:
    """The first member's last checkpoint, or else the second episode."""
    own = listed[listed["member"] == listed["member"].iloc[0]]
    if own["step"].nunique() > 1:
        return int(own["step"].idxmax())
    return min(1, len(listed) - 1)


def _choose(listed: pd.DataFrame, key: str, default: int) -> int:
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
    return address.one("Episode", key, list(labels), default, format_func=labels.get)


def _episode(dataset: str, index: int, side: str, wide: bool) -> None:
    opened = cavvy.dataset(f"dataset:{dataset}")
    episode = opened[index]
    data = results.trace(episode, opened.action_names, most=_MOST_STEPS)
    with st.container(key=f"episode-{side}"):
        screen, plots = st.columns([2, 3], gap="medium") if wide else (st.container(),) * 2
        with screen:
            if episode.video:
                st.video(episode.video, muted=True, width="stretch")
            ending = "terminated" if episode.terminated else "was cut short"
            hint = "Click a chart to move the video there."
            hint = hint if episode.video else "For a video, collect with `--video`."
            st.caption(f"It {ending} after {len(episode):,} steps. {hint}")
        found = set(data["quantity"])
        quantities = [own for own in _ORDER if own in found]
        if "probability" in found and "action" in found:
            quantities.remove("action")
        with plots, st.container(gap=None):
            for quantity in quantities:
                own = data[data["quantity"] == quantity]
                _plot(own, quantity, side, len(episode), quantity == quantities[-1])
            name = f"{dataset}-{index}-{side}"
            elements.download(name, lambda: results.trace(episode, opened.action_names))


def _plot(data: pd.DataFrame, quantity: str, side: str, length: int, is_last: bool) -> None:
    scheme = charts.in_turn(dict.fromkeys(data["series"]))
    has_legend = quantity not in ("reward", "entropy")
    steps, symbol = {"tickMinStep": 1}, "square" if quantity == "probability" else "stroke"
    x = charts.number("step", "step" if is_last else None, steps, domain=[0, length], nice=False)
    margin = {"minExtent": 44, "maxExtent": 44, "tickCount": 3}
    y = charts.number("value", quantity, margin)
    encoding = {
        "x": x,
        "y": y,
        "color": charts.colour(
            "series", scheme, {"columns": 5, "symbolType": symbol} if has_legend else {}
        ),
        "tooltip": charts.tips("series", numbers=["step", "value"]),
    }
    # A step's value lasts until the next, and so the last one to the episode's end.
    data = pd.concat([data, data.groupby("series").tail(1).assign(step=length)])
    if quantity == "probability":
        encoding["y"] = y | {"stack": "zero", "scale": {"nice": False}}
        spec = charts.layer("area", encoding, interpolate="step-after", opacity=0.85)
    else:
        spec = charts.layer("line", encoding, interpolate="step-after", strokeWidth=1.6)
    spec["usermeta"] = {"embedOptions": {"renderer": "svg"}}  # The playhead measures its frame.
    rows = -(-len(scheme) // 5) * has_legend
    height = 125 + 15 * has_legend + 24 * rows + 20 * is_last
    charts.show(spec, data, f"{quantity}-{side}", height, csv=False)
