"""A user's ordinary `torch.nn.Module` as a network on the member axis."""

import inspect
import warnings
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from cavvy.contracts import Context, Network, Outputs, PolicyInput
from cavvy.errors import InputError, describe
from cavvy.stacked import MLP, tree_map

FEATURES = 128
_TRIAL_BATCH = 3


class ModuleNetwork(Network):
    """Stacks the weights of `factory(input_shape, output_size, **settings)` for each member.

    The module maps `[batch, *input_shape]` to `[batch, output_size]`. For an observation with
    several leaves, both the shape and the input are dicts.

    A factory with a parameter `action_size` is told the width of an agent's `extra` input, and its
    module gets that input as a second argument. For any other, it is appended to an observation
    that is one vector. Beside any other observation, and when an agent asks for a hidden layer, the
    module gives `FEATURES` outputs, and a ReLU and our own layers follow.
    """

    def __init__(self, context: Context, outputs: Outputs, factory: Callable[..., Any]) -> None:
        super().__init__(context, outputs)
        self.members.capturable = False  # A graph would not replay what the module does in Python.
        self._name = getattr(factory, "__name__", type(factory).__name__)
        shapes = self.spaces.observations.shapes
        shape: Any = shapes if len(shapes) > 1 else next(iter(shapes.values()))
        self._options = dict(self.settings)
        self._action_size = 0
        if "action_size" in inspect.signature(factory).parameters:
            self._options["action_size"] = self._action_size = outputs.extra
        self._appends = isinstance(shape, tuple) and len(shape) == 1 and not self._action_size
        if self._appends:
            shape = (shape[0] + outputs.extra,)
        self.size = outputs.size or FEATURES
        self.head = None
        if outputs.extra and not (self._appends or self._action_size):
            sizes = [FEATURES + outputs.extra, FEATURES, self.size]
            self.head = MLP(self.members, sizes)
        self._is_hidden = outputs.size is None
        self._width = self.size if self.head is None else FEATURES
        modules = [self._build(factory, shape) for _ in self.members.each("weights")]
        self._template = modules[:1]  # A list keeps its own tensors out of the state.
        self._stack(modules)
        self._vmaps = {mode: self._try(shape, mode) for mode in (False, True)}

    def train(self, mode: bool = True) -> Self:
        self._template[0].train(mode)
        return super().train(mode)

    def forward(
        self, policy_input: PolicyInput, extra: Tensor | None = None
    ) -> tuple[Tensor, None]:
        inputs: Any = policy_input.observation
        if len(inputs) == 1:
            (inputs,) = inputs.values()
        if extra is not None and self._appends:
            inputs = torch.cat([inputs, extra], dim=-1)
        inputs = (inputs, extra) if self._action_size else (inputs,)
        inputs = tree_map(lambda leaf: leaf.flatten(1, 2).contiguous(), inputs)  # For `view`.
        if self._vmaps[self.training] and not torch.compiler.is_exporting():
            output = vmap(self._call)(self._tensors(), inputs)
        else:
            output = self._loop(inputs)
        output = output.unflatten(1, policy_input.first.shape[1:])
        if extra is not None and self.head is not None:
            output = self.head(torch.cat([output.relu(), extra], dim=-1))
        return output.relu() if self._is_hidden else output, None

    def _build(self, factory: Callable[..., Any], shape: Any) -> nn.Module:
        call = f"{self._name}({shape}, {self._width})"
        try:
            module = factory(shape, self._width, **self._options)
        except Exception as error:
            raise self._refusal(
                f"is built from an input shape and output size, but {call} raised {describe(error)}"
            ) from error
        if not isinstance(module, nn.Module):
            raise self._refusal(f"should be a torch.nn.Module, but {call} gave {module!r}.")
        return module

    def _stack(self, modules: list[nn.Module]) -> None:
        for name, weight in modules[0].named_parameters():
            if nn.parameter.is_lazy(weight):
                raise self._refusal("has a lazy layer. Size it from the input shape instead.")
            rows = torch.stack([module.get_parameter(name).detach() for module in modules])
            self.register_parameter(_own(name), nn.Parameter(rows, weight.requires_grad))
        self._statistics = [name for name, _ in modules[0].named_buffers()]
        for name in self._statistics:
            self.register_buffer(_own(name), torch.stack([m.get_buffer(name) for m in modules]))
        self._names = [name for name, _ in modules[0].named_parameters()] + self._statistics

    def _tensors(self) -> dict[str, Tensor]:
        return {name: getattr(self, _own(name)) for name in self._names}

    def _call(self, tensors: dict[str, Tensor], inputs: Any) -> Any:
        return functional_call(self._template[0], tensors, inputs)

    def _loop(self, inputs: Any) -> Tensor:
        stacked = self._tensors()
        rows = {name: tensor.unbind() for name, tensor in stacked.items()}
        outputs = []
        for member in self.members.each("module"):
            own = {name: row[member] for name, row in rows.items()}
            # Copies, because autograd takes a change to one member's row as a change to all.
            own |= {name: own[name].clone() for name in self._statistics}
            outputs.append(self._call(own, tree_map(lambda leaf, m=member: leaf[m], inputs)))
            for name in self._statistics:
                stacked[name][member] = own[name].detach()
        return torch.stack(outputs)

    def _try(self, shape: Any, training: bool) -> bool:
        """Check the module on made-up input, and find out whether vmap can run it in this mode."""
        batch = (len(self.members), _TRIAL_BATCH)
        inputs: Any = (
            {key: torch.ones(*batch, *own) for key, own in shape.items()}
            if isinstance(shape, dict)
            else torch.ones(*batch, *shape)
        )
        inputs = (inputs, torch.ones(*batch, self._action_size)) if self._action_size else (inputs,)
        self.train(training)
        first = tree_map(lambda tensor: tensor[0].detach().clone(), (self._tensors(), inputs))
        with torch.random.fork_rng([]), torch.no_grad():
            try:
                output = self._call(*first)
            except Exception as error:
                actions = f" and actions of size {self._action_size}" if self._action_size else ""
                raise self._refusal(
                    f"failed on a batch of inputs of shape {shape}{actions}: {describe(error)}"
                ) from error
        found = tuple(output.shape) if isinstance(output, Tensor) else f"a {type(output).__name__}"
        if found != (_TRIAL_BATCH, self._width):
            raise self._refusal(
                f"should return [batch, output_size], which is {(_TRIAL_BATCH, self._width)} for "
                f"{_TRIAL_BATCH} inputs, but it returned {found}."
            )
        if training and self._statistics:
            return False  # Under vmap, a buffer that the module assigns to would be lost.
        with warnings.catch_warnings():
            warnings.simplefilter("error")  # Torch warns where it would only loop, and more slowly.
            try:
                vmap(self._call)(tree_map(Tensor.clone, self._tensors()), inputs)
            except Exception:
                return False
        return True

    def _refusal(self, problem: str) -> InputError:
        return InputError(f"The network {self._name} {problem}", "settings.network")


def _own(name: str) -> str:
    """A name for one of the module's tensors that has no dot and hides none of our attributes."""
    return "module/" + name.replace(".", "/")
