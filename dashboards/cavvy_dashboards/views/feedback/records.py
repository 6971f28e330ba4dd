"""The stored feedback as a table, and files of it."""

import functools
import json
from typing import Any

import pandas as pd
import streamlit as st

from cavvy import CavvyError, feedback, results
from cavvy.feedback import Feedback
from cavvy_dashboards import address, elements, raters

_MOST_SHOWN = 2_000
_LONGEST_SUMMARY = 160
_GIVERS = {"anyone": None, "people": False, "the scripted teacher": True}
_DIMENSIONS = ("intention", "actuality", "relation", "content", "granularity")


def show() -> None:
    names = [own["name"] for own in results.datasets()]
    with st.container(horizontal=True, vertical_alignment="bottom"):
        kind = address.one("Kind", "of", ["any", *feedback.KINDS], format_func=worded, width=190)
        giver = address.one("Given by", "by", list(_GIVERS), width=210)
        datasets = address.several("Datasets", "on", names, placeholder="Any", width="stretch")
    listing = st.container()
    _upload()
    wanted: dict[str, Any] = {"kind": None if kind == "any" else kind, "scripted": _GIVERS[giver]}
    found = feedback.records(datasets, last=_MOST_SHOWN, **wanted)
    with listing:
        if not found:
            st.info("No such feedback is stored.")
            return
        _table(found)
        with st.container(horizontal=True, horizontal_alignment="right"):
            for suffix, label in {"jsonl": "JSON Lines", "csv": "CSV"}.items():
                with st.container(width=130):
                    contents = functools.partial(_exported, suffix, datasets, wanted)
                    elements.download_file(f"feedback.{suffix}", contents, label)


def summary(record: Feedback) -> str:
    targets = ", ".join(map(str, record.targets))
    answer = _answer(record, _action_names())
    said = answer if record.payload.get("ranks") else f"{targets}, {answer}"
    text = " ".join(f"{worded(record.kind).capitalize()}: {said}".split()).rstrip(",")
    return text if len(text) <= _LONGEST_SUMMARY else f"{text[:_LONGEST_SUMMARY]}…"


def worded(kind: str) -> str:
    return kind.replace("_", " ")


def _action_names() -> dict[tuple[str, str], str]:
    """By dataset and action, as JSON."""
    return {
        (own["name"], str(action)): name
        for own in results.datasets()
        for action, name in enumerate(
            own["spaces"].get("action_names") or (),
            int(own["spaces"]["action"].get("start", [0])[0]),
        )
    }


def _answer(record: Feedback, action_names: dict[tuple[str, str], str]) -> str:
    match record.payload:
        case {"ranks": ranks}:
            each = list(zip(record.targets, ranks, strict=True))
            tiers = [[str(own) for own, rank in each if rank == n] for n in sorted(set(ranks))]
            return " > ".join(map(" = ".join, tiers))
        case {"skip": True}:
            return "skipped"
        case {"value": value}:
            return f"rated {value:g}"
        case {"action": action}:
            text = json.dumps(action)
            return (
                f"should be {action_names.get((record.targets[0].dataset, text), f'action {text}')}"
            )
        case {"features": names}:
            return (" > " if record.relation == "relative" else ", ").join(names)
    return str(record.payload.get("text", ""))


def _table(found: list[Feedback]) -> None:
    scripted = sum(own.scripted for own in found)
    which = f"The latest {_MOST_SHOWN:,} are shown. " * (len(found) == _MOST_SHOWN)
    st.caption(
        f"{which}{len(found) - scripted:,} from people and {scripted:,} scripted. Features and "
        "text are stored, and do not train the reward model."
    )
    action_names = _action_names()
    rows = [
        {
            "time (UTC)": own.time.strftime("%Y-%m-%d %H:%M:%S"),
            "rater": own.rater,
            "source": "scripted" if own.scripted else "person",
            "kind": worded(own.kind),
            "answer": _answer(own, action_names),
            "targets": ", ".join(map(str, own.targets)),
            "origin": ", ".join(dict.fromkeys(str(target.origin) for target in own.targets)),
        }
        | {name: getattr(own, name) for name in _DIMENSIONS}
        for own in reversed(found)
    ]
    columns: Any = {"answer": {"width": 280}, "targets": {"width": 190}}
    st.dataframe(pd.DataFrame(rows), hide_index=True, column_config=columns, key="table-feedback")


def _exported(suffix: str, datasets: list[str], wanted: dict[str, Any]) -> str:
    return feedback.to_text(feedback.records(datasets, **wanted), suffix)


def _upload() -> None:
    elements.section("Import", "All of a file is stored, or none. A row with no rater is yours.")
    label, types = "A JSON Lines or CSV file", ["jsonl", "csv"]
    with st.container(horizontal=True):
        file = st.file_uploader(label, types, max_upload_size=64, width=520)
        rater = raters.ask()
    if st.button("Import", disabled=file is None) and file is not None:
        st.session_state["imported"] = file.file_id, _import(file.getvalue(), rater)
    match st.session_state.get("imported"):  # Kept, since the page follows what it has stored.
        case (file_id, outcome) if file and file.file_id == file_id:
            _report(outcome)


def _import(contents: bytes, rater: str) -> int | str:
    """How many answers are new, or why none was stored."""
    try:
        return len(feedback.import_records(contents, rater=rater))
    except CavvyError as error:
        return str(error)


def _report(outcome: int | str) -> None:
    if isinstance(outcome, str):
        elements.problem("The file was refused.", outcome)
    elif outcome:
        st.success(f"Imported {outcome:,} new answer{'s' * (outcome != 1)}.")
    else:
        st.info("Nothing in it is new: each answer is stored, or has been changed or undone since.")
