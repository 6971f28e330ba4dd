import json

import numpy as np
import pytest
import torch

import cavvy
from cavvy import results
from cavvy.contracts import Connector, StartSource, StartWeights
from tests.platform.environments import Counting

SHORT = {"n_steps": 30, "batch_size": 30, "n_epochs": 1}


def train(agent="ppo", env=Counting, **options):
    options = {"steps": 60, "seeds": 2, "workers": 1, "settings": SHORT, "quiet": True} | options
    return cavvy.train(agent, env, **options)


def test_ppo_learns_cartpole_and_reports_what_it_did():
    settings = {"n_envs": 8, "n_steps": 32, "batch_size": 256, "n_epochs": 20, "gamma": 0.98}
    settings |= {"gae_lambda": 0.8, "learning_rate": 1e-3}
    run = train(env="CartPole-v1", steps=10_000, seed=7, settings=settings, eval_every=5000)
    document = run.to_json()
    assert min(own["return"] for own in document["members"]) > 60  # A random policy earns 22.
    member = document["members"][1]
    assert (member["seed"], member["steps"], member["settings"]["gamma"]) == (8, 10_240, 0.98)
    assert len(member["weights_sha256"]) == 64
    assert set(results.metric_names(run.name)) >= {
        *("train/policy_loss", "train/value_loss", "train/entropy", "train/approx_kl"),
        *("train/clip_fraction", "train/explained_variance", "time/steps_per_second"),
        *("rollout/return", "eval/return"),
    }
    assert {"cavvy", "torch", "gymnasium"} <= run.provenance["versions"].keys()


@pytest.mark.parametrize(
    ("options", "message", "key"),
    [
        ({"agent": "pop"}, "no agent 'pop'. Did you mean 'ppo'", "agent"),
        ({"env": "CartPol-v1"}, "Did you mean 'CartPole-v1'", "env"),
        ({"env": "nowhere.py:Maze"}, "There is no file", "env"),
        ({"env": "CartPole-v1", "env_args": {"lenght": 1}}, "lenght", "env"),
        ({"wrappers": ["ClipRewar"]}, "Did you mean 'ClipReward'", "wrappers"),
        ({"settings": {"learning_rat": 1}}, "mean 'learning_rate'", "settings.learning_rat"),
        ({"settings": {"gamma": 1.5}}, "less than or equal to 1, not 1.5", "settings.gamma"),
        ({"settings": {"learning_rate": "lin_-1"}}, "greater than", "settings.learning_rate"),
        ({"settings": {"network.hiden": [8]}}, "mean 'network.hidden'", "settings.network.hiden"),
        ({"settings": {"network": "lsmt"}}, "Did you mean 'lstm'", "settings.network"),
        ({"settings": {"buffer": "replay"}}, "must be a RolloutBuffer", "settings.buffer"),
        ({"settings": {"explorer": "epsilon"}}, "takes no explorer", "settings.explorer"),
        ({"agent": "sac", "settings": {}}, "needs Box actions.*Agents that do: ppo", "agent"),
        ({"steps": 0}, "'steps' should be greater", "steps"),
        ({"step": 5}, "Did you mean 'steps'", "step"),
        ({"name": "a/b"}, "have a meaning in references", "name"),
        ({"eval_env": "CartPole-v1"}, "would not fit", "eval_env"),
        ({"device": "cuda:99"}, "CUDA devices", "device"),
        ({"track": ["tensorbord"]}, "Did you mean 'tensorboard'", "track"),
        ({"start_from": "random"}, "has no weights", "start_from"),
        (
            {"steps": None, "episodes": 5, "settings": {"clip_range": "lin_0.2"}},
            "'clip_range' follows the run's progress",
            "episodes",
        ),
    ],
)
def test_bad_input_is_named_and_leaves_nothing_behind(options, message, key, workspace):
    with pytest.raises(cavvy.InputError, match=message) as refusal:
        train(**options)
    assert refusal.value.key == key
    assert not workspace.exists()


def test_a_name_in_use_is_refused_and_its_run_untouched():
    first = train(name="100% <mine>")
    with pytest.raises(cavvy.InputError, match="already exists"):
        train(name="100% <mine>", seed=1)
    assert [run.to_json() for run in results.runs()] == [first.to_json()]
    assert "&lt;mine&gt;" in first._repr_html_()


def test_a_budget_in_episodes_is_checked_between_updates():
    run = train(steps=None, episodes=25)
    assert [(member.steps, member.episodes, member.score) for member in run.members] == [
        (90, 30, 3)
    ] * 2


