"""Importing and exporting feedback."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, get_args

from cavvy.contracts.records.targets import Provenance
from cavvy.errors import InputError
from cavvy.feedback import formats, ledger
from cavvy.feedback.dataset_cache import DatasetCache
from cavvy.feedback.formats import DIMENSIONS, at_line
from cavvy.feedback.translators import SCRIPTED, Feedback, translate
from cavvy.files import new_path
from cavvy.inputs import folded, read_text
from cavvy.inputs.json_text import parse_json
from cavvy.inputs.tables import number
from cavvy.inputs.text import MIB, decode

LARGEST_FILE = 64 * MIB
_WRITERS = {"jsonl": formats.as_json_lines, "csv": formats.as_csv}
_TRUTHS = dict.fromkeys(["true", "yes", "y", "1"], True) | dict.fromkeys(
    ["false", "no", "n", "0"], False
)
_NOT_A_PERSON = "That answer is scripted, and cannot be imported as a person's."


def to_text(records: Sequence[Feedback], format: str) -> str:
    """The contents of a `jsonl` or `csv` file."""
    if format not in _WRITERS:
        raise InputError(f"Feedback is written as .jsonl or .csv, not as '{format}'.")
    return _WRITERS[format](records)


def export_records(path: str | Path, datasets: str | Sequence[str] = (), **filters: Any) -> int:
    """Write what `records` lists to a new `.jsonl` or `.csv` file, and return how many."""
    found = ledger.records(datasets, **filters)
    text = to_text(found, Path(path).name.rpartition(".")[2].lower())
    with new_path(path) as partial:
        partial.write_bytes(text.encode())
    return len(found)


def import_records(source: str | Path | bytes, *, rater: str | None = None) -> list[Feedback]:
    """Store all answers of a file, or of its contents, or none. Returns those that are new.

    `rater` is for rows that name none. An answer that has since been changed or undone is not new.
    """
    cache = DatasetCache()
    if isinstance(source, bytes):
        path, text = "The file", decode(source, "The file", LARGEST_FILE)
    else:
        path, text = str(source), read_text(source, LARGEST_FILE)
    try:
        found, undated = {}, set()
        for line, row in formats.rows(text):
            with at_line(line):
                found[line] = _record(row, rater, cache)
            if row.get("time") is None:
                undated.add(line)
        outdated = _check_against_store(found, undated, cache)
    except InputError as error:
        raise InputError(f"{path}, {error} Nothing was imported.") from None
    if not found:
        raise InputError(f"{path} has no answers. Nothing was imported.")
    given = [record for line, record in found.items() if line not in outdated]
    saved = ledger.save(cache, given, keep_later=True) if given else []
    return [own for own, stored in zip(given, saved, strict=True) if own is stored]


def _record(row: Mapping[str, Any], rater: str | None, cache: DatasetCache) -> Feedback:
    row = {key: value for key, value in row.items() if value is not None}
    given_id, time = str(row.pop("id", "")).strip(), row.pop("time", None)
    name = row.pop("rater", rater)
    name = str(name) if type(name) is int else name
    if name is None:
        raise InputError("The row names no rater. Add one, or give one for the whole file.")
    is_marked = given_id.casefold().startswith(SCRIPTED) or folded(str(name)) == SCRIPTED
    scripted = _truth("scripted", row.pop("scripted", is_marked))
    if is_marked and not scripted:
        raise InputError(_NOT_A_PERSON)
    kind, targets = folded(str(row.pop("kind", ""))), _listed(row.pop("targets", []))
    targets = [own if isinstance(own, dict) else {"target": own} for own in targets]
    stated = {key: folded(str(row.pop(key))) for key in DIMENSIONS if key in row}
    texts = [own.get("target", "") for own in targets]
    record = cache.checked(translate(kind, texts, name, scripted, _answer(row)))
    if not given_id:  # What was once stored and exported can always come back.
        cache.require_a_change(record)
    for key, value in stated.items():
        if value != getattr(record, key):
            raise InputError(f"The {key} of this {kind} is {getattr(record, key)}, not '{value}'.")
    origins = [_origin(own.get("origin")) for own in targets]
    each = zip(record.targets, origins, strict=True)
    return replace(
        record,
        id=_id(given_id, scripted) if given_id else record.id,
        time=record.time if time is None else _time(time),
        targets=tuple(
            own if own.origin == "generated" else replace(own, origin=origin or own.origin)
            for own, origin in each
        ),
    )


def _answer(row: dict[str, Any]) -> dict[str, Any]:
    """The payload, which may also lie beside the other fields, with its numbers and lists read."""
    payload = row.pop("payload", {})
    if not isinstance(payload, dict) or payload.keys() & row.keys():
        raise InputError("'payload' should be an object, with no key that is also beside it.")
    answer = {key: value for key, value in (row | payload).items() if value is not None}
    if _truth("skip", answer.pop("skip", False)):
        answer["skip"] = True
    for key, separator in {"ranks": r"[\s,;|]+", "features": r"\s*\|\s*", "action": ""}.items():
        if isinstance(text := answer.get(key), str):
            text = text.strip()
            whole = re.split(separator, text) if separator else text
            answer[key] = parse_json(text) if text.startswith("[") else whole
    for key in answer.keys() & {"value", "ranks", "action"}:
        own = answer[key]
        answer[key] = list(map(number, own)) if isinstance(own, list) else number(own)
    return answer


def _check_against_store(
    found: Mapping[int, Feedback], undated: set[int], cache: DatasetCache
) -> set[int]:
    """No row may contradict another, alter a stored answer, or be a scripted one in disguise.

    Returns the lines whose answers have been undone since, and the `undated` ones whose answers
    were given at some time: those would count as the latest, and undo a change of mind.
    """
    if not found:
        return set()
    questions = {n: cache.question(own.kind, own.targets, own.payload) for n, own in found.items()}
    with cache.workspace.reading() as session:
        earlier = ledger.answers_to(session, list(questions.values()))
        taken, undone = ledger.ids_in_use(session), ledger.undone(session)
    first: dict[Any, int] = {}
    outdated = set()
    for line, record in found.items():
        with at_line(line):
            stored = earlier[questions[line]]
            is_known = any(own.id == record.id and _says(own) == _says(record) for own in stored)
            in_disguise = any(own.scripted and own.time == record.time for own in stored)
            if in_disguise and not (record.scripted or is_known):
                raise InputError(_NOT_A_PERSON)
            if record.id in taken and not is_known:
                raise InputError("Another answer has this id. To change an answer, clear its id.")
            for key in (record.id, (record.rater, record.scripted, questions[line])):
                other = first.setdefault(key, line)
                if (questions[other], _says(found[other])) != (questions[line], _says(record)):
                    same = "id" if key == record.id else "rater and question"
                    raise InputError(f"Line {other} has the same {same}, and another answer.")
        undone_at = undone.get(ledger.digest(record, questions[line]))
        was_undone = undone_at is not None and (line in undated or record.time <= undone_at)
        if was_undone or (line in undated and _says(record) in map(_says, stored)):
            outdated.add(line)
    return outdated


def _says(record: Feedback) -> Any:
    return record.rater, record.scripted, ledger.meaning(record)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _truth(key: str, given: Any) -> bool:
    if (truth := _TRUTHS.get(folded(str(given)))) is None:
        raise InputError(f"'{key}' should be true or false, not {given!r}.")
    return truth


def _origin(given: Any) -> Any:
    if given is not None and folded(str(given)) not in get_args(Provenance):
        raise InputError(f"An origin is offline, online or generated, not {given!r}.")
    return given and folded(given)


def _id(given: str, scripted: bool) -> str:
    if not re.fullmatch(r"\w[\w.:-]{0,99}", given, re.ASCII):
        raise InputError(f"An id has up to 100 letters, digits and dashes, unlike {given!r}.")
    own = given.lower()
    return f"{SCRIPTED}-{own}" if scripted and not own.startswith(SCRIPTED) else own


def _time(given: Any) -> datetime:
    try:
        time = datetime.fromisoformat(given.strip().upper())
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, AttributeError, OverflowError):
        raise InputError(f"Write the time as in 2030-01-31T14:05:00Z, not {given!r}.") from None
