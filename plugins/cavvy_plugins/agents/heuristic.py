"""A policy that a user wrote by hand."""

import warnings
from typing import Any

import torch
from torch import Tensor

from cavvy import RunError
from cavvy.contracts import (
    Agent,
    AgentSettings,
    Context,
    Function,
    PolicyInput,
    PolicyOutput,
    Settings,
    structural,
)
from cavvy.references.objects import load_object
from cavvy.stacked import TrainingOnly, is_plain, pack, unpack


class RuleSettings(Settings):
    function: Function = structural(
        ...,
        "file.py:name of a function (state, observation) -> (state, action). The state is None "
        "when an episode begins.",
    )


class HeuristicSettings(RuleSettings, AgentSettings):
    pass


class Rule(TrainingOnly):
    """Calls a user's function in every environment, and keeps its state in each."""

    def __init__(self, context: Context) -> None:
        super().__init__()
        self._members, self._spaces = context.members, context.spaces
        self._function = load_object(context.settings.function)
        self._name = f"The heuristic {getattr(self._function, '__name__', 'function')}"
        self._states: list[dict[int, Any]] = [{} for _ in self._members.seeds]

    def forward(self, inputs: PolicyInput) -> Tensor:
        assert inputs.raw is not None
        raw = {key: leaf.cpu().numpy() for key, leaf in inputs.raw.items()}
        first = inputs.first.tolist()
        masks = None if inputs.mask is None else inputs.mask.cpu().numpy()
        actions = self._spaces.actions
        chosen = torch.zeros(*inputs.first.shape, actions.size, dtype=actions.dtype)
        rows, envs = chosen.numpy(), chosen.shape[2]
        for member in self._members.each("heuristic"):
            states = self._states[member]
            for env, begins in enumerate(first[member][0]):
                if member * envs + env in inputs.idle:
                    continue
                at = (member, 0, env)
                observation = self._spaces.observations.unpack(raw, at)
                if masks is not None and isinstance(observation, dict):
                    observation.setdefault("action_mask", masks[at].astype("int8"))
                answer = self._function(None if begins else states.get(env), observation)
                states[env], rows[at] = self._read(answer, None if masks is None else masks[at])
        return chosen.to(inputs.first.device)

    def get_extra_state(self) -> Tensor:
        states = self._states
        if not is_plain(states):
            warnings.warn(
                f"{self._name} keeps state that is not plain data (numbers, text, arrays and "
                "containers of them), so a resumed run will start it again from None.",
                stacklevel=1,
            )
            states = [{} for _ in states]
        return pack(list(zip(self._members.seeds, states, strict=True)))

    def set_extra_state(self, state: Any) -> None:
        for member, (seed, states) in enumerate(unpack(state)):
            # A member that copies another keeps its own episodes, and so what it knows of them.
            if seed == self._members.seeds[member] and is_plain(self._states[member]):
                self._states[member] = states

    def _read(self, answer: Any, mask: Any) -> tuple[Any, Any]:
        if not isinstance(answer, tuple) or len(answer) != 2:
            raise RunError(f"{self._name} should return (state, action), not {answer!r}.")
        try:
            return answer[0], self._spaces.actions.checked(answer[1], mask)
        except ValueError as error:
            raise RunError(f"{self._name}: {error}.") from None


class Heuristic(Agent):
    """A user's function `(state, observation) -> (state, action)`. It learns nothing."""

    Settings = HeuristicSettings

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.rule = Rule(context)

    def act(self, inputs: PolicyInput, greedy: bool) -> PolicyOutput:
        return PolicyOutput(self.rule(inputs))
