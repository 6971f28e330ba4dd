"""MLflow, through its client."""

import json
import os
import re
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

from cavvy import InputError
from cavvy.contracts import TrackedPoint, TrackedResult, TrackedRun, Tracker

_ID = "cavvy.id"
_STATUSES = {
    "completed": "FINISHED",
    "failed": "FAILED",
    "interrupted": "KILLED",
    "waiting": "SCHEDULED",
}
_VARIABLES = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    # A request that it repeated by itself could make a second run. Cavvy looks before it retries.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
}
_LONGEST_NAME = 200
"""Of the 250 characters that MLflow allows, which leaves room for a member and a checksum."""


class MLflow(Tracker):
    """Copies a run to the server that `MLFLOW_TRACKING_URI` names.

    The server's latest step of each metric is the cursor. The client splits what it is given into
    batches that the server accepts.
    """

    wants_policy = True

    def open(self, run: TrackedRun) -> Mapping[str, int]:
        if not (uri := os.environ.get("MLFLOW_TRACKING_URI")):
            raise InputError("Set MLFLOW_TRACKING_URI to the address of an MLflow server.")
        os.environ.update(_VARIABLES)
        from mlflow import MlflowClient
        from mlflow.entities import Param

        client = self._client = MlflowClient(uri)
        experiment = self._experiment()
        found = client.search_runs([experiment], f"tags.`{_ID}` = '{run.id}'", max_results=1)
        tags = {self.spelling(tag): tag for tag in run.tags} | {_ID: run.id}
        copy = (
            found[0] if found else client.create_run(experiment, _ms(run.started), tags, run.name)
        )
        self._id = copy.info.run_id
        page = f"{uri.rstrip('/')}/#/experiments/{experiment}/runs/{self._id}"
        self.address = page if uri.startswith("http") else f"runs:/{self._id}"
        settings = {self.spelling(key): _text(value) for key, value in run.settings.items()}
        params = [Param(key, own) for key, own in settings.items() if key not in copy.data.params]
        client.log_batch(self._id, params=params, synchronous=True)
        client.update_run(self._id, "RUNNING")
        return {metric.key: metric.step for metric in copy.data.to_proto().metrics}

    def write(self, points: Sequence[TrackedPoint]) -> None:
        from mlflow.entities import Metric

        metrics = [Metric(own.key, own.value, _ms(own.time), own.step) for own in points]
        self._client.log_batch(self._id, metrics, synchronous=True)

    def close(self, result: TrackedResult) -> None:
        """MLflow keeps one of the metrics that are alike in everything, so this can be repeated."""
        points = []
        for name, value in result.summary.items():
            if isinstance(value, str):
                self._client.set_tag(self._id, self.spelling(name), value, synchronous=True)
            else:
                points.append(
                    TrackedPoint(None, self.spelling(name), result.steps, value, result.time)
                )
        self.write(points)
        if result.status in _STATUSES:
            self._client.set_terminated(self._id, _STATUSES[result.status], _ms(result.time))
        if result.policy:  # Last, since the artifact store may need keys of its own.
            self._client.log_artifact(self._id, str(result.policy))

    def spelling(self, name: str) -> str:
        """A name must be a plain path. One that is not gets a checksum, to keep it apart."""
        parts = re.sub(r"[^\w./: -]", "_", name[:_LONGEST_NAME]).split("/")
        plain = "/".join(re.sub(r"^(\.\.|\.?$)", "_", part) for part in parts)
        return name if plain == name else f"{plain}-{zlib.crc32(name.encode()):08x}"

    def _experiment(self) -> str:
        if given := os.environ.get("MLFLOW_EXPERIMENT_ID"):
            return given
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "cavvy"
        found = self._client.get_experiment_by_name(name)
        if found and found.lifecycle_stage == "deleted":
            raise InputError(
                f"The experiment '{name}' was deleted. Restore it, or name another in "
                "MLFLOW_EXPERIMENT_NAME."
            )
        return str(found.experiment_id if found else self._client.create_experiment(name))


def _ms(seconds: float) -> int:
    return round(seconds * 1000)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)
