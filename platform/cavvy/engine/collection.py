"""What the collector hands over: steps, the episodes that ended, and faults."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numpy.typing import NDArray
from torch import Tensor

from cavvy.contracts import Steps

_OF_ENVIRONMENTS = ("the reward", "the observation", "the critic's", "the action mask")
_ALWAYS_RARE = 3
NO_SCORE = "No score: "
GAME = "cavvy.game"
LOST_EPISODES = "rollout/lost_episodes"


class Game(NamedTuple):
    """How a game stands, in which other policies take seats. It is in `info`, under `GAME`."""

    returns: NDArray[Any]
    """Of each agent."""
    scored: NDArray[Any]
    side: NDArray[Any]
    """Which agents are not the opponent's."""
    took_part: NDArray[Any]


class FinishedEpisode(NamedTuple):
    """An episode that ended at `time` of a collection."""

    member: int
    env: int
    time: int
    total_reward: float
    length: int
    capped: bool
    info: dict[str, Any]
    agent_returns: dict[int, float]
    """Under the number of each agent that took part, in the order in which they joined. Then
    `total_reward` is their mean. It is empty for a single agent."""


class Fault(NamedTuple):
    """Why a member could not go on."""

    env: int
    time: int
    problem: str


@dataclass
class Collection:
    """Raw steps and what happened during them. Members are named by their row."""

    steps: Steps = field(init=False)
    endings: list[FinishedEpisode] = field(default_factory=list)
    faults: dict[int, Fault] = field(default_factory=dict)
    lost: list[tuple[int, Fault]] = field(default_factory=list)
    """The members and faults that cost only an episode. Its environment idles until restarted."""
    infos: list[tuple[int, str, Any]] = field(default_factory=list)
    """The member, key and value of each chosen `info` entry."""
    all_infos: list[list[dict[str, Any]]] = field(default_factory=list)
    """If they were asked for: for each time, every environment's."""
    rewards: Tensor | None = None
    """With those: the rewards with all their digits."""


def blames_environment(reason: str | None) -> bool:
    """Whether a member failed for what an environment gave it, in training or in evaluation."""
    return (reason or "").removeprefix(NO_SCORE).startswith(_OF_ENVIRONMENTS)


def is_rare(lost: int, episodes: int) -> bool:
    """Whether a member may lose so many episodes to faults, beside so many others."""
    return lost <= _ALWAYS_RARE + episodes
