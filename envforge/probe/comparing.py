"""Compares what a device computed with a reference. The same code serves the GPU and the CPU."""

from __future__ import annotations

from collections.abc import Iterable

from .check import Failed
from .lazy import torch

_DTYPES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}


def half_precisions(device: torch.device) -> list[str]:
    """Those to try. Jobs use none on a CPU, and bf16 begins with Ampere."""
    if device.type != "cuda":
        return []
    return ["fp16", "bf16"] if torch.cuda.get_device_capability(device)[0] >= 8 else ["fp16"]


def dtype_of(precision: str) -> torch.dtype:
    return getattr(torch, _DTYPES[precision])


def every_card() -> Iterable[torch.device]:
    """Each in turn is the current one, on which compiled ops launch."""
    for index in range(torch.cuda.device_count()):
        torch.cuda.set_device(index)
        yield torch.device("cuda", index)


def expect_close(what: str, actual: torch.Tensor, expected: torch.Tensor, tolerance: float) -> float:
    """The largest difference, as a share of the largest expected value. A NaN is beyond any tolerance."""
    error = float((actual.detach().cpu().double() - expected.detach()).abs().max() / expected.detach().abs().max())
    if not error <= tolerance:
        raise Failed(
            f"{what} on {actual.device} is off by {error:.2g}, where {tolerance:g} is allowed", "wrong-results"
        )
    return error
