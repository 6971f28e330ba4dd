"""`export`: metrics, schedules, datasets, videos and policies, as files for other tools."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cavvy import results
from cavvy.errors import InputError
from cavvy.files import new_path
from cavvy.references.objects import load_object
from cavvy.references.parsing import Reference
from cavvy.specs.export import ExportSpec

if TYPE_CHECKING:
    import pandas as pd

# By reference, since datasets and policies need torch and metrics do not.
_WRITERS = {
    "csv": f"{__name__}:write_csv",
    "parquet": f"{__name__}:write_parquet",
    "schedule": f"{__name__}:write_schedule",
    "npz": "cavvy.datasets.exporting:write_npz",
    "mp4": "cavvy.datasets.exporting:write_mp4",
    "onnx": "cavvy.policies.exporting:write_onnx",
    "cavvy": "cavvy.policies.exporting:write_cavvy",
}
_OTHER_FORMATS = "cavvy.datasets.exporting:write_through_connector"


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
    goes to `onnx` or `cavvy`. A dataset goes to `npz`, or to a connector's prefix such as `minari`,
    and the video of one of its episodes, `dataset:NAME/EPISODE`, to `mp4`.
    """
    given = {"reference": reference, "to": to, "env": env, "plugins": plugins}
    spec = ExportSpec.parse(given | {"allow_import": allow_import})
    kind, _, target = spec.to.partition(":")
    if not target:
        kind = Path(spec.to).suffix[1:]
        example = f"{kind}:{spec.to}" if kind in _WRITERS else "csv:metrics.csv"
        raise InputError(f"--to should be FORMAT:PATH, such as {example}, not '{spec.to}'.", "to")
    if kind not in _WRITERS:
        load_object(_OTHER_FORMATS)(spec, list(_WRITERS))
        return
    with new_path(target) as path:
        load_object(_WRITERS[kind])(spec, path)


def write_csv(spec: ExportSpec, path: Path) -> None:
    path.write_bytes(results.to_csv(_metrics(spec)).encode())


def write_parquet(spec: ExportSpec, path: Path) -> None:
    _metrics(spec).to_parquet(path, index=False)


def write_schedule(spec: ExportSpec, path: Path) -> None:
    path.write_text(json.dumps(results.schedule(spec.reference), indent=2) + "\n")


def _metrics(spec: ExportSpec) -> "pd.DataFrame":
    """What a run logged, or for one that logs nothing, such as an evaluation, what it scored."""
    import pandas as pd

    wanted = Reference.parse(spec.reference, "run")
    is_whole = wanted.when is None and isinstance(wanted.member, int | None)
    if Reference.parse(spec.reference).prefix not in ("run", "") or not (wanted.name and is_whole):
        message = f"Metrics come from run:NAME or run:NAME/MEMBER, not from '{spec.reference}'."
        raise InputError(message, "reference")
    result, frame = results.show(wanted.name), results.metrics(wanted.name)
    if frame.empty:
        rows = [
            (name, member.index, member.steps, value, result.seconds)
            for member in result.members
            for name, value in ({"return": member.score} | member.metrics).items()
        ]
        frame = pd.DataFrame(rows, columns=frame.columns).astype({"value": float})
    if wanted.member is None:
        return frame
    if wanted.member not in [member.index for member in result.members]:
        raise InputError(f"The run '{result.name}' has no member {wanted.member}.", "reference")
    return frame[frame["member"] == wanted.member]
