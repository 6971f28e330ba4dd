"""Writing a policy as a Cavvy file or as an ONNX model."""

import contextlib
from pathlib import Path

from cavvy.contracts import Progress
from cavvy.engine.agents.learner import Learner
from cavvy.engine.agents.players import make_player
from cavvy.errors import InputError
from cavvy.policies import playing
from cavvy.policies.files import write_policy_file
from cavvy.policies.finding import find_policies
from cavvy.policies.onnx_files import to_onnx
from cavvy.policies.onnx_units import fold_for
from cavvy.policies.policies import Policies
from cavvy.references.objects import display_name
from cavvy.registry.catalog import Catalog
from cavvy.registry.choices import Choice
from cavvy.runs.planning import require_one_policy
from cavvy.runs.reporter import Reporter
from cavvy.specs.export import ExportSpec
from cavvy.stacked import Members


def write_cavvy(spec: ExportSpec, path: Path) -> None:
    policies, best = _policies(spec, only_best=False)[0], None
    if len(policies.members) > 1:
        with contextlib.suppress(InputError):  # None is best before any has been evaluated.
            best = find_policies(spec.reference, spec, only_best=True).members[0].index
    write_policy_file(policies, best, path)


def write_onnx(spec: ExportSpec, path: Path) -> None:
    policies, choice = _policies(spec, only_best=True)
    [member], spaces, origin = policies.members, policies.spaces, policies.origin
    if spaces is None or not any(policies.weights.values()):
        message = f"'{spec.reference}' has no network, so there is nothing to write as ONNX."
        raise InputError(message, "reference")

    require_one_policy(choice, "An ONNX model", "reference")

    def learner_for(rows: int) -> Learner:
        weights, progress = [policies.weights[member.index]], Progress(member.steps)
        player = make_player(
            [choice], weights, Members([0]), choice.own_spaces(spaces), progress, rows
        )
        if not isinstance(player, Learner):
            raise InputError(
                f"'{spec.reference}' is a mixture that draws a policy for each episode, which an "
                "ONNX model cannot do. A Cavvy file can hold it: --to cavvy:FILE",
                "reference",
            )
        return player

    folding, described = fold_for(policies, choice)
    if folding.observed_through or folding.acted_through:
        note = f"The model takes {described['input']}, and gives {described['output']}."
        Reporter(quiet=True).warn(note)
    about = {
        "name": policies.name,
        "agent": display_name(policies.agent),
        "member": member.index,
        "steps": member.steps,
        "env": origin and display_name(origin.env),
        "frame_stack": member.settings["frame_stack"],
        "frame_padding": member.settings["frame_padding"],
    }
    path.write_bytes(to_onnx(learner_for, folding, about | described))


def _policies(spec: ExportSpec, only_best: bool) -> tuple[Policies, Choice]:
    """The members with all their settings, and the first one's. An `env` becomes their own."""
    play_spec = spec.as_evaluation()
    policies = find_policies(spec.reference, play_spec, "reference", only_best, not only_best)
    choice = playing.settle(play_spec, policies, Catalog(policies.plugins))[0]
    if spec.env:
        checked = playing.prepare(play_spec, policies)
        policies.origin, policies.spaces = checked.origin, checked.plan.spaces
    for note in policies.notes:
        Reporter(quiet=True).warn(note)
    return policies, choice
