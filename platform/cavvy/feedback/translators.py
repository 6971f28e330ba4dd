"""The standard record, and the translator that makes one from each kind of answer."""

import math
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from numbers import Real
from typing import Any, Literal

from cavvy.contracts.records.targets import Granularity, Target as Target
from cavvy.errors import InputError, suggest
from cavvy.inputs.names import composed, is_printable

SCRIPTED = "scripted"
"""The scripted teacher's name as a rater, and the start of every scripted record's id."""
MOST_TARGETS, LONGEST_TEXT = 32, 20_000


@dataclass(frozen=True, kw_only=True)
class Feedback:
    """One answer. The last five fields are its dimensions."""

    id: str
    time: datetime
    rater: str
    scripted: bool
    """Whether a program gave it, and not a person."""
    kind: str
    targets: tuple[Target, ...]
    payload: dict[str, Any]
    intention: Literal["evaluate", "instruct", "describe"]
    actuality: Literal["observed", "hypothetical"]
    relation: Literal["absolute", "relative"]
    content: Literal["instance", "feature"]
    granularity: Granularity

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {
            "time": self.time.isoformat(),
            "targets": [{"target": str(own), "origin": own.origin} for own in self.targets],
        }


@dataclass(frozen=True)
class Translator:
    dimensions: tuple[Any, Any, Any, Any]
    """Intention, actuality, relation and content. Granularity follows from the targets."""
    keys: tuple[str, ...]
    read: Callable[[Mapping[str, Any], int], dict[str, Any]]
    """Checks an answer about a number of targets, and returns its payload."""
    count: range = range(1, 2)
    granularities: tuple[Granularity, ...] = ("state", "segment", "episode", "whole")


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and abs(value) < 1e300  # type: ignore[operator]


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _rating(answer: Mapping[str, Any], count: int) -> dict[str, Any]:
    if not _is_number(value := answer.get("value")):
        raise InputError(f"A rating needs a finite number as its 'value', not {value!r}.")
    return {"value": float(answer["value"])}


def _ranks(answer: Mapping[str, Any], count: int) -> dict[str, Any]:
    ranks, skip = _plain(answer.get("ranks")), answer.get("skip", False)
    if not isinstance(skip, bool):
        raise InputError(f"'skip' should be true or false, not {skip!r}.")
    if skip and ranks is not None:
        raise InputError("An answer has 'ranks' or is a 'skip', but not both.")
    if skip:
        return {"skip": True}
    is_list = isinstance(ranks, list | tuple) and len(ranks) == count
    if not is_list or not all(_is_number(n) and n >= 1 and n == math.floor(n) for n in ranks):
        raise InputError(
            f"'ranks' should be a whole number for each of the {count} targets, with 1 for the "
            f"best and equal numbers for a tie, not {ranks!r}."
        )
    return {"ranks": [1 + sorted(ranks).index(own) for own in ranks]}


def _correction(answer: Mapping[str, Any], count: int) -> dict[str, Any]:
    if answer.get("action") is None:
        raise InputError("A correction needs the 'action' that should have been taken.")
    return {"action": _plain(answer["action"])}


def _features(fewest: int) -> Callable[[Mapping[str, Any], int], dict[str, Any]]:
    def read(answer: Mapping[str, Any], count: int) -> dict[str, Any]:
        given = answer.get("features")
        names: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
        names = [composed(name) if isinstance(name, str) else name for name in names]
        if not all(map(_is_text, names)) or not fewest <= len(set(names)) == len(names):
            raise InputError(f"'features' should be a list of {fewest} or more different names.")
        if sum(map(len, names)) > LONGEST_TEXT:
            raise InputError(f"'features' can have {LONGEST_TEXT:,} characters in all.")
        return {"features": names}

    return read


