"""Agents: networks, a loss and an update. An agent never steps an environment."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

import torch
from torch import Tensor

from cavvy.contracts.component import Component
from cavvy.contracts.settings import Added, Settings, part, per_member, structural
from cavvy.contracts.steps import PolicyInput, PolicyOutput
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

    @classmethod
    def own_spaces(cls, settings: Any, spaces: Spaces) -> Spaces:
        """An environment's spaces as this agent takes them, if its tool has other conventions."""
        return spaces

    @property
    def steps_per_update(self) -> int:
        """How many steps each environment takes between calls of `learn`."""
        return 256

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

    def learn(self, buffer: Any) -> dict[str, Tensor]:
        """Update after a collection, and return metrics with one value for each member."""
        return {}
