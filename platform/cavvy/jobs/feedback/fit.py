"""The job that fits a reward model. Its run has no members, and keeps the model."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from cavvy.contracts import Job
from cavvy.errors import InputError
from cavvy.feedback.dataset_cache import DatasetCache, require_one_agent
from cavvy.feedback.ensemble import Fitter
from cavvy.feedback.ledger import records
from cavvy.feedback.model import RewardModel
from cavvy.feedback.preferences import Preferences
from cavvy.feedback.translators import Feedback
from cavvy.references.objects import display_name
from cavvy.references.parsing import is_stage
from cavvy.registry.catalog import Catalog
from cavvy.registry.choices import resolve_part
from cavvy.results import Result
from cavvy.runs import provenance
from cavvy.runs.context import RunContext, Waiting
from cavvy.runs.launching import Launch
from cavvy.runs.reporter import Reporter
from cavvy.runs.rewards import save_reward
from cavvy.spaces import Spaces
from cavvy.specs.feedback import REWARD, FitSpec
from cavvy.store.models import Run
from cavvy.store.runs import RunWriter


class Fit(Job):
    """Fit a reward model to the feedback on some datasets. Any agent can then train on it."""

    Spec = FitSpec

    def check(self, spec: FitSpec) -> None:
        require_spaces(spec.datasets)
        own = {key.removeprefix("reward."): value for key, value in spec.settings.items()}
        self.choice = resolve_part(Catalog(spec.plugins), "reward", REWARD, own)

    def makes(self, spec: FitSpec) -> set[str]:
        return {"reward"}

    def reads(self, spec: FitSpec) -> list[Any]:
        """What changes when the feedback does, so that an experiment fits again."""
        return [record.id for record in _chosen(spec)]

    def start(self, spec: FitSpec, launch: Launch) -> Result:
        self._read(spec)
        is_a_stage = any(tag.startswith("experiment:") for tag in spec.tags)
        if self.fitter is None and not is_a_stage:  # A stage waits, since its episodes may be new.
            raise InputError(self.lack, "datasets")
        new = Run(
            name=spec.name,
            job=launch.job,
            status="running",
            agent="",
            env=display_name(self.first.origin.env) if self.first.origin else "",
            spec=spec.model_dump(mode="json"),
            spaces=self.first.spaces.to_json(),
            layout={},
            provenance=provenance.record(Catalog(spec.plugins), spec.model_dump()),
        )
        with RunWriter.create(self.cache.workspace, new, f"reward-{self.first.name}") as writer:
            provenance.keep_files(new.provenance, writer.folder)
            return self._fit(spec, writer, launch.reporter)

    def resume(self, spec: FitSpec, writer: RunWriter, launch: Launch) -> Result:
        self._read(spec)
        writer.go_on()
        return self._fit(spec, writer, launch.reporter)

    def _read(self, spec: FitSpec) -> None:
        """Gather the preferences that the datasets have now."""
        self.check(spec)
        self.cache = DatasetCache()
        self.first = self.cache.open(spec.datasets[0])
        spaces = self.first.spaces
        RewardModel.alone(self.choice, spaces)  # So that an unfit encoder leaves no run behind.
        preferences = Preferences(_chosen(spec), self.cache, spaces, spec.seed)
        self.used = preferences.used
        self.fitter = Fitter(preferences, spaces, self.choice, spec.seed) if self.used else None
        self.lack = (
            f"No feedback on {', '.join(self.cache.record(n).name for n in spec.datasets)} can "
            "teach a reward. Give comparisons, rankings, unequal ratings, corrections or "
            "demonstrations in `cavvy dashboard`, or import them."
        )

    def _fit(self, spec: FitSpec, writer: RunWriter, reporter: Reporter) -> Result:
        def work() -> None:
            if self.fitter is None:
                raise Waiting(self.lack)
            scored = self.fitter.held_out()
            context.show_progress(0.5, "fitting to all answers")
            weights = self.fitter.fit(self.fitter.pairs).weights()
            save_reward(writer, settings, {0: weights})
            writer.write(outcome={"feedback": account(self.used, *scored)})

        settings = {"reward": REWARD} | self.choice.flat("reward.")
        context = RunContext(writer, Catalog(spec.plugins), reporter, settings)
        return context.run(work)


def account(used: Sequence[Feedback], right: float, held_out: float) -> dict[str, Any]:
    """What a result says of the answers that a model learned from."""
    return {
        "answers": len(used),
        "scripted": sum(record.scripted for record in used),
        "kinds": dict(Counter(record.kind for record in used)),
        "accuracy": right / held_out if held_out else None,
        "held_out": math.ceil(round(held_out, 6)),
    }


def require_spaces(datasets: Sequence[str], spaces: Spaces | None = None) -> None:
    """Each dataset must exist, and fit `spaces` or else the first. Stages are left for later."""
    cache = DatasetCache()
    try:
        for own in [cache.open(name) for name in datasets if not is_stage(name)]:
            require_one_agent(own.spaces, f"'{own.name}'")
            spaces = spaces or own.spaces
            if reason := own.spaces.mismatch(spaces):
                raise InputError(f"The dataset '{own.name}' does not fit: {reason}.")
    except InputError as error:
        raise InputError(str(error), "datasets") from None


def _chosen(spec: FitSpec) -> list[Feedback]:
    scripted = None if spec.labels == "all" else spec.labels == "scripted"
    return records(spec.datasets, scripted=scripted)
