"""Which is better, and how sure are we?"""

import functools
from importlib.util import find_spec

import streamlit as st

from cavvy import results
from cavvy_dashboards import address, charts, elements
from cavvy_dashboards.views import compare_choice

_STATISTICS = {"iqm": "IQM", "mean": "Mean", "median": "Median", "optimality_gap": "Optimality gap"}
_ROW = 30


def page() -> None:
    everything = results.overview()
    if everything["iqm"].isna().all():
        message = "No run has a score yet. Train two agents, and compare them here:"
        elements.suggest(message, "cavvy train ppo CartPole-v1\ncavvy train a2c CartPole-v1")
        return
    comparison = compare_choice.choose(everything)
    if comparison is None:
        st.info("Choose some runs, or a tag.")
        return
    numbers = dict(zip(everything["name"], everything["number"], strict=True))
    oldest = comparison.members["run"].map(numbers).groupby(comparison.members["contender"]).min()
    scheme = charts.colours(
        {own: int(oldest.fillna(0)[own]) for own in comparison.contenders if own in oldest}
    )
    if comparison.notes:
        with st.expander(f"Caveats ({len(comparison.notes)})", len(comparison.notes) <= 3):
            st.text("\n".join(comparison.notes))
    if len(comparison.aggregates):
        _statistics(comparison, scheme)
    _curves(comparison, scheme)
    _tables(comparison)
    _files(comparison)


def _statistics(comparison: results.Comparison, scheme: dict[str, str]) -> None:
    is_lower = comparison.is_lower_better
    left, right = st.columns(2, gap="medium")
    with left:
        better = "Lower is better." if is_lower else "For the optimality gap, lower is better."
        elements.section("Scores", f"With 95% intervals. {better}")
        statistic = address.switch(
            "Statistic",
            "statistic",
            list(_STATISTICS),
            format_func=_STATISTICS.get,
            label_visibility="collapsed",
        )
        data = comparison.aggregates[comparison.aggregates["statistic"] == statistic]
        data = data.sort_values("value", ascending=is_lower or statistic == "optimality_gap")
        x = charts.number("value", f"{_STATISTICS[statistic]} of the {comparison.unit}", padding=12)
        y = charts.names("contender", list(data["contender"]))
        spec = charts.intervals(x, y, charts.colour("contender", scheme, {}))
        charts.show(spec, data, "scores", 80 + _ROW * len(data))
    with right:
        _improvement(comparison, scheme)


def _improvement(comparison: results.Comparison, scheme: dict[str, str]) -> None:
    if comparison.improvement.empty:
        return
    elements.section(
        "Probability of improvement",
        "The chance that a member beats one of each rival. An interval clear of 0.5 is evidence.",
    )
    ranked = comparison.ranking
    own = address.one("Contender", "contender", ranked, label_visibility="collapsed")
    data = comparison.improvement[comparison.improvement["contender"] == own]
    x = charts.number("value", f"probability that {own} is better", {"grid": True}, domain=[0, 1])
    y = charts.names("against", [rival for rival in ranked if rival in set(data["against"])])
    spec = charts.intervals(x, y, charts.colour("against", scheme, {}))
    even = charts.layer("rule", {"x": {"datum": 0.5}}, color=charts.GREY, strokeDash=[4, 4])
    charts.show({"layer": [even, *spec["layer"]]}, data, "improvement", 80 + _ROW * len(ranked))


def _curves(comparison: results.Comparison, scheme: dict[str, str]) -> None:
    left, right = st.columns(2, gap="medium")
    group = charts.colour("contender", scheme)
    height = 300 + 10 * len(scheme)
    if len(comparison.profiles):
        with left:
            way, side = ("left", "below") if comparison.is_lower_better else ("right", "above")
            elements.section("Performance profiles", f"Higher and further {way} is better.")
            x = charts.number("threshold", comparison.unit)
            y = charts.number("value", f"share of members {side} it", domain=[0, 1])
            spec = charts.lines(x, y, group, band=True, dots=False, interpolate="step-after")
            charts.show(spec, comparison.profiles, "profiles", height)
    if envs := list(dict.fromkeys(comparison.curves["env"])):
        with right:
            elements.section("Learning curves", "The IQM of the members, with its 95% interval.")
            env = address.one("Environment", "env", envs) if len(envs) > 1 else envs[0]
            data = comparison.curves[comparison.curves["env"] == env]
            x, y = charts.number("step", charts.STEPS), charts.number("value", comparison.metric)
            dots = bool((data["contender"].value_counts() == 1).any())
            charts.show(charts.lines(x, y, group, band=True, dots=dots), data, "curves", height)
            for own in data[data["failed"] > 0].drop_duplicates("contender").itertuples():
                st.text(f"{own.contender}: {own.failed} of {own.members} failed")


def _tables(comparison: results.Comparison) -> None:
    is_return = comparison.ranked_by == "return"  # A metric's name must not become Markdown.
    elements.section(f"{'Return' if is_return else 'The metric'} in each environment")
    returns = comparison.returns.assign(runs=comparison.returns["runs"].str.join(", "))
    names = {"env": "environment", "low": "95% low", "high": "95% high"}
    names["value"] = "IQM" if is_return else f"IQM of {comparison.ranked_by}"
    elements.table(returns.rename(columns=names).round(3), "returns")
    if len(comparison.differences):
        elements.section("Settings that differ")
        wide = comparison.differences.pivot(
            index=["env", "setting"], columns="contender", values="value"
        )
        wide = wide.rename_axis(index=["environment ", "setting "], columns=None).reset_index()
        elements.table(wide, "differences")
    st.text(comparison.method)


def _files(comparison: results.Comparison) -> None:
    elements.section("For a paper")
    figures = {"intervals": comparison.aggregates, "improvement": comparison.improvement}
    figures |= {"profiles": comparison.profiles, "curves": comparison.curves}
    files = {"comparison.csv": ("csv", ""), "comparison.tex": ("latex", "")}
    if find_spec("matplotlib"):
        files |= {f"{name}.pdf": (name, ".pdf") for name, own in figures.items() if len(own)}
    else:
        st.caption("For PDF figures: `pip install 'cavvy[figures]'`")
    with st.container(horizontal=True, gap="medium"):
        for file, kind in files.items():
            with st.container(width="content"):
                elements.download_file(file, functools.partial(comparison.render, *kind), file)
