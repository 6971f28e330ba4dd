"""A call that is killed half way, in a process of its own."""

import multiprocessing
import os
import pickle
import signal

import cloudpickle

# The server only imports these, so its children start at once and have run nothing before.
SERVER = multiprocessing.get_context("forkserver")
_JOBS = ("api", "collecting", "imitation.imitate", "search.pbt", "search.tune", "training.train")
_LIBRARIES = ("pytest", "alembic.command", "optuna.storages._rdb.models", "pandas")
SERVER.set_forkserver_preload([*_LIBRARIES, *(f"cavvy.jobs.{name}" for name in _JOBS)])


def run_and_kill(call, method, at):
    """Make a call in another process, which dies unwarned after the `at`th call of a method."""
    work = cloudpickle.dumps((call, method))
    process = SERVER.Process(target=_doomed, args=(work, at, dict(os.environ)))
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL


def _doomed(work, at, variables):
    os.environ.clear()
    os.environ.update(variables)
    call, method = pickle.loads(work)
    original, calls = getattr(*method), []

    def dying(*args, **kwargs):
        result = original(*args, **kwargs)
        calls.append(None)
        if len(calls) == at:
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    setattr(*method, dying)
    call()
