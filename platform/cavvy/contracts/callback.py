"""Callbacks watch a run as it trains, and can steer it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from cavvy.contracts.population import Score


class TrainingEpisode(NamedTuple):
    total_reward: float
    length: int
    info: dict[str, Any]
    """That of its last step."""


class CallbackMember(Protocol):
    """One member, as a callback sees and steers it."""

    index: int
    seed: int
    steps: int
    settings: dict[str, Any]
    metrics: dict[str, float]
    """The latest value of each metric, such as `train/value_loss` or `eval/return`."""
    episodes: list[TrainingEpisode]
    """In `on_update`: the training episodes that ended since the last call."""

    def log(self, name: str, value: float) -> None:
        """Store a value, at the member's present step."""

    def policy(self) -> Any:
        """A copy of its present policy, as `cavvy.load` gives one."""

    def evaluate(self, episodes: int) -> Score:
        """Play greedy episodes in the evaluation environment, without touching training."""

    def get_attr(self, name: str) -> list[Any]:
        """An attribute of each of its training environments."""

    def set_attr(self, name: str, value: Any) -> None:
        """Set an attribute of each of its training environments, at once."""

    def env_method(self, name: str, *arguments: Any, **options: Any) -> list[Any]:
        """Call a method of each of its training environments, and return their answers."""

    def retune(self, settings: Mapping[str, Any]) -> None:
        """Change per-member settings, from the next update on."""

    def stop(self, reason: str = "") -> None:
        """End its training here. It is still scored."""


class CallbackRun(Protocol):
    name: str
    steps: int
    """The steps that every running member has taken."""
    members: Sequence[CallbackMember]
    """Those that are training. In `on_end`, all that have not failed."""

    def stop(self, reason: str = "") -> None:
        """End the training of every member. The run is scored, and completes."""


class Callback:
    """One instance serves all members, in the driving process.

    Its attributes that are plain data, torch modules or optimisers are saved in each checkpoint.
    With `state_dict` and `load_state_dict`, it says itself what to save.
    """

    def on_start(self, run: CallbackRun) -> None:
        """Before the first step, and not again on resume."""

    def on_update(self, run: CallbackRun) -> None:
        """After each update. Workers wait for it, so leave it out unless you need it."""

    def on_evaluation(self, run: CallbackRun) -> None:
        """After each evaluation."""

    def on_end(self, run: CallbackRun) -> None:
        """After the final scores."""
