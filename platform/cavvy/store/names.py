"""The names of runs and datasets."""

import itertools
import unicodedata

import sqlalchemy as sa
from sqlalchemy.orm import InstrumentedAttribute, Session

from cavvy.errors import InputError, suggest
from cavvy.references.parsing import bare_name
from cavvy.store.workspace import Workspace

Column = InstrumentedAttribute[str] | InstrumentedAttribute[str | None]


def normal(name: str) -> str:
    """As it is stored. An accent may be typed as part of its letter, or after it."""
    return unicodedata.normalize("NFC", name)


def first_free(session: Session, stem: str, *columns: Column, numbered: bool = False) -> str:
    """`stem`, or else with the first free number after it. If `numbered`, it has one anyway."""
    queries = (sa.select(own).where(own.startswith(stem, autoescape=True)) for own in columns)
    taken = {name for query in queries for name in session.scalars(query)}
    options = (f"{stem}-{n}" if numbered or n > 1 else stem for n in itertools.count(1))
    return next(name for name in options if name not in taken)


def unknown(
    workspace: Workspace, kind: str, name: str, column: InstrumentedAttribute[str]
) -> InputError:
    name, known = bare_name(name, kind), list[str]()
    if workspace.exists:
        with workspace.reading() as session:
            known += session.scalars(sa.select(column))
    hint = suggest(name, known) or f" The workspace is {workspace}."
    return InputError(f"There is no {kind} '{name}'.{hint}")
