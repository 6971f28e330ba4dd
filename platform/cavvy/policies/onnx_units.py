"""The units in which an exported policy works, and the words for them in its metadata."""

from dataclasses import replace
from typing import Any

from cavvy.engine.envs.frames import stacked_space
from cavvy.engine.envs.state import EnvState
from cavvy.engine.envs.statistics import freeze, of_layers, statistics_in
from cavvy.engine.processes.watchdog import close_all
from cavvy.errors import InputError
from cavvy.policies.onnx_wrappers import Folding, fold
from cavvy.policies.policies import Policies
from cavvy.references.objects import display_name
from cavvy.registry.arguments import as_json
from cavvy.registry.catalog import Catalog
from cavvy.registry.choices import Choice
from cavvy.runs import planning


def fold_for(policies: Policies, choice: Choice) -> tuple[Folding, dict[str, Any]]:
    """For a policy of one member."""
    assert policies.spaces is not None
    spaces, origin = policies.spaces, policies.origin
    statistics = statistics_in(policies.weights[policies.members[0].index]) or {}
    wrappers = origin.wrappers if origin else []
    names = [display_name(own["wrapper"]) for own in wrappers]
    folding = Folding(spaces.observations.space, spaces.actions.space, [], [], names, names)
    frames = choice.flat()["frame_stack"]
    if origin and not spaces.seats:
        env_config = planning.env_config(origin.env, origin.env_args, wrappers, choice)
        try:
            env = replace(env_config, frame_stack=1).make(Catalog(policies.plugins))
        except InputError:  # Without its environment, a policy is exported as it is.
            if statistics:
                raise
        else:
            freeze(env, EnvState(env, changing=()), statistics)
            found = fold(env)
            close_all([env])
            if frames > 1:
                found.observation_space = stacked_space(found.observation_space, frames)
            if not found.inward:
                found.observation_space = folding.observation_space
            folding = found
    seen = _passing("observation", "after", folding.observed_through)
    return folding, {
        "input": seen if frames == 1 else f"a stack of {frames} frames, each {seen}",
        "output": _passing("action", "before", folding.acted_through),
        "wrappers": names,
        "wrapper_arguments": [as_json(own["arguments"]) for own in wrappers],
        "unfolded_wrappers": list(dict.fromkeys(folding.observed_through + folding.acted_through)),
        "wrapper_statistics": as_json(of_layers(statistics, folding.observed_through)),
    }


def _passing(what: str, when: str, wrappers: list[str]) -> str:
    if not wrappers:
        return f"the bare environment's {what}"
    return f"the {what} {when} it passes through {', '.join(wrappers)}"