def test_members_stop_at_the_target_return():
    run = train(steps=600, eval_every=90, target_return=3)
    assert [(m.steps, m.reason) for m in run.members] == [(90, "reached the target return")] * 2
    with pytest.raises(cavvy.InputError, match="has stopped"):
        cavvy.resume(run, steps=900)


def test_a_run_can_start_from_another_runs_weights():
    source = train(seeds=2)
    frozen = SHORT | {"learning_rate": 0}
    run = train(seeds=3, seed=9, start_from=source, settings=frozen)
    expected = [source.members[index].weights_sha256 for index in (0, 1, 0)]
    assert [member.weights_sha256 for member in run.members] == expected
    with pytest.raises(cavvy.InputError, match="saved weights do not fit"):
        train(start_from=source, settings=SHORT | {"network.hidden": [8]})


def test_a_preset_keeps_what_a_swapped_part_still_has():
    first = train("dqn", settings={"buffer_size": 77, "network.hidden": [8]}, steps=4)
    swaps = {"buffer": "prioritized", "explorer": "none", "network": {"activation": "tanh"}}
    settings = train("dqn", preset=first, settings=swaps, steps=4).members[0].settings
    kept = [settings[key] for key in ("buffer_size", "network.hidden", "network.activation")]
    assert kept == [77, [8], "tanh"] and "exploration_fraction" not in settings


def test_retention_is_bounded_and_keeps_the_best_and_the_last(workspace):
    run = train(env="CartPole-v1", steps=600, eval_every=30, checkpoint_every=30, keep_snapshots=3)
    folder = workspace / "artifacts" / "runs" / run.id
    assert len(list((folder / "checkpoints").iterdir())) == 2
    curve = results.metrics(run.name, "eval/return").query("member == 0").set_index("step").value
    kept = [int(file.stem[2:]) for file in folder.glob("policies/0-*")]
    assert len(kept) == 3 and 600 in kept
    assert max(curve.get(step, 0) for step in kept) == curve.max()


def test_arguments_keep_their_types_through_the_store():
    seen = []

    def make(**arguments):
        seen.append(arguments)
        return Counting()

    arguments = {"goal": (3, 4), "walls": np.eye(2), "costs": {1: 2.5}, "rule": len}
    cavvy.evaluate(train(env=make, env_args=arguments), workers=1)
    np.testing.assert_equal(seen[-1], arguments)
    assert (type(seen[-1]["goal"]), type(seen[-1]["walls"])) == (tuple, np.ndarray)


def test_a_schedule_file_imports_no_code_unasked(tmp_path):
    (tmp_path / "trap.py").write_text("raise SystemExit('it ran')")
    file = tmp_path / "schedule.json"
    file.write_text(json.dumps([{"step": 0, "settings": {"network": f"{tmp_path}/trap.py:Net"}}]))
    with pytest.raises(cavvy.InputError, match="--allow-import"):
        cavvy.train("ppo", "CartPole-v1", schedule=file, workers=1)


def test_a_copy_of_a_model_that_only_plays_is_no_start(data, tmp_path):
    cavvy.export(f"zoo:{data}/zoo/ppo/CartPole-v1_1", f"cavvy:{tmp_path}/copy.cavvy")
    with pytest.raises(cavvy.InputError, match="start from the original"):
        cavvy.train("ppo", "CartPole-v1", start_from=tmp_path / "copy.cavvy", workers=1)


class Table(Connector):
    """A linear Q-function, which prefers to push the way that the pole is turning."""

    def start(self, name, agent):
        if agent != "dqn":
            raise cavvy.InputError("Tables are for dqn.")
        weights = {"network.layers.weights": torch.tensor([[0.0, 0, 0, -1, 0, 0, 0, 1, 0, 0]])}
        start = StartWeights({"network": "mlp", "network.hidden": []}, weights)
        return StartSource(lambda spaces: start, {"gamma": 0.5})


def test_any_connector_can_convert_a_model_and_an_heir_does_not_begin_at_random():
    options = {"steps": 4, "seeds": 1, "eval_episodes": 1, "workers": 1, "plugins": [Table]}
    run = cavvy.train("dqn", "CartPole-v1", start_from="table:any", **options)
    assert cavvy.load(run).predict([[0, 0, 0, -1], [0, 0, 0, 1]]).tolist() == [0, 1]
    assert run.members[0].settings["gamma"] == 0.5
    settings = cavvy.train("dqn", "CartPole-v1", start_from=run, **options).members[0].settings
    assert (settings["random_warm_up"], settings["exploration_initial_eps"]) == (False, 0.05)
    with pytest.raises(cavvy.InputError, match=r"start from table:any\. Tables are for dqn"):
        cavvy.train("ppo", "CartPole-v1", start_from="table:any", **options)
