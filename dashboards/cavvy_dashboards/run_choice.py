"""The run that a page is about, and what to do about the state that it is in."""

import shlex

import streamlit as st

from cavvy import results
from cavvy_dashboards import address, elements, live, pages

_OF_ONE_RUN = ("member", "trial", "population")


def choose(job: str | tuple[str, ...] | None, missing: str, command: str) -> results.Result | None:
    """A run of this job. If there is none, say how to make one."""
    runs = results.overview()
    jobs = [job] if isinstance(job, str) else job
    names = list(runs["name"] if jobs is None else runs["name"][runs["job"].isin(jobs)])
    if not names:
        elements.suggest(missing, command)
        return None
    run = results.show(address.subject("Run", "run", names, resets=_OF_ONE_RUN, width=520))
    if run.status == "running":
        live.watch_progress()
    return run


def show_state(run: results.Result) -> None:
    """Its progress, or else what stopped it and how it goes on."""
    if run.status == "running" and run.progress is not None:
        st.progress(run.progress, f"{run.progress:.0%} done")
    if run.error:
        elements.problem("This run failed:" if run.status == "failed" else "It stopped:", run.error)
    if run.lacks_winner:
        st.warning("There is no winner: at the end, none could be measured.")
    if run.status == "waiting":
        st.info("It is waiting for people's answers.")
        link_to_feedback(run)
    elif run.status == "interrupted":
        elements.suggest("It stopped early. To continue it:", resume_command(run))


def link_to_feedback(run: results.Result) -> None:
    is_loop = run.job == "feedback_loop"
    asking = {"from": as_asker(run.name)} if is_loop else {"datasets": run.spec.get("datasets", [])}
    pages.link("feedback", "Answer on Feedback", **asking)


def as_asker(loop: str) -> str:
    """How the address of Feedback names a loop."""
    return f"the loop {loop}"


def resume_command(run: results.Result) -> str:
    return shlex.join(["cavvy", "resume", run.id if run.name.startswith("-") else run.name])
