"""Several policies in one environment, which act and learn as one learner does."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from cavvy.contracts import Diagnostics, PolicyInput, PolicyOutput, Progress, Steps
from cavvy.engine.agents.learner import Learner
from cavvy.engine.agents.role_rows import RoleRows
from cavvy.engine.envs.traits import Traits
from cavvy.errors import InputError
from cavvy.registry.choices import Choice
from cavvy.spaces import Spaces
from cavvy.stacked import Members, State
from cavvy.stacked.rows import nest, section


def prefix_of(policy: str) -> str:
    """Of its keys in a lineup's weights."""
    return f"policy.{policy}."


class Lineup:
    """A `Learner` for each of the spaces' roles. Those of fixed policies only act."""

    tutor = buffer = reward = None
    collects = True

    def __init__(
        self,
        choices: Sequence[Choice],
        members: Members,
        spaces: Spaces,
        progress: Progress,
        *,
        n_envs: int | None = None,
        neighbours: int = 1,
        traits: Traits | None = None,
        ready: Callable[[str, list[Choice], Members, Spaces], Any] | None = None,
    ) -> None:
        """For acting alone, `ready` gives each policy's player, with its weights."""
        self.members, self.spaces, self.progress = members, spaces, progress
        self.choices = list(choices)
        self.n_envs: int = n_envs or choices[0].flat()["n_envs"]
        self.ask_env: Callable[[int, Callable[[Any], Any]], Any]
        learning = [name for name, role in spaces.roles.items() if role.learns]
        self._parts: dict[str, Learner] = {}
        self._rows: dict[str, RoleRows] = {}
        for name, role in spaces.roles.items():
            own = [choice.of_policy(name) for choice in choices]
            own_spaces = own[0].own_spaces(role.spaces)
            self._rows[name] = RoleRows(name, spaces, own_spaces, self.n_envs, members.device)
            apart = members.apart(zlib.crc32(name.encode()))
            if ready:
                self._parts[name] = ready(name, own, apart, own_spaces)
                continue
            self._parts[name] = Learner(
                own,
                apart,
                own_spaces,
                replace(progress),
                training=role.learns,
                n_envs=self.n_envs,
                neighbours=neighbours * len(learning),
                traits=traits and replace(traits, stacks=[]),
            )
        self.learners = {name: self._parts[name] for name in learning}
        self.memory_size = sum(part.memory_size for part in self._parts.values())
        self.wants_infos = False
        if not ready:
            self.length = max(part.length for part in self.learners.values())
            self._require_one_pace()

    @property
    def is_large(self) -> bool:
        return any(part.is_large for part in self._parts.values())

    @property
    def has_large_products(self) -> bool:
        return any(part.has_large_products for part in self.learners.values())

    def retune(self, choices: Sequence[Choice]) -> None:
        self.choices = list(choices)
        for name, part in self.learners.items():
            part.retune([choice.of_policy(name) for choice in choices])

    def act(self, inputs: PolicyInput, greedy: bool = False) -> PolicyOutput:
        return self._together(inputs, lambda _, part, own: part.act(own, greedy))

    def explore(self, inputs: PolicyInput) -> PolicyOutput:
        def decide(name: str, part: Learner, own: PolicyInput) -> PolicyOutput:
            return part.explore(own) if name in self.learners else part.act(own)

        return self._together(inputs, decide)

    def explain(self, inputs: PolicyInput, output: PolicyOutput) -> Diagnostics:
        return Diagnostics()

    def learn(self, steps: Steps | None, infos: Any = ()) -> dict[str, Tensor]:
        """Each policy's metrics have its name after their group, as in `train/NAME/loss`."""
        assert steps is not None
        self.progress.previous = self.progress.steps
        self.progress.steps += self.length * self.n_envs
        metrics: dict[str, Tensor] = {}
        for name, part in self.learners.items():
            for start in range(0, self.length, part.length):
                own = self._rows[name].steps(steps, slice(start, start + part.length))
                own.memory = self._memory_of(name, own.memory)
                found = part.learn(own)
                metrics |= {key.replace("/", f"/{name}/", 1): v for key, v in found.items()}
        return metrics

    def diverged(self) -> list[int]:
        return sorted({row for part in self.learners.values() for row in part.diverged()})

    def state(self, transferable: bool = False) -> State:
        parts = self.learners if transferable else self._parts
        return _joined({name: part.state(transferable) for name, part in parts.items()})

    def restore(self, state: State, transferable: bool = False) -> None:
        for name, part in (self.learners if transferable else self._parts).items():
            part.restore(section(prefix_of(name), state), transferable)

    def weights(self) -> State:
        """The fixed policies' too, so that a snapshot needs no other run."""
        return _joined({name: part.weights() for name, part in self._parts.items()})

    def load_weights(self, weights: State) -> None:
        """A policy that has none among them keeps its own."""
        for name, part in self._parts.items():
            if own := section(prefix_of(name), weights):
                part.load_weights(own)

    def _together(
        self, inputs: PolicyInput, decide: Callable[[str, Learner, PolicyInput], PolicyOutput]
    ) -> PolicyOutput:
        action = torch.zeros(
            *inputs.first.shape, self.spaces.actions.size, device=self.members.device
        )
        memory = None if inputs.memory is None else inputs.memory.clone()
        for name, part in self._parts.items():
            rows = self._rows[name]
            own, plays = rows.inputs(inputs)
            own.memory = self._memory_of(name, own.memory)
            output = decide(name, part, own)
            rows.write(action, output.action, plays)
            if (kept := self._memory_of(name, memory)) is not None:
                assert output.memory is not None
                rows.write(kept, output.memory, plays)
        return PolicyOutput(action, memory)

    def _memory_of(self, name: str, memory: Tensor | None) -> Tensor | None:
        if memory is None or not self._parts[name].memory_size:
            return None
        before = list(self._parts.values())[: list(self._parts).index(name)]
        start = sum(part.memory_size for part in before)
        return memory.narrow(-1, start, self._parts[name].memory_size)

    def _require_one_pace(self) -> None:
        """A rollout is learned from whole. A replay buffer can take a collection in pieces."""
        longest = next(name for name, part in self.learners.items() if part.length == self.length)
        for name, part in self.learners.items():
            if part.wants_infos or getattr(part.buffer, "asks_envs", False):
                message = f"The buffer of the policy '{name}' needs a single-agent environment."
                raise InputError(message, "settings.policies")
            if part.length != self.length and (not part.replays or self.length % part.length):
                fits = "a divisor of that" if part.replays else "the same"
                raise InputError(
                    f"The policy '{longest}' updates every {self.length} steps, and '{name}' every "
                    f"{part.length}. They play together, so give '{name}' {fits}.",
                    "settings.policies",
                )


def _joined(each: dict[str, State]) -> State:
    return {k: v for name, own in each.items() for k, v in nest(prefix_of(name), own).items()}
