"""DAgger (Ross, Gordon and Bagnell, 2011): the expert labels the states that the learner visits."""

from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor

from cavvy.contracts import (
    Context,
    Demonstrations,
    ImitationMethod,
    PolicyInput,
    PolicyOutput,
    Steps,
    structural,
)
from cavvy.spaces import Spaces
from cavvy.stacked import State, tree_map
from cavvy_plugins.imitation.cloning import require_actions
from cavvy_plugins.imitation.supervised import Labelled, Supervised, SupervisedSettings

_STORE, _LEAF = "store.", "observation."


class DAggerSettings(SupervisedSettings):
    round_steps: int = structural(512, "Steps collected between rounds of fitting.", ge=1)
    reuse: float = structural(8.0, "Steps fitted in a round, for each that it collected.", gt=0)
    expert_fraction: float = structural(
        0.2,
        "Over this share of the run, the chance of taking the expert's action falls to 0.",
        ge=0,
        le=1,
    )


class Aggregation(Supervised):
    """Keeps every labelled step, after any demonstrations."""

    settings: DAggerSettings

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._labels: list[Tensor] = []
        self._store: Labelled | None = None
        device = self.members.device
        self._starts = self._lengths = torch.zeros(0, dtype=torch.int64, device=device)
        if shown := context.demonstrations:
            steps = shown.steps
            if self._is_recurrent:
                steps = replace(
                    steps, memory=torch.zeros(*steps.first.shape, self._policy.memory_size)
                )
            steps = tree_map(lambda x: x.to(device).expand(len(self.members), *x.shape[1:]), steps)
            self._add(Labelled.of(steps), shown.lengths.to(device))

    @property
    def steps_per_update(self) -> int:
        return self.settings.round_steps

    def explore(self, inputs: PolicyInput, output: PolicyOutput) -> Tensor:
        assert self.context.expert is not None
        label, actions = self.context.expert(inputs), self.spaces.actions
        if actions.is_continuous and actions.is_bounded:
            label = actions.from_unit(actions.to_unit(label).clamp(-1, 1))
        self._labels.append(label)
        chance = 1 - self.progress.fraction / max(self.settings.expert_fraction, 1e-9)
        obeys = self.members.uniform("expert", *label.shape[1:3], 1) < chance
        return label.where(obeys, output.action) if self.settings.expert_fraction else output.action

    def learn(self, steps: Steps | None) -> dict[str, Tensor]:
        assert steps is not None
        labels, self._labels = torch.cat(self._labels, dim=1), []
        _, times, envs = steps.valid.shape
        lengths = torch.full((envs,), times, device=self.members.device)
        store = self._add(Labelled.of(replace(steps, action=labels)), lengths)
        size, total = self.settings.batch_size, self.settings.reuse * times * envs
        if not self._is_recurrent:
            shape = max(1, round(total / size)), 1, size
            index = self.members.integers("steps", store.valid.shape[1], *shape)
            return self.fit([store.at(own) for own in index.unbind(1)])
        # A sequence that begins within an episode starts from the memory that it was played with.
        each = max(1, round(size / times))
        count = max(1, round(total / (each * times)))
        chosen = self.members.integers("sequences", len(self._starts), count, each).unbind(1)
        return self.fit([store.sequences(self._starts[own], self._lengths[own]) for own in chosen])

    def state(self) -> State:
        state = super().state()
        if self._store is None:
            return state
        inputs = self._store.inputs
        fields = {name: getattr(inputs, name) for name in ("first", "mask", "memory")}
        fields |= {_LEAF + key: leaf for key, leaf in inputs.observation.items()}
        fields |= {"action": self._store.action, "valid": self._store.valid}
        fields["lengths"] = self._lengths.expand(len(self.members), -1)
        return state | {_STORE + name: own for name, own in fields.items() if own is not None}

    def restore(self, state: State) -> None:
        super().restore({key: own for key, own in state.items() if not key.startswith(_STORE)})
        fields: dict[str, Any] = {
            key.removeprefix(_STORE): own.to(self.members.device)
            for key, own in state.items()
            if key.startswith(_STORE)
        }
        if fields:
            leaves = {
                k.removeprefix(_LEAF): fields.pop(k) for k in [*fields] if k.startswith(_LEAF)
            }
            action, valid, lengths = map(fields.pop, ("action", "valid", "lengths"))
            self._store, self._lengths = None, self._lengths[:0]
            self._add(
                Labelled(PolicyInput(observation=leaves, **fields), action, valid), lengths[0]
            )

    def _add(self, new: Labelled, lengths: Tensor) -> Labelled:
        old = self._store
        self._store = new if old is None else tree_map(lambda a, b: torch.cat([a, b], 1), old, new)
        self._lengths = torch.cat([self._lengths, lengths])
        self._starts = self._lengths.cumsum(0) - self._lengths
        return self._store


class DAgger(ImitationMethod):
    """Let an expert label the learner's own states, and fit the policy to all labels so far."""

    Settings = DAggerSettings
    part = Aggregation
    needs_demonstrations = needs_next_observations = False
    needs_expert = True
    agent_defaults: ClassVar = {"ppo": {"n_envs": 8}}

    def __init__(
        self, settings: Any, spaces: Spaces, demonstrations: Demonstrations | None, gamma: float
    ) -> None:
        super().__init__(settings, spaces, demonstrations, gamma)
        require_actions(demonstrations, "dagger")

    def budget(self, given: int | None, of_preset: int | None) -> int:
        return given or 30_000
