"""The hooks that a plugin can implement."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pluggy

from cavvy.contracts.records.point import Point

hookimpl = pluggy.HookimplMarker("cavvy")
hookspec = pluggy.HookspecMarker("cavvy")


@dataclass(frozen=True)
class Plugin:
    """A name for a class. Give the class as `"module:Class"` and it is imported only when used.

    `requires` names an optional module that it needs, and `install` the package that brings it.
    A job that is slow to import can name its `spec` apart. Its command then answers at once, and
    its workers start while it is imported.
    """

    name: str
    target: str | Callable[..., Any]
    requires: str | None = None
    install: str | None = None
    spec: str | None = None


@dataclass(frozen=True)
class RunInfo:
    """A run, as lifecycle hooks see it. `workspace` is the workspace's folder."""

    id: str
    name: str
    workspace: Path
    settings: dict[str, Any]
    steps: int
    """Where the run starts. Above 0 it is resumed, and may repeat metrics past this step."""

    def folder(self, tracker: str) -> Path:
        """A place in the workspace for a tracker's files. It is deleted with the run."""
        return self.workspace / tracker / folder_name(self.id, self.name)


def folder_name(run_id: str, name: str) -> str:
    """The id keeps two names apart that differ only in what a path cannot hold."""
    return re.sub(r"[^\w-]+", "-", name)[:50] + f"-{run_id[:6]}"


class Hooks:
    """Registration hooks return `Plugin`s. Lifecycle hooks are called in the driving process."""

    @hookspec
    def cavvy_agents(self) -> Any:
        """Subclasses of `Agent` or `SoloAgent`."""

    @hookspec
    def cavvy_explorers(self) -> Any:
        """Subclasses of `Explorer` or `SoloExplorer`."""

    @hookspec
    def cavvy_buffers(self) -> Any:
        """Subclasses of `RolloutBuffer` or `ReplayBuffer`."""

    @hookspec
    def cavvy_networks(self) -> Any:
        """Subclasses of `Network`, or ordinary `torch.nn.Module`s."""

    @hookspec
    def cavvy_rewards(self) -> Any:
        """Subclasses of `RewardSource`."""

    @hookspec
    def cavvy_strategies(self) -> Any:
        """Subclasses of `Strategy`, for population-based training."""

    @hookspec
    def cavvy_matchmakers(self) -> Any:
        """Subclasses of `Matchmaker`, which choose the opponents in a league."""

    @hookspec
    def cavvy_methods(self) -> Any:
        """Subclasses of `ImitationMethod`."""

    @hookspec
    def cavvy_samplers(self) -> Any:
        """Subclasses of `Sampler`, which choose what a rater is asked."""

    @hookspec
    def cavvy_pages(self) -> Any:
        """Functions that draw a page of the dashboard."""

    @hookspec
    def cavvy_connectors(self) -> Any:
        """Subclasses of `Connector`, each named by its prefix."""

    @hookspec
    def cavvy_metrics(self) -> Any:
        """Subclasses of `MetricProcessor`."""

    @hookspec
    def cavvy_callbacks(self) -> Any:
        """Subclasses of `Callback`."""

    @hookspec
    def cavvy_jobs(self) -> Any:
        """Subclasses of `Job`."""

    @hookspec
    def cavvy_trackers(self) -> Any:
        """Subclasses of `Tracker`, or classes with lifecycle hooks, that `--track` can name."""

    @hookspec
    def cavvy_run_started(self, run: RunInfo) -> None:
        """Training starts or resumes."""

    @hookspec
    def cavvy_metrics_logged(self, run: RunInfo, points: Sequence[Point]) -> None:
        """Metrics were stored."""

    @hookspec
    def cavvy_checkpoint_saved(self, run: RunInfo, step: int) -> None:
        """A checkpoint was written."""

    @hookspec
    def cavvy_run_ended(self, run: RunInfo, status: str) -> None:
        """Training ended as `completed`, `failed` or `interrupted`."""
