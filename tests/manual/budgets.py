"""The one rule by which the manual's examples are made quick.

An option or a setting with a name below is capped, whether it was given or left at its default.
"""

from cavvy.contracts import Settings
from cavvy.jobs import Spec

OPTIONS = {
    "steps": 64,
    "seeds": 1,
    "episodes": 3,
    "eval_episodes": 1,
    "workers": 1,
    "env_workers": 1,
    "population": 2,
    "trials": 2,
    "confirm": 1,
    "confirm_seeds": 1,
    "queries": 4,
    "rounds": 2,
    "round_episodes": 2,
    "max_demos": 2,
    "eval_every": 64,
    "checkpoint_every": 64,
    "interval": 32,
    "games": 2,
}
FORKED_STEPS = 2 * OPTIONS["steps"]
SETTINGS = {
    "n_envs": 2,
    "n_steps": 16,
    "n_epochs": 2,
    "batch_size": 32,
    "train_freq": 16,
    "gradient_steps": 2,
    "learning_starts": 32,
    "max_episode_steps": 20,
    "iterations": 2,
    "iteration_steps": 32,
    "episodes": 2,
    "validate_every": 64,
    "updates": 4,
}


def capped(model, given, caps):
    """Where there is no limit, as with a default of None, the cap becomes one."""
    found = dict(given)
    # A fork's total has to lie beyond its parent's. The parent's job then checks it again.
    if "parent" in model.model_fields or given.get("steps") == FORKED_STEPS:
        caps = caps | {"steps": FORKED_STEPS}
    for name in caps.keys() & model.model_fields.keys():
        value = given.get(name, model.model_fields[name].default)
        is_budget = not (name == "episodes" and value is None)  # Training's would end it early.
        if is_budget and (value is None or (type(value) in (int, float) and value > caps[name])):
            found[name] = caps[name]
    return found


def shrink(monkeypatch):
    """Commands, Python calls and stages all check their input here."""
    for base, caps in ((Spec, OPTIONS), (Settings, SETTINGS)):

        def validate(cls, given, *, check=base.model_validate.__func__, caps=caps, **options):
            return check(cls, capped(cls, given, caps), **options)

        monkeypatch.setattr(base, "model_validate", classmethod(validate))
