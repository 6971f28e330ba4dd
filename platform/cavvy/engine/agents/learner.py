"""An agent with its parts, built from settings: all that a cohort's members know."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from cavvy import contracts
from cavvy.contracts import (
    Context,
    Demonstrations,
    Diagnostics,
    Network,
    Outputs,
    PolicyInput,
    PolicyOutput,
    Progress,
    Steps,
)
from cavvy.engine.agents.member_values import MemberValues
from cavvy.engine.agents.networks import make_network
from cavvy.engine.agents.solo import SoloAgentAdapter, SoloExplorerAdapter
from cavvy.engine.agents.training_data import TrainingData
from cavvy.engine.agents.view import MemberView
from cavvy.engine.envs import statistics
from cavvy.engine.envs.traits import Traits
from cavvy.errors import InputError
from cavvy.registry.choices import Choice
from cavvy.spaces import Spaces
from cavvy.stacked import Members, State, Stateful, graphs
from cavvy.stacked.compiler.compiled import Compiler
from cavvy.stacked.kernels.perceptron import WORTH_SHARING
from cavvy.stacked.precision import in_bfloat16
from cavvy.stacked.rows import nest, section

_OWN = ("buffer", "noise")  # What a member keeps when it is given another's state.
TRAINING = "training."
"""Among starting weights, the prefix of state that only training needs."""
LARGE = 10**6
"""So many numbers are worth a sweep of the heap, which alone frees a learner: its parts refer
to it."""


class Learner:
    """Acts and, if built for `training`, learns. `choices` holds each member's settings."""

    def __init__(
        self,
        choices: Sequence[Choice],
        members: Members,
        spaces: Spaces,
        progress: Progress,
        *,
        training: bool = True,
        n_envs: int | None = None,
        shared_buffer: bool = False,
        neighbours: int = 1,
        traits: Traits | None = None,
        demonstrations: Demonstrations | None = None,
        expert: Stateful | None = None,
        data: TrainingData | None = None,
    ) -> None:
        self._demonstrations, self._expert, self._data = demonstrations, expert, data
        self._shared_buffer, self._neighbours = shared_buffer, neighbours
        self._traits = traits or Traits()
        self.members, self.spaces, self.progress = members, spaces, progress
        self.choices = list(choices)
        settings: Any = choices[0].settings
        self.n_envs: int = n_envs or settings.n_envs
        self._width = self.n_envs * spaces.n_agents
        self._whole_teams = False
        self.memory_size = 0
        self.view = MemberView(members, spaces, settings)
        self._precision = in_bfloat16 if settings.precision == "bfloat16" else nullcontext
        self._values = MemberValues(choices, members.device, progress)
        self.ask_env: Callable[[int, Callable[[Any], Any]], Any] = _no_envs
        """Whoever has its training environments sets this."""
        self._explores, self._prepared = training and _is_explored(choices[0]), list[Network]()
        self.agent: contracts.Agent = self._build("")
        self.memory_size += self.agent.memory_size
        self._whole_teams = self.agent.learns_as_team and bool(spaces.agents)
        self._parts: dict[str, Any] = {"view": self.view, "agent": self.agent}
        self._trained = [weight for weight in self.agent.parameters() if weight.requires_grad]
        self.tutor: contracts.Tutor | None = None
        if "method" in choices[0].parts:
            self._take_method()
        for name in ("reward", "explorer", "buffer"):
            if training and self.tutor is None and name in choices[0].parts:
                self._parts[name] = self._build(f"{name}.")
        self.explorer: contracts.Explorer | None = self._parts.get("explorer")
        self.buffer: contracts.Buffer | None = self._parts.get("buffer")
        if self._whole_teams and not getattr(self.buffer, "keeps_teams", True):
            message = "This agent needs a buffer that keeps agents together, such as 'replay'."
            raise InputError(message, "settings.buffer")
        self.wants_infos = self.buffer is not None and self.buffer.wants_infos
        self.reward: contracts.RewardSource | None = self._parts.get("reward")
        if self.reward is not None:
            self.view.use(self.reward)
        for part in self._parts.values():
            part.to(members.device).eval()
        self._switched = _modules_that_train(self.agent)
        self._captured_act = None
        is_alone = self.tutor is None and self.explorer is None
        if is_alone and self.agent.acts_statelessly and graphs.has_graphs(members.device):
            self._captured_act = graphs.captured(members, self._action_and_memory)
        self.collects = self.tutor.collects if self.tutor else not (data and data.is_offline)
        self.length = self.agent.steps_per_update
        """How many steps each environment takes between updates."""
        if self.tutor is not None:
            self.length = -(-self.tutor.steps_per_update // self.n_envs)

    @property
    def is_large(self) -> bool:
        held = len(self.buffer) if isinstance(self.buffer, contracts.ReplayBuffer) else 0
        features = held * len(self.members) * self.spaces.observations.features
        return features + sum(weight.numel() for weight in self._trained) > LARGE

    @property
    def has_large_products(self) -> bool:
        return is_worth_sharing(self._trained, getattr(self.choices[0].settings, "batch_size", 256))

    @property
    def replays(self) -> bool:
        return isinstance(self.buffer, contracts.ReplayBuffer)

    @property
    def learners(self) -> dict[str, "Learner"]:
        """As a `Lineup` has several."""
        return {"": self}

    def retune(self, choices: Sequence[Choice]) -> None:
        """Take over each member's per-member settings."""
        self.choices = list(choices)
        self._values.retune(choices)

    def act(self, inputs: PolicyInput, greedy: bool = False) -> PolicyOutput:
        """Act on a raw input, which is encoded in place."""
        inputs.raw = inputs.observation
        inputs.observation = self.view.observation(inputs.raw)
        if (seen := inputs.critic_observation) is not None:
            inputs.critic_observation = self.view.critic_observation(seen)
        return self.agent.act(inputs, greedy)

    def decide(self, inputs: PolicyInput) -> PolicyOutput:
        """With `parameters`, implements `Policy`."""
        memory = inputs.memory
        if memory is None and self.memory_size:
            members, _, batch = inputs.first.shape
            memory = inputs.first.new_zeros(members, 1, batch, self.memory_size).float()
        return self.act(replace(inputs, memory=memory), greedy=True)

    def parameters(self) -> list[Tensor]:
        return self._trained

    def explain(self, inputs: PolicyInput, output: PolicyOutput) -> Diagnostics:
        """For an input that `act` has just encoded."""
        return self.agent.explain(inputs, output)

    def explore(self, inputs: PolicyInput) -> PolicyOutput:
        """Decide as training does."""
        if self._captured_act and self.progress.steps >= self.agent.random_steps:
            inputs.infos, inputs.idle = None, frozenset()
            return PolicyOutput(*self._captured_act(inputs))
        output = self.act(inputs)
        if self.tutor is not None:
            return replace(output, action=self.tutor.explore(inputs, output))
        if self.progress.steps < self.agent.random_steps:
            output.action = self.spaces.actions.random(
                self.members, "warm-up", 1, self._width, mask=inputs.mask
            )
        if self.explorer is not None:
            output.action = self.explorer.explore(inputs, output)
        return output

    def learn(
        self, steps: Steps | None, infos: Sequence[Sequence[dict[str, Any]]] = ()
    ) -> dict[str, Tensor]:
        """Take in a collection and update. Returns metrics under their full names."""
        if self._data is not None and not self.progress.steps:
            self.fill(self._data)
        self.progress.previous = self.progress.steps
        self.progress.steps += self.length * self.n_envs
        self._values.follow_schedules()
        metrics = self._observe(steps) if steps is not None and self.tutor is None else {}
        if infos and self.buffer is not None:
            self.buffer.add_infos(infos)
        self._set_training(True)
        with self.agent.logs() as logged, self._precision():
            own = self.agent.learn(self.buffer) if self.tutor is None else self.tutor.learn(steps)
        self._set_training(False)
        for name, value in logged.items():
            metrics[f"train/{name}"] = value.reshape(len(value), -1).float().mean(1)
        # Last, so that an on-policy agent learns from the very inputs that it acted on.
        if steps is not None:
            self.view.observe_observations(steps)
        return metrics | nest("train/", own)

    def fill(self, data: TrainingData, held_out: bool = False) -> None:
        """Put the data in the buffer, and show it to the normalisers.

        To measure a snapshot on what is `held_out`, only the scale of rewards is worked out again.
        """
        assert self.buffer is not None
        shape = self.members, self._width, self.memory_size
        if self.view.reward_scale is not None or not held_out:
            for steps in data.collections(data.used, *shape):
                self.view.observe_rewards(steps, self._values.tensors[""].gamma)
                if not held_out:
                    self.view.observe_observations(steps)
        for steps in data.collections(data.held_out if held_out else data.used, *shape):
            self.buffer.add(steps)

    @torch.no_grad()
    def diverged(self) -> list[int]:
        """The rows of members with a weight that is not finite."""
        if math.isfinite(sum(weight.sum() for weight in self._trained)):
            return []
        sums = torch.stack([weight.reshape(len(weight), -1).sum(1) for weight in self._trained])
        rows: list[int] = (~sums.isfinite().all(0)).nonzero()[:, 0].tolist()
        return rows

    def state(self, transferable: bool = False) -> State:
        """All state, or only what passes from one member to another."""
        state: State = {}
        for name, part in (self._parts | {"noise": self.members}).items():
            if not (transferable and name in _OWN):
                state |= nest(f"{name}.", part.state())
        return state

    def restore(self, state: State, transferable: bool = False) -> None:
        for name, part in (self._parts | {"noise": self.members}).items():
            if not (transferable and name in _OWN):
                part.restore(section(f"{name}.", state))
        self._values.follow_schedules()

    def weights(self) -> State:
        """What acting needs: the agent's networks and the observation normaliser."""
        return nest("view.", self.view.weights()) | nest("agent.", self.agent.weights())

    def load_weights(self, weights: State) -> None:
        """Take over a snapshot, and any state that it has under `TRAINING` that there is here."""
        own, further = self.weights(), section(TRAINING, weights)
        weights = {key: value for key, value in weights.items() if not key.startswith(TRAINING)}
        for key in sorted((own.keys() | weights.keys()) - {statistics.KEY}):
            ours, theirs = own.get(key), weights.get(key)
            # Bytes hold plain data, whose length is free to differ.
            if ours is None or theirs is None or _shape(ours) != _shape(theirs):
                raise InputError(
                    f"The saved weights do not fit: '{key}' is {_shape(theirs)} in them and "
                    f"{_shape(ours)} here. Use the same agent, networks and normalisation."
                )
        parts: dict[str, Stateful] = {"view.": self.view, "agent.": self.agent}
        for prefix, part in parts.items():
            part.load_weights(section(prefix, weights))
            if given := section(prefix, further):
                part.restore({key: given.get(key, value) for key, value in part.state().items()})

    def _action_and_memory(self, inputs: PolicyInput) -> tuple[Tensor, Tensor | None]:
        output = self.act(inputs)
        return output.action, output.memory

    def _set_training(self, mode: bool) -> None:
        """As `agent.train(mode)`, whose walk over the modules would show in every step."""
        for module in self._switched:
            if type(module).train is nn.Module.train:
                vars(module)["training"] = mode
            else:
                module.train(mode)

    def _observe(self, steps: Steps) -> dict[str, Tensor]:
        metrics: dict[str, Tensor] = {}
        if self.explorer is not None:
            metrics |= nest("explorer/", self.explorer.observe(steps))
        if self.reward is not None:
            metrics |= nest("reward/", self.reward.observe(steps))
        self.view.observe_rewards(steps, self._values.tensors[""].gamma)
        if self.buffer is not None:
            self.buffer.add(steps)
        self.agent.collected(steps)
        return metrics

    def _take_method(self) -> None:
        if self.agent.acts_as_team and self.spaces.n_agents > 1:
            raise InputError(
                "Demonstrations hold each agent's episodes apart, and this agent decides for all "
                "at once. Use one such as mappo.",
                "agent",
            )
        if self._expert is not None:
            self._parts["expert"] = self._expert
        part = self._build("method.")
        if not isinstance(part, contracts.Tutor):
            self._parts["reward"] = part
            return
        self.tutor = self._parts["tutor"] = part
        if self._demonstrations is not None and self.view.normalizes:
            for steps in self._demonstrations.pieces(self.members.device):
                self.view.observe_observations(steps)

    def _context(self, prefix: str, outputs: Outputs | None = None) -> Context:
        choice = dict(self.choices[0].walk())[prefix]
        return Context(
            members=self.members,
            spaces=self.spaces.for_critic() if outputs and outputs.for_critic else self.spaces,
            progress=self.progress,
            settings=choice.settings,
            values=self._values.tensors[prefix],
            member_settings=self._values.settings[prefix],
            n_envs=self._width,
            gamma=self._values.tensors[""].gamma,
            view=self.view,
            network=lambda name, outputs: self._build(f"{prefix}{name}.", outputs),
            shared_buffer=self._shared_buffer,
            whole_teams=self._whole_teams,
            neighbours=self._neighbours,
            stacks=self._traits.stacks,
            episode_steps=max(1, self._traits.episode_steps),
            ask_env=lambda member, function: self.ask_env(member, function),
            prepared=self._prepared if prefix == "explorer." else (),
        )

    def _build(self, prefix: str, outputs: Outputs | None = None) -> Any:
        choice, context = dict(self.choices[0].walk())[prefix], self._context(prefix, outputs)
        plugin = choice.plugin
        if choice.kind == "method":
            taught = replace(context, demonstrations=self._demonstrations, expert=self._expert)
            return plugin.part(replace(taught, policy=self))
        if outputs is not None:
            made = make_network(plugin, context, outputs)
            if prefix == "network." and self._explores:
                self.choices[0].parts["explorer"].plugin.prepare(self._context("explorer."), made)
                self._prepared.append(made)
            return self._give_memory(made)
        bases = getattr(plugin, "__mro__", ())
        if contracts.SoloAgent in bases:
            return SoloAgentAdapter(context, plugin)
        if contracts.SoloExplorer in bases:
            return SoloExplorerAdapter(context, plugin)
        return plugin(context)

    def _give_memory(self, network: Network) -> Network:
        network.memory_start = self.memory_size
        self.memory_size += network.memory_size
        return network


def is_worth_sharing(weights: Iterable[Tensor], batch: int = 256) -> bool:
    """Whether one network's pass over a batch is worth sharing among threads."""
    return max((weight[0].numel() for weight in weights), default=0) * batch >= WORTH_SHARING


def compile_with(compiler: Compiler, learners: Iterable[Learner]) -> None:
    modules, values = [], []
    for learner in learners:
        modules += [own for own in learner._parts.values() if isinstance(own, nn.Module)]
        values += [own for part in learner._values.tensors.values() for own in vars(part).values()]
        learner.members.compiler = compiler
    compiler.take(modules, values)


def _is_explored(choice: Choice) -> bool:
    """Whether a stacked explorer will be built. Under a tutor, none is."""
    explorer, method = choice.parts.get("explorer"), choice.parts.get("method")
    is_tutored = method and contracts.Tutor in getattr(method.plugin.part, "__mro__", ())
    return bool(explorer and issubclass(explorer.plugin, contracts.Explorer) and not is_tutored)


def _no_envs(member: int, function: Callable[[Any], Any]) -> Any:
    raise RuntimeError("This learner has no environments to ask.")


def _modules_that_train(module: nn.Module) -> list[nn.Module]:
    """One that has a `train` of its own sees to its children."""
    children = module.children() if type(module).train is nn.Module.train else ()
    return [module, *(own for child in children for own in _modules_that_train(child))]


def _shape(tensor: Tensor | None) -> str:
    if tensor is None:
        return "missing"
    return "plain data" if tensor.dtype == torch.uint8 else f"of shape {tuple(tensor.shape[1:])}"
