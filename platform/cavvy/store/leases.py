"""Leases: the right to be the only writer of a run, for as long as a heartbeat keeps it up.

Whoever takes a lease over raises its `sitting`. Every transaction of a holder begins by renewing
the lease for its own sitting, so one that has been replaced can write nothing more. Only the
database's clock counts.
"""

import contextlib
import fcntl
import itertools
import math
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

import sqlalchemy as sa
from sqlalchemy.orm import Session

from cavvy.errors import CavvyError, InputError
from cavvy.outages import Superseded
from cavvy.store.backends.connections import persistent
from cavvy.store.models import Clock, LeaseRecord, is_live
from cavvy.store.workspace import Lease, Workspace

_DEFAULT_SECONDS = 60
_BEATS = 6
_FOR_EVER = 1e18


class Held(Exception):
    """Somebody else holds the lease."""


def lease_seconds() -> float:
    """How long a holder may be silent before it is taken for dead."""
    given = os.environ.get("CAVVY_LEASE_SECONDS") or _DEFAULT_SECONDS
    with contextlib.suppress(ValueError):
        if 1 <= float(given) < math.inf:
            return float(given)
    raise InputError(f"CAVVY_LEASE_SECONDS should be a number of at least 1, not '{given}'.")


@contextlib.contextmanager
def hold(workspace: Workspace, name: str) -> Iterator[Workspace]:
    """Take a lease or raise `Held`, and yield the workspace as its holder should write it."""
    seconds, holder = lease_seconds(), f"{_machine()}{secrets.token_hex(8)}"
    workspace.open()
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            (path := _witness(workspace, holder)).parent.mkdir(parents=True, exist_ok=True)
            fcntl.flock(stack.enter_context(path.open("a")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        try:
            own = replace(workspace, lease=_take(workspace, name, holder, seconds))
        except (Held, InputError):
            _dismiss(workspace, holder)
            raise
        ended = threading.Event()
        threading.Thread(target=_beat, args=(own, seconds / _BEATS, ended), daemon=True).start()
        try:
            yield own
        finally:
            ended.set()
            # If this fails, as on a full disk, the witness shows that the holder has gone.
            with contextlib.suppress(CavvyError, sa.exc.SQLAlchemyError):
                with contextlib.suppress(Superseded):
                    _release(own)
                _dismiss(workspace, holder)


def assign(workspace: Workspace, name: str, holder: str) -> None:
    """Give a lease to a holder that never renews it, such as a batch job, or raise `Held`."""
    _take(workspace, name, holder, _FOR_EVER)


@persistent
def holds_any(workspace: Workspace, holder: str) -> bool:
    with workspace.reading() as session:
        return bool(session.scalar(sa.select(sa.exists().where(LeaseRecord.holder == holder))))


@persistent
def take_back(workspace: Workspace, holder: str | None = None) -> None:
    """Free a holder's leases, or else all: in a copy of a database, nobody holds any."""
    change = sa.update(LeaseRecord).values(holder=None)
    with workspace.writing() as session:
        session.execute(change.where(LeaseRecord.holder == holder) if holder else change)


def catch_up(session: Session, other: LeaseRecord) -> None:
    """Take in a run's lease from another database. Later holders here come after those there."""
    own = session.get(LeaseRecord, other.name)
    if own is None:
        session.add(own := LeaseRecord(name=other.name, sitting=0, renewed=0, seconds=0))
    if other.sitting > own.sitting and own.seconds != _FOR_EVER:
        own.holder = None  # It would no longer know the lease as its own, to give it back.
    own.sitting, own.checkpoint = max(own.sitting, other.sitting), other.checkpoint


def is_alive(workspace: Workspace, holder: str | None) -> bool:
    """Of the holder of a lease that has not run out. On its own machine, a death shows at once."""
    if holder is None or not holder.startswith(_machine()):
        return holder is not None
    # Not a `FileLock`, which would make the file, need to write, and shut out others who ask.
    with contextlib.suppress(OSError), _witness(workspace, holder).open() as file:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        return not os.fstat(file.fileno()).st_nlink
    return True


@contextlib.contextmanager
def in_turn(workspace: Workspace, name: str, on_wait: Callable[[], None]) -> Iterator[None]:
    """Hold a lease, after waiting for as long as somebody else does."""
    with contextlib.ExitStack() as stack:
        for attempt in itertools.count():
            with contextlib.suppress(Held):
                stack.enter_context(hold(workspace, name))
                break
            if not attempt:
                on_wait()
            time.sleep(min(1, lease_seconds() / 20))
        yield


@persistent
def survey(workspace: Workspace, prefix: str = "") -> dict[str, bool]:
    """Each lease whose name begins with `prefix`, and whether somebody holds it."""
    query = sa.select(LeaseRecord.name, LeaseRecord.holder, is_live())
    with workspace.reading() as session:
        found = session.execute(query.where(LeaseRecord.name.startswith(prefix, autoescape=True)))
        return {
            name: bool(live) and is_alive(workspace, holder)
            for name, holder, live in found
            if name.startswith(prefix)  # SQLite's LIKE ignores case.
        }


@persistent
def _take(workspace: Workspace, name: str, holder: str, seconds: float) -> Lease:
    query = sa.select(LeaseRecord, is_live()).where(LeaseRecord.name == name)
    with workspace.writing() as session:
        found = session.execute(query.with_for_update(of=LeaseRecord)).first()
        record, live = found or (LeaseRecord(name=name, sitting=-1, checkpoint=0), False)
        before = record.holder
        if before != holder:
            if live and is_alive(workspace, before):
                raise Held(name)
            record.sitting += 1
        record.holder, record.seconds, record.renewed = holder, seconds, Clock()
        session.add(record)
    if before not in (None, holder):
        _dismiss(workspace, before)
    return Lease(name, record.sitting)


def _beat(workspace: Workspace, interval: float, ended: threading.Event) -> None:
    while not ended.wait(interval):
        try:
            with workspace.writing():
                pass
        except Superseded:
            return
        except Exception:  # The holder's own next write reports it, if it lasts.
            continue


@persistent
def _release(workspace: Workspace) -> None:
    assert workspace.lease
    with workspace.writing() as session:
        session.execute(sa.update(LeaseRecord).where(workspace.lease.is_own).values(holder=None))


def _dismiss(workspace: Workspace, holder: str) -> None:
    with contextlib.suppress(OSError):
        _witness(workspace, holder).unlink()


def _machine() -> str:
    return f"{socket.gethostname()}@"


def _witness(workspace: Workspace, holder: str) -> Path:
    """A file that the holder keeps locked. The system unlocks it, however the holder dies."""
    return workspace.home / "locks" / quote(holder, safe="@")
