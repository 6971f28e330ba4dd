"""One machine at a time for a SQLite file.

The index of SQLite's log is shared memory, so two machines that open the file on a network disk
damage it. Each connection therefore first makes a file that is named for its machine, and then
looks for others'. Nothing expires: a machine that seems dead may only be suspended, and locks on a
network disk may not reach other machines.
"""

import contextlib
import fcntl
import os
import secrets
import shlex
import socket
from pathlib import Path
from typing import IO, NamedTuple
from urllib.parse import quote, unquote

from cavvy.errors import InputError
from cavvy.store.artifacts import explained

_LOCAL_DISKS = {"btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "tmpfs", "xfs", "zfs"}
"""Any other kind is taken for a network disk."""


class _Machine(NamedTuple):
    """As the start of a claim's name spells it."""

    host: str
    boot: str
    """It tells apart machines with the same name."""
    disk: str
    """`local` or `network`, as that machine sees the file."""

    def may_share_with(self, other: "_Machine") -> bool:
        """Two that call a disk their own are containers of one machine, or one is gone."""
        return self == other or self.disk == other.disk == "local"


class Claim:
    """This machine's use of a database, until `release`. Its file is locked while it lasts."""

    def __init__(self, database: Path) -> None:
        self._database, self._machine = database, _this_machine(database)
        self.is_local = self._machine.disk == "local"
        # Also before, or a machine that is refused would for a moment shut out the one in use.
        require_alone(database)
        with explained(database):
            self._file = self._new_file()
        try:
            require_alone(database)
        except InputError:
            self.release()
            raise

    def release(self) -> None:
        """This also clears the claims of this machine's processes that were killed."""
        self._file.close()
        with contextlib.suppress(OSError):
            for path, machine in _claims(self._database).items():
                if _is_from_an_earlier_start(path):
                    path.unlink()
                elif machine.may_share_with(self._machine):
                    with contextlib.suppress(OSError), path.open("r+b") as file:
                        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        path.unlink()

    def _new_file(self) -> IO[bytes]:
        (folder := _folder(self._database)).mkdir(parents=True, exist_ok=True)
        while True:
            path = folder / "@".join([*self._machine, secrets.token_hex(8)])
            fcntl.flock(file := path.open("xb"), fcntl.LOCK_EX)
            if path.exists():  # Or it was cleared before it was locked.
                if job := os.environ.get("SLURM_JOB_ID"):
                    os.write(file.fileno(), f"{_slurm_job(job)} {_restarts()}".encode())
                    os.fsync(file.fileno())
                return file
            file.close()


def require_alone(database: Path) -> None:
    """Refuse a database that another machine has open. This writes nothing."""
    own = _this_machine(database)
    for path, other in _claims(database).items():
        if not (other.may_share_with(own) or _is_from_an_earlier_start(path)):
            host = unquote(other.host)
            who = f"the machine '{host}'"
            if other.host == own.host:
                who = f"another machine named '{host}', or this one before it restarted"
            raise InputError(
                f"{database} is in use by {who}. A second machine would damage a SQLite database "
                "on a network disk.\nWork on that machine, or wait until Cavvy has ended there, or "
                "give this one a CAVVY_HOME of its own. To share runs, move them to PostgreSQL "
                "with `cavvy workspace copy`.\nOnly if Cavvy was killed there, and no longer runs: "
                f"rm {shlex.quote(str(_folder(database)))}/{other.host}@{other.boot}@*"
            )


def _is_from_an_earlier_start(claim: Path) -> bool:
    """Slurm starts a job again only when it has given the last start's node up."""
    if (job := os.environ.get("SLURM_JOB_ID")) and _restarts():
        with contextlib.suppress(OSError, ValueError):
            whose, _, restarts = claim.read_text().rpartition(" ")
            return whose == _slurm_job(job) and int(restarts) < _restarts()
    return False


def _slurm_job(job: str) -> str:
    return f"{os.environ.get('SLURM_CLUSTER_NAME')}/{job}"


def _restarts() -> int:
    return int(os.environ.get("SLURM_RESTART_COUNT") or 0)


def _folder(database: Path) -> Path:
    database = database.resolve()
    return database.parent / "locks" / database.name


def _claims(database: Path) -> dict[Path, _Machine]:
    with contextlib.suppress(FileNotFoundError):
        names = {path: path.name.split("@") for path in _folder(database).iterdir()}
        return {path: _Machine(*parts[:3]) for path, parts in names.items() if len(parts) == 4}
    return {}


def _this_machine(database: Path) -> _Machine:
    """Only Linux tells the boot and the kind of disk."""
    boot, kind = "", ""
    with contextlib.suppress(OSError, ValueError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()[:8]
        kind = _kind_of_disk(database.resolve().parent)
    disk = "local" if kind in _LOCAL_DISKS else "network"
    return _Machine(quote(socket.gethostname(), safe=""), boot, disk)


def _kind_of_disk(folder: Path) -> str:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        words = Path(f"/proc/self/fdinfo/{descriptor}").read_bytes().split()
    finally:
        os.close(descriptor)
    mount = words[words.index(b"mnt_id:") + 1]
    rows = [line.split() for line in Path("/proc/self/mountinfo").read_bytes().splitlines()]
    return next((row[row.index(b"-") + 1].decode() for row in rows if row[0] == mount), "")
