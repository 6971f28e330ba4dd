"""Standard output and error that never fail, whatever becomes of the place that they lead to.

The descriptors themselves are led through a relay. So this covers `print`, C libraries, workers
and the programs that an environment starts.
"""

import atexit
import contextlib
import io
import os
import socket
import subprocess
import sys
import termios
import threading
import tty
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from cavvy.stops import STOPS

_STREAMS = {1: "stdout", 2: "stderr"}
_ERRORS = "backslashreplace"


class Shield:
    """Once it is made, descriptors 1 and 2 are behind it."""

    def __init__(self) -> None:
        self.originals = {number: os.dup(number) for number in _open_streams()}
        """Where each led before."""
        self._inlets: dict[int, int] = {}
        self._controls: list[socket.socket] = []
        with contextlib.ExitStack() as stack:
            relays: list[tuple[int, int, int]] = []
            for number, original in self.originals.items():
                if relays and os.path.sameopenfile(1, 2):  # With one relay they keep their order.
                    self._inlets[number] = os.dup(self._inlets[1])
                    continue
                source, self._inlets[number] = _channel_like(original)
                ours, theirs = socket.socketpair()
                ours.setblocking(True)
                stack.callback(os.close, source)
                self._controls.append(ours)
                relays.append((source, original, stack.enter_context(theirs).fileno()))
            _start(relays)
        for number, inlet in self._inlets.items():
            os.dup2(inlet, number)
        self._flush()
        self._streams = _renew_streams()

    def drain(self) -> None:
        """Return when all that was printed so far has arrived, or has been dropped."""
        self._flush()
        for control in self._controls:
            with contextlib.suppress(OSError):
                control.send(b"?")
                control.recv(1)

    def remove(self) -> None:
        try:
            self.drain()
        finally:
            for number, inlet in self._inlets.items():
                with contextlib.suppress(OSError):
                    if os.path.sameopenfile(number, inlet):  # Unless the program has moved it.
                        os.dup2(self.originals[number], number)
                os.close(inlet)
                os.close(self.originals[number])
            for control in self._controls:
                control.close()
            for name, stream in self._streams.items():
                if getattr(sys, name) is stream:
                    setattr(sys, name, getattr(sys, f"__{name}__"))

    def _flush(self) -> None:
        for stream in (sys.__stdout__, sys.__stderr__, sys.stdout, sys.stderr):
            if stream:
                with contextlib.suppress(AttributeError, OSError, ValueError):
                    stream.flush()


_turn = threading.RLock()
_users: list[Shield] = []


@contextlib.contextmanager
def shielded() -> Iterator[None]:
    """A block whose output cannot fail. Blocks may be nested, and on any thread."""
    _acquire()
    try:
        yield
    finally:
        with _turn:
            shield = _users.pop()
            if not _users:
                shield.remove()


def shield_process() -> Shield:
    """Shield a process that is nothing but a command, until it exits."""
    shield = _acquire()
    for number, name in _STREAMS.items():
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(number, "w", errors=_ERRORS, closefd=False))

    @atexit.register
    def drain() -> None:
        with contextlib.suppress(KeyboardInterrupt):
            shield.drain()

    return shield


def _acquire() -> Shield:
    with _turn:
        _users.append(_users[0] if _users else Shield())
        return _users[0]


def _open_streams() -> list[int]:
    """A closed one, as after `2>&-`, is opened, or else the next file would get its output."""
    while (null := os.open(os.devnull, os.O_RDWR)) <= max(_STREAMS):
        os.set_inheritable(null, True)
    os.close(null)
    return [number for number, name in _STREAMS.items() if getattr(sys, f"__{name}__")]


def _renew_streams() -> dict[str, IO[str]]:
    """Python's own would still take a log file for what is behind them, and try to seek in it."""
    renewed: dict[str, IO[str]] = {}
    for number, name in _STREAMS.items():
        if (old := getattr(sys, name)) and old is getattr(sys, f"__{name}__"):
            buffer = os.fdopen(number, "wb", 0 if old.write_through else -1, closefd=False)
            renewed[name] = io.TextIOWrapper(
                buffer, old.encoding, _ERRORS, line_buffering=True, write_through=old.write_through
            )
            setattr(sys, name, renewed[name])
    return renewed


def _channel_like(target: int) -> tuple[int, int]:
    """An end to read and one to write. Progress bars and debuggers still find a terminal."""
    if not os.isatty(target):
        return os.pipe()
    source, inlet = os.openpty()
    tty.setraw(inlet)
    with contextlib.suppress(termios.error):  # It may have closed just now.
        termios.tcsetwinsize(inlet, termios.tcgetwinsize(target))
    return source, inlet


def _start(relays: list[tuple[int, int, int]]) -> None:
    words = [",".join(str(int(own)) for own in numbers) for numbers in (STOPS, *relays)]
    subprocess.run(
        [sys.executable, "-I", "-S", Path(__file__).with_name("relay.py"), *words],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        pass_fds=[descriptor for relay in relays for descriptor in relay],
        cwd="/",
        start_new_session=True,
        check=True,
    )
