"""What an imitation run learns from: demonstrations and an expert. The run keeps a copy of both."""

import contextlib
import statistics
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

from cavvy.contracts import Demonstrations, Episode, Origin
from cavvy.contracts.population import Member
from cavvy.datasets.finding import open_reference
from cavvy.datasets.reading import OpenDataset
from cavvy.engine.envs.statistics import as_weights, statistics_in
from cavvy.engine.processes.placement import Placement
from cavvy.engine.processes.workers import Host
from cavvy.errors import InputError
from cavvy.policies import playing
from cavvy.policies.finding import find_policies
from cavvy.policies.policies import Policies
from cavvy.runs.kept_data import as_state, as_steps, copy_in, read_copy, scratch
from cavvy.runs.planning import OF_THE_ENVIRONMENT
from cavvy.runs.setup import Setup
from cavvy.specs.jobs import EvaluateSpec, ImitateSpec
from cavvy.stacked import State
from cavvy.stacked.rows import nest, section
from cavvy.store.artifacts import Artifact, explained

_RECORDED = 20
"""How many episodes of an expert serve where there are no demonstrations."""


@dataclass(frozen=True)
class Examples:
    demonstrations: Demonstrations | None = None
    expert: dict[str, Any] | None = None
    """Its `agent`, `settings`, `instruments` and `plugins`, if the method asks it."""
    expert_weights: State = field(default_factory=dict)
    """If it does not, only its wrappers' statistics, in whose units the demonstrations are."""
    expert_return: float | None = None
    starts: dict[int, State] = field(default_factory=dict)
    """Each member's starting weights, which every iteration begins from again."""

    @classmethod
    def gather(cls, spec: ImitateSpec, setup: Setup, method: Any) -> Self:
        expert = None
        if spec.expert:
            expert = find_policies(spec.expert, spec, "expert", only_best=True)
            expert = replace(expert, members=expert.members[:1])
            expert.require_fit(setup.plan.spaces, "expert")
        played = _play(spec, setup, expert, method) if expert and not spec.demos else []
        returns, shown = [own.total_reward for own in played], None
        if spec.demos or method.needs_demonstrations:
            returns.clear()
            episodes = _noting(
                _read(spec, setup, method) if spec.demos else _filtered(spec, played), returns
            )
            spaces, with_next = setup.plan.spaces, method.needs_next_observations
            with explained(scratch() or "the folder for temporary files"):
                shown = Demonstrations.of(episodes, spaces, scratch(), with_next)
        known = [own for own in returns if own is not None]
        made = cls(
            shown,
            expert_return=statistics.fmean(known) if known else None,
            starts=setup.starting_weights([Member(i, 0, {}) for i in range(spec.seeds)]) or {},
        )
        if expert is None:
            return made
        [member] = expert.members
        weights = expert.weights.get(member.index, {})
        if not method.needs_expert:
            return replace(made, expert_weights=as_weights(statistics_in(weights)))
        described: dict[str, Any] = {"agent": expert.agent, "settings": member.settings}
        described |= {"instruments": expert.instruments, "plugins": expert.plugins}
        return replace(made, expert=described, expert_weights=weights)

    def keep(self, folder: Artifact) -> dict[str, Any]:
        """Write the copy, and return what `restore` needs."""
        state, shown = nest("expert.", self.expert_weights), self.demonstrations
        state |= as_state(shown.steps) if shown else {}
        for index, weights in self.starts.items():
            state |= nest(f"start.{index}.", weights)
        return {
            "starts": list(self.starts),
            "sha256": copy_in(folder, "examples").write(state).digest,
            "has_actions": shown.has_actions if shown else None,
            "expert": self.expert,
            "expert_return": self.expert_return,
        }

    @classmethod
    def restore(cls, folder: Artifact, kept: dict[str, Any]) -> Self:
        state, shown = read_copy(folder, "examples", kept["sha256"]), None
        if kept["has_actions"] is not None:
            shown = Demonstrations(as_steps(state), kept["has_actions"])
        starts = {index: section(f"start.{index}.", state) for index in kept["starts"]}
        return cls(shown, kept["expert"], section("expert.", state), kept["expert_return"], starts)


def open_demos(spec: ImitateSpec) -> OpenDataset:
    try:
        return open_reference(spec.demos or "", spec)
    except InputError as error:
        raise InputError(str(error), "demos") from error


def _noting(episodes: Iterable[Episode], returns: list[float | None]) -> Iterator[Episode]:
    for episode in episodes:
        returns.append(episode.total_reward)
        yield episode


def _read(spec: ImitateSpec, setup: Setup, method: Any) -> Iterator[Episode]:
    count = pieces = 0
    try:
        opened = open_demos(spec)
        opened.read_as(setup.plan.spaces, Origin(spec.env))
        for episode in opened:
            if spec.min_return is not None and episode.rewards is None:
                raise InputError(f"'{opened.name}' has no rewards, so min_return cannot choose.")
            if episode.is_piece and (method.needs_whole_episodes or spec.min_return is not None):
                pieces += 1
            elif _is_good(spec, episode):
                count += 1
                yield episode
            if count == spec.max_demos:
                break
        if pieces and pieces == len(opened):
            who = "this method" if method.needs_whole_episodes else "min_return"
            raise InputError(f"'{opened.name}' has only pieces, and {who} needs whole episodes.")
    except InputError as error:
        raise InputError(str(error), "demos") from error
    if not count:
        raise _none_left(spec)


def _play(spec: ImitateSpec, setup: Setup, expert: Policies, method: Any) -> list[Episode]:
    """The expert's episodes in the learner's own environment."""
    own = setup.choice.flat()
    options = spec.model_dump(include={"env", "seed", "plugins"})
    options["settings"] = {key: own[key] for key in OF_THE_ENVIRONMENT}
    play_spec = EvaluateSpec.parse({"policy": spec.expert, **options})
    here = replace(expert, origin=Origin(spec.env, setup.spec.env_args, setup.spec.wrappers))
    try:
        checked = playing.prepare(play_spec, here)
    except InputError as error:
        raise InputError(str(error), "expert") from error
    count = (spec.max_demos or _RECORDED) if method.needs_demonstrations else _RECORDED
    eval_config = replace(checked.eval_config, episodes=count, recorded_from=-count)
    with contextlib.closing(Host()) as host:
        found = checked.populate((Placement(1), [host]), None).recorded(eval_config)
    for problem in filter(None, (own.problem for own in found)):
        raise InputError(f"The expert could not play: {problem}.", "expert")
    return [own.episode for own in sorted(found, key=lambda own: own.number) if own.episode]


def _filtered(spec: ImitateSpec, episodes: list[Episode]) -> list[Episode]:
    kept = [episode for episode in episodes if _is_good(spec, episode)]
    if episodes and not kept:
        raise _none_left(spec)
    return kept


def _is_good(spec: ImitateSpec, episode: Episode) -> bool:
    return spec.min_return is None or (episode.total_reward or 0.0) >= spec.min_return


def _none_left(spec: ImitateSpec) -> InputError:
    if spec.min_return is None:
        return InputError(f"{spec.demos} has no episodes.", "demos")
    return InputError(
        f"No demonstration has a return of {spec.min_return:g} or more.", "min_return"
    )
