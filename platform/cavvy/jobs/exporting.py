"""`export`: metrics, schedules, datasets and policies, as files for other people and tools."""

import contextlib
import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from cavvy import results
from cavvy.errors import InputError, suggest
from cavvy.files import new_path
from cavvy.references.objects import display_name
from cavvy.registry.catalog import Catalog
from cavvy.runs.reporter import Reporter
from cavvy.specs.fields import Reference, RunReference
from cavvy.specs.jobs import EvaluateSpec, Spec

if TYPE_CHECKING:
    import pandas as pd

    from cavvy.contracts import Dataset
    from cavvy.policies.policies import Policies
    from cavvy.registry.choices import Choice

_SHARED = {"env", "plugins", "allow_import"}


class ExportSpec(Spec):
    """Write metrics, a schedule, a dataset or a policy to a file."""

    reference: RunReference
    to: str
    env: Reference | None = None


def export(
    reference: Any,
    to: str,
    *,
    env: Any = None,
    plugins: Sequence[Any] = (),
    allow_import: Sequence[str] = (),
) -> None:
    """Write a run, policy or dataset to `FORMAT:PATH`, whole or not at all, and over nothing.

    A run's metrics go to `csv` or `parquet`, and a PBT winner's settings to `schedule`. A policy
    goes to `onnx` or `cavvy`. A dataset goes to `npz`, or to a connector's prefix such as `minari`.
    """
    given = {"reference": reference, "to": to, "env": env, "plugins": plugins}
    spec = ExportSpec.parse(given | {"allow_import": allow_import})
    kind, _, target = spec.to.partition(":")
    if not target:
        kind = Path(spec.to).suffix[1:]
        example = f"{kind}:{spec.to}" if kind in _WRITERS else "csv:metrics.csv"
        raise InputError(f"--to should be FORMAT:PATH, such as {example}, not '{spec.to}'.", "to")
    if kind in _WRITERS:
        with new_path(target) as path:
            _WRITERS[kind](spec, path)
        return
    catalog = Catalog(spec.plugins)
    found = catalog.connector(spec.to, spec.allow_import)
    if found is None or not _exports(type(found[0])):
        known = list(_WRITERS)
        for name in catalog.names("connector"):
            with contextlib.suppress(InputError):
                known += [name] * _exports(catalog.load("connector", name))
        raise InputError(f"There is no format '{kind}'.{suggest(kind, known)}", "to")
    found[0].export(_dataset(spec), target)


def _exports(connector: Any) -> bool:
    from cavvy.contracts import Connector

    return connector.export is not Connector.export


def _metrics(spec: ExportSpec) -> "pd.DataFrame":
    """What a run logged, or for one that logs nothing, such as an evaluation, what it scored."""
    import pandas as pd

    parts = re.fullmatch(r"(?:run:|(?!\w+:))([^/@]+)(?:/(\d+))?", spec.reference)
    if parts is None:
        message = f"Metrics come from run:NAME or run:NAME/MEMBER, not from '{spec.reference}'."
        raise InputError(message, "reference")
    result, frame = results.show(parts[1]), results.metrics(parts[1])
    if frame.empty:
        rows = [
            (name, member.index, member.steps, value, result.seconds)
            for member in result.members
            for name, value in ({"return": member.score} | member.metrics).items()
        ]
        frame = pd.DataFrame(rows, columns=frame.columns).astype({"value": float})
    if parts[2] is None:
        return frame
    if int(parts[2]) not in [member.index for member in result.members]:
        raise InputError(f"The run '{result.name}' has no member {parts[2]}.", "reference")
    return frame[frame["member"] == int(parts[2])]


def _csv(spec: ExportSpec, path: Path) -> None:
    path.write_bytes(results.to_csv(_metrics(spec)).encode())


def _parquet(spec: ExportSpec, path: Path) -> None:
    _metrics(spec).to_parquet(path, index=False)


def _schedule(spec: ExportSpec, path: Path) -> None:
    path.write_text(json.dumps(results.schedule(spec.reference), indent=2) + "\n")


def _dataset(spec: ExportSpec) -> "Dataset":
    from cavvy.jobs.datasets import dataset

    opened: Any = dataset(spec.reference, **spec.model_dump(include=_SHARED))
    if not opened.marks_truncation and opened.origin is None:
        opened.notes.append("With no --env, a time limit cannot be told from a termination.")
    _show(opened.notes)
    return cast("Dataset", opened)


def _show(notes: Sequence[str]) -> None:
    for note in notes:
        Reporter(quiet=True).warn(note)


def _npz(spec: ExportSpec, path: Path) -> None:
    from cavvy.datasets.flat import write_flat

    write_flat(_dataset(spec), path)


def _policies(spec: ExportSpec, only_best: bool) -> tuple["Policies", "Choice"]:
    """The members with all their settings, and the first one's. An `env` becomes their own."""
    from cavvy.policies import playing
    from cavvy.policies.finding import find_policies

    play_spec = EvaluateSpec.parse({"policy": spec.reference, **spec.model_dump(include=_SHARED)})
    policies = find_policies(spec.reference, play_spec, "reference", only_best, not only_best)
    choice = playing.settle(play_spec, policies, Catalog(policies.plugins))[0]
    if spec.env:
        checked = playing.prepare(play_spec, policies)
        policies.origin, policies.spaces = checked.origin, checked.plan.spaces
    _show(policies.notes)
    return policies, choice


def _cavvy(spec: ExportSpec, path: Path) -> None:
    from cavvy.policies.files import write_policy_file
    from cavvy.policies.finding import find_policies

    policies, best = _policies(spec, only_best=False)[0], None
    if len(policies.members) > 1:
        with contextlib.suppress(InputError):  # None is best before any has been evaluated.
            best = find_policies(spec.reference, spec, only_best=True).members[0].index
    write_policy_file(policies, best, path)


def _onnx(spec: ExportSpec, path: Path) -> None:
    from cavvy.contracts import Progress
    from cavvy.engine.learners.learner import Learner
    from cavvy.engine.learners.players import make_player
    from cavvy.policies.onnx_files import to_onnx
    from cavvy.policies.onnx_units import fold_for
    from cavvy.stacked import Members

    policies, choice = _policies(spec, only_best=True)
    [member], spaces, origin = policies.members, policies.spaces, policies.origin
    if spaces is None or not any(policies.weights.values()):
        message = f"'{spec.reference}' has no network, so there is nothing to write as ONNX."
        raise InputError(message, "reference")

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
        _show([f"The model takes {described['input']}, and gives {described['output']}."])
    about = {
        "name": policies.name,
        "agent": display_name(policies.agent),
        "member": member.index,
        "steps": member.steps,
        "env": origin and display_name(origin.env),
        "frame_stack": member.settings["frame_stack"],
    }
    path.write_bytes(to_onnx(learner_for, folding, about | described))


_WRITERS: dict[str, Callable[[ExportSpec, Path], None]] = {
    "csv": _csv,
    "parquet": _parquet,
    "schedule": _schedule,
    "npz": _npz,
    "onnx": _onnx,
    "cavvy": _cavvy,
}
