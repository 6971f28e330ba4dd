"""A job's folder on the shared disk. Each file in it has one writer, so none needs a lock.

ticket.json     what to run                             whoever submits
0/cavvy.db      the rows that the stage reads           whoever submits
N/cavvy.db      the database of the job's Nth start     that start, which alone opens it
progress.db     a recent copy of that                   the job
report.json     how the job has fared                   the job
seen, cancelled, collected                              commands in the workspace
"""

import contextlib
import functools
import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path

from cavvy.files import write_whole

DATABASE = "cavvy.db"


@dataclass
class Ticket:
    experiment_id: str
    experiment: str
    stage: str
    number: int
    """The stage's, in the workspace. A job's is higher than those of the jobs that it needs."""
    run: str
    digest: str
    """Of what it runs. A later submission of the same takes the job over."""
    needs: list[str]
    """The folders of the jobs that it waits for."""
    artifacts: str
    owner: str
    """The user and the cluster. Nobody else can tell that the job has left the queue."""
    options: str
    id: str = ""
    """Slurm's."""


@dataclass
class Report:
    ending: str = ""
    """`completed`, `waiting`, `failed` or `blocked`, once the job has no more to do."""
    message: str = ""
    is_stopped: bool = False
    """Whether its last start was ended from outside, and not by a time limit or a pre-emption."""
    deaths: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class JobFolder:
    path: Path

    @property
    def home(self) -> Path:
        return self.path.parents[2]

    @functools.cached_property
    def ticket(self) -> Ticket:
        return Ticket(**json.loads((self.path / "ticket.json").read_bytes()))

    @property
    def report(self) -> Report:
        if "report.json" not in self._names():
            return Report()
        return Report(**json.loads((self.path / "report.json").read_bytes()))

    @property
    def progress(self) -> Path:
        return self.path / "progress.db"

    @property
    def starts(self) -> int:
        return max((int(name) for name in self._names() if name.isdecimal()), default=0)

    @property
    def is_open(self) -> bool:
        """Whether there may be more to collect."""
        return self.has("ticket.json") and not self.has("collected")

    @property
    def holder(self) -> str:
        """What stands for the job in the workspace's leases."""
        return f"slurm:{self.path.name}"

    def database(self, start: int) -> Path:
        return self.path / str(start) / DATABASE

    def needed(self) -> list["JobFolder"]:
        return [JobFolder(self.path.with_name(name)) for name in self.ticket.needs]

    def write(self, record: Ticket | Report) -> None:
        name = f"{type(record).__name__.lower()}.json"
        write_whole(self.path / name, json.dumps(asdict(record), indent=1).encode())

    def has(self, name: str) -> bool:
        return name in self._names()

    def mark(self, name: str, text: str = "") -> None:
        write_whole(self.path / name, text.encode())

    def _names(self) -> list[str]:
        """Listing makes a network disk's client ask again, where it may remember a missing file."""
        with contextlib.suppress(FileNotFoundError):
            return os.listdir(self.path)  # noqa: PTH208
        return []


def jobs_folder(home: Path) -> Path:
    return home / "slurm" / "jobs"


def logs_folder(home: Path) -> Path:
    return home / "slurm" / "logs"


def all_jobs(home: Path) -> list[JobFolder]:
    return [JobFolder(path) for path in jobs_folder(home).glob("*/")]


def any_jobs(home: Path) -> bool:
    return bool(all_jobs(home))


def open_jobs(home: Path, experiment: str | None = None) -> list[JobFolder]:
    """Each after those that it needs."""
    found = [own for own in all_jobs(home) if own.is_open]
    found = [own for own in found if experiment in (None, own.ticket.experiment)]
    return sorted(found, key=lambda own: own.ticket.number)
