"""Fitting the reward model by Bradley-Terry, with its networks stacked on the member axis."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from cavvy.contracts.records.targets import Target
from cavvy.contracts.reward import RewardEncoder
from cavvy.engine.agents.networks import networks_of
from cavvy.errors import InputError
from cavvy.feedback.dataset_cache import DatasetCache
from cavvy.feedback.model import RewardModel, RewardSettings
from cavvy.feedback.preferences import Preference, Preferences, Span
from cavvy.registry.catalog import Catalog
from cavvy.registry.choices import Choice, resolve_part
from cavvy.runs.rewards import find_reward
from cavvy.spaces import Spaces
from cavvy.specs.feedback import REWARD
from cavvy.stacked import MLP, Adam, Members

_HELD_OUT = 0.2
_NUMBERS_AT_ONCE = 2**24
_SMALLEST_SPREAD = 1e-6


def preference_loss(log_odds: Tensor, share: Tensor, mistakes: float) -> Tensor:
    """Cross-entropy of Bradley-Terry's chance that the left wins. A tie is half a win for each."""
    honest, tossed = torch.tensor([1 - mistakes, mistakes / 2]).log()
    left, right = (
        torch.logaddexp(honest + nn.functional.logsigmoid(own), tossed)
        for own in (log_odds, -log_odds)
    )
    return -(share * left + (1 - share) * right)


