import contextlib
import shutil
import sqlite3

import pytest

import cavvy
from cavvy import InputError, feedback, results
from cavvy.experiments.planning import plan_experiment
from cavvy.experiments.saved import run_stage, save_experiment
from cavvy.store.artifacts import Artifact
from cavvy.store.runs import RunWriter
from cavvy.store.workspace import Workspace
from cavvy.workspaces.merging import Merged, merge_workspace
from tests import servers
from tests.platform.dials import Dial, Echo
from tests.platform.rated import Dial as Rated
from tests.platform.runs.test_delete import HERE, SEARCH, contents, names, train

PBT = {key: own for key, own in SEARCH.items() if key != "seeds"}


@pytest.fixture
def other(tmp_path):
    return tmp_path / "the other"


@contextlib.contextmanager
def inside(home):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CAVVY_HOME", str(home))
        patch.delenv("CAVVY_DATABASE_URL", raising=False)
        yield


def whole(name):
    tables = results.metrics(name), results.checkpoints(name)
    return results.show(name).to_json(), [own.to_csv() for own in tables]


def files(home):
    return {file.relative_to(home): data for file, data in contents(home)[1].items()}


def collect(**options):
    return cavvy.collect("random", env=Rated, episodes=2, **HERE | options)


def test_runs_arrive_whole_and_a_second_merge_changes_nothing(cavvy, other, workspace):
    with inside(other / ".cavvy"):
        train("theirs")
        before = whole("theirs"), contents(other / ".cavvy")
    train("ours")
    assert cavvy("workspace", "merge", other, "--json").json["runs"] == ["theirs"]
    assert whole("theirs") == before[0]
    merged = contents(workspace)
    assert cavvy("workspace", "merge", other).out == "Nothing is new.\n"
    assert contents(workspace) == merged
    with inside(other / ".cavvy"):
        assert contents(other / ".cavvy") == before[1]


def test_taken_names_change_with_all_that_refers_to_them(other):
    with inside(other):
        cavvy.tune(Dial, Echo, trials=3, name="study", **SEARCH)
        trials = results.trials("study")
        train("study-2")
        score = cavvy.evaluate("run:study/best", name="score", **HERE)
    cavvy.tune(Dial, Echo, trials=2, name="study", **SEARCH)
    assert merge_workspace(other).renamed == {"run:study": "run:study-3"}
    assert results.show("score").spec["policy"] == "run:study-3/best"
    assert results.trials("study-3").equals(trials) and len(results.trials("study")) == 2
    assert cavvy.evaluate("run:study-3/best", **HERE).score == score.score
    with pytest.raises(InputError, match="depend on 'study-3': 'score'"):
        cavvy.delete("study-3")
    assert merge_workspace(other) == Merged()


def test_the_copy_that_went_further_wins_and_two_that_parted_both_stay(other, workspace):
    with inside(other):
        train("run")
    merge_workspace(other)
    with inside(other):
        cavvy.resume("run", steps=40, quiet=True)
        further = whole("run")
    assert merge_workspace(other).updated == ["run"]
    assert whole("run") == further and files(workspace) == files(other)
    cavvy.resume("run", steps=60, quiet=True)
    assert merge_workspace(other) == Merged()
    with inside(other):
        theirs = cavvy.resume("run", steps=60, quiet=True)
    ours = whole("run")
    assert merge_workspace(other).left_out == {"run": "it has been resumed both there and here"}
    assert whole("run") == ours
    assert results.show("run").members[0].weights_sha256 == theirs.members[0].weights_sha256


def test_a_running_run_is_left_for_later(other):
    with inside(other):
        train("busy")
    with RunWriter.reopen(Workspace.at(other), "busy"):
        assert merge_workspace(other).left_out == {"busy": "it is still running there"}
    assert merge_workspace(other).runs == ["busy"]


def test_episodes_added_on_both_sides_keep_their_answers(other):
    with inside(other):
        collect(name="data")
        regretted = feedback.give("rating", "data/0", rater="ann", value=1)
    merge_workspace(other)
    feedback.undo(regretted.id)
    collect(append="data", seed=1, name="ours")
    with inside(other):
        collect(append="data", seed=2, name="theirs")
        feedback.give("rating", "data/3", rater="ann", value=0.5)
        feedback.give("rating", "data/1", rater="ann", value=0)
        rated = cavvy.dataset("data")[3].seed
    feedback.give("rating", "data/1", rater="ann", value=1)
    merged = merge_workspace(other)
    assert (merged.datasets, merged.answers) == (["data"], 1)
    seeds = [episode.seed for episode in cavvy.dataset("data")]
    assert len(set(seeds)) == len(seeds) == 6 and seeds[5] == rated
    standing = {str(own.targets[0]): own.payload["value"] for own in feedback.records()}
    assert standing == {"data/1": 1, "data/5": 0.5}
    assert merge_workspace(other) == Merged()


def test_a_stage_that_finished_there_is_skipped_here(other, tmp_path):
    stage = {"job": "evaluate", "policy": "random", "env": "CartPole-v1", "workers": 1}
    experiment = plan_experiment({"name": "x", "stages": {"s": stage}}, tmp_path)
    with inside(other):
        theirs = run_stage(save_experiment(experiment), "s", quiet=True)
    merge_workspace(other), merge_workspace(other)
    assert run_stage(save_experiment(experiment), "s", quiet=True).id == theirs.id
    assert len(results.experiments()) == 2


def test_a_merge_that_is_cut_short_leaves_no_half_run(other, workspace, monkeypatch):
    with inside(other):
        train("run")
    write = Artifact.write

    def fail_at_a_policy(self, data):
        if "/policies/" in self.path:
            raise KeyboardInterrupt
        return write(self, data)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Artifact, "write", fail_at_a_policy)
        merge_workspace(other)
    assert names() == []
    assert merge_workspace(other).runs == ["run"] and files(workspace) == files(other)


def test_what_is_no_whole_workspace_is_refused(other, workspace, tmp_path):
    train("ours")
    with inside(other):
        train("theirs")
    shutil.move(other / "artifacts", tmp_path / "moved")
    for given, message in [
        (tmp_path / "moved", "There is no workspace in"),
        (workspace, "is this workspace"),
        (other, "files of the run 'theirs' are not in"),
        (f"sqlite:///{other}/cavvy.db", "--artifacts too"),
    ]:
        with pytest.raises(InputError, match=message):
            merge_workspace(given)
    assert names() == ["ours"]
    assert merge_workspace(other, artifacts=str(tmp_path / "moved")).runs == ["theirs"]
    with contextlib.closing(sqlite3.connect(other / "cavvy.db")) as database, database:
        database.execute("UPDATE runs SET id = '../..'")
    with pytest.raises(InputError, match="is damaged"):
        merge_workspace(other)


def test_runs_go_to_postgresql_and_come_back(other, tmp_path, workspace, monkeypatch):
    with inside(other):
        cavvy.tune(Dial, Echo, trials=2, name="study", **SEARCH)
        cavvy.pbt(Dial, Echo, name="pbt", population=2, interval=10, **PBT)
        expected = whole("study"), whole("pbt"), results.trials("study").to_csv()
    with servers.postgres() as server:
        monkeypatch.setenv("CAVVY_DATABASE_URL", url := server.new_database())
        merge_workspace(other)
        with inside(tmp_path / "third"):
            merge_workspace(url, artifacts=str(workspace / "artifacts"))
            assert (whole("study"), whole("pbt"), results.trials("study").to_csv()) == expected
        Workspace.current().close()
