"""Give feedback on episodes, and see what is stored."""

import json
from pathlib import Path

import streamlit as st

from cavvy import feedback, results
from cavvy.feedback import Target
from cavvy_dashboards import address, elements, raters
from cavvy_dashboards.views.feedback import answers, records, sources
from cavvy_dashboards.views.feedback.answers import Asked
from cavvy_dashboards.views.feedback.sources import Source, Targets

_COMMAND = "cavvy collect run:NAME --episodes 10 --video --each-checkpoint"


def page() -> None:
    views = ["give feedback", "stored feedback"]
    if address.switch("View", "view", views, label_visibility="collapsed") == views[1]:
        records.show()
        return
    datasets = [own for own in results.datasets() if own["episodes"]]
    datasets = [own for own in datasets if "agents" not in own["spaces"]]
    if not (datasets or st.query_params.get("from")):
        missing = "There are no episodes of one agent to judge yet. Record a run's with:"
        elements.suggest(missing, _COMMAND)
        return
    with st.container(horizontal=True, vertical_alignment="bottom"):
        rater = raters.ask()
        source = sources.choose(datasets)
        shows_reward = address.flag("Show the true reward", "reward")
    with st.container():
        source.introduce()
    targets = _present(source, rater)
    if refusal := st.session_state.pop("refusal", None):
        elements.problem("Nothing was changed.", refusal)
    if targets:
        answers.ask(Asked(source.kind, targets), shows_reward)
    elif passed := st.session_state["passed"]:
        st.info(f"All that is left here is what you skipped: {len(passed):,}.")
        st.button("Ask those again", on_click=passed.clear)
    else:
        source.conclude()
    answers.offer_undo(rater)
    elements.run_script(Path(__file__).with_name("answering.js"))


def _present(source: Source, rater: str) -> Targets:
    """A query stays until it is answered or skipped, whoever comes or stores anything meanwhile."""
    state = st.session_state
    if state.get("choices") != (source.kind, source.choices):
        state.update(choices=(source.kind, source.choices), targets=(), passed=[], answered={})
    if not state["targets"]:
        waiting = source.fetch(feedback.rater_name(rater), len(state["passed"]) + 1)
        state["targets"] = next((own for own in waiting if own not in state["passed"]), ())
    # The browser holds a copy, from which a server that has restarted learns what is on screen.
    text = json.dumps(list(map(str, state["targets"])))
    with st.container(key="unseen"):
        if "on_screen" in state:
            state["on_screen"], text = text, ""
        held = st.text_input("On screen", text, key="on_screen")
    targets = state["targets"] = tuple(map(Target.parse, json.loads(held)))
    return targets
