"""For benchmarks/faults.py: freezes a Python process just before a chosen write.

Each write that any process of a command is about to make adds a byte to the file of its kind in
the folder TRIPWIRE. `TRIP=KIND:NUMBER:DELAY` stops the process at that write, or so much later.
"""

import os
import signal
import sqlite3
import threading

_FOLDERS = {"/checkpoints/": "checkpoint", "/policies/": "snapshot", "/datasets/": "part"}
_FOLDERS["/pieces/"] = "piece"
_KIND, _NUMBER, _DELAY = os.environ.get("TRIP", ":0:0").split(":")
_connect, _replace = sqlite3.connect, os.replace


def _note(kind: str) -> None:
    file = os.open(f"{os.environ['TRIPWIRE']}/{kind}", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(file, b".")
    number = os.lseek(file, 0, os.SEEK_CUR)
    os.close(file)
    if (kind, number) == (_KIND, int(_NUMBER)):
        if float(_DELAY):
            timer = threading.Timer(float(_DELAY), os.kill, [os.getpid(), signal.SIGSTOP])
            timer.daemon = True
            timer.start()
        else:
            signal.pthread_kill(threading.get_ident(), signal.SIGSTOP)


def _replacing(source, target, **options) -> None:
    if str(source).endswith(".partial"):
        _note(next((own for text, own in _FOLDERS.items() if text in str(source)), "file"))
    _replace(source, target, **options)


def _traced(*arguments, **options) -> sqlite3.Connection:
    def trace(statement: str) -> None:
        nonlocal has_written
        verb = statement.split(maxsplit=1)[0].upper()
        # A batch of rows counts once, or nearly every kill would land among metrics.
        if has_written and verb != "SELECT" and statement[:24] != latest[0]:
            _note("transaction")
        is_write = verb in ("INSERT", "UPDATE", "DELETE") or statement == "BEGIN IMMEDIATE"
        has_written = (has_written or is_write) and statement not in ("COMMIT", "ROLLBACK")
        latest[0] = statement[:24]

    connection, has_written, latest = _connect(*arguments, **options), False, [""]
    connection.set_trace_callback(trace)
    return connection


if "TRIPWIRE" in os.environ:
    sqlite3.connect, os.replace = _traced, _replacing
