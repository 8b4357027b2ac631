"""One process of one check. In the check's folder it leaves N.log and, unless it dies first, N.pickle."""

from __future__ import annotations

import faulthandler
import os
import pickle
import re
import signal
import sys
import traceback
from pathlib import Path

from ..check import Blocked, Check, OnRanks, Verdict
from ..protocol.events import Result
from ..protocol.plan import Plan
from ..tools import set_check_folder
from .ranks import Group, joined

_CACHES = ("TORCH_EXTENSIONS_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "TRITON_HOME", "XDG_CACHE_HOME")
_A_WEEK = 7 * 24 * 3600


def work(check: Check, plan: Plan, folder: Path, process: int, group: Group, timeout: float) -> None:
    _detach(folder / f"{process}.log")
    # So that the log of a hang shows where it is.
    faulthandler.dump_traceback_later(min(0.9 * timeout, _A_WEEK))
    set_check_folder(folder)
    inherited = set(os.environ)
    if check.own_caches:
        os.chdir(folder)
        os.environ.update({name: str(folder.parent / name.lower()) for name in _CACHES})
        os.environ.update(PYTHONDONTWRITEBYTECODE="1", PYTHONUNBUFFERED="1", HF_HUB_OFFLINE="1")
    os.environ.update(check.variables)
    try:
        result = Result(check.id, "pass", _call(check, plan, process, group))
    except Verdict as verdict:
        result = Result(check.id, verdict.status, str(verdict), verdict.cause, verdict.usual_cause)
        result.blocked = isinstance(verdict, Blocked)
    except Exception as error:
        traceback.print_exc()
        result = Result(check.id, "fail", f"{type(error).__name__}: {error}")
    if result.status == "fail" and _names_a_variable(result.detail, inherited):
        result.usual_cause = "variable-invalid"
    (folder / f"{process}.pickle").write_bytes(pickle.dumps((result, plan.facts)))
    sys.stdout.flush()
    # An orderly exit after a failure can wait for ranks that are gone.
    os._exit(result.status == "fail")


def _names_a_variable(error: str, variables: set[str]) -> bool:
    """Libraries name a variable whose value they refuse. They also name these as advice."""
    advice = {"CUDA_HOME", "LD_LIBRARY_PATH", "NCCL_DEBUG", "CUDA_LAUNCH_BLOCKING", "PYTORCH_CUDA_ALLOC_CONF"}
    refusing = [line for line in error.splitlines() if re.search("(?i)invalid|unknown|must be|expected|unrecog", line)]
    return bool(set(re.findall(r"[A-Z]+_[A-Z_0-9]+", " ".join(refusing))) & variables - advice)


def _detach(log: Path) -> None:
    """In a session of its own, so that whatever it starts can be ended with it."""
    os.setsid()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    descriptor = os.open(log, os.O_WRONLY | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(descriptor, stream)
    faulthandler.enable()


def _call(check: Check, plan: Plan, process: int, group: Group) -> str:
    if not isinstance(check.run, OnRanks):
        return check.run(plan)
    with joined(check.run.backend, group, process, plan.timeout) as rank:
        return check.run.function(plan, rank)
