"""What a search does depends on its seed, and on nothing that Optuna happens to default to."""

import optuna

from cavvy import results
from tests.platform.jobs.test_tune import tune


def test_hyperband_prunes_the_same_trials_whatever_the_run_is_called():
    options = {"trials": 12, "batch": 6, "pruner": "hyperband", "sampler": "random", "seeds": 1}
    runs = [tune(name=name, **options) for name in ("monday", "tuesday")]
    assert "pruned" in set(results.trials("monday")["state"])
    assert [own.steps for own in runs[0].members] == [own.steps for own in runs[1].members]


def test_tpe_knows_of_the_trials_that_are_still_running(monkeypatch):
    given, sampler = [], optuna.samplers.TPESampler
    monkeypatch.setattr(
        optuna.samplers, "TPESampler", lambda **own: given.append(own) or sampler(**own)
    )
    tune(trials=2, batch=2)
    asked = [own for own in given if "seed" in own]
    assert asked and all(own["constant_liar"] for own in asked)
