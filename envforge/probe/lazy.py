"""torch, imported on first use.

The host reads the checks' declarations and has no torch, and the runner must outlive a torch that crashes as it loads.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any


class _Lazy:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module(self._module), name)


if TYPE_CHECKING:
    import torch
    import torch.distributed as dist
else:
    torch, dist = _Lazy("torch"), _Lazy("torch.distributed")

__all__ = ["dist", "torch"]
