"""Apprenticeship learning by the projection method (Abbeel and Ng, 2004)."""

from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from pydantic import BeforeValidator, TypeAdapter
from torch import Tensor

from cavvy.contracts import (
    Context,
    Demonstrations,
    Episode,
    Function,
    ImitationMethod,
    IterationResult,
    Population,
    RewardSource,
    Settings,
    Steps,
    structural,
)
from cavvy.errors import suggest
from cavvy.spaces import Spaces
from cavvy.stacked import tree_map
from cavvy_plugins.imitation.features import NAMES, make_features
from cavvy_plugins.imitation.projection import Projection, Vector

_ITERATION_STEPS = 50_000
_STALL = 0.01
_SPELLINGS = {"standardized": "standardised", "radial-basis": "rbf", "onehot": "one-hot"}


def _features(given: Any) -> str:
    if isinstance(given, str) and ":" not in given:
        name = given.lower().replace("_", "-")
        if (name := _SPELLINGS.get(name, name)) not in NAMES:
            raise ValueError(f"there are no features '{given}'.{suggest(name, NAMES)}".rstrip(".?"))
        return name
    return str(TypeAdapter(Function).validate_python(given))


class ApprenticeshipSettings(Settings):
    features: Annotated[str, BeforeValidator(_features)] = structural(
        "rbf",
        "sigmoid, standardised, rbf, one-hot, or file.py:name of a function of the observation, or "
        "of it and the action, that returns numbers.",
    )
    centres: int = structural(32, "How many radial basis features there are.", ge=1)
    width: float = structural(1.0, "Their width, in units of the gap between centres.", gt=0)
    bins: int = structural(6, "For one-hot features: the bins of each measurement.", ge=1)
    epsilon: float = structural(0.1, "Stop once the margin is under this.", ge=0)
    iterations: int = structural(10, "Stop after training this many learners.", ge=1)
    patience: int = structural(
        5, "Stop once this many iterations have together cut the margin by under 1%.", ge=1
    )
    iteration_steps: int | None = structural(
        None,
        "Each learner's budget: by default an equal share of the steps, or else the preset's steps "
        f"or {_ITERATION_STEPS:,}.",
        ge=1,
    )
    episodes: int = structural(64, "Episodes behind each estimate of feature expectations.", ge=1)


class Linear(RewardSource):
    """Each member's weights times the features."""

    direction: Tensor

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        assert context.demonstrations is not None
        self._features = make_features(self.settings, self.spaces, context.demonstrations)
        self.register_buffer("direction", torch.zeros(len(self.members), len(self._features.names)))

    def reward(self, steps: Steps) -> Tensor:
        return (self._features(steps) * self.direction[:, None, None]).sum(-1)


class Apprenticeship(ImitationMethod):
    """Find a mixture of policies whose discounted feature expectations are the expert's."""

    Settings = ApprenticeshipSettings
    settings: ApprenticeshipSettings
    part = Linear
    needs_whole_episodes = True
    agent_defaults: ClassVar = {
        "ppo": {
            "n_envs": 16,
            "n_steps": 32,
            "batch_size": 128,
            "n_epochs": 4,
            "gae_lambda": 0.98,
            "learning_rate": "lin_0.002",
            "normalize_observations": True,
            "scale_rewards": "deviation",
        }
    }

    def __init__(
        self, settings: Any, spaces: Spaces, demonstrations: Demonstrations | None, gamma: float
    ) -> None:
        super().__init__(settings, spaces, demonstrations, gamma)
        assert demonstrations is not None
        self._features = make_features(settings, spaces, demonstrations)
        self._expert = self._expectations(demonstrations, only_whole=True)

    def budget(self, given: int | None, of_preset: int | None) -> int:
        count = self.settings.iterations
        usual = -(-given // count) if given else of_preset or _ITERATION_STEPS
        self.iteration_steps = steps = self.settings.iteration_steps or usual
        self.settings = self.settings.model_copy(update={"iteration_steps": steps})
        return min(given or count * steps, count * steps)

    def begin(self, population: Population, memory: dict[str, Any]) -> dict[str, Any]:
        for index, episodes in population.collect(self.settings.episodes, random=True).items():
            projection = Projection(self._expert, [self._measure(episodes)], [1.0])
            self._go_on(population, index, projection, memory, [projection.margin])
        margins = {index: own["margins"][0] for index, own in memory.items()}
        return {"features": self._features.names, "first_margins": margins}

    def review(
        self, population: Population, memory: dict[str, Any], is_last: bool
    ) -> dict[int, IterationResult]:
        outcomes = {}
        for index, episodes in population.collect(self.settings.episodes).items():
            if (own := memory.get(str(index))) is None:
                continue
            projection = Projection(self._expert, [*map(np.array, own["found"])], own["shares"])
            trained_on = projection.weights.tolist()
            is_new = projection.add(self._measure(episodes))
            margins, distances = [*own["margins"], projection.margin], projection.distances()
            outcomes[index] = IterationResult(
                {"margin": margins[-1], "distance": float(distances[-1]), "weights": trained_on},
                stop=self._why_stop(margins, is_new, is_last),
                final=int(distances[1:].argmin()) + 1,
                mixture=projection.shares,
            )
            self._go_on(population, index, projection, memory, margins)
        return outcomes

    def _why_stop(self, margins: list[float], is_new: bool, is_last: bool) -> str | None:
        settings, now = self.settings, f"{margins[-1]:.3g}"
        if margins[-1] <= settings.epsilon:
            return f"its margin, {now}, is under epsilon"
        if not is_new:
            return f"its margin stalled at {now}: the new policy lies on the projection"
        earlier = margins[-1 - settings.patience : -settings.patience]
        if earlier and margins[-1] > (1 - _STALL) * earlier[0]:
            return f"its margin stalled at {now}"
        if len(margins) > settings.iterations:
            return f"reached the iteration limit, with a margin of {now}"
        if is_last:
            return f"used up its steps in {len(margins) - 1} iterations, with a margin of {now}"
        return None

    def _go_on(
        self,
        population: Population,
        index: int,
        projection: Projection,
        memory: dict[str, Any],
        margins: list[float],
    ) -> None:
        found = [own.tolist() for own in projection.found]
        memory[str(index)] = {"found": found, "shares": projection.shares, "margins": margins}
        # Of unit length, so that the reward does not vanish with the margin.
        direction = projection.weights / max(projection.margin, 1e-300)
        population.set_reward(index, {"direction": torch.tensor(direction).float().unsqueeze(0)})

    def _measure(self, episodes: list[Episode]) -> Vector:
        return self._expectations(Demonstrations.of(episodes, self.spaces))

    def _expectations(self, shown: Demonstrations, only_whole: bool = False) -> Vector:
        """The mean discounted sum of features, within the time limit.

        A recording may stop in mid-episode. With `only_whole`, a last episode that looks so is
        left out.
        """
        limit, terminated = self.spaces.time_limit, shown.steps.terminated.flatten()
        spans = list(zip(shown.starts.tolist(), shown.lengths.tolist(), strict=True))
        is_cut = not terminated[-1] and spans[-1][1] < min(limit or 0, max(n for _, n in spans))
        sums = []
        for start, length in spans[:-1] if only_whole and is_cut else spans:
            count = min(length, limit or length)
            steps = tree_map(lambda field, at=start, n=count: field.narrow(1, at, n), shown.steps)
            discounts = self.gamma ** np.arange(count)
            sums.append(discounts @ self._features(steps)[0, :, 0].double().numpy())
        return np.asarray(np.mean(sums, axis=0))
