"""The `compare` job. Its run has no members, and its outcome holds the comparison."""

import time
from typing import Any

from cavvy.contracts import Job
from cavvy.errors import InputError
from cavvy.references.objects import display_name
from cavvy.references.parsing import Reference, is_stage
from cavvy.registry.catalog import Catalog
from cavvy.results import Result, show
from cavvy.results.comparisons.comparing import compare
from cavvy.results.comparisons.labels import read_label
from cavvy.results.comparisons.scales import read_reference, require_known
from cavvy.results.reports.comparison import Comparison
from cavvy.results.reports.files import read_targets
from cavvy.results.selection import is_glob, select
from cavvy.runs import provenance
from cavvy.runs.launching import Launch
from cavvy.specs.compare import CompareSpec
from cavvy.store.models import Run
from cavvy.store.runs import RunWriter
from cavvy.store.workspace import Workspace


class Compare(Job):
    """Compare runs, with intervals over members and environments."""

    Spec = CompareSpec

    def check(self, spec: CompareSpec) -> None:
        """Globs and tags are left for later, since an earlier stage may make what they match."""
        if not (spec.runs or spec.tagged):
            raise InputError(
                "A comparison needs 'runs', as in runs: stage:NAME, or 'tagged'.", "runs"
            )
        for name in spec.runs:
            if is_stage(name) and Reference.parse(name).selector:
                raise InputError(f"'runs' takes whole stages, not {name}.", "runs")
            if not (is_stage(name) or is_glob(name)):
                select([name], [])
        for env, given in spec.references.items():
            read_reference(env, given)
        for name, text in spec.labels.items():
            read_label(name, text)
        read_targets(spec.to, overwrite=True)

    def makes(self, spec: CompareSpec) -> set[str]:
        return set()

    def reads(self, spec: CompareSpec) -> list[Any]:
        return list(select(spec.runs, spec.tagged))

    def check_sources(self, spec: CompareSpec, sources: list[Any]) -> None:
        """Check the references against the compared stages, if their specs tell enough."""
        envs = [source.spec.get("eval_env") or source.spec.get("env") for source in sources]
        if not spec.tagged and len(envs) == len(spec.runs) and all(envs):
            bare = [env for env in spec.references if " " not in env]
            require_known(bare, {display_name(str(env)) for env in envs})

    def start(self, spec: CompareSpec, launch: Launch) -> Result:
        started = time.monotonic()
        self.check(spec)
        comparison = compare(
            spec.runs,
            tags=spec.tagged,
            references=spec.references,
            labels=spec.labels,
            metric=spec.metric,
            direction=spec.direction,
            resample_envs=spec.resample_envs,
            all_pairs=spec.all_pairs,
        )
        comparison.write(spec.to, overwrite=True)
        new = Run(
            name=spec.name,
            job=launch.job,
            status="completed",
            agent="",
            env=", ".join(comparison.envs),
            spec=spec.model_dump(mode="json"),
            spaces={},
            layout={},
            provenance=provenance.record(Catalog(spec.plugins), []),
            outcome={"comparison": comparison.to_json()},
            seconds=time.monotonic() - started,
        )
        with RunWriter.create(Workspace.current(), new, "compare"):
            return show(new.id)

    def reuse(self, spec: CompareSpec, result: Result) -> None:
        """A finished run's files may have been deleted since, or replaced by another's."""
        Comparison.from_json(result.outcome["comparison"]).write(spec.to, overwrite=True)
