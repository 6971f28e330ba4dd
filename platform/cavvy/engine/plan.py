"""What every cohort of a run is told."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from cavvy.contracts import Demonstrations
from cavvy.engine.agents.training_data import TrainingData
from cavvy.engine.envs.config import EnvConfig
from cavvy.spaces import Spaces
from cavvy.stacked import State, pack, unpack
from cavvy.stacked.rows import nest, section


@dataclass(frozen=True)
class Imitating:
    """An imitation method, and what it learns from."""

    method: str
    settings: dict[str, Any]
    demonstrations: Demonstrations | None = None
    expert: tuple[str, dict[str, Any]] | None = None
    """Its agent and settings."""
    expert_weights: State = field(default_factory=dict)


@dataclass(frozen=True)
class Opponent:
    """A finished policy for the other side of a game."""

    agent: str
    settings: dict[str, Any] = field(default_factory=dict)
    weights: State = field(default_factory=dict)
    spaces: Spaces | None = None
    """Its own, if it stacks fewer frames than the environment does."""

    def packed(self) -> State:
        about = pack([[self.agent, self.settings, self.spaces and self.spaces.to_json()]])
        return nest("weights.", self.weights) | {"about": about}

    @classmethod
    def unpacked(cls, state: State) -> Self:
        [[agent, settings, spaces]] = unpack(state["about"])
        return cls(agent, settings, section("weights.", state), spaces and Spaces.from_json(spaces))


@dataclass(frozen=True)
class Plan:
    agent: str
    env: EnvConfig
    eval_env: EnvConfig
    spaces: Spaces
    plugins: list[str] = field(default_factory=list)
    seed: int = 0
    """Keys the evaluation episodes."""
    steps: int | None = None
    episodes: int | None = None
    log_info: list[str] = field(default_factory=list)
    metrics: list[str] = field(default_factory=list)
    revivable: bool = False
    """Whether a failed member stays stacked, idle, until it is given another's state."""
    outlasts_faults: bool = False
    """Whether a rare fault of an environment costs only its episode, and not the member."""
    is_steered: bool = False
    """Whether callbacks follow the updates, and may reach into the training environments."""
    shared_buffer: bool = False
    neighbours: int = 1
    """How many cohorts share each device's memory."""
    threads: int = 1
    compiles: bool = False
    is_quiet: bool = False
    env_workers: int | None = 1
    """Processes that step each cohort's environments. None takes up to `spare_cores`."""
    spare_cores: int = 1
    imitating: Imitating | None = None
    data: TrainingData | None = None
    opponent: Opponent | None = None
    """Whom members are scored against, if not themselves."""
    sides: Sequence[Sequence[str]] = ()
    is_league: bool = False
    """Whether members train against opponents that they are given."""

    def window(self, steps: int) -> int:
        """How many steps the metrics are averaged over, once the members have taken `steps`.

        Windows begin short, so that a long run shows its first metrics at once.
        """
        octave = 2 ** steps.bit_length()
        longest = self.steps // 200 if self.steps else max(1000, octave // 256)
        return max(1, min(longest, octave // 8))

    @property
    def has_env(self) -> bool:
        """Without one, members learn from data alone, and are evaluated on data they hold out."""
        return bool(self.env.reference)

    @property
    def is_unique(self) -> bool:
        """Whether the machine can have only one instance of the environment."""
        return self.env.traits.is_unique or self.eval_env.traits.is_unique

    @property
    def has_one_copy(self) -> bool:
        """Whether that is no vector environment, so that members must take turns."""
        return self.is_unique and not (self.env.traits.vector and self.eval_env.traits.vector)

    @property
    def has_one_instance(self) -> bool:
        """Whether a cohort's members share its process's only vector environment."""
        return "each process" in (self.env.traits.vector, self.eval_env.traits.vector)

    def nearby(self) -> Self:
        """What to send to a worker on this machine."""
        own = self.imitating
        if own is not None and own.demonstrations is not None:
            own = replace(own, demonstrations=own.demonstrations.nearby())
        return replace(self, imitating=own, data=self.data and self.data.nearby())

    def names(self) -> list[Any]:
        """Plain data that holds every reference which a worker must be able to load."""
        env_configs = [self.env.names(), self.eval_env.names()]
        own = self.imitating
        method = own and [own.method, own.settings, own.expert]
        opponent = [[self.opponent.agent, self.opponent.settings]] if self.opponent else []
        return [self.agent, self.plugins, self.metrics, env_configs, method, *opponent]
