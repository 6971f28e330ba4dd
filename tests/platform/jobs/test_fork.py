"""A fork goes on from a checkpoint as its parent would have, but for what it changes."""

import pytest

import cavvy
from cavvy import InputError, results
from cavvy.experiments.planning import plan_experiment
from cavvy.experiments.saved import run_stage, save_experiment
from tests.platform.jobs.test_callbacks import SMALL, Dial, Turning, logged

BRIEF = {"seeds": 2, "steps": 80, "workers": 1, "quiet": True, "eval_episodes": 1}
BRIEF |= {"checkpoint_every": 20, "keep_checkpoints": 5, "eval_every": 20}
DQN = {"learning_starts": 8, "batch_size": 4, "train_freq": 2, "network.hidden": [4]}


def curves(run):
    table = results.metrics(run.name)
    table = table[~table["name"].str.startswith("time/")]
    return table[["name", "member", "step", "value"]].values.tolist()


@pytest.mark.parametrize(
    ("job", "agent", "options"),
    [
        ("train", "ppo", {"settings": SMALL}),
        ("train", "dqn", {"settings": DQN}),
        ("pbt", "ppo", {"settings": SMALL, "seeds": 1, "population": 2, "interval": 20}),
    ],
)
def test_with_nothing_changed_it_ends_as_the_straight_run(job, agent, options):
    parent = cavvy.run_job(job, agent, "CartPole-v1", name="base", **BRIEF | options)
    fork = cavvy.fork("base@40", quiet=True)
    assert (fork.job, fork.members, fork.outcome) == (job, parent.members, parent.outcome)
    assert curves(fork) == curves(parent) and results.show("base").members == parent.members
    assert fork.provenance["forked_from"]["step"] == 40
    cavvy.delete("base")
    assert cavvy.evaluate(f"run:{fork.name}@20", episodes=1, quiet=True).steps == 20


def test_changes_take_effect_from_its_step_on():
    parent = cavvy.train("ppo", Dial, name="base", settings=SMALL, **BRIEF)
    changes = {"settings": {"learning_rate": 0.0, "n_epochs": 2}, "env_args": {"level": 2}}
    fork = cavvy.fork("base@40", steps=100, quiet=True, **changes)
    then = results.checkpoints("base").query("step == 40")["weights_sha256"].tolist()
    assert [member.weights_sha256 for member in fork.members] == then
    assert fork.steps == 100 and logged(fork, "eval/return", 0) == [7, 7, 14, 14, 14]
    assert cavvy.resume(fork, steps=120, quiet=True).members[0].settings["n_epochs"] == 2
    steered = cavvy.fork(parent, steps=100, callbacks=[Turning], quiet=True)
    assert logged(steered, "level", 1) == [2, 4]


def test_it_is_a_stage(tmp_path):
    base = {"job": "train", "agent": "ppo", "env": "CartPole-v1", "settings": SMALL}
    base |= {key: own for key, own in BRIEF.items() if key != "quiet"}
    stages = {"base": base, "again": {"job": "fork", "parent": "stage:base@60"}}
    saved = save_experiment(plan_experiment({"name": "e", "stages": stages}, tmp_path))
    parent, fork = (run_stage(saved, name, quiet=True) for name in stages)
    assert fork.members == parent.members and run_stage(saved, "again", quiet=True).id == fork.id


def test_what_cannot_be_forked_is_refused_and_leaves_nothing():
    cavvy.train("ppo", Dial, name="base", settings=SMALL, **BRIEF | {"keep_checkpoints": 2})
    for parent, options, words in [
        ("base@40", {}, "no checkpoint at step 40. It has 60, 80.*--keep-checkpoints"),
        ("base", {}, "must be above 80"),
        ("base/0", {}, "should look like RUN or RUN@STEP"),
        ("base@60", {"settings": {"network.hidden": [8]}}, "shapes what the checkpoint holds"),
        ("base@60", {"settings": {"n_envs": 4}}, "shapes what the checkpoint holds"),
        ("base@60", {"settings": {"gama": 0.5}}, "Did you mean 'gamma'"),
        ("base@60", {"env_args": {"levle": 2}}, "levle"),
    ]:
        with pytest.raises(InputError, match=words):
            cavvy.fork(parent, quiet=True, **options)
    assert [run.name for run in results.runs()] == ["base"]
