"""What agents, explorers, buffers, networks and reward sources have in common."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from torch import Tensor

from cavvy.contracts import settings as base
from cavvy.contracts.records.demonstrations import Demonstrations
from cavvy.contracts.records.steps import PolicyInput, PolicyOutput, Steps
from cavvy.spaces import Observation, Spaces
from cavvy.stacked import Members, Stateful


class Shared:
    """Belongs to the cohort, so a deep copy of a network refers to the same one."""

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self


@dataclass
class Progress(Shared):
    """How far each member has come, in environment steps."""

    steps: int = 0
    previous: int = 0
    """`steps` before the latest collection."""
    total: int | None = None
    """None when the budget is in episodes."""

    @property
    def fraction(self) -> float:
        return min(1.0, self.steps / self.total) if self.total else 0.0

    def crossed(self, interval: int) -> bool:
        """Whether the latest collection reached a multiple of `interval`."""
        return self.steps // interval > self.previous // interval


class Values(Shared):
    """Per-member settings as tensors `[member, 1, 1]`, under their field names.

    The engine changes them in place as schedules move and members are retuned. A setting that is
    None has no tensor; it is None for every member of a cohort or for none.
    """

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Tensor: ...


class View(Protocol):
    """Turns what was stored into what a learner sees, with each member's present normalisers."""

    @property
    def rewrites_rewards(self) -> bool:
        """Whether a reward source is in use, so that `reward` needs the whole record."""

    def observation(self, raw: Observation) -> Observation:
        """Encoded and normalised. Shapes start with `[member, time, batch]`."""

    def critic_observation(self, raw: Observation | None) -> Observation | None:
        """The same for what the critic sees, which has normalisers of its own."""

    def reward(self, steps: Steps) -> Tensor:
        """The reward source's reward for raw one-step records, scaled."""

    def scale(self, reward: Tensor) -> Tensor:
        """The scaling alone, for when no reward source is in use."""

    def steps(self, steps: Steps) -> Steps:
        """A raw record with its observations and rewards converted."""


class Policy(Protocol):
    """The agent, as an imitation method sees it."""

    memory_size: int

    @property
    def replays(self) -> bool:
        """Whether it learns from a replay buffer. Ask once training has begun."""

    def decide(self, inputs: PolicyInput) -> PolicyOutput:
        """The greedy output for raw inputs over any times, with gradients.

        Without a memory, it starts from that of an episode's beginning.
        """

    def parameters(self) -> list[Tensor]:
        """The agent's trained weights."""


@dataclass(frozen=True)
class Outputs:
    """What an agent asks of a network."""

    size: int | None
    """How many linear outputs. None asks for the last hidden layer, however wide it is."""
    _: KW_ONLY
    extra: int = 0
    """The width of a second input, such as a critic's action. It must not affect the memory."""
    gains: tuple[float, ...] | None = None
    """Asks for orthogonal initial weights, with this gain for each output."""
    for_critic: bool = False
    """Builds it for `spaces.for_critic()`. Call it with `inputs.for_critic()`."""


@dataclass(frozen=True, kw_only=True)
class Context(Shared):
    """What the engine hands to each part of a learner."""

    members: Members
    spaces: Spaces
    progress: Progress
    settings: Any
    """This part's settings. Read only structural fields here, and the others from `values`."""
    values: Values
    member_settings: list[Any]
    """This part's settings for each member, kept current."""
    n_envs: int
    """The length of the environment axis: the setting times `spaces.n_agents`."""
    gamma: Tensor
    view: View
    network: Callable[[str, Outputs], Any]
    """Builds the `Network` that a setting names: `context.network("critic", Outputs(1))`."""
    shared_buffer: bool = False
    """Whether the members share one replay buffer."""
    whole_teams: bool = False
    """For a replay buffer: whether to draw all the agents of an environment together."""
    neighbours: int = 1
    """How many cohorts share the device's memory, this one included."""
    stacks: Sequence[str] = ()
    """The observation's leaves that looked like stacks of the latest frames, oldest first."""
    episode_steps: int = 1000
    """How long to expect an episode to be."""
    ask_env: Callable[[int, Callable[[Any], Any]], Any] | None = None
    """During `learn`, `ask_env(member, function)` gives `function(env)` for the member's first
    training environment. The function may run in another process, and must change nothing."""
    prepared: Sequence[Any] = ()
    """For an explorer: the networks that its `prepare` was given."""
    policy: Policy | None = None
    """For the part of an imitation method, as are the next two."""
    demonstrations: Demonstrations | None = None
    expert: Callable[[PolicyInput], Tensor] | None = None
    """The expert's actions. Call it once at each step while acting, so that its memory follows."""


class Component(Stateful):
    """A part of a learner. It is built on the CPU and then moved to the members' device.

    Keep all that changes in parameters and buffers with members first, or override `state` and
    `restore`. Draw all noise from `self.members`.
    """

    Settings: ClassVar[type[base.Settings]] = base.Settings
    settings: Any

    def __init__(self, context: Context) -> None:
        super().__init__()
        self.context = context
        self.members = context.members
        self.spaces = context.spaces
        self.progress = context.progress
        self.settings = context.settings
        self.values = context.values

    @classmethod
    def refuses(cls, settings: Any, spaces: Spaces) -> str | None:
        """Why this cannot work in `spaces`, to follow its name: "needs discrete actions"."""
        return None
