"""The `offline` job."""

from cavvy.jobs.training.job import TrainingJob
from cavvy.specs.jobs import OfflineSpec


class Offline(TrainingJob):
    """Learn from a dataset alone. An environment, if there is one, only scores the policies."""

    Spec = OfflineSpec
