"""Answers of every kind that can teach a reward, as preferences between two runs of steps."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from cavvy.contracts.records.episode import Episode
from cavvy.contracts.records.targets import Target
from cavvy.errors import InputError
from cavvy.feedback.dataset_cache import DatasetCache
from cavvy.feedback.model import raw_steps
from cavvy.feedback.translators import Feedback
from cavvy.spaces import Observation, Spaces

_PARTNERS = 8
"""How many of a rater's other ratings each one is set against."""
_STEPS_SHOWN, _WEIGHT_SHOWN = 200, 10
"""How many steps of a demonstrated episode are used, and how many answers they count as."""


@dataclass(frozen=True)
class Span:
    """Consecutive rows of the table of steps."""

    first: int
    length: int
    terminated: bool
    episode: int


@dataclass(frozen=True)
class Preference:
    left: Span
    right: Span
    share: float
    """1 if the left is better, 0 if the right is, and 0.5 for a tie."""
    weight: float = 1.0


class Preferences:
    """`pairs`, the raw steps that they point into, and the records that were `used`."""

    def __init__(
        self, records: Sequence[Feedback], cache: DatasetCache, spaces: Spaces, seed: int
    ) -> None:
        self.pairs: list[Preference] = []
        self.used: list[Feedback] = []
        self._cache, self._spaces, self._generator = cache, spaces, np.random.default_rng(seed)
        self._episodes: dict[tuple[str, int | None], tuple[int, Episode]] = {}
        self._spans: dict[Target, Span] = {}
        self._steps: list[tuple[Observation, Tensor]] = []
        self._rows = 0
        readers: dict[str, Callable[[Feedback], Iterator[Preference]]] = {
            "comparison": self._ranked,
            "ranking": self._ranked,
            "correction": self._corrected,
            "demonstration": self._demonstrated,
        }
        for record in records:
            if record.kind in readers and (pairs := list(readers[record.kind](record))):
                self.pairs += pairs
                self.used.append(record)
        self._rate([own for own in records if own.kind == "rating" and own.granularity != "whole"])

    @property
    def lacks_actions(self) -> bool:
        return any(episode.actions is None for _, episode in self._episodes.values())

    def table(self) -> tuple[Observation, Tensor]:
        observations, actions = zip(*self._steps, strict=True)
        joined = {key: torch.cat([own[key] for own in observations]) for key in observations[0]}
        return joined, torch.cat(actions)

    def _ranked(self, record: Feedback) -> Iterator[Preference]:
        """A ranking of n says as much as n - 1 comparisons."""
        ranked = zip(record.targets, record.payload.get("ranks", ()), strict=False)
        for (left, ours), (right, theirs) in itertools.combinations(ranked, 2):
            share, weight = _share(-ours, -theirs), 2 / len(record.targets)
            yield Preference(self._span(left), self._span(right), share, weight)

    def _rate(self, ratings: Sequence[Feedback]) -> None:
        """Raters use scales of their own, so a rating counts only against its rater's others."""
        scales = defaultdict(list)
        for record in ratings:
            scales[record.rater, record.scripted, record.granularity == "state"].append(record)
        for own in scales.values():
            if len({record.payload["value"] for record in own}) < 2:
                continue
            self.used += own
            ring = [own[place] for place in self._generator.permutation(len(own))]
            reach = min(_PARTNERS, len(ring) // 2)
            for place, step in itertools.product(range(len(ring)), range(1, reach + 1)):
                if 2 * step == len(ring) and place >= step:
                    continue  # Halfway round the ring, the pair has been met from its other end.
                left, right = ring[place], ring[(place + step) % len(ring)]
                share = _share(left.payload["value"], right.payload["value"])
                spans = self._span(left.targets[0]), self._span(right.targets[0])
                self.pairs.append(Preference(*spans, share, 1 / reach))

    def _corrected(self, record: Feedback) -> Iterator[Preference]:
        [target] = record.targets
        if self._episode(target)[1].actions is not None:
            better = torch.from_numpy(self._spaces.actions.from_env([record.payload["action"]]))
            for pair in self._against(target, [target.start or 0], better, 1.0):
                yield replace(pair, share=0.0)

    def _demonstrated(self, record: Feedback) -> Iterator[Preference]:
        """What was shown is better than a random action in the same state."""
        targets, name = list(record.targets), record.targets[0].dataset
        if record.granularity == "whole":
            targets = [Target(name, row.index) for row in self._cache.rows(name)]
        for target in targets:
            episode = self._episode(target)[1]
            if episode.actions is not None:
                steps = self._generator.permutation(target.steps(len(episode)))[:_STEPS_SHOWN]
                others = self._random_actions(episode, steps.tolist())
                weight = min(1.0, _WEIGHT_SHOWN / len(steps))
                yield from self._against(target, steps.tolist(), others, weight)

    def _against(
        self, target: Target, steps: list[int], others: Tensor, weight: float
    ) -> Iterator[Preference]:
        """What was done at each step, as better than another action, where that differs."""
        number, episode = self._episode(target)
        observation, action = raw_steps(episode, self._spaces)
        seen = {key: own[steps] for key, own in observation.items()}
        done, imagined = self._add(seen, action[steps]), self._add(seen, others)
        for row in (action[steps] != others).any(-1).nonzero()[:, 0].tolist():
            left, right = (Span(first + row, 1, False, number) for first in (done, imagined))
            yield Preference(left, right, 1.0, weight)

    def _random_actions(self, episode: Episode, steps: list[int]) -> Tensor:
        actions, generator = self._spaces.actions, self._generator
        shape = len(steps), actions.size
        if actions.is_continuous and actions.is_bounded:
            return actions.from_unit(torch.from_numpy(generator.uniform(-1, 1, shape)).float())
        if actions.is_continuous:
            shown = raw_steps(episode, self._spaces)[1][steps]
            return shown + torch.from_numpy(generator.normal(size=shape)).float()
        luck = generator.random((len(steps), sum(actions.choices)))
        if episode.masks is not None:
            luck += episode.masks[steps]
        parts = np.split(luck, np.cumsum(actions.choices)[:-1], axis=1)
        return torch.from_numpy(np.stack([part.argmax(1) for part in parts], axis=1))

    def _span(self, target: Target) -> Span:
        if target not in self._spans:
            number, episode = self._episode(target)
            steps = target.steps(len(episode))
            observation, action = raw_steps(episode, self._spaces)
            rows = slice(steps.start, steps.stop)
            first = self._add(
                {k: own[rows].clone() for k, own in observation.items()}, action[rows]
            )
            terminated = episode.terminated and steps.stop == len(episode)
            self._spans[target] = Span(first, len(steps), terminated, number)
        return self._spans[target]

    def _episode(self, target: Target) -> tuple[int, Episode]:
        if (key := (target.dataset, target.episode)) not in self._episodes:
            if reason := self._cache.open(target.dataset).spaces.mismatch(self._spaces):
                raise InputError(f"Feedback on '{target.dataset}' does not fit: {reason}.")
            self._episodes[key] = len(self._episodes), self._cache.episode(target)
        return self._episodes[key]

    def _add(self, observation: Observation, action: Tensor) -> int:
        self._steps.append((observation, action))
        self._rows += len(action)
        return self._rows - len(action)


def _share(left: float, right: float) -> float:
    return 0.5 if left == right else float(left > right)
