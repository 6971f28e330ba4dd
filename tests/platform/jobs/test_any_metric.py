"""A key of `info` or a metric processor goes wherever the return does."""

import gymnasium
import numpy as np
import pytest

import cavvy
from cavvy import InputError, results

BRIEF = {"settings": {"n_envs": 1, "n_steps": 12, "n_epochs": 1}, "steps": 24, "eval_every": 12}
BRIEF |= {"seeds": 4, "workers": 1, "quiet": True}


class Toll(gymnasium.Env):
    """Three steps. Each pays the action, and costs that and the step's number."""

    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.float32([1]), {}

    def step(self, action):
        self.time += 1
        info = {"time": self.time, "cost": action + self.time}
        info |= {"is_success": True} if self.time == 3 else {}
        return np.float32([1]), float(action[0]), self.time == 3, False, info


def test_keys_of_info_are_measured_at_each_evaluation_and_at_the_end():
    names = ["time", "time/sum", "info/time/last", "time/min", "avg_length"]
    run = cavvy.train("ppo", Toll, metrics=names, **BRIEF)
    expected = dict(zip(names, [2, 6, 3, 1, 3], strict=True)) | {"success_rate": 1}
    assert [member.metrics for member in run.members] == [expected] * 4
    table = results.metrics(run.name)
    for name, value in expected.items():
        own = table[(table["name"] == f"eval/{name}") & (table["member"] == 0)]
        assert own[["step", "value"]].values.tolist() == [[12, value], [24, value]]
    assert set(table[table["name"] == "rollout/success_rate"]["value"]) == {1}


def test_the_objective_chooses_the_best_member_and_snapshot():
    run = cavvy.train("ppo", Toll, objective="cost", direction="min", **BRIEF)
    costs = [member.metrics["cost"] for member in run.members]
    assert costs == pytest.approx([member.score / 3 + 2 for member in run.members])
    [best] = cavvy.evaluate(f"run:{run.name}/best", quiet=True).members
    assert best.index == np.argmin(costs) != np.argmax([m.score for m in run.members])
    saved = results.checkpoints(run.name).dropna()
    assert saved[saved["step"] == 24]["score"].tolist() == pytest.approx(costs)
    assert saved[saved["best"]]["score"].tolist() == saved.groupby("member")["score"].min().tolist()


def test_a_search_seeks_it_and_reports_it():
    options = BRIEF | {"seeds": 1, "metrics": ["cost"], "objective": "cost", "direction": "min"}
    run = cavvy.pbt("ppo", Toll, population=3, interval=24, **options)
    assert run.winner.metrics["cost"] == min(member.metrics["cost"] for member in run.members)


def test_a_wrong_name_is_named(capsys):
    with pytest.raises(InputError, match="Did you mean 'success_rate'"):
        cavvy.train("ppo", Toll, metrics=["sucess_rate"], **BRIEF)
    with pytest.raises(InputError, match=r"no objective 'cots'. Did you mean 'cost'"):
        cavvy.train("ppo", Toll, objective="cots", **BRIEF)
    assert cavvy.train("ppo", Toll, metrics=["info/price"], **BRIEF).metrics["info/price"] is None
    assert capsys.readouterr().err.count("No episode had a value for the metric 'info/price'") == 1
