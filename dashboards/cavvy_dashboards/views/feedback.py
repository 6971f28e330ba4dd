"""Give feedback on episodes, and see what is stored."""

import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

import streamlit as st

from cavvy import InputError, feedback, results
from cavvy.feedback import Query
from cavvy_dashboards import address, elements, raters
from cavvy_dashboards.views import feedback_answers, feedback_records
from cavvy_dashboards.views.feedback_answers import Asked

_COMMAND = "cavvy collect run:NAME --episodes 10 --video --each-checkpoint"
_SAMPLED = "datasets"
_SEGMENTS = (0, 10, 25, 50, 100, 200)

Source = tuple[str, object, Callable[[int], list[Query]]]
"""A kind of feedback, all that decides which queries come, and a way to get the next few."""


def page() -> None:
    views = ["give feedback", "stored feedback"]
    if address.switch("View", "view", views, label_visibility="collapsed") == views[1]:
        feedback_records.show()
        return
    datasets = [own for own in results.datasets() if own["episodes"]]
    if not datasets:
        elements.suggest("There are no episodes to judge yet. Record a run's with:", _COMMAND)
        return
    loops = {f"the loop {own['name']}": own for own in feedback.waiting_loops()}
    with st.container(horizontal=True, vertical_alignment="bottom"):
        rater = raters.name()
        asker = _choose_asker(list(loops))
        loop = loops.get(asker)
        kind, choices, fetch = _looped(loop, rater) if loop else _sampled(datasets, rater)
        shows_reward = address.flag("Show the true reward", "reward")
    if loop:
        _progress(loop)
    query = _present((rater, kind, choices), fetch)
    if query:
        feedback_answers.ask(Asked(kind, query, rater), shows_reward)
    else:
        st.success("You have answered all that there is to ask here.")
    feedback_answers.offer_undo(rater)
    elements.run_script(Path(__file__).with_name("answering.js"))


def _choose_asker(loops: list[str]) -> str:
    """It stays in the address, or a loop that began or ceased to wait would change the page."""
    given = st.query_params.setdefault("from", [*loops, _SAMPLED][0])
    options = list(dict.fromkeys([*loops, _SAMPLED, given]))
    if len(options) > 1:
        address.one("Queries from", "from", options, width=260)
    if given not in (*loops, _SAMPLED):
        raise InputError("That loop is not waiting now. Come back when it is, or choose above.")
    return given


def _looped(loop: dict[str, Any], rater: str) -> Source:
    choices = loop["name"], loop["round"]
    return "comparison", choices, lambda count: feedback.open_queries(rater, loop["name"])[:count]


def _progress(loop: dict[str, Any]) -> None:
    answered, needed = int(loop["answered"]), int(loop["needed"])
    text = f"{answered} of the {needed} answers that this round needs"
    st.progress(min(1, answered / max(1, needed)), text)
    if answered >= needed:
        command = shlex.join(["cavvy", "resume", f"run:{loop['name']}"])
        elements.suggest("The loop has enough answers. Let it go on with:", command)


def _sampled(datasets: list[dict[str, Any]], rater: str) -> Source:
    kinds = sorted(feedback.KINDS, key=lambda kind: kind != "comparison")
    kind = address.one("Kind", "kind", kinds, format_func=feedback_records.worded, width=190)
    names = [own["name"] for own in datasets]
    if "datasets" not in st.query_params:  # A new dataset must not take the place of this one.
        st.query_params["datasets"] = max(datasets, key=lambda own: bool(own["videos"]))["name"]
    chosen = address.several("Datasets", "datasets", names, names[:1], width="stretch")
    options: dict[str, Any] = {"kind": kind}
    with st.popover("Sampling", icon=":material/tune:"):
        samplers = sorted(feedback.sampler_names(), key=lambda name: name != "random")
        options["sampler"] = address.one("Sampler", "sampler", samplers)
        if options["sampler"] == "manual":
            hint = "demos/0 demos/1@10:60; demos/0 demos/2"
            listed = address.text("Queries", "queries", placeholder=hint)
            queries = [_targets(own) for own in listed.split(";") if own.strip()]
            options["settings"] = {"queries": queries}
        else:
            steps = address.one("Show", "segment", _SEGMENTS, format_func=_stretch)
            options["segment"] = steps or None
        if options["sampler"] not in ("random", "sequential", "manual"):
            model = address.one("Reward model of", "model", [*feedback.reward_runs(), "none"])
            options["reward_from"] = None if model == "none" else f"run:{model}"
        if kind == "ranking":
            options["size"] = address.one("How many to rank", "size", range(3, 9))

    def fetch(count: int) -> list[Query]:
        if not chosen:
            raise InputError("Choose a dataset above.")
        return feedback.sample_queries(chosen, rater, count=count, **options)

    return kind, (chosen, options), fetch


def _targets(query: str) -> list[str]:
    """A dataset's name may hold spaces, so a target ends only at its episode or steps."""
    return [own.strip(" ,") for own in re.findall(r"[^/]+/[^\s,]*|.+", query.strip(" ,"))]


def _stretch(steps: int) -> str:
    return f"segments of {steps} steps" if steps else "whole episodes"


def _present(choices: object, fetch: Callable[[int], list[Query]]) -> Query | None:
    """A query stays until this rater is done with it, whatever others store meanwhile."""
    state = st.session_state
    if state.get("choices") != choices:
        state.update(choices=choices, query=None, passed=[], answered={})
    if state["query"] is None:
        waiting = fetch(len(state["passed"]) + 1)
        state["query"] = next((own for own in waiting if own not in state["passed"]), None)
    query: Query | None = state["query"]
    return query
