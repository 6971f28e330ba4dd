"""Solo agents and explorers on the member axis: an instance for each member, called in turn."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from gymnasium.spaces import Discrete
from numpy.typing import NDArray
from torch import Tensor, nn

from cavvy.contracts import (
    Agent,
    Batch,
    Component,
    Context,
    Explorer,
    PolicyInput,
    PolicyOutput,
    ReplayBuffer,
    RolloutBuffer,
    Steps,
)
from cavvy.contracts.settings import Linear
from cavvy.engine.agents import attributes
from cavvy.errors import RunError
from cavvy.spaces import Categorical
from cavvy.stacked import State, tree_map


class _Instances(Component):
    """What both adapters share."""

    def __init__(self, context: Context, plugin: type) -> None:
        super().__init__(context)
        self.name = plugin.__name__
        self.members.capturable = False
        self.instances: list[Any] = []
        for member in self.members.each("weights"):
            instance = plugin(self._present_settings(member), self.spaces)
            instance.progress = self.progress
            attributes.move(instance, self.members.device)
            self.instances.append(instance)

    def train(self, mode: bool = True) -> Self:
        for instance in self.instances:
            for module in attributes.find(instance, nn.Module).values():
                module.train(mode)
        return super().train(mode)

    def state(self) -> State:
        return attributes.capture(self.instances)

    def restore(self, state: State) -> None:
        attributes.restore(self.instances, state, self.members.device)

    def weights(self) -> State:
        return {key: value for key, value in self.state().items() if key != attributes.OPTIMIZERS}

    def _each(self, purpose: str) -> Iterator[tuple[int, Any]]:
        for member in self.members.each(purpose):
            self.instances[member].settings = self._present_settings(member)
            yield member, self.instances[member]

    def _present_settings(self, member: int) -> Any:
        settings, left = self.context.member_settings[member], 1 - self.progress.fraction
        moved = {name: value * left for name, value in settings if isinstance(value, Linear)}
        return settings.model_copy(update=moved) if moved else settings

    def _columns(self, rows: Sequence[Mapping[str, Any] | None]) -> dict[str, Tensor]:
        """Each member's metrics as one tensor for each name. NaN stands for no value."""
        found = [{k: _number(value) for k, value in (row or {}).items()} for row in rows]
        return {
            name: torch.tensor([own.get(name, math.nan) for own in found]).to(self.members.device)
            for name in dict.fromkeys(name for own in found for name in own)
        }


class SoloAgentAdapter(_Instances, Agent):
    def __init__(self, context: Context, plugin: type) -> None:
        super().__init__(context, plugin)
        # The engine looks for divergence in an agent's parameters. This one speaks for the rest.
        self.health = nn.Parameter(torch.zeros(len(self.members)))

    @property
    def steps_per_update(self) -> int:
        return int(self.settings.n_steps)

    def act(self, inputs: PolicyInput, greedy: bool) -> PolicyOutput:
        observation, mask = self.spaces.observations.flatten(inputs.observation), inputs.mask
        shape = (observation.shape[2], self.spaces.actions.size)
        chosen = []
        for member, agent in self._each("act"):
            # A diverged member may still be stacked, and torch's distributions raise on its NaNs.
            if inputs.idle and inputs.idle.issuperset(
                range(member * shape[0], (member + 1) * shape[0])
            ):
                chosen.append(observation.new_zeros(1, *shape, dtype=self.spaces.actions.dtype))
                continue
            action = agent.act(
                observation[member, 0], None if mask is None else mask[member, 0], greedy
            )
            action = torch.as_tensor(action, device=observation.device)
            if action.shape != shape and (*action.shape, 1) != shape:
                raise RunError(
                    f"{self.name}.act returned shape {tuple(action.shape)}. It should return "
                    f"[batch, size], which is {shape} here."
                )
            chosen.append(action.reshape(1, *shape).to(self.spaces.actions.dtype))
        return PolicyOutput(torch.stack(chosen))

    def learn(self, buffer: Any) -> dict[str, Tensor]:
        reads: dict[Any, Any] = {}
        metrics: list[Any] = []
        for member, agent in self._each("learn"):
            for optimizer in attributes.find(agent, torch.optim.Optimizer).values():
                for group in optimizer.param_groups:
                    group["lr"] = float(agent.settings.learning_rate)
            try:
                metrics.append(agent.learn(_Experience(buffer, member, reads)))
            except (ValueError, RuntimeError):
                # Torch's distributions raise on NaN, and one member's NaN must not stop the rest.
                if _is_finite(agent):
                    raise
                metrics.append(None)
            self.health.data[member] = 0.0 if _is_finite(agent) else math.nan
        return self._columns(metrics)


