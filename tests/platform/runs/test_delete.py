import pytest
import sqlalchemy as sa

import cavvy
from cavvy import InputError, feedback, results
from cavvy.experiments.planning import plan_experiment
from cavvy.experiments.saved import run_stage, save_experiment
from cavvy.store.artifacts import Artifact
from cavvy.store.runs import RunWriter
from cavvy.store.workspace import Workspace
from tests.platform.dials import Dial, Echo
from tests.platform.rated import Dial as Rated

HERE = {"workers": 1, "quiet": True}
BRIEF = {"steps": 20, "seeds": 1, "eval_every": 0, "eval_episodes": 1, **HERE}
PPO = {"settings": {"n_steps": 10, "batch_size": 10, "n_epochs": 1}, **BRIEF}
SEARCH = {"search": {"gain": "uniform:0:1"}, **BRIEF, "eval_every": 20}


def train(name, **options):
    return cavvy.train(Dial, Echo, name=name, **BRIEF | options)


def names():
    return sorted(run.name for run in results.runs())


def contents(home):
    """Every artifact, and how many rows each table has."""
    with Workspace.current().reading() as session:
        (tables := sa.MetaData()).reflect(session.connection())
        rows = {
            table.name: session.scalar(sa.select(sa.func.count()).select_from(table))
            for table in tables.sorted_tables
        }
    return rows, {file: file.read_bytes() for file in home.glob("artifacts/**/*") if file.is_file()}


def test_a_deleted_run_leaves_no_row_and_no_file_and_its_neighbour_all(workspace):
    train("kept")
    before = contents(workspace)
    assert cavvy.delete(train("gone", seeds=2)).runs == ["gone"]
    assert contents(workspace) == before
    assert cavvy.resume("kept", steps=40, quiet=True).score.mean == 4
    assert train("gone").score.mean == 2


@pytest.mark.parametrize(
    "depend",
    [
        lambda run: cavvy.evaluate("run:base/0@20", name="heir", episodes=1, **HERE),
        lambda run: cavvy.collect(f"run:{run.id}", name="heir", episodes=1, **HERE),
        lambda run: train("heir", start_from=run),
        lambda run: train("heir", preset="run:base"),
        lambda run: cavvy.run_job("compare", "b*", name="heir"),
    ],
    ids=["evaluated", "recorded, by id", "started from", "a preset", "compared, by glob"],
)
def test_a_run_that_another_depends_on_goes_only_with_it(depend, workspace):
    depend(train("base"))
    train("other")
    before = contents(workspace)
    with pytest.raises(InputError, match="depend on 'base': 'heir'"):
        cavvy.delete("other", "base")
    assert contents(workspace) == before
    assert cavvy.delete("base", "heir").runs == ["base", "heir"]
    assert names() == ["other"]


def test_a_name_in_a_tag_or_as_a_prefix_is_no_dependence():
    train("base")
    train("base-2", tags=["run:base"])
    train("heir", start_from="run:base-2")
    cavvy.delete("base")
    assert names() == ["base-2", "heir"]


def test_the_refusal_gives_a_command_that_works(request, workspace):
    command = request.getfixturevalue("cavvy")
    cavvy.train("ppo", Rated, name="the expert", **PPO)
    cavvy.collect("run:the expert", name="demos", episodes=3, **HERE)
    cavvy.imitate("bc", Rated, demos="demos", name="student", **BRIEF)
    refused = command("delete", "the expert")
    assert refused.status == 2
    assert refused.err.endswith("cavvy delete 'the expert' demos student\n")
    assert "depend on 'demos': 'student'" in command("delete", "demos").err
    assert command("delete", "the expert", "demos", "student", "--json").json == {
        "runs": ["the expert", "demos", "student"],
        "datasets": ["demos"],
        "kept_datasets": [],
    }
    assert contents(workspace)[1] == {} and results.datasets() == []


def test_a_misspelt_or_running_run_stops_the_whole_deletion():
    train("idle")
    train("busy")
    with pytest.raises(InputError, match="Did you mean 'busy'"):
        cavvy.delete("idle", "bussy")
    with RunWriter.reopen(Workspace.current(), "busy"), pytest.raises(InputError, match="running"):
        cavvy.delete("idle", "busy")
    assert names() == ["busy", "idle"]


def test_peoples_feedback_and_other_runs_episodes_keep_a_dataset():
    for name in ("rated", "extended"):
        cavvy.collect("random", env=Rated, name=name, episodes=2, **HERE)
    cavvy.collect("random", env=Rated, name="more", append="extended", episodes=1, **HERE)
    feedback.give("rating", ["rated/1"], rater="ann", value=3)
    deleted = cavvy.delete("rated", "extended", "more")
    assert (deleted.datasets, deleted.kept_datasets) == ([], ["rated", "extended"])
    assert len(cavvy.dataset("extended")) == 3 and len(feedback.records("rated")) == 1


def test_a_scripted_loop_takes_its_episodes_and_answers_along(workspace):
    options = PPO | {"settings": PPO["settings"] | {"reward.updates": 1}}
    feedback.loop("ppo", Rated, name="loop", queries=2, rounds=1, teacher="scripted", **options)
    cavvy.train("ppo", Rated, name="heir", reward_from="loop", **PPO)
    with pytest.raises(InputError, match="depend on 'loop'"):
        cavvy.delete("loop")
    assert cavvy.delete("loop", "heir").datasets == ["loop"]
    rows, files = contents(workspace)
    assert not files and {table for table, count in rows.items() if count} == {"cavvy_version"}


def test_a_new_study_of_the_same_name_has_none_of_the_old_trials():
    options = {"name": "study", "confirm": 1, "confirm_seeds": 1, **SEARCH}
    cavvy.delete(cavvy.tune(Dial, Echo, trials=3, **options))
    cavvy.tune(Dial, Echo, trials=2, **options)
    assert len(results.trials("study")) == 2


def test_a_stage_whose_run_was_deleted_runs_anew(tmp_path):
    stage = {"job": "evaluate", "policy": "random", "env": "CartPole-v1", "workers": 1}
    experiment = plan_experiment({"name": "x", "stages": {"s": stage}}, tmp_path)
    first = run_stage(submitted := save_experiment(experiment), "s", quiet=True)
    cavvy.delete(first)
    again = run_stage(save_experiment(experiment), "s", quiet=True)
    assert (again.name, again.status) == ("x-s", "completed") and again.id != first.id
    assert results.experiment(submitted).stages[0].run is None


def test_a_deletion_that_was_cut_short_can_be_finished(monkeypatch, workspace):
    train("gone")
    remove = Artifact.remove

    def dying(self):
        remove(self)
        if self.path.endswith(".safetensors"):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Artifact, "remove", dying)
        cavvy.delete("gone")
    assert contents(workspace)[1]
    cavvy.delete("gone")
    assert names() == [] and contents(workspace)[1] == {}


def test_tensorboards_copies_go_with_their_run(workspace):
    pytest.importorskip("tensorboard")
    kept, gone = (train(name, track="tensorboard") for name in ("a b", "a*b"))
    assert len(list(workspace.glob("tensorboard/*/member-0/events.*"))) == 2
    cavvy.delete(gone)
    assert [own.name for own in workspace.glob("tensorboard/*")] == [f"a-b-{kept.id[:6]}"]
