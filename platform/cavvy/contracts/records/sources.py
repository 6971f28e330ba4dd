"""What connectors and jobs bring in from other tools, as plain data for Cavvy to check."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from cavvy.contracts.records.episode import Episode, Origin
from cavvy.spaces import Spaces
from cavvy.stacked import State


@dataclass(frozen=True)
class PolicySource:
    """A policy, as the name of an agent with its settings."""

    agent: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    weights: State = field(default_factory=dict)
    """What the agent's `weights()` would give for one member, if it has any."""
    spaces: Spaces | None = None
    """What it was made for, if it works in nothing else."""
    origin: Origin | None = None
    steps: int = 0
    instruments: Sequence[Any] = ()
    """Wrappers that it needs wherever it plays. They may only add to `info`."""
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Moments:
    """A normaliser's statistics. Values become `(value - mean) / deviation`."""

    mean: NDArray[Any]
    deviation: NDArray[Any]
    count: float
    """How many values they are of. The more there were, the less new ones move them."""


@dataclass(frozen=True)
class StartWeights:
    """A trained model as one member of one of Cavvy's agents."""

    settings: Mapping[str, Any]
    """All that the weights need in order to act as the model does. A user cannot change these."""
    weights: State
    """What the agent's `weights()` would give. Any that are left out start afresh."""
    state: State = field(default_factory=dict)
    """More of its `state()`, such as target networks. What it has no place for is left out."""
    observations: Mapping[str, Moments] = field(default_factory=dict)
    """For each leaf that the settings normalise, in its raw shape, with any stack of frames."""
    returns: Moments | None = None
    """Of the discounted return, for `scale_rewards=deviation`."""
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class StartSource:
    """A trained model for a run to start from."""

    weights: Callable[[Spaces], StartWeights]
    """Converts it for the spaces of the run's environment, before any frames are stacked."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """The settings that it was trained with. A preset and the user's own go on top."""
    origin: Origin | None = None
    """Where it was trained."""
    eval_wrappers: Sequence[Any] | None = None
    """The wrappers to be scored in, if they differ from the origin's."""
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class DatasetSource:
    """Episodes from a file. The sequence may read each one when it is asked for."""

    episodes: Sequence[Episode]
    spaces: Spaces | None = None
    origin: Origin | None = None
    marks_truncation: bool = True
    """False if `terminated` is set at a time limit too, so that only the length can tell."""
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Preset:
    """Where a job starts from. What the user gives goes on top."""

    settings: Mapping[str, Any]
    steps: int | None = None
    env_args: Mapping[str, Any] = field(default_factory=dict)
    wrappers: Sequence[Any] = ()
    eval_wrappers: Sequence[Any] | None = None
    """The wrappers to be scored in, if they differ from those to train in."""
    notes: Sequence[str] = ()
    places: Mapping[str, str] = field(default_factory=dict, kw_only=True)
    """Where each setting was written, as `FILE, line N`, for errors about its value."""


@dataclass(frozen=True)
class MemberSource:
    """One seed that another tool trained."""

    seed: int
    steps: int
    points: Sequence[tuple[str, int, float, float]] = ()
    """Each metric's name, step, value and seconds since the start."""
    policies: Sequence[PolicySource] = ()
    """Its saved policies, oldest first. Cavvy scores the last as it scores its own."""
    returns: Sequence[float] = ()
    """The tool's own last evaluation, which stands where there is no policy to score."""
    episodes: int = 0
    failure: str | None = None


@dataclass(frozen=True)
class RunSource:
    """Training that another tool did. `agent` is the name to show in tables."""

    agent: str
    env: str
    members: Sequence[MemberSource]
    seconds: float = 0.0
    versions: Mapping[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()
    env_args: Mapping[str, Any] = field(default_factory=dict, kw_only=True)
    """What the environment was made with. Comparisons take other arguments for another one."""