class SoloExplorerAdapter(_Instances, Explorer):
    def explore(self, inputs: PolicyInput, output: PolicyOutput) -> Tensor:
        assert inputs.raw is not None
        actions, observations = self.spaces.actions, self.spaces.observations
        raw, planned, masks, scores = _arrays(
            (inputs.raw, output.action, inputs.mask, self._scores(output))
        )
        chosen = planned.copy()
        for member, explorer in self._each("explore"):
            for env, action in enumerate(actions.to_env(planned[member, 0])):
                if member * planned.shape[2] + env in inputs.idle:
                    continue
                at = (member, 0, env)
                mask, score = (
                    None if part is None else part[at].copy() for part in (masks, scores)
                )
                action = explorer.explore(observations.unpack(raw, at), action, mask, score)
                try:
                    chosen[at] = actions.checked(action, None if masks is None else masks[at])
                except ValueError as error:
                    raise RunError(f"{self.name}.explore: {error}.") from None
        return torch.from_numpy(chosen).to(output.action.device)

    def observe(self, steps: Steps) -> dict[str, Tensor]:
        unpack, record = self.spaces.observations.unpack, _arrays(steps)
        metrics = []
        for member, explorer in self._each("observe"):
            for time, env in np.argwhere(record.valid[member]).tolist():
                at = (member, time, env)
                explorer.observe(
                    unpack(record.observation, at),
                    self.spaces.actions.to_env(record.action[at][None])[0],
                    float(record.reward[at]),
                    unpack(record.next_observation, at),
                )
            metrics.append(explorer.metrics())
        return self._columns(metrics)

    def _scores(self, output: PolicyOutput) -> Tensor | None:
        if not isinstance(self.spaces.actions.space, Discrete):
            return None
        if output.q_values is not None:
            return output.q_values.flatten(3)
        if isinstance(output.distribution, Categorical):
            return output.distribution.probs.flatten(3)
        return None


class _Experience:
    """One member's rows of the buffer. All members' k-th reads are one stacked read."""

    def __init__(self, buffer: Any, member: int, reads: dict[Any, Any]) -> None:
        self._buffer, self._member, self._reads = buffer, member, reads
        self._samples = 0

    def rollout(self) -> Steps:
        if not isinstance(self._buffer, RolloutBuffer):
            raise RunError("experience.rollout() needs a rollout buffer. Set buffer=rollout.")
        steps: Steps = self._read("rollout", self._buffer.rollout)
        return steps

    def sample(self, batch_size: int) -> Batch:
        if not isinstance(self._buffer, ReplayBuffer):
            raise RunError("experience.sample() needs a replay buffer. Set buffer=replay.")
        self._samples += 1
        key = (self._samples, batch_size)
        batch: Batch = self._read(key, lambda: self._buffer.sample(batch_size))
        return batch

    def _read(self, key: Any, read: Callable[[], Any]) -> Any:
        if key not in self._reads:
            self._reads[key] = read()
        return tree_map(lambda tensor: tensor[self._member].clone(), self._reads[key])


def _arrays(tree: Any) -> Any:
    def array(tensor: Tensor) -> NDArray[Any]:
        return tensor.cpu().numpy()

    return tree_map(array, tree)


def _number(value: Any) -> float:
    return float(value.detach() if isinstance(value, Tensor) else value)


def _is_finite(agent: object) -> bool:
    return all(weight.isfinite().all() for weight in attributes.parameters(agent))
