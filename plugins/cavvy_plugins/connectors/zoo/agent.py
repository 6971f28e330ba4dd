"""The agent that plays imported Stable-Baselines3 models."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Dict, MultiBinary
from pydantic import model_validator
from torch import Tensor, nn

from cavvy.contracts import (
    NEW_LIFE,
    Agent,
    AgentSettings,
    Context,
    Diagnostics,
    PolicyInput,
    PolicyOutput,
    structural,
)
from cavvy.inputs import memory_limit
from cavvy.spaces import Actions, Categorical, Gaussian, Spaces
from cavvy.stacked import State
from cavvy_plugins.connectors.zoo import passes
from cavvy_plugins.connectors.zoo.architecture import build_policy, tensors_of
from cavvy_plugins.connectors.zoo.files.classes import from_plain, load_class
from cavvy_plugins.connectors.zoo.inputs import Input, find_layouts, misfit


class SB3Settings(AgentSettings):
    policy: str | None = structural(None, "The policy's class.")
    policy_kwargs: dict[str, Any] = structural({}, "What the class is built with.")
    spaces: dict[str, Any] = structural({}, "The spaces that the networks were trained on.")
    keys: list[str] = structural([], "The order of a Dict observation's parts in training.")
    stack: int | None = structural(
        None, "Frames in its `VecFrameStack`. By default the environment's shapes tell.", ge=1
    )
    normalized: dict[str, tuple[int, ...]] = structural(
        {}, "The parts of the observation that its `VecNormalize` covers, with their shapes."
    )
    has_values: bool = structural(True, "Whether its critic, if it has one, was trained.")
    hyperparameters: dict[str, Any] = structural({}, "How the Zoo trained it. Only a record.")

    @model_validator(mode="after")
    def _can_be_read(self) -> "SB3Settings":
        if self.policy is not None:
            load_class(self.policy)
            from_plain(self.policy_kwargs)
            try:
                Spaces.from_json(self.spaces)
            except (LookupError, TypeError) as error:
                raise ValueError(f"'spaces' describes no spaces: {error!r}") from error
        return self

    @property
    def knows_masks(self) -> bool:
        """Whether it is a model of MaskablePPO. No other ever saw a mask."""
        kinds = load_class(self.policy).__mro__ if self.policy else ()
        return any(kind.__name__ == "MaskableActorCriticPolicy" for kind in kinds)


class Model(nn.Module):
    """One member: the policy, and the way of each leaf to it."""

    exploration_rate: Tensor

    def __init__(self, settings: SB3Settings, spaces: Spaces, limit: int) -> None:
        super().__init__()
        trained = Spaces.from_json(settings.spaces)
        layouts = find_layouts(trained, spaces, settings.stack, settings.normalized)
        assert settings.policy is not None and layouts is not None
        self.policy = build_policy(
            settings.policy, settings.policy_kwargs, trained, settings.keys, limit
        )
        self.step = passes.choose_step(self.policy)
        self.keys, self.nested = list(layouts), isinstance(trained.observations.space, Dict)
        self.inputs = nn.ModuleList(
            Input(layout, settings.normalized.get(key), settings.clip_obs)
            for key, layout in layouts.items()
        )
        self.sizes = [layout.memory_size for layout in layouts.values()]
        self.sizes.append(passes.memory_size(self.policy))
        self.register_buffer("exploration_rate", torch.zeros(()))

    def forward(
        self, raw: dict[str, Tensor], memory: Tensor, mask: Tensor | None, greedy: bool
    ) -> passes.Pass:
        memories, seen = list(memory.split(self.sizes, dim=1)), {}
        for index, (key, way) in enumerate(zip(self.keys, self.inputs, strict=True)):
            seen[key], memories[index] = way(raw[key], memories[index])
        observation: Any = seen if self.nested else seen[self.keys[0]]
        if self.step is None:
            masks = {} if mask is None else {"action_masks": mask}
            action = self.policy._predict(observation, deterministic=greedy, **masks)
            result = passes.Pass(action.reshape(len(memory), -1))
        else:
            result = self.step(self.policy, observation, memories[-1])
        if result.memory is not None:
            memories[-1] = result.memory
        held = [part for part, size in zip(memories, self.sizes, strict=True) if size]
        result.memory = torch.cat(held, dim=1) if held else None
        return result


@dataclass
class _Traced(PolicyOutput):
    results: list[passes.Pass] = field(default_factory=list)


class SB3(Agent):
    """Plays the Stable-Baselines3 models that `zoo:PATH` loads. It never learns."""

    Settings = SB3Settings

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.members.capturable = False
        models = [
            Model(self.settings, self.spaces, memory_limit() // 4) for _ in self.members.seeds
        ]
        self.models: Any = nn.ModuleList(models)
        self.memory_size = sum(models[0].sizes)
        self._knows_masks = self.settings.knows_masks

    @classmethod
    def own_spaces(cls, settings: SB3Settings, spaces: Spaces) -> Spaces:
        """Stable-Baselines3 heeds masks only in MaskablePPO, and never rounds an action."""
        own, space = copy.copy(spaces), spaces.actions.space
        if not settings.knows_masks:
            own.masked, own.ignores_masks = False, True
        if isinstance(space, Box) and space.low.dtype.kind != "f":
            dtype = np.result_type(np.float32, space.low.dtype).type
            own.actions = Actions(
                Box(space.low.astype(dtype), space.high.astype(dtype), dtype=dtype)
            )
        return own

    @classmethod
    def refuses(cls, settings: SB3Settings, spaces: Spaces) -> str | None:
        if settings.policy is None:
            return "only plays trained models: use zoo:PATH as a policy, or train with 'cavvy zoo'"
        trained = Spaces.from_json(settings.spaces)
        reason = misfit(trained, spaces, settings.stack, settings.normalized)
        return reason and f"does not fit: {reason}"

    def state(self) -> State:
        each = [tensors_of(model) for model in self.models]
        return {key: torch.stack([own[key].detach() for own in each]) for key in each[0]}

    @torch.no_grad()
    def restore(self, state: State) -> None:
        for member, model in enumerate(self.models):
            for key, tensor in tensors_of(model).items():
                tensor.copy_(state[key][member])

    def act(self, inputs: PolicyInput, greedy: bool) -> PolicyOutput:
        results = self._run(inputs, greedy)
        output, first = _join([result.output for result in results]), results[0]
        policy_output = _Traced(output, results=results)
        if self.memory_size:
            policy_output.memory = _join([result.memory for result in results])
        actions = self.spaces.actions
        if actions.is_continuous:
            self._steer(policy_output, greedy)
        elif first.is_distribution:
            chances = policy_output.distribution = self._categorical(output, inputs.mask)
            policy_output.action = chances.mode() if greedy else chances.sample(self._noise(output))
        elif self.models[0].step is not None:
            policy_output.action = actions.categorical(output, inputs.mask).mode()
            policy_output.q_values = output if first.scores_are_values else None
            if not greedy:
                policy_output.action = self._explore(policy_output.action, inputs.mask)
        else:
            policy_output.action = output.long()
        return policy_output

    def explain(self, inputs: PolicyInput, output: PolicyOutput) -> Diagnostics:
        results = output.results if isinstance(output, _Traced) else self._run(inputs, True)
        diagnostics, action = super().explain(inputs, output), output.action
        if results[0].features is not None:
            diagnostics.features = _join([result.features for result in results])
        if results[0].value is not None:
            action = self.spaces.actions.to_unit(action) if self._squashes else action
            judges: list[Any] = [result.value for result in results]
            diagnostics.value = _join(
                [judge(own[0]) for judge, own in zip(judges, action, strict=True)]
            )
        if not self.settings.has_values:
            diagnostics.value = None
        return diagnostics

    @property
    def _squashes(self) -> bool:
        return bool(self.models[0].policy.squash_output)

    def _run(self, inputs: PolicyInput, greedy: bool) -> list[passes.Pass]:
        raw, memory, first = inputs.raw, inputs.memory, inputs.first
        mask = inputs.mask if self._knows_masks else None
        assert raw is not None
        if memory is None:
            memory = torch.zeros(*first.shape, self.memory_size, device=self.members.device)
        else:
            # In training, each life of a game was an episode.
            if any(lives := [NEW_LIFE in info for info in inputs.infos or ()]):
                first = first | torch.tensor(lives, device=first.device).view_as(first)
            memory = memory.where(~first.unsqueeze(-1), 0.0)
        draws = self.models[0].step is None and not greedy
        return [
            self.models[member](
                {key: leaf[member, 0] for key, leaf in raw.items()},
                memory[member, 0],
                None if mask is None else mask[member, 0],
                greedy,
            )
            for member in (self.members.each("action") if draws else range(len(self.models)))
        ]

    def _steer(self, output: _Traced, greedy: bool) -> None:
        action, results = output.action, output.results
        if results[0].is_distribution:
            spreads: list[Any] = [result.log_std for result in results]
            log_std = _join([spread.expand_as(results[0].output) for spread in spreads])
            gaussian = Gaussian(action, log_std)
            action = action if greedy else gaussian.sample(self._noise(action))
            # A squashed Gaussian's entropy has no closed form.
            output.distribution = None if self._squashes else gaussian
            action = action.tanh() if self._squashes else action
        output.action = self.spaces.actions.from_unit(action) if self._squashes else action

    def _categorical(self, logits: Tensor, mask: Tensor | None) -> Categorical:
        actions = self.spaces.actions
        if isinstance(actions.space, MultiBinary) and logits.shape[-1] != actions.logits:
            logits = logits[..., 1::2] - logits[..., ::2]  # MaskablePPO has a logit for each value.
        return actions.categorical(logits, mask)

    def _explore(self, action: Tensor, mask: Tensor | None) -> Tensor:
        """What `predict` does for DQN when it is not deterministic."""
        batch = action.shape[1:3]
        rate = torch.stack([model.exploration_rate for model in self.models]).view(-1, 1, 1, 1)
        random = self.spaces.actions.random(self.members, "random action", *batch, mask=mask)
        return random.where(self.members.uniform("explore", *batch, 1) < rate, action)

    def _noise(self, like: Tensor) -> Tensor:
        return self.spaces.actions.noise(self.members, "action", *like.shape[1:3])


def _join(each: Sequence[Any]) -> Tensor:
    """Each member's `[environment, ...]` as `[member, 1, environment, ...]`."""
    return torch.stack(list(each)).unsqueeze(1)
