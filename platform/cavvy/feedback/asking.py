"""What to ask next: the open queries of waiting loops, or a sampler's choice."""

import hashlib
import itertools
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from cavvy.contracts.records.targets import Query, Target
from cavvy.errors import InputError
from cavvy.feedback.dataset_cache import DatasetCache, require_one_agent
from cavvy.feedback.ledger import records
from cavvy.feedback.translators import rater_name, translator
from cavvy.registry.catalog import Catalog
from cavvy.store import runs
from cavvy.store.datasets import DatasetRecord
from cavvy.store.feedback import FeedbackRecord, QueryRecord, is_answered
from cavvy.store.models import Run
from cavvy.store.workspace import Workspace

if TYPE_CHECKING:
    from cavvy.contracts.sampler import Sampler

_PATIENCE = 20_000
"""How many repeats in a row show that a sampler has nothing new."""


def waiting_loops() -> list[dict[str, Any]]:
    """Each loop that waits for people: its `name` and `dataset`, its `round` of `rounds`, and how
    many queries that round has `asked`, has had `answered`, and `needed` to go on."""
    workspace = Workspace.current()
    if not workspace.exists:
        return []
    found = []
    with workspace.reading() as session:
        for run in session.scalars(
            sa.select(Run).where(Run.status == "waiting").order_by(Run.number)
        ):
            if waiting := run.outcome.get("waiting"):
                own = (QueryRecord.run == run.number, QueryRecord.round == waiting["round"])
                count = sa.select(sa.func.count()).select_from(QueryRecord)
                answered = session.scalar(count.where(*own, is_answered()))
                found.append({"name": run.name} | waiting | {"answered": answered})
    return found


def reward_runs(datasets: Sequence[str]) -> list[str]:
    """The runs whose reward model a sampler can consult about these datasets, newest first."""
    from cavvy.spaces import Spaces

    cache = DatasetCache()
    if not cache.workspace.exists:
        return []
    query = sa.select(Run.name, Run.layout, Run.spaces).order_by(Run.number.desc())
    with cache.workspace.reading() as session:
        rows = session.execute(query.where(Run.job.startswith("feedback_"))).all()
    spaces = [cache.open(name).spaces for name in datasets]
    return [
        row.name
        for row in rows
        if "reward" in row.layout and not any(map(Spaces.from_json(row.spaces).mismatch, spaces))
    ]


def open_queries(rater: str, loop: str | None = None) -> list[Query]:
    """The pairs that waiting loops, or one of them, still want compared.

    Each rater has an order of their own, so two who work at once seldom meet the same pair.
    """
    workspace, rater = Workspace.current(), rater_name(rater)
    name = loop and runs.find(workspace, loop).name
    found: list[Query] = []
    for waiting in waiting_loops():
        if name in (None, waiting["name"]):
            query = sa.select(QueryRecord, DatasetRecord.name).join(Run).join(DatasetRecord)
            own = (Run.name == waiting["name"], QueryRecord.round == waiting["round"])
            with workspace.reading() as session:
                rows = session.execute(query.where(*own, ~is_answered())).all()
            found += [
                Query(tuple(Target(dataset, *place) for place in row.places), waiting["name"])
                for row, dataset in sorted(rows, key=lambda pair: _mixed(rater, pair[0].question))
            ]
    return found


