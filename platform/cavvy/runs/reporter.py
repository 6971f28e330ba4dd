"""Progress and messages, on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console


class Reporter:
    """`quiet` hides everything but warnings."""

    def __init__(self, quiet: bool) -> None:
        self.quiet = quiet
        self._console = Console(
            stderr=True, force_jupyter=False, markup=False, emoji=False, highlight=False
        )

    def say(self, message: str) -> None:
        if not self.quiet:
            self._console.print(message, soft_wrap=True)

    def warn(self, message: str) -> None:
        self._console.print(f"Warning: {message}", style="yellow", soft_wrap=True)

    @contextmanager
    def bar(self, name: str) -> Iterator[Callable[[float, str], None]]:
        """Yield a function of the fraction done and a remark. A log gets a line for each tenth."""
        if self.quiet or not self._console.is_terminal:
            shown = -1

            def log(fraction: float, remark: str) -> None:
                nonlocal shown
                if int(fraction * 10) > shown:
                    shown = int(fraction * 10)
                    filled = "━" * (2 * shown)
                    self.say(f"{name} {filled:·<20} {fraction:4.0%} {remark}")

            yield log
            return
        with progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TextColumn("{task.fields[remark]}", markup=False),
            progress.TimeRemainingColumn(elapsed_when_finished=True),
            console=self._console,
            refresh_per_second=2,
            redirect_stdout=False,
        ) as bar:
            task = bar.add_task(name, total=1, remark="")
            yield lambda fraction, remark: bar.update(task, completed=fraction, remark=remark)
