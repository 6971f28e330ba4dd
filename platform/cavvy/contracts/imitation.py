"""Imitation methods: a part inside each learner, and perhaps a loop over the population."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar

from torch import Tensor

from cavvy.contracts import settings as base
from cavvy.contracts.component import Component
from cavvy.contracts.population import Population
from cavvy.contracts.records.demonstrations import Demonstrations
from cavvy.contracts.records.steps import PolicyInput, PolicyOutput, Steps
from cavvy.contracts.reward import RewardSource
from cavvy.spaces import Spaces


class Tutor(Component):
    """Trains `context.policy` itself, in place of the agent's own buffer, explorer and update."""

    collects: ClassVar[bool] = True
    """If False, no environment is stepped or needed, and steps count demonstration steps."""

    @property
    def steps_per_update(self) -> int:
        """How many steps each member takes between calls of `learn`, over all its environments."""
        raise NotImplementedError

    def explore(self, inputs: PolicyInput, output: PolicyOutput) -> Tensor:
        """The actions to take while collecting."""
        return output.action

    def learn(self, steps: Steps | None) -> dict[str, Tensor]:
        """Update, after a collection if it collects. Returns one value for each member."""
        raise NotImplementedError

    def validate(self) -> dict[str, Tensor]:
        """How each member does on data that it holds out, as `loss` and under any other names.

        In a run with no environment this is the evaluation, and the names gain `validation_`. A new
        tutor with the member's seed is asked, about weights that it has just been given.
        """
        return {}

    def finished(self) -> dict[int, str]:
        """The rows of the members that should stop here, each with the reason."""
        return {}


@dataclass(frozen=True)
class IterationResult:
    """What a method makes of one member after an iteration. Iterations count from 1."""

    record: dict[str, Any]
    """JSON data to keep. Its numbers are also logged as `imitation/KEY`."""
    _: KW_ONLY
    stop: str | None = None
    """Why the member stops here, if it does."""
    final: int | None = None
    """The iteration whose policy stands for the member, if not the latest."""
    mixture: list[float] = field(default_factory=list)
    """For `run:NAME@mixture`: the share of random actions, then of each iteration's policy."""


class ImitationMethod:
    """Users reach its settings by their names, or as `method.KEY`. It lives in the driver."""

    Settings: ClassVar[type[base.Settings]] = base.Settings
    part: ClassVar[type[RewardSource] | type[Tutor]]
    """Built in every cohort, with the method's settings in its context."""
    needs_demonstrations: ClassVar[bool] = True
    needs_next_observations: ClassVar[bool] = True
    """False leaves them out of the demonstrations, which halves their size."""
    needs_whole_episodes: ClassVar[bool] = False
    """True leaves pieces of episodes out of the demonstrations."""
    needs_expert: ClassVar[bool] = False
    agent_defaults: ClassVar[dict[str, dict[str, Any]]] = {}
    """For an agent's name, settings that suit the method better than its own defaults."""

    iteration_steps: int | None = None
    """If set, a fresh learner trains for each stretch of this many steps, and then `review`."""

    def __init__(
        self, settings: Any, spaces: Spaces, demonstrations: Demonstrations | None, gamma: float
    ) -> None:
        """Raise `InputError` for what the method cannot work with."""
        self.settings, self.spaces = settings, spaces
        self.demonstrations, self.gamma = demonstrations, gamma

    def budget(self, given: int | None, of_preset: int | None) -> int:
        """The run's steps. It may replace `self.settings`, to write out what follows from them."""
        return given or of_preset or 100_000

    def begin(self, population: Population, memory: dict[str, Any]) -> dict[str, Any]:
        """Called once. Keep what must last in `memory`, and return facts for the result."""
        return {}

    def review(
        self, population: Population, memory: dict[str, Any], is_last: bool
    ) -> dict[int, IterationResult]:
        """Judge each running member after an iteration. One that is left out stops."""
        raise NotImplementedError

    def reusable_reward(self) -> dict[str, Any] | None:
        """The settings of a reward source that takes the weights of `part`, for `reward_from`.

        A network that one of them names, as the method does, keeps its own settings.
        """
        return None
