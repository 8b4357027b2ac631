"""NCCL 2.24 to 2.26.4 passes data between cards through host memory that needs NUMA calls, and has no fallback."""

from __future__ import annotations

import ctypes
import errno
import os
import platform

from ..check import Check, Warned
from ..lazy import torch
from ..protocol.plan import Plan
from . import pytorch

AFFECTED = (2, 24), (2, 26, 5)
"""From the first, and before the second."""
_GET_MEMPOLICY = {"x86_64": 239, "aarch64": 236}


def lacks_fallback() -> bool:
    """Whether NCCL would fail here between cards that have no peer-to-peer."""
    affected = AFFECTED[0] <= tuple(torch.cuda.nccl.version()[:3]) < AFFECTED[1]
    return affected and os.environ.get("NCCL_CUMEM_HOST_ENABLE") != "0" and _numa_calls_are_denied()


def _numa_calls_are_denied() -> bool:
    """As Docker denies them to a container without SYS_NICE."""
    arguments = map(ctypes.c_long, (_GET_MEMPOLICY.get(platform.machine(), -1), 0, 0, 0, 0, 0))
    failed = ctypes.CDLL(None, use_errno=True).syscall(*arguments)
    return bool(failed) and ctypes.get_errno() in (errno.EPERM, errno.ENOSYS)


def host_memory(plan: Plan) -> str:
    if lacks_fallback():
        detail = "this NCCL needs NUMA calls that are denied here, and would fail between cards with no peer-to-peer"
        raise Warned(f"{detail}; the checks set NCCL_CUMEM_HOST_ENABLE=0, and your job must too", "nccl-numa-denied")
    return "this NCCL needs no NUMA call that is denied here"


HOST_MEMORY = Check("libraries.nccl-memory", host_memory, "nccl-library-mismatch", needs=(pytorch.IMPORT,))
