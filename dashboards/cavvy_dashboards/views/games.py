"""Leagues and tournaments: ratings, and who beats whom."""

import pandas as pd
import streamlit as st

from cavvy import results
from cavvy_dashboards import address, charts, elements, run_choice

_COMMAND = "cavvy league ppo pettingzoo:pettingzoo.classic.tictactoe_v3"
_MOST_IN_THE_GRID, _LONGEST_NAME = 12, 32


def page() -> None:
    run = run_choice.choose(
        ("league", "tournament"), "No games have been played yet. Try:", _COMMAND
    )
    if run is None:
        return
    ratings, pairs = results.ratings(run.id), results.pairs(run.id)
    if run.job == "league" and run.spec["seeds"] > 1:
        league = address.exactly("League", "population", range(run.spec["seeds"]), 0, width=200)
        ratings = ratings[ratings["league"] == league]
        pairs = pairs[pairs["policy"].isin(ratings["policy"])]
    games = int(pairs[["wins", "draws", "losses"]].sum().sum())
    facts = {"Game": run.env, "Agent": run.agent, "Matchmaker": run.spec.get("matchmaker")}
    elements.facts(run.status, facts | {"Rated games": f"{games:,}"})
    run_choice.show_state(run)
    if ratings.empty:
        st.info("The first generation has not ended.")
        return
    names = (_league if run.job == "league" else _tournament)(ratings)
    caption = "The share of the points that each row took from each column. A draw is half a point."
    elements.section("Who beats whom", caption)
    _grid(pairs, names)
    elements.table(pairs, "pairs")


def _league(ratings: pd.DataFrame) -> dict[str, str]:
    """Returns the names in the grid: the latest snapshots by member, and older ones by step."""
    elements.section("Ratings", "Each member's snapshots, on Elo's scale. Random moves have 0.")
    data = ratings.assign(member=[f"member {own}" for own in ratings["member"]])
    x = charts.number("step", charts.STEPS, zero=True, nice=False)
    members = charts.colour("member", charts.in_turn(data["member"].unique()))
    lines = charts.lines(x, charts.number("rating", "rating"), members, band=False, dots=True)
    charts.show(lines, data, "ratings", 340)
    is_latest = data["step"] == data.groupby("member")["step"].transform("max")
    latest = data[is_latest].sort_values("rating", ascending=False)
    names = dict(zip(latest["policy"], latest["member"], strict=True))
    past = data[~is_latest].sort_values("step", ascending=False)
    steps = past["step"].unique()
    size = -(-len(steps) // max(4, _MOST_IN_THE_GRID - len(latest))) or 1
    for first in range(0, len(steps), size):
        some = steps[first : first + size]
        label = f"steps {some[-1]:,} to {some[0]:,}" if len(some) > 1 else f"step {some[0]:,}"
        names |= dict.fromkeys(past["policy"][past["step"].isin(some)], label)
    return names | {"random": "random"}


def _tournament(ratings: pd.DataFrame) -> dict[str, str]:
    """Returns the names in the charts. A long reference keeps its end, where they differ."""
    elements.section("Ratings", "On Elo's scale, with 95% intervals. The mean is 0.")
    names = {
        own: f"{place}. {'…' * (len(own) > _LONGEST_NAME)}{own[-_LONGEST_NAME:]}"
        for place, own in enumerate(ratings["policy"], start=1)
    }
    order = list(names.values())
    colours = charts.colour("name", dict.fromkeys(order, charts.ACCENT), {})
    bars = charts.intervals(charts.number("value", "rating"), charts.names("name", order), colours)
    data = ratings.rename(columns={"rating": "value"}).assign(name=order)
    charts.show(bars, data, "ratings", 90 + 28 * len(order))
    return names


def _grid(pairs: pd.DataFrame, names: dict[str, str]) -> None:
    turned = {"policy": "against", "against": "policy", "wins": "losses", "losses": "wins"}
    both = pd.concat([pairs, pairs.rename(columns=turned)])
    both = both.assign(policy=both["policy"].map(names), against=both["against"].map(names))
    data = (
        both[both["policy"] != both["against"]].groupby(["policy", "against"], as_index=False).sum()
    )
    data["share"] = (data["wins"] + data["draws"] / 2) / data[["wins", "draws", "losses"]].sum(
        axis=1
    )
    order = list(dict.fromkeys(names.values()))
    cell = {
        "x": charts.names("against", order, orient="top", labelAngle=-25, labelOverlap=False),
        "y": charts.names("policy", order),
        "tooltip": charts.tips("policy", "against", numbers=["wins", "draws", "losses"]),
    }
    share = {"field": "share", "type": "quantitative"}
    shade = {"scheme": {"name": "redblue", "extent": [0.2, 0.8]}, "domain": [0, 1]}
    layers = [
        charts.layer("rect", cell | {"color": share | {"scale": shade, "legend": None}}),
        charts.layer("text", cell | {"text": share | {"format": ".0%"}}, color="black"),
    ]
    charts.show({"layer": layers}, data, "who-beats-whom", 130 + 30 * len(order))
