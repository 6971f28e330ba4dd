"""The `cavvy` command. A command's module is imported only when that command is used."""

import atexit
import gc
import os
import signal
import sys
from collections.abc import Sequence
from importlib.metadata import version

from cyclopts import App, CycloptsError, Parameter

from cavvy import CavvyError, InputError, Interrupted
from cavvy.runs.shielding import shield_process
from cavvy.runs.signals import interruptible
from cavvy_flows.cli.catching_up import catch_up
from cavvy_flows.cli.output import Output
from cavvy_flows.cli.supervisor import supervise

_COMMANDS = {
    "init": ("starter", "Write a starter experiment, with a schema for editors."),
    "run": ("experiments", "Run an experiment file as a Prefect flow, or on Slurm."),
    "cancel": ("experiments", "Cancel an experiment's Slurm jobs."),
    "train": ("jobs", "Train an agent on several seeds at once."),
    "pbt": ("jobs", "Train a population whose worst members copy the best."),
    "league": ("jobs", "Train a population whose members play each other."),
    "tournament": ("jobs", "Play policies against each other, and rate them."),
    "tune": ("jobs", "Search settings with Optuna."),
    "offline": ("jobs", "Learn from a dataset alone, with no need of an environment."),
    "imitate": ("jobs", "Learn from demonstrations or from an expert."),
    "evaluate": ("jobs", "Play episodes with a policy and report its return."),
    "collect": ("jobs", "Record a policy's episodes as a dataset."),
    "import": ("jobs", "Store another tool's logs and policies as a run."),
    "feedback": ("feedback", "Learn from people's feedback, and import or export it."),
    "resume": ("jobs", "Continue a run from its last checkpoint."),
    "fork": ("jobs", "Make a new run that goes on from a checkpoint of another."),
    "runs": ("queries", "List the runs of this workspace."),
    "show": ("queries", "Show the result of a run."),
    "delete": ("deletion", "Delete runs that no others depend on, with their files."),
    "compare": ("comparisons", "Compare runs, with intervals, tables and figures."),
    "datasets": ("datasets", "List, import, merge, measure and delete datasets."),
    "export": ("exports", "Write metrics, a policy, a dataset or a schedule to a file."),
    "sync": ("trackers", "Copy runs to MLflow, W&B or TensorBoard."),
    "plugins": ("plugins", "List the plugins, or the settings of one."),
    "check": ("environments", "Try an environment out, and see which agents fit it."),
    "deploy": ("cluster", "Make an experiment a Prefect deployment, with a schedule."),
    "worker": ("cluster", "Run stages from a Prefect work pool."),
    "workspace": ("workspaces", "Merge another workspace in, or copy this one elsewhere."),
    "env": ("known_environments", "List, add and remove the environments that people may play."),
    "dashboard": ("dashboard", "Serve the dashboard on this machine."),
    "schema": ("starter", "Print the JSON Schema of experiment files."),
    "completion": ("completion", "Print a shell's completion script."),
}
_NEED_NO_RESULTS = {"init", "plugins", "check", "worker", "schema", "completion"}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. The status is 0, 1 for a failed run, 2 for bad input, or 128 + a signal."""
    gc.set_threshold(100_000)  # Python's 700 would sweep the heap all through the imports.
    atexit.register(gc.freeze)  # And the last one would hold up the exit.
    try:
        with interruptible():
            words = _with_values(sys.argv[1:] if arguments is None else arguments)
            if arguments is None:
                Output.shield = shield_process()
                supervise(words, _COMMANDS)
            if words and words[0] in _COMMANDS.keys() - _NEED_NO_RESULTS:
                catch_up()
            _app(words)(words)
    except (CycloptsError, InputError) as error:
        return _report(f"Error: {error}", 2)
    except CavvyError as error:
        return _report(f"Error: {error}", 1)
    except Interrupted as stop:
        return _report(str(stop), 128 + stop.signal)
    except KeyboardInterrupt:
        return _report("Interrupted.", 128 + signal.SIGINT)
    except Exception as error:
        if os.environ.get("CAVVY_TRACEBACK"):
            raise
        hint = "Set CAVVY_TRACEBACK=1 to see where."
        return _report(f"Error: {type(error).__name__}: {error}\n{hint}", 1)
    return 0


def _with_values(words: Sequence[str]) -> list[str]:
    """`--allow-import` with no value allows anything."""
    following = [*words[1:], "-"]
    return [
        "--allow-import=*" if word == "--allow-import" and after.startswith("-") else word
        for word, after in zip(words, following, strict=False)
    ]


def _app(words: Sequence[str] = ()) -> App:
    app = App(
        name="cavvy",
        help="Reinforcement-learning experiments in which every run is a population.",
        help_format="plaintext",
        version=lambda: version("cavvy"),
        default_parameter=Parameter(negative=(), show_default=False),
        print_error=False,
        exit_on_error=False,
        verbose=False,
        suppress_keyboard_interrupt=False,
        result_action="return_value",
    )
    for place, (name, (module, summary)) in enumerate(_COMMANDS.items()):
        app.command(f"{__name__}.commands.{module}:{name}", name=name, help=summary, sort_key=place)
    if not words or words[0] not in (*_COMMANDS, "--version"):
        from cavvy_flows.cli.commands.jobs import add_plugin_jobs  # pydantic is slow to import.

        add_plugin_jobs(app, words, list(_COMMANDS))
    return app


def _report(message: str, status: int) -> int:
    print(message, file=sys.stderr)
    return status
