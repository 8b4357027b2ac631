"""Names the nodes that never started, died or were cut off, and not those that only waited for them."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from envforge.cluster.roster import Roster, grouped
from envforge.diagnose import faults_in
from envforge.probe.protocol.words import some
from envforge.validate.report import CheckResult
from envforge.validate.session import explained

ID = "cluster.nodes"
OUTPUT_MISSING = "finished, but some of its output is missing"


class Absence(NamedTuple):
    what: str
    cause: str


def absences(roster: Roster, expected: Sequence[str]) -> dict[int, Absence]:
    if any(node.got_to("joined") for node in roster.nodes):
        return _after_joining(roster, expected)
    return _before_joining(roster)


def judge(roster: Roster, absent: dict[int, Absence], reason: str, scheduler_said: Sequence[str]) -> CheckResult:
    if not absent:
        machines = len(set(roster.machines))
        if machines == roster.size:
            return explained(ID, "pass", f"all {roster.size} node(s) met through torchrun, and stayed to the end")
        detail = f"the {roster.size} nodes ran on {machines} machine(s), so some traffic crossed no network"
        return explained(ID, "warn", detail, cause="nodes-share-a-machine")
    groups = grouped(sorted(absent), lambda rank: (absent[rank].what, roster.placements[rank].trouble))
    parts = [
        f"{roster.listed(ranks)}: {what}" + (f" ({textwrap.shorten(trouble, 240)})" if trouble else "")
        for (what, trouble), ranks in groups.items()
    ]
    news = reason and not any(trouble and trouble in reason for _, trouble in groups)
    detail = some(parts, 3) + (f"; the job: {textwrap.shorten(reason, 240)}" if news else "")
    first = next(iter(groups.values()))[0]
    log = "\n".join([*scheduler_said, *roster.nodes[first].chatter]).strip()
    # Node 0 can also fail to open the rendezvous.
    cause = None if roster.nodes[first].got_to("ready" if first else "joined") else _own_cause(log)
    if "OOMKilled" in roster.placements[first].trouble:
        cause = "host-oom-kill"
    result = explained(ID, "fail", "", cause=cause or absent[first].cause, log=log)
    return roster.naming(result.with_detail(detail), absent)


def _own_cause(log: str) -> str | None:
    """What stopped a node by itself. The network errors that follow the loss of any other node are not that."""
    if re.search(r"^(no \S+ is on PATH|the checks need Python)", log, re.MULTILINE):
        return "python-missing"
    if "No module named 'torch'" in log:
        return "torch-missing"
    causes = (finding.cause for finding in faults_in(log))
    following = ("nccl-", "node-", "process-", "host-oom", "job-cancelled")
    return next((cause for cause in causes if not cause.startswith(following)), None)


def _before_joining(roster: Roster) -> dict[int, Absence]:
    by_stage = grouped(roster.ranks, lambda rank: roster.nodes[rank].stage)
    absent = dict.fromkeys(by_stage.get("absent", ()), Absence("never started", "node-never-started"))
    for rank in by_stage.get("started", ()):
        raised = any(line.startswith("Traceback") for line in roster.nodes[rank].chatter)
        what = "could not import torch" if raised else "died, hung or was cut off as it started"
        absent[rank] = Absence(what, "node-never-started")
    # Nobody reaches a node 0 that is not there.
    if 0 not in absent and (cut_off := by_stage.get("ready")):
        if len(cut_off) == roster.size - 1 > 1:
            return {0: Absence("could not be reached by any other node", "node-unreachable")}
        absent |= dict.fromkeys(cut_off, Absence(f"could not reach {roster.names[0]}", "node-unreachable"))
    return absent or dict.fromkeys(roster.ranks, Absence("did not finish torchrun's rendezvous", "node-unreachable"))


def _after_joining(roster: Roster, expected: Sequence[str]) -> dict[int, Absence]:
    nodes = roster.nodes

    def gone(rank: int) -> Absence:
        during = f" during {nodes[rank].doing}" if nodes[rank].doing else ""
        # One that lived to say that it had lost the others did not die.
        if nodes[rank].lost:
            return Absence(f"was cut off{during}", "node-unreachable")
        return Absence(f"died or was cut off{f' from {roster.names[0]}' if rank else ''}{during}", "node-lost")

    suspects = [rank for rank in nodes[0].lost if rank in roster.ranks]
    if len(suspects) == roster.size - 1 > 1 or suspects == [0]:
        # Node 0 lost everyone, or its own store: it is the odd one out, unless the scheduler saw the others die.
        died = [rank for rank in suspects if rank and not nodes[rank].lost and roster.placements[rank].trouble]
        suspects = died or [0]
    if roster.size == 2 and nodes[0].lost and nodes[1].lost:
        # Of two, neither is the odd one out.
        suspects = [0, 1]
    silent = [rank for rank in roster.ranks if not nodes[rank].lost and not nodes[rank].got_to("finished")]
    logs_cut_off = roster.through_node_0 and len(silent) == roster.size
    if 0 in silent and (logs_cut_off or any(0 in node.lost for node in nodes)):
        suspects = [0]
    blamed = suspects or silent or [rank for rank in roster.ranks if nodes[rank].lost]
    # What is missing from a damaged log could have been a failure.
    incomplete = (rank for rank in roster.ranks if any(check not in nodes[rank].results for check in expected))
    return {rank: gone(rank) for rank in blamed} or dict.fromkeys(incomplete, Absence(OUTPUT_MISSING, "node-lost"))
