"""Whether torch works at all."""

from __future__ import annotations

import importlib.util
import sys

from ..check import Check, Failed
from ..lazy import dist, torch
from ..protocol.plan import Plan


def import_torch(plan: Plan) -> str:
    if not importlib.util.find_spec("torch"):
        raise Failed(f"torch is not installed for {sys.executable}", "torch-missing")
    if not torch.version.cuda:
        raise Failed(f"torch {torch.__version__} was built without CUDA", "cpu-only-torch")
    plan.facts.cuda = torch.version.cuda
    square = torch.arange(4.0).reshape(2, 2)
    if (square @ square).tolist() != [[2, 3], [6, 11]]:
        raise Failed(f"a 2x2 product gave {(square @ square).tolist()}", "wrong-results")
    if importlib.util.find_spec("numpy"):
        square.numpy()
    if not dist.is_available() or not dist.is_nccl_available():
        raise Failed(f"torch {torch.__version__} was built without NCCL", "nccl-library-mismatch")
    return f"torch {torch.__version__} for CUDA {torch.version.cuda} imports and computes"


# Importing it does not start CUDA, so the forks that run later checks still can.
IMPORT = Check("torch.import", import_torch, "import-fails", then_import="torch")
