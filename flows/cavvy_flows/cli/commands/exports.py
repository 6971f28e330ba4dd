"""`cavvy export`."""

from typing import Annotated, Any

from cyclopts import Parameter

from cavvy import jobs
from cavvy.specs.jobs import EvaluateSpec
from cavvy_flows.cli.flags import with_flags
from cavvy_flows.cli.output import Json, Output

_TO = (
    "FORMAT:PATH. Metrics: csv, parquet. A policy: onnx, cavvy. A dataset: npz, imitation, "
    "minari, blender. An episode's video: mp4. A PBT winner's settings: schedule."
)


@with_flags(
    EvaluateSpec,
    only=["env", "plugins", "allow_import"],
    env="The environment of a dataset or a policy that names none.",
)
def export(
    given: dict[str, Any],
    reference: Annotated[
        str, Parameter(help="A run, a policy, a dataset, or dataset:NAME/EPISODE.")
    ],
    /,
    *,
    to: Annotated[str, Parameter(help=_TO)],
    json: Json = False,
) -> None:
    output = Output(json)
    jobs.export(reference, to, **given)
    kind, _, target = to.partition(":")
    written = {"reference": reference, "format": kind, "target": target}
    output.print(written, f"Exported {reference} to {to}.")
