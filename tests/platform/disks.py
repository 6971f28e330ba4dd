"""Full and read-only disks. This runs in a mount namespace of its own, which its test makes."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import cavvy
from cavvy import results
from cavvy.jobs.search.study import Study
from cavvy.store.artifacts import Artifact
from cavvy.store.backends.connections import close_connections
from cavvy.store.runs import RunWriter
from tests.platform.dials import Dial, Echo
from tests.platform.faulty import essence, train


def mount(*words):
    subprocess.run(["mount", *map(str, words)], check=True)


def fill(disk):
    with contextlib.suppress(OSError), (disk / "ballast").open("ab", buffering=0) as file:
        while True:
            file.write(bytes(4096))


def collect(name):
    return cavvy.collect(
        "random", env="CartPole-v1", episodes=130, name=name, workers=1, quiet=True
    )


def tune(name):
    search = {"search": {"gain": "uniform:0:5"}, "confirm": 1, "confirm_seeds": 1, "seeds": 1}
    return cavvy.tune(Dial, Echo, name=name, steps=20, trials=2, workers=1, quiet=True, **search)


def fills_up(disk, job, method, is_due, place):
    """The disk fills just before the second call of a method for which `is_due`."""
    original, calls, name = getattr(*method), [], f"hurt-{len(results.runs())}"

    def filling(*args, **kwargs):
        if is_due(*args) and len(calls) < 2 and (calls.append(None) or len(calls) == 2):
            close_connections()  # Or the log would have room left from earlier runs.
            results.runs()
            fill(disk)
        return original(*args, **kwargs)

    message = f"(?s)no space left for .*{place}.*cavvy resume {name}"
    with pytest.MonkeyPatch.context() as patch, pytest.raises(cavvy.RunError, match=message):
        patch.setattr(*method, filling)
        job(name)
    assert results.show(name).status in ("failed", "interrupted")
    assert not list(disk.rglob("*.partial"))
    (disk / "ballast").unlink()
    return cavvy.resume(name, quiet=True)


def full(disk):
    def learn(name):
        return train(disk / "no flag", name=name)

    def within(folder):
        return lambda file, *_: folder in file.path

    whole, write = essence(learn("whole")), (Artifact, "write")
    assert essence(fills_up(disk, learn, write, within("checkpoints"), "artifacts")) == whole
    assert essence(fills_up(disk, learn, write, within("policies"), "artifacts")) == whole
    assert (
        essence(fills_up(disk, learn, (RunWriter, "write"), lambda *_: True, "cavvy.db")) == whole
    )
    resumed = fills_up(disk, tune, (Study, "_ask"), lambda *_: True, "cavvy.db")
    assert resumed.members == tune("search").members
    resumed = fills_up(disk, collect, write, within("datasets"), "artifacts")
    assert resumed.members == collect("episodes").members and len(cavvy.dataset(resumed)) == 130

    close_connections()
    fill(disk)
    assert essence(results.show("whole")) == whole
    with pytest.raises(cavvy.InputError, match="no space left"):
        learn("late")
    (disk / "ballast").unlink()


def read_only(disk, view):
    tune("latest")  # So that the log holds something.
    live, closed, no_index = (disk / name for name in ("home", "closed", "no index"))
    shutil.copytree(live, no_index, ignore=shutil.ignore_patterns("*-shm"))
    shutil.copytree(live, live := disk / "killed")
    expected = [run.to_json() for run in results.runs()], results.trials("search").to_csv()
    close_connections()
    shutil.copytree(disk / "home", closed)
    assert (live / "cavvy.db-wal").stat().st_size and not (closed / "cavvy.db-wal").exists()
    mount("--bind", "-o", "ro", disk, view)
    for home in (live, closed, no_index):
        os.environ["CAVVY_HOME"] = str(view / home.name)
        assert [run.to_json() for run in results.runs()] == expected[0]
        assert results.trials("search").to_csv() == expected[1]
        assert len(cavvy.dataset("episodes")[0]) and cavvy.load("run:whole").predict([0] * 4) < 2
        for attempt in (lambda: collect("new"), lambda: cavvy.resume("whole", steps=200)):
            with pytest.raises(cavvy.InputError, match="is read-only"):
                attempt()
    mount("-o", "remount,bind,rw", view)
    assert cavvy.resume("whole", steps=140, quiet=True).steps == 140


if __name__ == "__main__":
    disk, view = (Path(sys.argv[1], name) for name in ("disk", "view"))
    disk.mkdir(), view.mkdir()
    mount("-t", "tmpfs", "-o", "size=32m", "none", disk)
    os.environ["CAVVY_HOME"] = str(disk / "home")
    full(disk)
    read_only(disk, view)
