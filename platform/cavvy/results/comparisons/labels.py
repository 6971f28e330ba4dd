"""The names that a user gives contenders."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from cavvy.errors import InputError, suggest
from cavvy.inputs.names import composed, is_printable, spelled
from cavvy.results.comparisons.contenders import Entry

Labels = Mapping[str, str] | Sequence[str]
"""From names to texts, or each as NAME=TEXT."""


def labelled(entries: Sequence[Entry], labels: Labels) -> list[Entry]:
    """A name is a contender's, or that of one of its runs. A label never joins two contenders."""
    owners = {run.name: entry.contender for entry in entries for run in entry.runs}
    names = {entry.contender: entry.contender for entry in entries}
    owners |= names
    if isinstance(labels, Mapping):
        pairs = list(labels.items())
    else:
        pairs = [_split(own, owners) for own in ([labels] if isinstance(labels, str) else labels)]
    given: dict[str, str] = {}
    for name, text in pairs:
        key, contender = f"labels.{name}", owners.get(spelled(composed(name), owners))
        if contender is None:
            message = f"There is a label for '{name}', which is no contender or run here."
            raise InputError(message + suggest(name, owners), key)
        if given.setdefault(contender, label := read_label(name, text)) != label:
            raise InputError(
                f"{contender} has two labels: '{given[contender]}' and '{label}'.", key
            )
    names |= given
    taken: dict[str, str] = {}
    for contender, label in names.items():
        if taken.setdefault(label, contender) != contender:
            message = f"'{taken[label]}' and '{contender}' would both be called '{label}'."
            raise InputError(message, "labels")
    return [replace(entry, contender=names[entry.contender]) for entry in entries]


def read_label(name: str, text: object) -> str:
    label = composed(" ".join(text.split())) if isinstance(text, str) else ""
    if not (label and is_printable(label)):
        raise InputError(f"The label of '{name}' should be text, not {text!r}.", f"labels.{name}")
    return label


def _split(given: str, known: Collection[str]) -> tuple[str, str]:
    """After the longest name that is known, since a name and a text may both hold `=`."""
    splits = [(given[:at].strip(), given[at + 1 :]) for at, own in enumerate(given) if own == "="]
    if not splits:
        raise InputError(f"A label is NAME=TEXT, not '{given}'.", "labels")
    return next((own for own in splits[::-1] if spelled(own[0], known) in known), splits[-1])
