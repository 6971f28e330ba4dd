"""The stored feedback as a table, and files of it."""

import functools
import json
import tempfile
from pathlib import Path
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
        rater = raters.name()
        kind = address.one("Kind", "of", ["any", *feedback.KINDS], format_func=worded, width=190)
        giver = address.one("Given by", "by", list(_GIVERS), width=210)
        datasets = address.several("Datasets", "on", names, placeholder="Any", width="stretch")
    listing = st.container()
    _upload(rater)
    wanted: dict[str, Any] = {"kind": None if kind == "any" else kind, "scripted": _GIVERS[giver]}
    found = feedback.records(datasets, last=_MOST_SHOWN, **wanted)
    with listing:
        if not found:
            st.info("No such feedback is stored.")
            return
        _table(found)
        with st.container(horizontal=True, horizontal_alignment="right"):
            for file, label in {"feedback.jsonl": "JSON Lines", "feedback.csv": "CSV"}.items():
                with st.container(width=130):
                    contents = functools.partial(_exported, file, datasets, wanted)
                    elements.download_file(file, contents, label)


def summary(record: Feedback) -> str:
    targets = ", ".join(map(str, record.targets))
    said = _answer(record) if record.payload.get("ranks") else f"{targets} {_answer(record)}"
    text = " ".join(f"{worded(record.kind).capitalize()}: {said}".split())
    return text if len(text) <= _LONGEST_SUMMARY else f"{text[:_LONGEST_SUMMARY]}…"


def worded(kind: str) -> str:
    return kind.replace("_", " ")


def _answer(record: Feedback) -> str:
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
            return f"should be action {json.dumps(action)}"
        case {"features": names}:
            return (" > " if record.relation == "relative" else ", ").join(names)
    return str(record.payload.get("text", ""))


def _table(found: list[Feedback]) -> None:
    scripted = sum(own.scripted for own in found)
    which = "The latest " * (len(found) == _MOST_SHOWN)
    st.caption(
        f"{which}{len(found):,} answers: {len(found) - scripted:,} from people and {scripted:,} "
        "scripted. Features and text are stored, and do not train the reward model."
    )
    rows = [
        {
            "time (UTC)": own.time.strftime("%Y-%m-%d %H:%M:%S"),
            "rater": own.rater,
            "source": "scripted" if own.scripted else "person",
            "kind": worded(own.kind),
            "answer": _answer(own),
            "targets": ", ".join(map(str, own.targets)),
            "origin": ", ".join(dict.fromkeys(str(target.origin) for target in own.targets)),
        }
        | {name: getattr(own, name) for name in _DIMENSIONS}
        for own in reversed(found)
    ]
    columns: Any = {"answer": {"width": 280}, "targets": {"width": 190}}
    st.dataframe(pd.DataFrame(rows), hide_index=True, column_config=columns, key="table-feedback")


def _exported(file: str, datasets: list[str], wanted: dict[str, Any]) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        feedback.export_records(Path(folder, file), datasets, **wanted)
        return Path(folder, file).read_bytes()


def _upload(rater: str) -> None:
    elements.section(
        "Import", "A file is stored whole or not at all. Rows with no rater get yours."
    )
    label, types = "A JSON Lines or CSV file", ["jsonl", "csv"]
    file = st.file_uploader(label, types, max_upload_size=64, width=520)
    if not st.button("Import", disabled=file is None) or file is None:
        return
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "upload")  # The browser's name for it is no part of a path.
        path.write_bytes(file.getvalue())
        try:
            added = feedback.import_records(path, rater=rater)
        except CavvyError as error:
            elements.problem("Nothing was imported.", str(error).replace(str(path), file.name))
            return
    st.success(f"Imported {len(added):,} new answer{'s' * (len(added) != 1)}.")
