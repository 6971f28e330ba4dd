"""The job that fits a reward model. Its run has no members, and keeps the model."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from cavvy.errors import InputError
from cavvy.feedback.dataset_cache import DatasetCache, require_one_agent
from cavvy.feedback.ledger import records
from cavvy.feedback.translators import Feedback
from cavvy.references.objects import display_name
from cavvy.registry.catalog import Catalog
from cavvy.results import Result
from cavvy.runs import provenance
from cavvy.runs.context import RunContext, Waiting
from cavvy.runs.reporter import Reporter
from cavvy.specs.feedback import REWARD, FitSpec
from cavvy.store.models import Run
from cavvy.store.runs import RunWriter

if TYPE_CHECKING:
    from cavvy.registry.choices import Choice
    from cavvy.spaces import Spaces


class Fit:
    """A checked spec, with the preferences that its datasets have now."""

    def __init__(self, spec: FitSpec) -> None:
        from cavvy.feedback.ensemble import Fitter
        from cavvy.feedback.preferences import Preferences

        self.choice, self.cache = check(spec), DatasetCache()
        self.first = self.cache.open(spec.datasets[0])
        spaces, settings = self.first.spaces, self.choice.settings
        preferences = Preferences(_chosen(spec), self.cache, spaces, spec.seed)
        self.used = preferences.used
        self.fitter = Fitter(preferences, spaces, settings, spec.seed) if self.used else None  # type: ignore[arg-type]
        self.lack = (
            f"No feedback on {', '.join(self.cache.record(n).name for n in spec.datasets)} can "
            "teach a reward. Give comparisons, rankings, unequal ratings, corrections or "
            "demonstrations in `cavvy dashboard`, or import them."
        )

    def drive(self, spec: FitSpec, writer: RunWriter, reporter: Reporter) -> Result:
        from cavvy.runs.rewards import save_reward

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


def require_spaces(datasets: Sequence[str], spaces: "Spaces | None" = None) -> None:
    """Each dataset must exist, and fit `spaces` or else the first. Stages are left for later."""
    cache = DatasetCache()
    try:
        for own in [cache.open(name) for name in datasets if not name.startswith("stage:")]:
            require_one_agent(own.spaces, f"'{own.name}'")
            spaces = spaces or own.spaces
            if reason := own.spaces.mismatch(spaces):
                raise InputError(f"The dataset '{own.name}' does not fit: {reason}.")
    except InputError as error:
        raise InputError(str(error), "datasets") from None


def digest(spec: FitSpec) -> list[str]:
    """What changes when the feedback does, so that an experiment fits again."""
    return [record.id for record in _chosen(spec)]


def check(spec: FitSpec) -> "Choice":
    from cavvy.registry.choices import resolve_part

    require_spaces(spec.datasets)
    own = {key.removeprefix("reward."): value for key, value in spec.settings.items()}
    return resolve_part(Catalog(spec.plugins), "reward", REWARD, own)


def run(spec: FitSpec, start: object, reporter: Reporter) -> Result:
    fit = Fit(spec)
    is_stage = any(tag.startswith("experiment:") for tag in spec.tags)
    if fit.fitter is None and not is_stage:  # A stage waits, since its episodes may be new.
        raise InputError(fit.lack, "datasets")
    new = Run(
        name=spec.name,
        job="feedback_fit",
        status="running",
        agent="",
        env=display_name(fit.first.origin.env) if fit.first.origin else "",
        spec=spec.model_dump(mode="json"),
        spaces=fit.first.spaces.to_json(),
        layout={},
        provenance=provenance.record(Catalog(spec.plugins), spec.model_dump()),
    )
    with RunWriter.create(fit.cache.workspace, new, f"reward-{fit.first.name}") as writer:
        provenance.keep_files(new.provenance, writer.folder)
        return fit.drive(spec, writer, reporter)


def resume(spec: FitSpec, writer: RunWriter, start: object, reporter: Reporter) -> Result:
    fit = Fit(spec)
    writer.write(status="running", error=None)
    return fit.drive(spec, writer, reporter)


def _chosen(spec: FitSpec) -> list[Feedback]:
    scripted = None if spec.labels == "all" else spec.labels == "scripted"
    return records(spec.datasets, scripted=scripted)
