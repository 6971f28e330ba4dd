"""The checks that every part of a learner must pass, made by training it briefly."""

import contextlib
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from cavvy.contracts.population import Member
from cavvy.contracts.settings import PerMember
from cavvy.engine.envs.config import EnvConfig
from cavvy.engine.evaluator import EvalConfig
from cavvy.engine.learners.cohort import Cohort
from cavvy.engine.learners.isolation import SEEDS, WATCHED, difference, mixing, unseeded
from cavvy.engine.plan import Plan
from cavvy.errors import InputError
from cavvy.registry.catalog import Catalog
from cavvy.registry.choices import marked, resolve
from cavvy.stacked import State
from cavvy.stacked.rows import section
from cavvy.store.artifacts import Artifact
from cavvy.store.pieces import StateFile
from cavvy.testing.subject import Subject, subjects

DISCRETE = EnvConfig("cavvy.testing:Recall")
CONTINUOUS = EnvConfig("cavvy.testing:Recall", {"continuous": True})
STEPS = 60


def check_agent(
    agent: Any, settings: Mapping[str, Any] | None = None, *, env: Any = None, steps: int = STEPS
) -> None:
    """Raise ContractError unless an agent, given by name or as a class, keeps its contract.

    It is trained for `steps` in `env`, or else in a masked and a continuous environment, as far
    as it accepts them. Batches and rollouts are made small unless `settings` says otherwise.
    """
    for subject in subjects([(agent, DISCRETE), (agent, CONTINUOUS)], settings, env=env):
        check_training(subject, steps)


def check_explorer(
    explorer: Any, settings: Mapping[str, Any] | None = None, *, env: Any = None, steps: int = STEPS
) -> None:
    """As `check_agent`, for an explorer with its own settings. It is tried in dqn and in sac."""
    hosts = [("dqn", DISCRETE), ("sac", CONTINUOUS)]
    for subject in subjects(hosts, settings, ("explorer", explorer), env):
        check_training(subject, steps)


def check_training(subject: Subject, steps: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        trials = _Trials(subject, steps, folder)
        with subject.during("in training"):
            expected = trials.members_come_first()
            trials.repeats(expected)
            trials.members_never_mix(expected)
        with subject.during("after a resume"):
            trials.resumes_exactly(expected)
        with subject.during("after a retune"):
            trials.follows_a_retune()
        trials.survives_copying()


class _Trials:
    def __init__(self, subject: Subject, steps: int, folder: str) -> None:
        self._subject, self._steps, self._require = subject, steps, subject.require
        name, env, spaces = subject.choice.name, subject.env, subject.spaces
        self._plan = Plan(name, env, env, spaces, steps=steps, imitating=subject.imitating)
        self._settings = subject.choice.flat()
        self._file = StateFile(
            Artifact(f"{folder}/state.safetensors"), Artifact(f"{folder}/pieces")
        )

    def members_come_first(self) -> State:
        for seeds in (SEEDS[:1], SEEDS):
            state = self._trained(seeds)
            for key, tensor in state.items():
                self._require(
                    tensor.shape[:1] == (len(seeds),),
                    f"has state whose first axis is not the members: '{key}' has shape "
                    f"{tuple(tensor.shape)} in a cohort of {len(seeds)}.",
                )
        return state

    def repeats(self, expected: State) -> None:
        key = difference(expected, self._trained(SEEDS))
        self._require(key is None, unseeded(key or ""))

    def members_never_mix(self, expected: State) -> None:
        problem = mixing(self._trained, expected)
        self._require(problem is None, problem or "")

    def resumes_exactly(self, expected: State) -> None:
        with self._cohort(self._members(SEEDS)) as cohort:
            members = self._advance(cohort, self._steps // 2)
            cohort.save(self._file)
        with self._cohort(members, self._file) as cohort:
            self._advance(cohort, self._steps)
            key = difference(expected, self._state(cohort))
        self._require(
            key is None,
            f"does not resume exactly: '{key}' differs from that of a run left alone. Something "
            "that changes in training is missing from its state.",
        )

    def follows_a_retune(self) -> None:
        changed = self._other_settings()
        if changed == self._settings:
            return
        with self._cohort(self._members(SEEDS)) as cohort:
            cohort.retune(WATCHED, changed)
            self._advance(cohort, self._steps)
            key = difference(self._trained(SEEDS, changed), self._state(cohort), [WATCHED])
        self._require(
            key is None,
            f"does not follow a retune: '{key}' differs from that of a member which began with the "
            "new settings. Read per-member settings at each use, from self.values, or in a solo "
            "plugin from self.settings.",
        )

    def survives_copying(self) -> None:
        during = self._subject.during
        with self._cohort(self._members(SEEDS)) as cohort:
            self._advance(cohort, self._steps // 2)
            with during("after one member was copied over another"):
                donor = cohort.weights([0])[0]
                cohort.adopt(WATCHED, cohort.export(0))
                for index, weights in cohort.weights([0, WATCHED]).items():
                    key = difference(donor, weights)
                    self._require(
                        key is None,
                        f"does not survive a copy: member {index}'s '{key}' is not what the donor "
                        "had. restore() must take over all that state() gives.",
                    )
                self._advance(cohort, self._steps * 3 // 4)
            with during("after one member was reset and another retired"):
                cohort.reset(2)
                cohort.retire([0], "retired by the check")
                self._advance(cohort, self._steps)
            with during("in evaluation"):
                for stochastic in (False, True):
                    scores = cohort.evaluate(
                        EvalConfig(3, stochastic=stochastic), range(len(SEEDS))
                    )
                    for score in scores.values():
                        self._require(score.returns, f"got no score. {' '.join(score.notes)}")

    def _other_settings(self) -> dict[str, Any]:
        """The settings, with each of the plugin's per-member numbers halved if it may be."""
        part, changed, catalog = self._subject.part, self._settings, Catalog()
        for field in marked(type(part.settings), PerMember):
            key = part.key(self._subject.prefix, field)
            if isinstance(changed.get(key), float):
                with contextlib.suppress(InputError):
                    halved = changed | {key: changed[key] / 2}
                    changed = resolve(catalog, self._plan.agent, halved).flat()
        return changed

    def _members(self, seeds: Sequence[int], settings: Any = None) -> list[Member]:
        return [Member(index, seed, settings or self._settings) for index, seed in enumerate(seeds)]

    @contextlib.contextmanager
    def _cohort(self, members: list[Member], saved: StateFile | None = None) -> Iterator[Cohort]:
        with contextlib.closing(Cohort(self._plan, members, "cpu", saved)) as cohort:
            yield cohort

    def _advance(self, cohort: Cohort, goal: int) -> list[Member]:
        members = cohort.report("advance", goal)[1]
        for member in members:
            self._require(member.status != "failed", f"lost a member: {member.reason}.")
        return members

    def _trained(self, seeds: Sequence[int], settings: Any = None) -> State:
        with self._cohort(self._members(seeds, settings)) as cohort:
            self._advance(cohort, self._steps)
            return self._state(cohort)

    def _state(self, cohort: Cohort) -> State:
        cohort.save(self._file)
        return section("learner.", self._file.read())
