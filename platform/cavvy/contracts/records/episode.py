"""Whole episodes, as they are measured, stored and exchanged with other tools."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

from numpy.typing import NDArray

from cavvy.spaces import Spaces

NEW_LIFE = "cavvy.new_life"
"""In the info of a step that goes on with a game where training would have begun an episode."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Episode:
    """Arrays have a row for each step. What was not recorded, or cannot be known, is None."""

    observations: dict[str, NDArray[Any]] | None
    """Raw leaves, with the final observation as one more row. A plain array's key is
    `observation`. Only a metric processor that did not ask for them gets None."""
    actions: NDArray[Any] | None = None
    """As the environment received them."""
    rewards: NDArray[Any] | None = None
    terminated: bool = False
    truncated: bool = False
    infos: list[dict[str, Any]] = field(default_factory=list)
    """One for each step. An episode that is handed to Cavvy may have none."""
    masks: NDArray[Any] | None = None
    """Which actions were legal, `[step, option]`."""
    probabilities: NDArray[Any] | None = None
    """The policy's chance of each option of each number of a discrete action in turn."""
    entropies: NDArray[Any] | None = None
    values: NDArray[Any] | None = None
    features: NDArray[Any] | None = None
    """The policy network's last hidden layer."""
    gamma: float | None = None
    """The discount under which `values` predict the sum of `rewards`, if they do."""
    seed: int | None = None
    member: int | None = None
    step: int | None = None
    """How many steps the member had trained for."""
    agent: str | None = None
    """Whose episode it is, in a multi-agent environment."""
    critic_observations: dict[str, NDArray[Any]] | None = None
    """What a centralised critic saw there, laid out as `observations` are."""
    video: bytes | None = None
    """An MP4 file, with a frame for each observation."""
    is_piece: bool = False
    """Whether these are only some steps of an episode, as from shuffled transitions."""

    def __len__(self) -> int:
        if self.rewards is not None:
            return len(self.rewards)
        return len(next(iter((self.observations or {}).values()))) - 1

    @property
    def total_reward(self) -> float | None:
        """The return. A piece has none."""
        return None if self.rewards is None or self.is_piece else float(self.rewards.sum())

    @property
    def final_info(self) -> dict[str, Any]:
        return self.infos[-1] if self.infos else {}


@dataclass(frozen=True)
class Origin:
    """The environment that a policy or some episodes came from."""

    env: str
    env_args: dict[str, Any] = field(default_factory=dict)
    wrappers: list[Any] = field(default_factory=list)
    """In any form that a job's `wrappers` take."""


class Dataset(Protocol):
    """Episodes in order, each read when it is asked for."""

    name: str
    spaces: Spaces
    """Without an `origin`, they may be a guess from the arrays."""
    origin: Origin | None

    @property
    def action_names(self) -> list[str] | None: ...

    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> Episode: ...

    def __iter__(self) -> Iterator[Episode]: ...
