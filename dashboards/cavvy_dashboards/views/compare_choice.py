"""Which runs Compare compares, how it scores them, and what it calls them."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import pandas as pd
import streamlit as st

from cavvy import results
from cavvy.results.display import metric_label
from cavvy_dashboards import address, curves, elements

_PRESELECTED = 3
_MOST_ASKED_FOR_METRICS = 20


def choose(everything: pd.DataFrame) -> results.Comparison | None:
    if st.query_params.get("saved"):
        return _saved(everything)
    everything = everything[everything["members"] > 0]
    with st.container(horizontal=True, vertical_alignment="bottom"):
        runs = address.several("Runs", "runs", list(everything["name"]), _preselected(everything))
        known = {*everything["tags"].explode().dropna(), *st.query_params.get_all("tags")}
        tags = address.several(
            "And runs with all these tags", "tags", sorted(known), width=200, placeholder="Tags"
        )
        is_tagged = everything["tags"].map(set(tags).issubset) & bool(tags)
        chosen = everything[everything["name"].isin(runs) | is_tagged]
        if tags and not is_tagged.any():
            address.left_out(f"No run has all of these tags: {', '.join(tags)}")
        if chosen.empty:
            return None
        options = _ask_metric(chosen)
        scoring = st.popover("Scoring", icon=":material/tune:")
        naming = st.popover("Labels", icon=":material/label:")
    with scoring:
        hint = "Ask about environments like these, and not only about these. Intervals widen."
        options["resample_envs"] = address.flag("Resample environments", "resample", help=hint)
    options |= {"runs": runs, "tags": tags if is_tagged.any() else []}
    options["all_pairs"] = "contender" in st.query_params
    state = chosen[["number", "status", "steps", "created_at"]].to_numpy().tolist()
    plain = _compare(options, state)
    with scoring:
        references = _ask_references(plain, set(everything["env"]))
    with naming:
        labels = _ask_labels(plain, set(everything["name"]))
    if not (references or labels):
        return plain
    return _compare(options | {"references": references, "labels": labels}, state)


@st.cache_resource(max_entries=32, show_spinner="Resampling")
def _compare(options: dict[str, Any], state: object) -> results.Comparison:
    return results.compare(**options)


def _saved(everything: pd.DataFrame) -> results.Comparison:
    stored = list(everything["name"][everything["job"] == "compare"])
    with st.container(horizontal=True, vertical_alignment="bottom"):
        st.button("Choose runs instead", on_click=st.query_params.clear)
        name = address.exactly("Saved comparison", "saved", stored, width=520)
    return results.Comparison.from_json(results.show(name).outcome["comparison"])


def _preselected(everything: pd.DataFrame) -> list[str]:
    """The latest runs, until any run or tag is chosen. They stay put while others finish."""
    if {"runs", "tags"} & set(st.query_params):
        st.query_params.pop("preselected", None)
        return []
    scored = everything[everything["iqm"].notna()]
    kept = [own for own in st.query_params.get_all("preselected") if own in set(scored["name"])]
    if not kept:
        trained = scored[(scored["job"] == "train") & (scored["status"] == "completed")]
        pool = scored if trained.empty else trained
        kept = list(pool["name"][pool["env"] == pool["env"].iloc[0]][:_PRESELECTED])
        st.query_params["preselected"] = kept
    return kept


def _ask_metric(chosen: pd.DataFrame) -> dict[str, Any]:
    """A held-out metric takes the place of the return. A logged one chooses only the curves."""
    names = list(chosen["name"][:_MOST_ASKED_FOR_METRICS])
    means = [item for run in names for item in results.show(run).metrics.items()]
    held_out = sorted({metric_label(name) for name, mean in means if mean is not None})
    logged = curves.in_order(
        metric_label(own) for run in names for own in results.metric_names(run)
    )
    logged = [own for own in logged if own.removeprefix("eval/") not in held_out]
    metric = address.one(
        "Metric",
        "metric",
        ["return", *held_out, *logged],
        format_func=lambda own: f"curves of {own}" if own in logged else own,
        resets=["direction"],
        width=220,
    )
    if metric in logged:
        return {"metric": metric}
    hint = "Which end of the metric is best. By default, what the runs sought, or else the max."
    direction = address.switch("Best is", "direction", ["auto", "max", "min"], help=hint)
    return {"metric": metric, "direction": None if direction == "auto" else direction}


def _ask_references(plain: results.Comparison, elsewhere: Collection[str]) -> dict[str, str]:
    caption = (
        "The values that are scaled to 0 and 1, as LOW:HIGH. By default, the worst and best here."
    )
    elements.section("Reference ranges", caption)
    given, fields = _given("range"), {}
    for env in plain.returns["env"]:
        bare = env.partition(" ")[0]  # It stands for the environment under any arguments.
        name = bare if bare in given and env not in given else env
        fields[name] = name
    return _ask("range", fields, elsewhere, placeholder="LOW:HIGH", width=140)


def _ask_labels(plain: results.Comparison, elsewhere: Collection[str]) -> dict[str, str]:
    """A label is kept under a run's name, since a contender's changes with its rivals."""
    elements.section("Labels", "What each contender is called, here and in the downloads.")
    given = _given("label")
    fields: dict[str, str] = {}
    for contender in plain.contenders:
        runs = plain.returns["runs"][plain.returns["contender"] == contender].explode().tolist()
        named = [own for own in (contender, *runs) if own in given]
        fields |= dict.fromkeys(named or runs[:1], contender)
    return _ask("label", fields, elsewhere, resets=["contender"], width=220)


def _given(kind: str) -> list[str]:
    return [key.partition(".")[2] for key in st.query_params if key.startswith(f"{kind}.")]


def _ask(
    kind: str, fields: Mapping[str, str], elsewhere: Iterable[str], **style: Any
) -> dict[str, str]:
    """What is typed for each name, beside its title. One for a run or an environment that is
    `elsewhere` in the workspace waits in the address until that is chosen again."""
    typed = {}
    for name, title in fields.items():
        with st.container(horizontal=True, vertical_alignment="center"):
            st.text(title, width="stretch")
            key = f"{kind}.{name}"
            typed[name] = address.text(kind.title(), key, label_visibility="collapsed", **style)
    for name in sorted({*_given(kind)} - {*fields, *elsewhere}):
        address.left_out(f"There is a {kind} for '{name}', which is not here.")
    return {name: own.strip() for name, own in typed.items() if own.strip()}
