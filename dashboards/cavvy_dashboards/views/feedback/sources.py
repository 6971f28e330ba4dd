"""Where a rater's queries come from: a loop, or a sampler's choice among datasets."""

import re
import secrets
from dataclasses import dataclass
from typing import Any, Protocol

import streamlit as st

from cavvy import feedback, results
from cavvy.feedback import Target
from cavvy_dashboards import address, elements, pages, run_choice
from cavvy_dashboards.views.feedback import records

_SAMPLED = "datasets"
_SEGMENTS = (0, 10, 25, 50, 100, 200)
_WITHOUT_MODEL = ("random", "sequential", "manual")

Targets = tuple[Target, ...]


class Source(Protocol):
    @property
    def kind(self) -> str: ...

    @property
    def choices(self) -> object:
        """All that decides which queries come."""

    def fetch(self, rater: str, count: int) -> list[Targets]: ...

    def introduce(self) -> None:
        """Draw what belongs above a query."""

    def conclude(self) -> None:
        """Say why there is no query."""


def choose(datasets: list[dict[str, Any]]) -> Source:
    """It stays in the address, or a loop that began or ceased to wait would change the page."""
    runs, rounds = results.overview(), {own["name"]: own for own in feedback.waiting_loops()}
    loops = {run_choice.as_asker(own): own for own in runs["name"][runs["job"] == "feedback_loop"]}
    waiting, sampled = list(map(run_choice.as_asker, rounds)), [_SAMPLED] * bool(datasets)
    first = sampled if "datasets" in st.query_params else []
    given = st.query_params.setdefault("from", [*first, *waiting, _SAMPLED][0])
    options = list(dict.fromkeys([*waiting, *sampled, *loops.keys() & {given}]))
    if options != [given] or given != _SAMPLED:
        address.exactly("Source of queries", "from", options, width=240)
    if given == _SAMPLED:
        return Sampled.ask(datasets)
    return Loop(results.show(loops[given]), rounds.get(loops[given]))


@dataclass(frozen=True)
class Loop:
    run: results.Result
    round: dict[str, Any] | None
    """The one that is waiting, if one is."""
    kind = "comparison"

    @property
    def choices(self) -> object:
        return self.run.id, self.round and self.round["round"]

    def fetch(self, rater: str, count: int) -> list[Targets]:
        return [own.targets for own in feedback.open_queries(rater, self.run.id)[:count]]

    def introduce(self) -> None:
        if self.round is None:
            return
        answered, needed = self.round["answered"], self.round["needed"]
        which = f"Round {self.round['round']} of {self.round['rounds']}"
        if answered < needed:
            st.progress(answered / needed, f"{which}: {answered} of the {needed} answers it needs")
            return
        with st.container(horizontal=True, vertical_alignment="center"):
            st.markdown(f"{which} has enough answers. Let the loop go on with:", width="content")
            st.code(run_choice.resume_command(self.run), language="bash", wrap_lines=True)

    def conclude(self) -> None:
        if self.round:
            st.success("Every pair of this round has been answered.")
            return
        if self.run.status == "completed":
            st.success("This loop has finished. It needs no more answers.")
        elif self.run.status == "running":
            st.info("This loop is training. If it has another round, that will appear here.")
        else:
            run_choice.show_state(self.run)
        pages.link("run", "Its curves", run=self.run.name)


@dataclass(frozen=True)
class Sampled:
    kind: str
    datasets: list[str]
    options: dict[str, Any]

    @classmethod
    def ask(cls, datasets: list[dict[str, Any]]) -> "Sampled":
        kinds = sorted(feedback.KINDS, key=lambda kind: kind != "comparison")
        kind = address.one("Kind", "kind", kinds, format_func=records.worded, width=180)
        usual = max(datasets, key=lambda own: bool(own["videos"]))["name"]
        st.query_params.setdefault("datasets", usual)  # A new one must not take its place.
        names = [own["name"] for own in datasets]
        chosen = address.several("Datasets", "datasets", names, [], width="stretch")
        with st.popover("Sampling", icon=":material/tune:"):
            return cls(kind, chosen, _ask_sampling(kind, chosen))

    @property
    def choices(self) -> object:
        return self.datasets, self.options

    def fetch(self, rater: str, count: int) -> list[Targets]:
        if self._lack():
            return []
        found = feedback.sample_queries(
            self.datasets, rater, kind=self.kind, count=count, **self.options
        )
        return [own.targets for own in found]

    def introduce(self) -> None:
        pass

    def conclude(self) -> None:
        if lack := self._lack():
            st.info(lack)
        elif self.fetch(secrets.token_hex(16), 1):  # What a newcomer would be asked.
            st.success("You have answered all that there is to ask here.")
        else:
            message = (
                f"Nothing can be asked: there are too few episodes for a {self.kind}. Add a "
                "dataset, show shorter segments under Sampling, or record more with:"
            )
            elements.suggest(message, "cavvy collect run:NAME --episodes 10 --video")

    def _lack(self) -> str | None:
        if not self.datasets:
            return "Choose a dataset above."
        if self.options.get("settings") == {"queries": []}:
            return (
                "List the queries under Sampling, as in `demos/0 demos/1@10:60; demos/0 demos/2`."
            )
        return None


def _ask_sampling(kind: str, datasets: list[str]) -> dict[str, Any]:
    samplers = sorted(feedback.sampler_names(), key=lambda name: name != "random")
    options: dict[str, Any] = {"sampler": address.one("Sampler", "sampler", samplers)}
    if options["sampler"] == "manual":
        hint = "demos/0 demos/1@10:60; demos/0 demos/2"
        listed = address.text("Queries", "queries", placeholder=hint)
        options["settings"] = {
            "queries": [_targets(own) for own in listed.split(";") if own.strip()]
        }
    else:
        options["segment"] = address.one("Show", "segment", _SEGMENTS, format_func=_stretch) or None
    if options["sampler"] not in _WITHOUT_MODEL:
        model = address.one("Reward model of", "model", [*feedback.reward_runs(datasets), "none"])
        options["reward_from"] = None if model == "none" else f"run:{model}"
    if kind == "ranking":
        options["size"] = address.one("How many to rank", "size", range(3, 9))
    return options


def _targets(query: str) -> list[str]:
    """A dataset's name may hold spaces, so a target ends only at its episode or steps."""
    return [own.strip(" ,") for own in re.findall(r"[^/]+/[^\s,]*|.+", query.strip(" ,"))]


def _stretch(steps: int) -> str:
    return f"segments of {steps} steps" if steps else "whole episodes"