def sample_queries(
    datasets: str | Sequence[str],
    rater: str,
    *,
    kind: str = "comparison",
    count: int = 1,
    size: int | None = None,
    segment: int | None = None,
    sampler: Any = "random",
    settings: Mapping[str, Any] | None = None,
    reward_from: Any = None,
    seed: int = 0,
    plugins: Sequence[Any] = (),
) -> list[Query]:
    """Up to `count` queries on these datasets, of which the rater has answered none in this kind.

    A query shows `size` whole episodes, or stretches of `segment` steps. Until one is answered,
    the same call gives the same queries. `reward_from` names the run whose reward model the
    sampler may consult, and `settings` are the sampler's.
    """
    import numpy as np

    from cavvy.contracts.sampler import Pool
    from cavvy.references.objects import name_object
    from cavvy.specs.jobs import Spec

    cache, rater, how = DatasetCache(), rater_name(rater), translator(kind)
    size = (3 if kind == "ranking" else how.count[0]) if size is None else size
    if size not in how.count:
        raise InputError(f"A query of kind {kind} cannot show {size} targets.", "size")
    for key, value in {"count": count, "segment": segment}.items():
        if value is not None and value < 1:
            raise InputError(f"'{key}' should be at least 1, not {value}.", key)
    catalog = Catalog(Spec.parse({"plugins": plugins, "seed": seed}).plugins)
    chooser = make_sampler(catalog, name_object(sampler), settings or {})
    given = [datasets] if isinstance(datasets, str) else datasets
    names = list(dict.fromkeys(cache.record(name).name for name in given))
    for name in names:
        require_one_agent(cache.open(name).spaces, f"'{name}'")
    if size > 1:
        cache.require_alike(names)
    targets = [
        target
        for name in names
        for row in cache.rows(name)
        for target in stretches(Target(name, row.index), row.length, row.terminated, segment)
    ]
    returns = None
    if reward_from:
        from cavvy.feedback.ensemble import stored_returns

        returns = stored_returns(getattr(reward_from, "id", reward_from), cache, names, catalog)
    generator = np.random.default_rng([seed, zlib.crc32(rater.encode())])
    proposed = chooser.propose(Pool(targets, size, returns), generator)
    groups = ([cache.found(Target.parse(own)) for own in group] for group in proposed)
    new = distinct(groups, size, _answered_by(cache, rater, kind))
    return [Query(group) for group in itertools.islice(new, count)]


def sampler_names() -> list[str]:
    """The samplers that are installed."""
    return Catalog().names("sampler")


def make_sampler(catalog: Catalog, name: str, settings: Mapping[str, Any]) -> "Sampler":
    from cavvy.registry.choices import resolve_part

    choice = resolve_part(catalog, "sampler", name, dict(settings))
    sampler: Sampler = choice.plugin(choice.settings)
    return sampler


def stretches(episode: Target, length: int, terminated: bool, steps: int | None) -> list[Target]:
    """An episode cut into segments. Only a termination makes one short, and that is worth asking:
    it is how a reward model learns what ending an episode is worth."""
    if steps is None or length <= steps:
        return [episode]
    starts = [n if terminated else min(n, length - steps) for n in range(0, length, steps)]
    return [Target(episode.dataset, episode.episode, n, min(n + steps, length)) for n in starts]


def distinct(
    proposed: Iterable[Sequence[Target]],
    size: int,
    is_answered: Callable[[Sequence[Target]], bool] = lambda group: False,
) -> Iterator[tuple[Target, ...]]:
    """A sampler's queries, each once."""
    seen: set[frozenset[Target]] = set()
    repeats = 0
    for group in proposed:
        key = frozenset(group)
        if not len(key) == len(group) == size:
            shown = ", ".join(map(str, group))
            raise InputError(f"A query needs {size} different targets, not: {shown}.", "sampler")
        repeats = repeats + 1 if key in seen else 0
        if repeats > _PATIENCE:
            return
        if not repeats and not is_answered(group):
            yield tuple(group)
        seen.add(key)


def _answered_by(cache: DatasetCache, rater: str, kind: str) -> Callable[[Sequence[Target]], bool]:
    """An answer that is no judgement, such as a correction, covers any query that it lies in."""
    if translator(kind).dimensions[0] != "evaluate":
        touched: dict[tuple[str, int | None], list[Target]] = {}
        for own in (record.targets[0] for record in records(rater=rater, kind=kind)):
            touched.setdefault((own.dataset, own.episode), []).append(own)
        return lambda group: any(
            _lies_in(own, group[0]) for own in touched.get((group[0].dataset, group[0].episode), ())
        )
    questions: set[str] = set()
    if cache.workspace.exists:
        with cache.workspace.reading() as session:
            questions.update(
                session.scalars(sa.select(FeedbackRecord.question).filter_by(rater=rater))
            )
    return lambda group: cache.question(kind, group) in questions


def _lies_in(inner: Target, outer: Target) -> bool:
    return outer.start is None or inner.start in outer.steps(0)


def _mixed(rater: str, question: str) -> bytes:
    return hashlib.sha256(f"{rater}/{question}".encode()).digest()
