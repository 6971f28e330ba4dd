"""`python -m THIS SOURCE LIBRARY` compiles a trace. It is a process of its own, since Inductor
takes seconds to import and keeps hundreds of megabytes.
"""

import functools
import operator
import shutil
import sys
from pathlib import Path
from typing import Any

import torch
import torch._inductor
from torch import Tensor
from torch._inductor.test_operators import realize

_THIN = 4
_MANY = 1024
_OPTIONS: dict[str, Any] = {
    "cpp.threads": 1,
    "cpp.vec_isa_ok": True,  # Or it would compile and run a test for each instruction set.
    "aot_inductor.precompile_headers": False,
    "aot_inductor.compile_wrapper_opt_level": "O1",
    "compile_threads": 1,
    "cpp.enable_floating_point_contract_flag": "fast",
}
# The kernels' rational function for tanh, in x squared. It is several times as fast as torch's.
_ABOVE = [1.34198237e-08, 2.06612639e-05, 0.00349899616, 0.133839803, 1.0]
_BELOW = [7.8047301e-07, 0.00032910385, 0.0258902067, 0.467173018, 1.0]


def _tanh(values: Tensor) -> Tensor:
    if values.numel() < _MANY or values.dtype is not torch.float32:
        return values.tanh()
    x = values.clamp(-9, 9)
    above, below = (functools.reduce(lambda y, c: y * (x * x) + c, own) for own in (_ABOVE, _BELOW))  # type: ignore[arg-type, return-value]
    return (x * above / below).clamp(-1, 1)


def _product(left: Tensor, right: Tensor) -> Tensor:
    """A thin product is a few multiplications that fuse with their neighbours, and not a call."""
    if left.shape[-1] <= _THIN:
        terms = [left[..., n, None] * right[..., None, n, :] for n in range(left.shape[-1])]
        return sum(terms[1:], terms[0])
    return left @ right


def _sum_of_product(bias: Tensor, left: Tensor, right: Tensor) -> Tensor:
    return _product(left, right) + bias


def _kept_apart(name: str) -> Any:
    """One number is worked out once, and not again for each element that it multiplies."""

    def operation(*args: Any, **kwargs: Any) -> Tensor:
        result: Tensor = operator.attrgetter(name)(torch.ops)(*args, **kwargs)
        return realize(result) if result.numel() == 1 else result

    return operation


_REPLACED: dict[str, Any] = {
    "aten.tanh.default": _tanh,
    "aten.mm.default": _product,
    "aten.bmm.default": _product,
    "aten.addmm.default": _sum_of_product,
    "aten.baddbmm.default": _sum_of_product,
    "aten.view.default": torch.reshape,
    "aten._unsafe_view.default": torch.reshape,
}


def _kernels() -> dict[Any, list[str]]:
    """Declare the operations of kernels.h.

    Their code goes where Inductor writes `extern DECLARATION;`, so that nothing has to be linked.
    """
    for name, reads in (("forward", "inputs"), ("backward", "kept, Tensor of_outputs")):
        arguments = f"Tensor call, Tensor weights, Tensor {reads}, int[] first, int[] second"
        name, tags = f"cavvy::{name}", [torch.Tag.needs_contiguous_strides]
        torch.library.define(name, f"({arguments}) -> (Tensor, Tensor)", tags=tags)
        torch.library.register_fake(name, lambda *own: tuple(map(own[1].new_empty, own[-2:])))
    code = "int cavvy;\n" + Path(__file__).with_name("kernels.h").read_text()
    return {torch.ops.cavvy.forward.default: [code], torch.ops.cavvy.backward.default: []}


def call(name: str, *args: Any, **kwargs: Any) -> Any:
    replaced = None if kwargs else _REPLACED.get(name)
    if name in ("aten._to_copy.default", "aten.clamp.default"):
        replaced = _kept_apart(name)
    return (replaced or operator.attrgetter(name)(torch.ops))(*args, **kwargs)


def build(source: str, library: Path) -> None:
    if not __debug__:
        raise SystemExit("without Python's assertions, Inductor makes wrong code")
    scope: dict[str, Any] = {"torch": torch, "call": call}
    exec(source, scope)
    kernels = _kernels()

    class Update(torch.nn.Module):
        def forward(self, *tensors: Tensor) -> Tensor:
            scope["update"](*tensors)
            return torch.zeros(())

    examples = tuple(torch.zeros(shape, dtype=dtype) for shape, dtype in scope["SHAPES"])
    with torch.no_grad():
        graph = torch.export.export(Update(), examples).module()
        options = _OPTIONS | {"aot_inductor.custom_ops_to_c_shims": kernels}
        made = torch._inductor.aot_compile(graph, examples, options=options)
    if any(Path(str(made)).parent.glob("*.wrapper.json")):
        raise SystemExit("one of its operations has no compiled form")
    shutil.copy(str(made), library)


if __name__ == "__main__":
    build(Path(sys.argv[1]).read_text(), Path(sys.argv[2]))