def _text(answer: Mapping[str, Any], count: int) -> dict[str, Any]:
    if not _is_text(answer.get("text")) or len(answer["text"]) > LONGEST_TEXT:
        raise InputError(f"'text' should be a text of 1 to {LONGEST_TEXT:,} characters.")
    return {"text": composed(answer["text"])}


def _is_text(value: Any) -> bool:
    """Half of a surrogate pair could be stored, and then never written to a file."""
    is_filled = isinstance(value, str) and bool(value.strip())
    return is_filled and not any("\ud800" <= letter <= "\udfff" for letter in value)


_STRETCHES: tuple[Granularity, ...] = ("state", "segment", "episode")
_ORDER = ("evaluate", "observed", "relative", "instance"), ("ranks", "skip"), _ranks
TRANSLATORS = {
    "rating": Translator(("evaluate", "observed", "absolute", "instance"), ("value",), _rating),
    "comparison": Translator(*_ORDER, range(2, 3), _STRETCHES),
    "ranking": Translator(*_ORDER, range(2, MOST_TARGETS + 1), _STRETCHES),
    "correction": Translator(
        ("instruct", "hypothetical", "relative", "instance"),
        ("action",),
        _correction,
        granularities=("state",),
    ),
    "demonstration": Translator(
        ("instruct", "hypothetical", "absolute", "instance"),
        (),
        lambda answer, count: {},
        granularities=("segment", "episode", "whole"),
    ),
    "feature_selection": Translator(
        ("describe", "observed", "absolute", "feature"), ("features",), _features(1)
    ),
    "feature_preference": Translator(
        ("describe", "observed", "relative", "feature"), ("features",), _features(2)
    ),
    "text": Translator(("describe", "observed", "absolute", "instance"), ("text",), _text),
}
KINDS = tuple(TRANSLATORS)


def translator(kind: Any) -> Translator:
    if kind not in KINDS:
        raise InputError(f"There is no kind of feedback '{kind}'.{suggest(str(kind), KINDS)}")
    return TRANSLATORS[kind]


def rater_name(given: Any) -> str:
    name = composed(given.strip()) if isinstance(given, str) else ""
    if not 0 < len(name) <= 200 or not is_printable(name):
        raise InputError("A rater needs a name of 1 to 200 printable characters.", "rater")
    return name


def translate(
    kind: str, targets: Any, rater: str, scripted: bool, answer: Mapping[str, Any]
) -> Feedback:
    """An answer as a standard record. Whether its targets exist is checked when it is saved."""
    how, rater = translator(kind), rater_name(rater)
    if rater.casefold() == SCRIPTED and not scripted:
        raise InputError(f"'{rater}' is the scripted teacher's name. Choose another.", "rater")
    listed = (
        targets if isinstance(targets, Sequence) and not isinstance(targets, str) else [targets]
    )
    parsed = tuple(map(Target.parse, listed))
    if len(parsed) not in how.count:
        needed = " to ".join(dict.fromkeys(map(str, (how.count[0], how.count[-1]))))
        raise InputError(f"Feedback of kind {kind} has {needed} target(s), not {len(parsed)}.")
    for target in parsed:
        if target.granularity not in how.granularities:
            fitting = " or ".join(how.granularities)
            raise InputError(f"The target of a {kind} is a {fitting}, and '{target}' is not.")
    for key in answer.keys() - set(how.keys):
        raise InputError(f"Feedback of kind {kind} has no '{key}'.{suggest(key, how.keys)}")
    granularities = {target.granularity for target in parsed}
    intention, actuality, relation, content = how.dimensions
    return Feedback(
        id=f"{SCRIPTED}-" * scripted + uuid.uuid4().hex,
        time=datetime.now(UTC),
        rater=rater,
        scripted=scripted,
        kind=kind,
        targets=parsed,
        payload=how.read(answer, len(parsed)),
        intention=intention,
        actuality=actuality,
        relation=relation,
        content=content,
        granularity=granularities.pop() if len(granularities) == 1 else "segment",
    )
