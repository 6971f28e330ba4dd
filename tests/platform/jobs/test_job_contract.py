"""A third party's job gets all that a built-in one has."""

import pytest

import cavvy
from cavvy import InputError, results
from cavvy.experiments.planning import plan_experiment
from cavvy.experiments.saved import run_stage, save_experiment
from cavvy.experiments.schema import experiment_schema
from cavvy.runs.driver import Driver
from tests.kills import run_and_kill
from tests.manual.pages import ROOT

SOURCE = (ROOT / "docs/plugins/job.md").read_text().split("```python\n")[1].split("```")[0]
ENV = "cavvy.testing:BestAction"
OPTIONS = {"steps": 256, "seeds": 4, "workers": 1, "checkpoint_every": 32, "eval_episodes": 2}
OPTIONS |= {"settings": {"n_envs": 1, "n_steps": 16, "batch_size": 16, "n_epochs": 1}}
OPTIONS |= {"search": {"learning_rate": "log:1e-4:1e-1", "network.hidden": [[4], [8]]}}


@pytest.fixture
def options(tmp_path):
    (tmp_path / "halving.py").write_text(SOURCE)
    return OPTIONS | {"plugins": [str(tmp_path / "halving.py")]}


def test_halving_stops_the_worse_half_and_resumes_exactly(options):
    assert len(SOURCE.splitlines()) < 60
    whole = cavvy.run_job("halving", "ppo", ENV, name="whole", quiet=True, **options)
    assert sorted(member.steps for member in whole.members) == [64, 64, 128, 256]
    assert whole.reported == [whole.winner] and whole.winner.steps == 256
    assert whole.score.iqm == whole.winner.score
    [best] = cavvy.evaluate("run:whole/best", quiet=True).members
    assert best.weights_sha256 == whole.winner.weights_sha256
    heir = cavvy.train("ppo", ENV, preset="run:whole", steps=16, seeds=1, workers=1, quiet=True)
    assert heir.members[0].settings == whole.winner.settings

    def cut():
        cavvy.run_job("halving", "ppo", ENV, name="cut", quiet=True, **options)

    run_and_kill(cut, (Driver, "checkpoint"), 5)
    assert results.show("cut").status == "interrupted"
    assert cavvy.resume("cut", quiet=True).members == whole.members


def test_it_is_a_stage_with_a_schema(options, tmp_path):
    plugins = options.pop("plugins")
    assert '"rungs"' in str(experiment_schema(plugins)).replace("'", '"')
    search = {"job": "halving", "agent": "ppo", "env": ENV, "rungs": 1, **options}
    stages = {"search": search, "score": {"job": "evaluate", "policy": "stage:search/best"}}
    data = {"name": "e", "plugins": plugins, "stages": stages}
    saved = save_experiment(plan_experiment(data, tmp_path))
    found, scored = (run_stage(saved, name, quiet=True) for name in stages)
    assert scored.members[0].weights_sha256 == found.winner.weights_sha256
    stages["score"]["policy"] = "stage:search/7"
    with pytest.raises(InputError, match="are 0 to 3, not 7"):
        plan_experiment(data, tmp_path)


def test_a_class_is_a_job_and_keeps_its_state():
    class Counting(cavvy.jobs.TrainingJob):
        def stops(self):
            return [self.next_multiple(32)]

        def review(self):
            self.state["reviews"] = self.state.get("reviews", 0) + 1
            self.population.retune(0, {"gamma": 1 / self.state["reviews"]})

    given = {"settings": OPTIONS["settings"], "seeds": 1, "workers": 1, "quiet": True}
    half = cavvy.run_job(Counting, "ppo", ENV, steps=64, **given)
    assert half.job == "counting" and half.members[0].settings["gamma"] == 1 / 2
    assert cavvy.resume(half, steps=128, quiet=True).members[0].settings["gamma"] == 1 / 4
    with pytest.raises(InputError, match="takes agent and env"):
        cavvy.run_job(Counting, "ppo", ENV, 64)
