"""The built-in trackers: MLflow with a real server, and W&B offline."""

import importlib.util
import json

import pytest

import cavvy as api
from cavvy import Point, results
from cavvy.contracts import Callback
from cavvy.runs.driver import Driver
from cavvy.store.runs import RunWriter
from cavvy.store.workspace import Workspace
from cavvy_plugins.trackers.mlflow import MLflow
from tests.flows.waiting import until
from tests.kills import run_and_kill
from tests.platform.environments import Counting
from tests.platform.stored_runs import store_run
from tests.plugins.trackers import readers

SMALL = {"workers": 1, "quiet": True, "eval_episodes": 1, "settings": {"n_steps": 4}}
LOSS, KEY = "train/value_loss", "0123456789abcdef" * 2 + "01234567"


def require(*modules):
    for module in modules:
        if importlib.util.find_spec(module) is None:
            pytest.skip(f"needs {module}: install the dev extra")


@pytest.fixture(scope="module")
def running_server(tmp_path_factory):
    require("mlflow", "flask")
    server = readers.MLflowServer(tmp_path_factory.mktemp("mlflow"))
    try:
        server.start()
        yield server
    finally:
        server.stop()


@pytest.fixture
def server(running_server, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", running_server.url)
    return running_server


def iqms(run, metric):
    """Of four members, the mean of the middle two."""
    by_step = results.metrics(run.name, metric).groupby("step")["value"]
    return [(step, pytest.approx(sum(sorted(own)[1:3]) / 2, rel=1e-6)) for step, own in by_step]


class Knobs(Counting):
    def __init__(self, **knobs):
        super().__init__()


class CaughtUp(Callback):
    """Lets each tracker get past the checkpoint, and logs a name that MLflow would refuse."""

    def __init__(self, url):
        self.url = url

    def on_evaluation(self, run):
        for member in run.members:
            member.log("heat (kW)", 2)
        if run.steps == 48:
            server = readers.MLflowServer(url=self.url)
            until(lambda: server.reached(results.show(run.name).id, LOSS) > 32)
            home = Workspace.current().home
            until(lambda: list(home.glob("wandb/*/wandb/offline-run-*/*.wandb")))
            until(lambda: list(home.glob("tensorboard/*/member-3/events.*")))


def test_a_killed_and_resumed_run_is_one_run_with_each_step_once(server, workspace, monkeypatch):
    require("wandb", "tensorboard")
    monkeypatch.setenv("WANDB_API_KEY", KEY)
    options = {"steps": 64, "eval_every": 16, "checkpoint_every": 32, "tags": ["first try!"]}
    options |= {"track": ["mlflow", "wandb", "tensorboard"], "name": "cut"} | SMALL
    options["callbacks"] = [(CaughtUp, {"url": server.url})]
    run_and_kill(lambda: api.train("a2c", "CartPole-v1", **options), (Driver, "evaluate"), 3)
    run = api.resume("cut", quiet=True)

    [copy], records = server.runs(run.id), list(readers.wandb_records(workspace))
    [folder] = workspace.glob("tensorboard/*")
    of_mlflow, of_wandb = server.curves(copy), readers.wandb_curves(records)
    of_tensorboard = readers.tensorboard_curves(folder / "population")
    assert len(iqms(run, LOSS)) == 16
    for curves in (of_mlflow, of_wandb, of_tensorboard):
        for metric in (LOSS, "eval/return"):
            assert curves[metric] == iqms(run, metric)
        ends = zip(curves[f"low/{LOSS}"], curves[LOSS], curves[f"high/{LOSS}"], strict=True)
        assert all(low < middle < high for low, middle, high in ends)
        assert all(len(dict(own)) == len(own) for own in curves.values())
        assert [len(own) for key, own in curves.items() if key.startswith("heat")] == [4]
        assert not [key for key in curves if key.startswith("member")]
    stored = results.metrics("cut", LOSS).query("member == 1")
    assert readers.tensorboard_curves(folder / "member-1")[LOSS] == [
        (own.step, pytest.approx(own.value)) for own in stored.itertuples()
    ]
    assert of_mlflow["final/return"] == of_tensorboard["final/return"] == [(64, run.score.iqm)]

    assert (copy["info"]["status"], copy["info"]["run_name"]) == ("FINISHED", "cut")
    assert "first try!" in [own["value"] for own in copy["data"]["tags"]]
    assert {"key": "n_steps", "value": "4"} in copy["data"]["params"]
    [file] = server.folder.glob(f"**/{copy['info']['run_id']}/artifacts/policy.cavvy")
    played = [
        api.evaluate(own, episodes=3, workers=1, quiet=True) for own in (file, "run:cut/best@best")
    ]
    assert played[0].members[0].returns == played[1].members[0].returns

    [start] = [own.run for own in records if own.HasField("run")]
    assert (start.run_id, start.display_name, start.tags) == (run.id, "cut", ["first try!"])
    assert readers.wandb_values(start.config.update)["n_steps"] == 4
    assert ("*", "global_step") in [(r.metric.glob_name, r.metric.step_metric) for r in records]
    summary = readers.wandb_values(item for own in records for item in own.summary.update)
    assert (summary["final/return"], summary["status"]) == (run.score.iqm, "completed")
    assert json.loads(summary["cavvy_cursor"])[LOSS] == 64
    assert [entry.path for r in records for entry in r.artifact.manifest.contents] == [file.name]
    files = [own for own in workspace.rglob("*") if own.is_file()]
    assert [own for own in files if KEY.encode() in own.read_bytes()] == []

    api.delete(*played, run)
    assert [own for name in options["track"] for own in (workspace / name).iterdir()] == []


def test_mlflow_gets_everything_though_its_server_stops_and_starts_in_mid_run(server, capfd):
    said = []

    class Outage(Callback):
        def on_evaluation(self, run):
            if run.steps == 8:
                until(lambda: server.reached(results.show("p").id, LOSS))
                server.stop()
            elif run.steps == 120:
                until(lambda: said.append(capfd.readouterr().err) or "keeps trying" in said[-1])
                server.start()

    options = {"steps": 128, "eval_every": 8, "population": 4, "seeds": 1, "interval": 16}
    options |= {"search": {"learning_rate": "log:1e-4:1e-2"}, "track_members": True} | SMALL
    knobs = {f"knob{number}": number for number in range(101)}
    run = api.pbt(
        "a2c", Knobs, name="p", env_args=knobs, track="mlflow", callbacks=[Outage], **options
    )
    assert "does not have all" not in capfd.readouterr().err
    [copy] = server.runs(run.id)
    curves, params = server.curves(copy), {own["key"] for own in copy["data"]["params"]}
    assert curves[LOSS] == iqms(run, LOSS)
    stored = results.metrics("p")
    assert len(stored.query("step > 8")) > 1000  # More than MLflow takes at once.
    for (name, member), own in stored.groupby(["name", "member"]):
        assert curves[f"member-{member}/{name}"] == list(zip(own.step, own.value, strict=True))
    assert [step for step, _ in curves["settings/learning_rate"]] == list(range(16, 129, 16))
    assert {f"env_args.{key}" for key in knobs} < params and "learning_rate" not in params


def test_mlflow_with_no_address_says_what_to_set(cavvy):
    require("mlflow")
    store_run("a", "ppo", "E", [1])
    done = cavvy("sync", "a", "--to", "mlflow")
    assert done.status == 2 and "Set MLFLOW_TRACKING_URI" in done.err


def test_mlflow_names_are_plain_paths_and_stay_apart():
    names = ["a*b", "a?b", "a_b", "/a", "a//b", "a/../b", "a/.", "..a", "é b:c/d.e", "x" * 300]
    spelled = list(map(MLflow().spelling, names))
    assert len(set(spelled)) == len(names) and spelled[2::6] == ["a_b", "é b:c/d.e"]
    assert [own.rpartition("-")[0] for own in spelled[3:8]] == [
        "_/a",
        "a/_/b",
        "a/_/b",
        "a/_",
        "_a",
    ]
    assert len(spelled[-1]) < 230


def test_wandb_goes_on_in_another_folder_of_the_same_run_only_when_there_is_more(workspace):
    require("wandb")
    store_run("a", "ppo", "E", [1], curves=[{10: 1}])
    store_run("b", "ppo", "E", [1])
    assert [own.points for own in api.sync("a", "b", to="wandb")] == [1, 0]
    with RunWriter.reopen(Workspace.current(), "a") as writer:
        writer.write(points=[Point(0, 20, "eval/return", 2.0)])
    assert [own.points for own in api.sync("a", "b", to="wandb")] == [1, 0]
    records = list(readers.wandb_records(workspace))
    starts = [(own.run.run_id, own.run.resume) for own in records if own.HasField("run")]
    assert starts == [(results.show(name).id, True) for name in "aab"]
    assert readers.wandb_curves(records) == {"eval/return": [(10, 1), (20, 2)]}


def test_tensorboard_writes_again_what_a_cut_file_lost(workspace, cavvy):
    require("tensorboard")
    store_run("a", "ppo", "E", [1], curves=[{10: 1, 20: 2, 30: 3}])
    assert cavvy("sync", "a", "--to", "TensorBoard", "--json").json[0]["points"] == 6
    [file] = workspace.glob("tensorboard/*/member-0/*")
    file.write_bytes(file.read_bytes()[:-5])
    assert "Sent 1 new point" in cavvy("sync", "a", "--to", "tensorboard").out
    assert readers.tensorboard_curves(file.parent) == {"eval/return": [(10, 1), (20, 2), (30, 3)]}
