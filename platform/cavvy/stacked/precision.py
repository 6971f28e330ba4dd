"""Matrix products and convolutions in bfloat16, on tensors that stay float32."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

_depth = 0


def is_in_bfloat16() -> bool:
    return _depth > 0


@contextmanager
def in_bfloat16() -> Iterator[None]:
    """oneDNN rounds their inputs and sums in float32. A CPU without bfloat16 goes on as before."""
    global _depth
    mkldnn: Any = torch.backends.mkldnn
    before = mkldnn.matmul.fp32_precision, mkldnn.conv.fp32_precision
    mkldnn.matmul.fp32_precision = mkldnn.conv.fp32_precision = "bf16"
    _depth += 1
    try:
        yield
    finally:
        _depth -= 1
        mkldnn.matmul.fp32_precision, mkldnn.conv.fp32_precision = before
