"""`cavvy feedback`."""

import json as json_text
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

from cavvy import feedback as api
from cavvy.runs.launching import start_run
from cavvy.specs.catalog import find_job
from cavvy.specs.jobs import TrainSpec
from cavvy_flows.cli.commands.jobs import Resume, report, starter
from cavvy_flows.cli.flags import with_flags
from cavvy_flows.cli.output import Json, Output, Quiet
from cavvy_flows.tables import table

Datasets = Annotated[str, Parameter(help="Only feedback on these datasets.")]
Rater = Annotated[str | None, Parameter(help="Only this rater's answers.")]
Kind = Annotated[str | None, Parameter(help=f"Only one kind: {', '.join(api.KINDS)}.")]
_LOOP, _FIT = find_job("feedback_loop"), find_job("feedback_fit")
_LOOP_FLAGS = sorted(
    (key for key in _LOOP.spec.model_fields if key not in ("video", "reward_from")),
    key=lambda key: key in TrainSpec.model_fields,
)
_SHOWN, _WIDEST = 50, 60

feedback = App(name="feedback", help="Learn from comparisons, ratings and corrections.")


@feedback.command(name="loop", help=_LOOP.spec.__doc__)
@with_flags(_LOOP.spec, _LOOP.positional, _LOOP_FLAGS)
def loop(
    given: dict[str, Any],
    *,
    no_video: Annotated[bool, Parameter(help="Ask people without filming.")] = False,
    resume: Resume = False,
    quiet: Quiet = False,
    json: Json = False,
) -> None:
    spec = _LOOP.parse(given | {"video": not no_video})
    report(Output(json), lambda: starter(resume)(_LOOP, spec, quiet))


@feedback.command(name="fit", help=_FIT.spec.__doc__)
@with_flags(_FIT.spec, _FIT.positional)
def fit(given: dict[str, Any], *, quiet: Quiet = False, json: Json = False) -> None:
    report(Output(json), lambda: start_run(_FIT, _FIT.parse(given), quiet))


@feedback.command(name="list")
def listing(
    *datasets: Datasets,
    rater: Rater = None,
    kind: Kind = None,
    last: Annotated[
        int | None, Parameter(help=f"How many of the latest: {_SHOWN}, or all as JSON.")
    ] = None,
    json: Json = False,
) -> None:
    """List the answers that stand, and the loops that wait for more."""
    limit = _SHOWN if last is None and not json else last
    found = api.records(datasets, rater=rater, kind=kind, last=limit)
    notes = [
        f"'{loop['name']}' is waiting, with {loop['answered']} of {loop['needed']} answers."
        for loop in api.waiting_loops()
    ]
    if last is None and len(found) == limit:
        notes.insert(0, f"These are the latest {limit}. See more with --last N.")
    shown = _table(found) if found else "No feedback. Give some in: cavvy dashboard"
    Output(json).print([record.to_json() for record in found], shown, *notes)


@feedback.default
def _overview(*, json: Json = False) -> None:
    listing(json=json)


@feedback.command
def undo(
    id: Annotated[str | None, Parameter(help="An answer's id.")] = None,
    /,
    *,
    rater: Annotated[str | None, Parameter(help="Undo this rater's latest answer.")] = None,
    json: Json = False,
) -> None:
    """Take an answer back."""
    record = api.undo(id, rater=rater)
    Output(json).print(record.to_json(), "Undone:", _table([record]))


@feedback.command(name="import")
def bring_in(
    file: Annotated[Path, Parameter(help="JSON Lines or CSV, of up to 64 MiB.")],
    /,
    *,
    rater: Annotated[str | None, Parameter(help="The rater of rows that name none.")] = None,
    json: Json = False,
) -> None:
    """Store a file's answers, all or none."""
    new = api.import_records(file, rater=rater)
    scripted = sum(record.scripted for record in new)
    said = f"New answers: {len(new):,}, of which {scripted:,} scripted."
    Output(json).print({"imported": len(new), "scripted": scripted}, said)


@feedback.command
def export(
    file: Annotated[str, Parameter(help="A new file, ending in .jsonl or .csv.")],
    /,
    *datasets: Datasets,
    rater: Rater = None,
    kind: Kind = None,
    json: Json = False,
) -> None:
    """Write answers to a file."""
    count = api.export_records(file, datasets, rater=rater, kind=kind)
    Output(json).print({"exported": count, "file": file}, f"Answers written to {file}: {count:,}.")


def _table(records: list[api.Feedback]) -> Any:
    rows = [
        [
            own.id,
            f"{own.time:%Y-%m-%d %H:%M}",
            own.rater,
            "scripted" if own.scripted else "person",
            own.kind,
            ", ".join(map(str, own.targets)),
            _answer(own.payload),
        ]
        for own in records
    ]
    return table(["id", "time (UTC)", "rater", "by", "kind", "targets", "answer"], rows)


def _answer(payload: dict[str, Any]) -> str:
    """On one line, and without the control characters by which a text could steer a terminal."""
    parts = [f"{key}: {json_text.dumps(own, ensure_ascii=False)}" for key, own in payload.items()]
    text = "".join(letter if letter.isprintable() else " " for letter in "; ".join(parts))
    return text if len(text) <= _WIDEST else text[: _WIDEST - 1] + "…"