class Fitter:
    """Fits and scores models on one set of preferences.

    Comparing equally long segments says nothing of a constant added to the reward, yet that
    constant decides whether an agent seeks or shuns the end of an episode. So outputs are taken
    from their mean, and the worth of being alive is a number of its own. It starts at zero, and
    moves only where a segment that terminated is set against a longer one.
    """

    def __init__(self, preferences: Preferences, spaces: Spaces, choice: Choice, seed: int) -> None:
        self._choice, settings = choice, cast(RewardSettings, choice.settings)
        if settings.use_action and preferences.lacks_actions:
            message = "Some episodes were stored without actions. Set reward.use_action=false."
            raise InputError(message, "settings")
        self.pairs, self._spaces, self._settings = preferences.pairs, spaces, settings
        self._observation, self._action = preferences.table()
        self._seed = seed

    def held_out(self) -> tuple[float, float]:
        """Fit without some episodes, and score on the preferences among those."""
        kept, held = split(self.pairs, np.random.default_rng(self._seed))
        return self.score(self.fit(kept), held) if held else (0, 0)

    def score(self, model: RewardModel, pairs: Sequence[Preference]) -> tuple[float, float]:
        """The weight of the preferences that the model has right, and of all that are not ties."""
        strict = [pair for pair in pairs if pair.share != 0.5]
        if not strict:
            return 0, 0
        with _one_thread():
            rows, owners = _rows([span for pair in strict for span in (pair.left, pair.right)])
            outputs = self._outputs(model, rows)
            mean = outputs.mean(1, keepdim=True)
            odds = _log_odds(outputs - mean, owners, mean, _lives(strict)).mean(0)
        shares = torch.tensor([pair.share for pair in strict])
        weights = torch.tensor([pair.weight for pair in strict], dtype=torch.float64)
        return float(weights[odds * (shares - 0.5) > 0].sum()), float(weights.sum())

    def fit(self, pairs: Sequence[Preference]) -> RewardModel:
        with _one_thread():
            return self._fit(pairs)

    def _fit(self, pairs: Sequence[Preference]) -> RewardModel:
        settings, generator = self._settings, np.random.default_rng([self._seed, 1])
        model = RewardModel.alone(self._choice, self._spaces)
        known, _ = _rows(list(dict.fromkeys(c for pair in pairs for c in (pair.left, pair.right))))
        self._standardise(model, known)
        count = settings.ensemble
        members = Members(generator.integers(2**62, size=count).tolist())
        networks, alive = MLP(members, model.sizes), nn.Parameter(torch.zeros(count, 1))
        build = networks_of(self._choice, members, self._spaces)
        encoders = RewardEncoder(settings, self._spaces, build).train()
        optimizer = Adam([networks.weights, alive, *encoders.parameters()])
        # The Bayesian bootstrap: each network trusts each answer to its own degree.
        trust = torch.from_numpy(generator.exponential(size=(count, len(pairs)))).float()
        shares, lives = torch.tensor([pair.share for pair in pairs]), _lives(pairs)
        weights = np.array([pair.weight for pair in pairs])
        shape = settings.updates, settings.batch_size
        for update, batch in enumerate(
            generator.choice(len(pairs), shape, p=weights / weights.sum())
        ):
            rows, owners = _rows([c for n in batch for c in (pairs[n].left, pairs[n].right)])
            inputs = model.standard(self._inputs(model, rows))
            outputs = networks(encoders(inputs.expand(count, -1, -1)).contiguous())[..., 0]
            odds = _log_odds(outputs - outputs.mean(1, keepdim=True), owners, alive, lives[batch])
            loss = preference_loss(odds, shares[batch], settings.mistakes)
            optimizer.backward((trust[:, batch] * loss).mean(1))
            rate = settings.learning_rate * (1 - update / settings.updates)
            optimizer.step(torch.full((count,), rate))
        for trained, each in (networks, model.networks), (encoders, model.encoders):
            for row, own in enumerate(each):
                own.load_state_dict({k: v[row : row + 1] for k, v in trained.state_dict().items()})
        self._settle(model, alive.detach(), known)
        return model

    def _standardise(self, model: RewardModel, rows: Tensor) -> None:
        total = squares = torch.zeros(len(model.standardized), dtype=torch.float64)
        for some in rows.split(_at_once(model)):
            inputs = self._inputs(model, some)[0].double()
            total, squares = total + inputs.sum(0), squares + inputs.square().sum(0)
        mean = total / len(rows)
        spread = (squares / len(rows) - mean.square()).clamp(min=0).sqrt()
        wanted = torch.tensor(model.standardized)
        model.centre[0] = mean.where(wanted, 0.0)
        model.spread[0] = spread.where(wanted & (spread > _SMALLEST_SPREAD), 1.0)

    def _settle(self, model: RewardModel, alive: Tensor, rows: Tensor) -> None:
        """Set each output's bias so that its mean is `alive`, and the model's scale."""
        networks: Any = model.networks
        outputs = self._outputs(model, rows)
        shifts = alive - outputs.mean(1, keepdim=True)
        for network, shift in zip(networks, shifts, strict=True):
            network.layers()[-1][1].add_(shift)
        size = (outputs + shifts).mean(0).square().mean().sqrt()
        if not size.isfinite():
            raise InputError("The reward model diverged. Lower reward.learning_rate.", "settings")
        model.scale[0] = 1 / size.clamp(min=_SMALLEST_SPREAD)

    def _outputs(self, model: RewardModel, rows: Tensor) -> Tensor:
        parts = [model(*self._raw(some))[:, 0] for some in rows.split(_at_once(model))]
        return torch.cat(parts, dim=1)

    def _inputs(self, model: RewardModel, rows: Tensor) -> Tensor:
        return model.inputs(*self._raw(rows))

    def _raw(self, rows: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        observation = {key: own[rows][None] for key, own in self._observation.items()}
        return observation, self._action[rows][None]


def split(
    pairs: Sequence[Preference], generator: np.random.Generator
) -> tuple[list[Preference], list[Preference]]:
    """Preferences to fit, and about a quarter as many to score, with no episode in both."""
    touching = defaultdict(list)
    for place, pair in enumerate(pairs):
        for episode in {pair.left.episode, pair.right.episode}:
            touching[episode].append(place)
    episodes: set[int] = set()
    spoilt: set[int] = set()
    held: set[int] = set()
    weights = np.array([pair.weight for pair in pairs])
    to_score, to_fit = 0.0, weights.sum()
    # Early in proportion to weight, or a demonstration's many light pairs would always be first.
    for place in np.argsort(generator.exponential(1 / weights)):
        if to_score >= _HELD_OUT * (to_score + to_fit):
            break
        new = {pairs[place].left.episode, pairs[place].right.episode} - episodes
        reached = {n for episode in new for n in touching[episode]}
        if len(spoilt) + len(reached - spoilt) < len(pairs):
            episodes |= new
            within = {
                n for n in reached if {pairs[n].left.episode, pairs[n].right.episode} <= episodes
            }
            to_score += weights[sorted(within)].sum()
            to_fit -= weights[sorted(reached - spoilt)].sum()
            spoilt |= reached
            held |= within
    kept = [pair for place, pair in enumerate(pairs) if place not in spoilt]
    return kept, [pairs[place] for place in sorted(held)]


def stored_returns(
    reference: str, cache: DatasetCache, datasets: Sequence[str], catalog: Catalog
) -> Callable[[Sequence[Target]], NDArray[Any]]:
    """What the model of a run predicts for stored targets. Of several members, the first's."""

    reward = find_reward(reference)
    if reward.settings["reward"] != REWARD:
        raise InputError(f"'{reward.name}' did not learn from feedback.", "reward_from")
    for name in datasets:
        if reason := reward.spaces.mismatch(cache.open(name).spaces):
            message = f"The reward of '{reward.name}' does not fit '{name}': {reason}."
            raise InputError(message, "reward_from")
    own = {k.removeprefix("reward."): v for k, v in reward.settings.items() if k != "reward"}
    choice = resolve_part(catalog, "reward", REWARD, own)
    model = RewardModel.alone(choice, reward.spaces, reward.weights[0])
    return functools.partial(model.returns, read=cache.episode)


def _rows(spans: Sequence[Span]) -> tuple[Tensor, Tensor]:
    """The table's rows of these spans, end to end, and for each row which span it is of."""
    firsts, lengths = np.array([(span.first, span.length) for span in spans]).T
    owners = np.repeat(np.arange(len(spans)), lengths)
    rows = np.arange(len(owners)) + (firsts - lengths.cumsum() + lengths)[owners]
    return torch.from_numpy(rows), torch.from_numpy(owners)


def _lives(pairs: Sequence[Preference]) -> Tensor:
    """How many steps longer the left is alive. A span that was merely cut short lives on."""

    def lost(own: Span, other: Span) -> int:
        return max(0, other.length - own.length) * own.terminated

    return torch.tensor([lost(p.right, p.left) - lost(p.left, p.right) for p in pairs]).float()


def _log_odds(centred: Tensor, owners: Tensor, alive: Tensor, lives: Tensor) -> Tensor:
    """`[network, row]` to `[network, pair]`, for spans that are left and right in turn."""
    sums = centred.new_zeros(len(centred), 2 * len(lives)).index_add(1, owners, centred)
    return sums[:, ::2] - sums[:, 1::2] + alive * lives


def _at_once(model: RewardModel) -> int:
    return max(1, _NUMBERS_AT_ONCE // max(len(model.standardized), *model.sizes))


@contextlib.contextmanager
def _one_thread() -> Iterator[None]:
    """Rounding depends on the thread count, and a resumed run must fit the same model again."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
