"""One member's greedy policy as an ONNX model, from raw observations to the action."""

import contextlib
import copy
import importlib.util
import io
import json
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from cavvy.contracts import PolicyInput
from cavvy.engine.agents.learner import Learner
from cavvy.errors import InputError
from cavvy.policies.onnx_wrappers import Folding
from cavvy.spaces import Leaf, Spaces
from cavvy.stacked import TargetNetwork

FORMAT = 2
_OPSET = 18
_RESERVED = ("mask", "memory", "action", "next_memory")
_TRACED_ROWS, _CHECKED_ROWS = 11, 32


def to_onnx(
    learner_for: Callable[[int], Learner], folding: Folding, about: Mapping[str, Any]
) -> bytes:
    """A model that onnxruntime has been seen to agree with. `about` goes into its metadata.

    `learner_for` gives the policy for a number of environments.
    """
    for package in ("onnx", "onnxscript", "onnxruntime"):
        if importlib.util.find_spec(package) is None:
            message = f"ONNX needs {package}. Install it with: pip install 'cavvy[onnx]'"
            raise InputError(message, "to")
    graph = _Greedy(learner_for(_TRACED_ROWS), folding)
    try:
        with _silence(), torch.no_grad():
            model = _trace(graph)
            for key, value in (graph.description() | dict(about)).items():
                model.metadata_props.add(key=f"cavvy.{key}", value=json.dumps(value))
            stored: bytes = model.SerializeToString()
            _check(stored, _Greedy(learner_for(_CHECKED_ROWS), folding))
    except Exception as error:
        raise InputError(
            f"This policy cannot become an ONNX model, which holds only tensor operations that "
            f"work for any batch: {_root_cause(error)} A Cavvy file can hold it: --to cavvy:FILE",
            "to",
        ) from error
    return stored


class _Greedy(nn.Module):
    """`Learner.act` and `Actions.to_env` between the folded wrappers, for a plain batch."""

    def __init__(self, learner: Learner, folding: Folding) -> None:
        super().__init__()
        self.learner, self.view, self.agent = learner, learner.view, learner.agent
        # Acting needs none, and torch's exporter would take DQN's for the method of its name.
        for name, module in list(self.agent.named_children()):
            if isinstance(module, TargetNetwork):
                del self.agent._modules[name]
        self.spaces, self.folding = learner.spaces, folding
        own = self.spaces
        critic = own.critic.space if own.critic else None
        self.bare = Spaces(
            folding.observation_space, folding.action_space, own.masked, own.agents, critic
        )
        self.bare.action_names = None if folding.outward else own.action_names
        self.bare.time_limit = own.time_limit
        self.leaves = {
            f"observation.{leaf.key}" if leaf.key in _RESERVED else leaf.key: leaf
            for leaf in self.bare.observations.leaves
        }
        settings = learner.choices[0].flat()
        self._normalizes = bool(
            folding.inward or settings["normalize_observations"] or settings.get("normalized")
        )
        remembers, takes_mask = learner.memory_size > 0, own.masked and not own.mask_leaves
        self.inputs = [*self.leaves, *["mask"] * takes_mask, *["memory"] * remembers]
        self.outputs = ["action", *["next_memory"] * remembers]
        self.eval()

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        given = {name: row[None, None] for name, row in zip(self.inputs, inputs, strict=True)}
        raw = {leaf.key: given[name] for name, leaf in self.leaves.items()}
        for change in reversed(self.folding.inward):
            raw = change(raw)
        policy_input = PolicyInput(
            observation=raw,
            first=torch.zeros(1, 1, inputs[0].shape[0], dtype=torch.bool),
            mask=given.get("mask", self.spaces.observed_mask(raw)),
            memory=given.get("memory"),
        )
        output = self.learner.act(policy_input, greedy=True)
        action = self._to_env(output.action[0, 0])
        for convert in self.folding.outward:
            action = convert(action)
        return (action,) if output.memory is None else (action, output.memory[0, 0])

    def description(self) -> dict[str, Any]:
        inputs = {name: list(leaf.path) for name, leaf in self.leaves.items()}
        return {"format": FORMAT, "spaces": self.bare.to_json(), "observation_inputs": inputs}

    def _input_type(self, leaf: Leaf) -> Any:
        """Only what is normalised can use more digits than the networks have."""
        return np.float32 if leaf.dtype.kind == "f" and not self._normalizes else leaf.dtype

    def example(self) -> tuple[Tensor, ...]:
        """Made-up inputs for as many environments as the learner has."""
        rows, random = self.learner.n_envs, np.random.default_rng(0)
        arrays = {
            "mask": random.random((rows, sum(self.spaces.actions.choices))) < 0.7,
            "memory": random.uniform(-1, 1, (rows, self.learner.memory_size)).astype(np.float32),
        }
        for name, leaf in self.leaves.items():
            space = copy.deepcopy(leaf.space)
            if isinstance(space, spaces.Box) and leaf.dtype.kind == "f":
                drawn = random.normal(size=(rows, *leaf.shape)).clip(space.low, space.high)
            else:
                space.seed(0)
                drawn = np.array([space.sample() for _ in range(rows)])
            arrays[name] = drawn.astype(self._input_type(leaf))
        return tuple(torch.from_numpy(arrays[name]) for name in self.inputs)

    def _to_env(self, flat: Tensor) -> Tensor:
        space: Any = self.spaces.actions.space
        action, dtype = flat.reshape(-1, *space.shape), getattr(torch, space.dtype.name)
        if not isinstance(space, spaces.Box):
            return (action + torch.tensor(getattr(space, "start", 0))).to(dtype)
        action = action.to(dtype) if dtype.is_floating_point else action.round()
        low, high = (torch.tensor(x, dtype=action.dtype) for x in (space.low, space.high))
        return action.maximum(low).minimum(high).to(dtype)


def _trace(graph: _Greedy) -> Any:
    example = graph.example()
    graph(*example)  # Fills the tables that are built on first use, with real tensors.
    batch = torch.export.Dim("batch")
    shapes = (tuple({0: batch} for _ in example),)
    exported = torch.export.export(graph, example, dynamic_shapes=shapes, strict=False)
    program: Any = torch.onnx.export(
        exported,
        input_names=graph.inputs,
        output_names=graph.outputs,
        opset_version=_OPSET,
        verbose=False,
    )
    model = program.model_proto
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    # The exporter notes where each operation came from, with the paths of this machine.
    for part in (model.graph, *model.graph.node, *model.graph.value_info, *model.graph.input):
        del part.metadata_props[:]
    return model


def _check(stored: bytes, graph: _Greedy) -> None:
    """Tracing freezes whatever happens in Python, so try other inputs and other batch sizes."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(stored, options, ["CPUExecutionProvider"])
    example = graph.example()
    feed = {name: tensor.numpy() for name, tensor in zip(graph.inputs, example, strict=True)}
    session.run(None, {name: array[:1] for name, array in feed.items()})
    for found, expected in zip(session.run(None, feed), graph(*example), strict=True):
        close = np.isclose(found, expected.numpy(), rtol=1e-3, atol=1e-3)
        # Rounding may tip one near tie between two options.
        if (~close.reshape(len(close), -1).all(1)).sum() > 1:
            raise ValueError("traced, it chooses other actions, as if it drew or counted in Python")


def _root_cause(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:300].rstrip('.')}."


@contextlib.contextmanager
def _silence() -> Iterator[None]:
    """The exporter warns about its own insides, and prints a whole graph when it fails."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)
