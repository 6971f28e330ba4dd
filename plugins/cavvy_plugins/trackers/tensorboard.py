"""TensorBoard event files."""

from collections.abc import Sequence
from typing import Any

from cavvy import Point, RunInfo, hookimpl


class TensorBoard:
    """Writes each member's metrics to `tensorboard/RUN/member-N` in the workspace."""

    def __init__(self) -> None:
        self._writers: dict[int, Any] = {}

    @hookimpl
    def cavvy_metrics_logged(self, run: RunInfo, points: Sequence[Point]) -> None:
        from torch.utils.tensorboard import SummaryWriter

        for point in points:
            if point.member not in self._writers:
                folder = run.folder("tensorboard") / f"member-{point.member}"
                # A resumed run repeats what came after its checkpoint, so that is hidden.
                self._writers[point.member] = SummaryWriter(str(folder), purge_step=run.steps + 1)
            self._writers[point.member].add_scalar(point.name, point.value, point.step)

    @hookimpl
    def cavvy_checkpoint_saved(self) -> None:
        for writer in self._writers.values():
            writer.flush()

    @hookimpl
    def cavvy_run_ended(self) -> None:
        while self._writers:
            self._writers.popitem()[1].close()
