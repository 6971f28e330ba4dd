"""The process that copies a job's output to where it belongs, and drops what cannot be written.

It is run as a file, and imports only the standard library, so that it starts in milliseconds. Its
first argument lists the signals to ignore. Each other is three descriptors: one to read, one to
write, and a socket. It answers a byte on the socket once it has dealt with all that came before.
"""

import contextlib
import os
import select
import signal
import sys
import termios
import threading

_CHUNK = 1 << 16
_BACKLOG_BYTES = 1 << 23
_STALL_SECONDS = 5


class _Relay:
    def __init__(self, source: int, target: int, control: int) -> None:
        self._source, self._target, self._control = source, target, control
        self._backlog, self._changed = bytearray(), threading.Condition()
        self._is_stalled = False

    def read(self) -> None:
        """Until the source has lost its last writer."""
        threading.Thread(target=self._write, daemon=True).start()
        poll = select.poll()
        poll.register(self._source, select.POLLIN)
        poll.register(self._control, select.POLLIN)
        is_asked = False
        while True:
            ready = dict(poll.poll(0 if is_asked else None))
            if self._source in ready:
                if not (chunk := _read(self._source)):
                    break
                self._queue(chunk)
            elif is_asked:
                self._drain()
                with contextlib.suppress(OSError):
                    os.write(self._control, b".")
                is_asked = False
            elif not (is_asked := bool(_read(self._control))):
                poll.unregister(self._control)
        self._drain()
        os.close(self._control)

    def _queue(self, chunk: bytes) -> None:
        """A slow reader slows the writers down. One that has stopped reading does not."""
        with self._changed:
            patience = 0 if self._is_stalled else _STALL_SECONDS
            self._is_stalled = len(self._backlog) >= _BACKLOG_BYTES and not (
                self._changed.wait(patience)
            )
            if not self._is_stalled:
                self._backlog += chunk
                self._changed.notify_all()

    def _drain(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._backlog)

    def _write(self) -> None:
        is_terminal = os.isatty(self._target)
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._backlog)
                chunk = self._backlog[:_CHUNK]
            try:
                if is_terminal:
                    termios.tcsetwinsize(self._source, termios.tcgetwinsize(self._target))
                done = os.write(self._target, chunk)
            except BlockingIOError:
                done, room = 0, select.poll()
                room.register(self._target, select.POLLOUT)
                room.poll()
            except (OSError, termios.error):  # The next is tried again: a disk may have room then.
                done = len(chunk)
            with self._changed:
                del self._backlog[:done]
                self._changed.notify_all()


def _read(descriptor: int) -> bytes:
    try:
        return os.read(descriptor, _CHUNK)
    except OSError:  # That is how a terminal says that it has ended.
        return b""


if __name__ == "__main__":
    ignored, *relays = ([int(own) for own in word.split(",")] for word in sys.argv[1:])
    for number in ignored:
        signal.signal(number, signal.SIG_IGN)
    if os.fork():  # It may outlast the job, if a program that the job started does.
        os._exit(0)
    for descriptors in relays:
        threading.Thread(target=_Relay(*descriptors).read).start()
