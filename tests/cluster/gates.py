"""The test's side of the environment in `gated.py`."""

import json
import os
import shutil
import signal
from pathlib import Path

from cavvy import results
from tests.flows.waiting import until

SMALL = {
    "agent": "ppo",
    "steps": 320,
    "checkpoint_every": 32,
    "eval_every": 0,
    "eval_episodes": 1,
    "settings": {"n_steps": 16, "batch_size": 16, "n_epochs": 1},
}


class Gates:
    def __init__(self, root):
        self.folder, self.project = root / "gates", root / "my projét"
        self.folder.mkdir()
        self.restore_project()

    def restore_project(self):
        self.project.mkdir(exist_ok=True)
        for name in ("cluster/gated.py", "flows/corridor.py"):
            shutil.copy(Path(__file__).parents[1] / name, self.project)

    def stage(self, label, job="train", **options):
        arguments = {"folder": str(self.folder), "label": label}
        return {"job": job, "env": "gated.py:Gated", "env_args": arguments} | SMALL | options

    def write(self, name, **stages):
        (file := self.project / f"{name}.yaml").write_text(json.dumps({"stages": stages}))
        return file

    def undisturbed(self, stage):
        """The same job, called plainly in this process."""
        import cavvy

        options = {key: value for key, value in stage.items() if key not in ("job", "resources")}
        options["env"] = f"{self.project}/{stage['env']}"
        options["env_args"] = stage["env_args"] | {"label": "undisturbed"}
        return getattr(cavvy, stage["job"])(**options, quiet=True)

    def hold(self, *labels):
        for label in labels:
            (self.folder / f"{label}.hold").touch()

    def release(self, label):
        (self.folder / f"{label}.hold").unlink()

    def waiting(self, label, count=1):
        """The ids of the processes at the gate, once there are that many."""

        def found():
            pids = [int(gate.suffix[1:]) for gate in self.folder.glob(f"{label}.at.*")]
            return len(pids) >= count and pids

        return until(found, seconds=400)

    def let_pass(self, label, pid):
        (self.folder / f"{label}.at.{pid}").unlink()

    def kill(self, label):
        [pid] = self.waiting(label)
        os.kill(pid, signal.SIGKILL)
        self.let_pass(label, pid)

    def places(self, label, *keys):
        """Each distinct value of these keys, wherever the stage has stepped."""
        places = map(json.loads, (self.folder / "places").read_text().splitlines())
        return {tuple(own[key] for key in keys) for own in places if own["label"] == label}


def assert_same(name, expected):
    """The same weights, and the same metrics: none twice, and none missing."""

    def curves(run):
        table = results.metrics(run.name).query("name != 'time/steps_per_second'")
        return sorted(table.drop(columns="seconds").to_numpy().tolist())

    run = results.show(name)
    weights = [member.weights_sha256 for member in run.members]
    assert run.status == "completed" and any(weights)
    assert weights == [member.weights_sha256 for member in expected.members]
    assert curves(run) == curves(expected)
