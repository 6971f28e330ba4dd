"""What `export` is asked to do."""

from cavvy.specs.base import Spec
from cavvy.specs.fields import Reference, RunReference
from cavvy.specs.jobs import EvaluateSpec


class ExportSpec(Spec):
    """Write metrics, a schedule, a dataset, a video or a policy to a file."""

    reference: RunReference
    to: str
    env: Reference | None = None

    def as_evaluation(self) -> EvaluateSpec:
        """The options with which a policy or a dataset is opened."""
        shared = self.model_dump(include={"env", "plugins", "allow_import"})
        return EvaluateSpec.parse({"policy": self.reference, **shared})
