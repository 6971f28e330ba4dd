"""A real MLflow server, and what each tracker holds, as {key: [(step, value), ...]}."""

import contextlib
import json
import os
import signal
import struct
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import httpx

from tests.flows.waiting import until
from tests.servers import free_port


class MLflowServer:
    def __init__(self, folder=None, url=None):
        self.folder, self.url = folder, url or f"http://127.0.0.1:{free_port()}"
        self._process = None
        self._client = httpx.Client(
            base_url=f"{self.url}/api/2.0/mlflow", timeout=120, headers={"Connection": "close"}
        )

    def start(self):
        """As `mlflow server` starts it, which would import all of MLflow once more."""
        command = [sys.executable, "-m", "uvicorn", "mlflow.server.fastapi_app:app"]
        command += ["--host", "127.0.0.1", "--port", self.url.rpartition(":")[2]]
        variables = {
            "_MLFLOW_SERVER_FILE_STORE": "sqlite:///db",
            "_MLFLOW_SERVER_ARTIFACT_ROOT": "mlflow-artifacts:/",
            "_MLFLOW_SERVER_ARTIFACT_DESTINATION": str(self.folder / "artifacts"),
            "_MLFLOW_SERVER_SERVE_ARTIFACTS": "true",
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "MLFLOW_MODEL_CATALOG_URI": "",
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
            # As it starts, it clears away what it takes for its own files and Docker containers.
            **dict.fromkeys(("HOME", "TMPDIR"), str(self.folder)),
            "PATH": str(Path(sys.executable).parent),
        }
        with (self.folder / "log").open("a") as log:
            options = {"stdout": log, "stderr": log, "start_new_session": True}
            self._process = subprocess.Popen(command, cwd=self.folder, env=variables, **options)
        until(self._answers)

    def stop(self):
        """Without warning, as in a crash."""
        if self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    def runs(self, run_id):
        experiments = self._post("experiments/search", max_results=10)["experiments"]
        ids = [own["experiment_id"] for own in experiments]
        wanted = f"tags.`cavvy.id` = '{run_id}'"
        return self._post("runs/search", experiment_ids=ids, filter=wanted).get("runs", [])

    def reached(self, run_id, key):
        found = [own for run in self.runs(run_id) for own in run["data"].get("metrics", ())]
        return max((own["step"] for own in found if own["key"] == key), default=0)

    def curves(self, run):
        found = {}
        for key in (own["key"] for own in run["data"]["metrics"]):
            query = {"run_id": run["info"]["run_id"], "metric_key": key, "max_results": 10_000}
            points = self._client.get("metrics/get-history", params=query).json()["metrics"]
            found[key] = sorted((own["step"], own["value"]) for own in points)
        return found

    def _post(self, path, **body):
        return self._client.post(path, json=body).raise_for_status().json()

    def _answers(self):
        assert self._process.poll() is None, (self.folder / "log").read_text()
        with contextlib.suppress(httpx.TransportError):
            return self._post("experiments/search", max_results=1)


def tensorboard_curves(folder):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(folder), {"scalars": 0}).Reload()
    return {
        tag: [(own.step, own.value) for own in events.Scalars(tag)]
        for tag in events.Tags()["scalars"]
    }


def wandb_records(workspace):
    """Those of every offline folder. The files are LevelDB logs, in blocks of 32 KB."""
    from wandb.proto.wandb_internal_pb2 import Record

    block, header, whole, last = 1 << 15, 7, 1, 4
    for file in sorted(workspace.glob("wandb/*/wandb/offline-run-*/*.wandb")):
        data, place, record = file.read_bytes(), header, b""
        while place + header <= len(data):
            if (left := block - place % block) < header:
                place += left
                continue
            _, size, kind = struct.unpack_from("<IHB", data, place)
            record += data[place + header : (place := place + header + size)]
            if kind in (whole, last):
                yield Record.FromString(record)
                record = b""


def wandb_values(items):
    return {own.key or ".".join(own.nested_key): json.loads(own.value_json) for own in items}


def wandb_curves(records):
    found = defaultdict(list)
    for row in (wandb_values(own.history.item) for own in records if own.HasField("history")):
        for key in (key for key in row if not key.startswith("_") and key != "global_step"):
            found[key].append((row["global_step"], row[key]))
    return found
