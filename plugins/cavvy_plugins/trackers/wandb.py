"""Weights & Biases, online or offline."""

import itertools
import json
import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cavvy.contracts import TrackedPoint, TrackedResult, TrackedRun, Tracker

_STEP, _CURSOR = "global_step", "cavvy_cursor"
_EXIT_CODES = {"failed": 1, "interrupted": 255}
_LONGEST_TAG = 64
_ONLY_THE_RUN: dict[str, Any] = {
    "console": "off",
    "disable_code": True,
    "disable_git": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
}
"""W&B would describe this process, which is not the one that trains."""


class WandB(Tracker):
    """Copies a run to the Weights & Biases project that `WANDB_PROJECT` names.

    W&B uploads in the background, so the cursor travels behind the points, in the run's summary.
    Offline there is no summary to read back, and a file has the cursor of the finished folders.
    """

    wants_policy = True

    def __init__(self) -> None:
        self._copy: Any = None
        self._cursor: dict[str, int] = {}

    def open(self, run: TrackedRun) -> Mapping[str, int]:
        os.environ["WANDB_ERROR_REPORTING"] = "false"
        os.environ["WANDB_DATA_DIR"] = str(run.folder)  # A policy waits there for its upload.
        for name in ("WANDB_SERVICE", "WANDB_SWEEP_ID"):  # Those of a program that calls Cavvy.
            os.environ.pop(name, None)
        import wandb

        if self._copy is None:
            self._run, settings = run, wandb.setup().settings
            self._project = settings.project or "cavvy"
            self._offline = _Offline(run.folder) if settings.mode in ("offline", "dryrun") else None
            if self._offline:
                self._cursor, self.address = dict(self._offline.cursor), str(run.folder / "wandb")
            else:
                copy = self._started()
                self._cursor = json.loads(copy.summary.get(_CURSOR, "{}"))
                self.address = copy.url or ""
        return self._cursor

    def write(self, points: Sequence[TrackedPoint]) -> None:
        """W&B drops a row whose own step is not above the last, so ours is a metric."""
        copy = self._started()
        for step, row in itertools.groupby(points, lambda point: point.step):
            values = {point.key: point.value for point in row}
            copy.log(values | {_STEP: step})
            self._cursor |= dict.fromkeys(values, step)
        copy.summary[_CURSOR] = json.dumps(self._cursor)

    def close(self, result: TrackedResult) -> None:
        summary = result.summary | {"status": result.status}
        ending = [summary, result.policy is not None]
        if self._copy is None and self._offline and self._offline.ending == ending:
            return
        copy = self._started()
        copy.summary.update(summary)
        if result.policy:
            copy.log_artifact(str(result.policy), f"policy-{self._run.id}", "model")
        self._copy = None
        copy.finish(_EXIT_CODES.get(result.status, 0))
        if self._offline:
            self._offline.note_finished(self._cursor, ending)

    def _started(self) -> Any:
        import wandb

        if self._copy is None:
            run = self._run
            copy = wandb.init(
                project=self._project,
                dir=run.folder,
                id=run.id,
                name=run.name,
                tags=[tag[:_LONGEST_TAG] for tag in run.tags if tag],
                config=run.settings,
                job_type=run.settings["job"],
                resume="allow",
                reinit="create_new",
                settings=wandb.Settings(**_ONLY_THE_RUN),
            )
            copy.define_metric(_STEP)
            copy.define_metric("*", step_metric=_STEP)
            self._copy = copy
        return self._copy


class _Offline:
    """W&B writes a folder each time. One that a kill cut short is removed, and written again."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._file = folder, folder / "offline.json"
        noted = json.loads(self._file.read_text()) if self._file.exists() else {}
        self.cursor, self.ending = noted.get("cursor", {}), noted.get("ending")
        for own in self._folders():
            if own.name not in noted.get("folders", ()):
                shutil.rmtree(own)

    def note_finished(self, cursor: dict[str, int], ending: list[Any]) -> None:
        noted = {"cursor": cursor, "ending": ending, "folders": [f.name for f in self._folders()]}
        partial = self._file.with_suffix(".partial")
        partial.write_text(json.dumps(noted))
        partial.replace(self._file)

    def _folders(self) -> list[Path]:
        return list(self._folder.glob("wandb/offline-run-*"))
