"""Runs one check in processes of its own, so that a crash or a hang costs only that check."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import pickle
import signal
import time
from multiprocessing.process import BaseProcess
from pathlib import Path

from ..check import Check
from ..protocol.events import Result
from ..protocol.plan import Plan
from .ranks import Group
from .team import Team
from .worker import work

LOG_TAIL_BYTES = 16_000
_CAUSE_OF_SIGNAL = {signal.SIGILL: "cpu-illegal-instruction", signal.SIGKILL: "host-oom-kill"}


def run_apart(check: Check, plan: Plan, folder: Path, group: Group, team: Team | None, timeout: float) -> Result:
    """Also puts what the check found in the plan's facts."""
    folder.mkdir()
    processes: list[BaseProcess] = []
    try:
        for rank in range(group.local):
            (folder / f"{rank}.log").touch()
            arguments = (check, plan, folder, rank, group, timeout)
            process = multiprocessing.get_context("fork").Process(target=work, args=arguments)
            process.start()
            processes.append(process)
        codes = _wait(processes, timeout, group, team)
    finally:
        for started in processes:
            _end(started)
    if codes is None:
        return Result(check.id, "skip", f"{check.id} failed on another node", blocked=True)
    result = _judge(check, plan, folder, codes, timeout, group)
    if team and group.meeting and result.status == "fail":
        team.give_up(group.meeting)
    return result


def _wait(processes: list[BaseProcess], timeout: float, group: Group, team: Team | None) -> list[int | None] | None:
    """Until all end, one fails (the others would wait for it), or time runs out. None if it failed on another node."""
    deadline = time.monotonic() + timeout
    while True:
        abandoned = team and team.has_given_up(group.meeting)
        codes = [process.exitcode for process in processes]
        if None not in codes or any(codes) or time.monotonic() > deadline:
            return codes
        if abandoned:
            return None
        time.sleep(0.02)


def _end(process: BaseProcess) -> None:
    """With its whole session, since ninja gives each compiler a process group, and torchrun each rank a session."""
    family = {}
    for status in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            parent, _, session = map(int, status.read_bytes().rpartition(b")")[2].split()[1:4])
            family[int(status.parent.name)] = {parent, session}
    assert process.pid
    ours = {process.pid}
    while more := {pid for pid, elders in family.items() if elders & ours} - ours:
        ours |= more
    process.kill()
    for pid in ours - {process.pid}:
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)
    process.join()


def _judge(check: Check, plan: Plan, folder: Path, codes: list[int | None], timeout: float, group: Group) -> Result:
    """By the rank that went wrong, if one did. A rank killed by a signal is the cause of the others' errors."""
    rank = min(range(len(codes)), key=lambda r: ((codes[r] or 0) >= 0, not codes[r], codes[r] is not None))
    code, written = codes[rank], folder / f"{rank}.pickle"
    if code is None:
        result = Result(check.id, "fail", f"still running after {timeout:g} s", "check-timeout")
    elif code < 0:
        number = signal.Signals(-code)
        result = Result(check.id, "fail", f"killed by {number.name}", _CAUSE_OF_SIGNAL.get(number, "process-crashed"))
    elif written.exists():
        result, plan.facts = pickle.loads(written.read_bytes())
    else:
        result = Result(check.id, "fail", f"exited with {code} before it finished", usual_cause="process-crashed")
    if result.status == "fail":
        with (folder / f"{rank}.log").open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - LOG_TAIL_BYTES))
            result.log = log.read().decode(errors="replace")
        if group.size > 1:
            result.detail = f"rank {group.rank(rank)}: {result.detail}"
    return result
