"""Agents: networks, a loss and an update. An agent never steps an environment."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

import torch
from torch import Tensor

from cavvy.contracts.component import Component, Context
from cavvy.contracts.records.steps import PolicyInput, PolicyOutput, Steps
from cavvy.contracts.settings import Added, Settings, part, per_member, structural
from cavvy.errors import InputError
from cavvy.spaces import Categorical, Spaces

Padding = float | dict[str, tuple[float, ...]]


class AgentSettings(Settings):
    """The settings that the engine honours for every agent.

    An agent that learns adds a part named `buffer`, and one that can learn from actions other
    than its own adds a part named `explorer`.
    """

    search: ClassVar[dict[str, str]] = {}
    """The ranges that `tune` and `pbt` search when the user names none."""

    n_envs: int = structural(1, "Environments that each member steps side by side.", ge=1)
    gamma: float = per_member(0.99, "The discount. Lower values look less far ahead.", ge=0, le=1)
    normalize_observations: bool = structural(
        False, "Standardise Box observations, pixels apart, by their running mean and deviation."
    )
    norm_obs_keys: Annotated[tuple[str, ...] | None, Added(before=None)] = structural(
        None, "With normalize_observations, the only parts of a Dict observation to standardise."
    )
    clip_obs: Annotated[float, Added(before=10.0)] = structural(
        10.0, "Where standardised observations are clipped.", gt=0
    )
    scale_rewards: Literal["deviation", "max"] | None = structural(
        None,
        "Divide rewards by the running deviation of the discounted return, or by the largest "
        "absolute reward so far.",
    )
    frame_stack: int = structural(1, "Show the policy this many latest observations.", ge=1)
    frame_padding: Annotated[Padding | None, Added(before=None)] = structural(
        None,
        "What fills a stack before an episode's first observation: by default that observation, or "
        "else a number such as 0, or a list of numbers for some of the observation's keys.",
    )
    max_episode_steps: int | None = structural(
        None, "Truncate episodes at this length, in place of any registered limit.", ge=1
    )
    isolate_envs: Annotated[bool, Added(before=False)] = structural(
        False, "Give each copy of the environment a process of its own, whatever the probe finds."
    )
    precision: Annotated[Literal["float32", "bfloat16"], Added(before="float32")] = structural(
        "float32", "bfloat16 speeds up the updates of wide networks, on a CPU that has it."
    )
    policies: Annotated[dict[str, str] | None, Added(before=None)] = structural(
        None,
        "With several agents: policies.PATTERN names the policy of those that match, or a fixed "
        "one such as random. policies.NAME.KEY is a setting of one policy.",
    )
    reward: str | None = part("reward", None, "A reward source to learn from.")


@dataclass(kw_only=True)
class Diagnostics:
    """What a policy made of its input, `[member, 1, environment, ...]`, as far as it can say."""

    probabilities: Tensor | None = None
    """The chance of each option of each number of a discrete action in turn."""
    entropy: Tensor | None = None
    value: Tensor | None = None
    features: Tensor | None = None


class Agent(Component):
    """An algorithm on the member axis. `SoloAgent` is the simpler way to write one."""

    Settings: ClassVar[type[AgentSettings]] = AgentSettings
    memory_size: int = 0
    """The width of any memory that it keeps itself. That follows its networks' in its input."""
    learns_as_team: bool = False
    """Whether its values are a whole team's. Replay then keeps an environment's agents together."""
    acts_as_team: bool = False
    """Whether one agent's action depends on the rows of the others."""
    explores_in_rollouts: bool = False
    """Whether it can learn from an explorer's actions although its buffer is a rollout."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._logs: list[dict[str, Tensor]] = []

    @classmethod
    def trains_alone(cls, settings: Any) -> bool:
        """Whether members update at moments of their own, so that each needs a cohort to itself."""
        return False

    @classmethod
    def own_spaces(cls, settings: Any, spaces: Spaces) -> Spaces:
        """An environment's spaces as this agent takes them, if its tool has other conventions."""
        return spaces

    @classmethod
    def optimizer_steps(cls, settings: Any, steps: int) -> float:
        """About how many its optimisers take over so many steps. Many are worth compiling."""
        return 0

    @property
    def steps_per_update(self) -> int:
        """How many steps each environment takes between calls of `learn`."""
        return 256

    @property
    def acts_statelessly(self) -> bool:
        """Whether `act` keeps to the rules of `graphed`, and reads neither `infos` nor `idle`."""
        return False

    @property
    def random_steps(self) -> int:
        """Until a member has taken this many steps, it trains on uniformly random actions."""
        return 0

    def act(self, inputs: PolicyInput, greedy: bool) -> PolicyOutput:
        """Choose actions: the best if `greedy`, or else a sample. Runs without gradients."""
        raise NotImplementedError

    def explain(self, inputs: PolicyInput, output: PolicyOutput) -> Diagnostics:
        """What lay behind `act`'s output, for recordings and metrics. It must draw no noise."""
        diagnostics, distribution, q = Diagnostics(), output.distribution, output.q_values
        if distribution is not None:
            diagnostics.entropy = distribution.entropy()
        if isinstance(distribution, Categorical):
            each = zip(distribution.probs.unbind(-2), self.spaces.actions.choices, strict=True)
            diagnostics.probabilities = torch.cat([own[..., :count] for own, count in each], dim=-1)
        if q is not None:
            legal = q if inputs.mask is None else q.where(inputs.mask, -torch.inf)
            diagnostics.value = legal.amax(-1)
        return diagnostics

    def collected(self, steps: Steps) -> None:
        """Take note of the latest raw steps, before `learn`."""

    def learn(self, buffer: Any) -> dict[str, Tensor]:
        """Update after a collection, and return metrics with one value for each member."""
        return {}

    def log(self, name: str, value: Tensor) -> None:
        """During `learn`, report each member's mean of `value` as the metric `train/NAME`.

        In a built-in agent's loss, values `[member, time, batch]` count only where they are valid.
        """
        if not isinstance(value, Tensor) or value.shape[:1] != (len(self.members),):
            found = (
                f"has shape {tuple(value.shape)}" if isinstance(value, Tensor) else "is no tensor"
            )
            raise InputError(
                f"{type(self).__name__}'s '{name}' {found}. Give a value for each sample, [member, "
                "time, batch], with no mean() or item(): Cavvy takes each member's mean.",
                "agent",
            )
        if self._logs:
            self._logs[-1][name] = value.detach()

    @contextmanager
    def logs(self) -> Iterator[dict[str, Tensor]]:
        """Catch what is logged inside the block, so that a gradient step can return it."""
        self._logs.append({})
        try:
            yield self._logs[-1]
        finally:
            self._logs.pop()
