"""The smallest kernel that goes through all of Triton."""

import triton
import triton.language as tl


# Triton reads annotations as part of its own language.
@triton.jit
def add_one(source, target):  # type: ignore[no-untyped-def]
    offsets = tl.arange(0, 128)
    tl.store(target + offsets, tl.load(source + offsets) + 1)
