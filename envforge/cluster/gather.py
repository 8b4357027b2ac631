"""Makes one report of what all the nodes said. It has a row for each check, however many nodes there are."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from envforge.cluster import attendance, links, uniformity
from envforge.cluster.job import Status
from envforge.cluster.roster import Roster, grouped
from envforge.cluster.summaries import summaries
from envforge.cluster.transcript import Description, Transcript
from envforge.image.layout import LOCK_PATH
from envforge.lock import Lock
from envforge.probe.check import Check
from envforge.probe.checks import selected
from envforge.probe.protocol.events import Result
from envforge.probe.protocol.words import some
from envforge.validate.report import CheckResult, Hardware, Report, Subject, nccl_ran
from envforge.validate.session import explained, explained_result
from envforge.validate.validation import Validation


def gather(validation: Validation, job: Description, transcript: Transcript, status: Status) -> Report:
    plan = validation.plan = job.plan
    roster = Roster(transcript, plan.nodes, status)
    # Node 0 speaks for the image; cluster.image holds the others to it.
    plan.facts = roster.nodes[0].known
    lock = Lock.loads(plan.facts.lock, f"{job.image}:{job.lock_path}") if plan.facts.lock else None
    if lock:
        plan.use_lock(lock.model_dump(by_alias=True))
    checks = selected(plan)
    absent = attendance.absences(roster, [check.id for check in checks])
    alike = uniformity.judge(roster, plan.gpus_per_node)
    if plan.is_preflight:
        # Nodes that differ can train together, and the nodes do not stop for it.
        alike = [check.model_copy(update={"status": "warn"}) if check.status == "fail" else check for check in alike]
    results = [
        *(_merged(check, roster, plan.min_busbw) for check in checks),
        *alike,
        attendance.judge(roster, absent, status.reason, transcript.chatter),
    ]
    cards = [validation.cards(node.known) for node in roster.nodes]
    hardware = Hardware(
        cpu=roster.nodes[0].known.cpu,
        gpus=tuple(card for own in cards for card in own),
        driver=_all_of(node.known.driver for node in roster.nodes),
        nccl_ranks=plan.nodes * plan.gpus_per_node if nccl_ran(results) else 0,
        nodes=len({roster.machines[rank] for rank in roster.ranks if roster.nodes[rank].results}),
        busbw=plan.facts.busbw,
        transport=_all_of(node.known.transport for node in roster.nodes),
    )
    subject = Subject(
        kind="image" if job.lock_path == LOCK_PATH else "environment",
        name=job.image,
        lock_sha256=lock.digest if lock else None,
    )
    report = validation.report(results, subject, lock, hardware)
    states = {rank: absence.what for rank, absence in absent.items()}
    nodes = summaries(report, roster, states, {check.id for check in checks})
    return report.model_copy(update={"nodes": tuple(nodes)})


def _all_of(values: Iterable[str | None]) -> str | None:
    return ", ".join(sorted(set(filter(None, values)))) or None


def _merged(check: Check, roster: Roster, floor: float) -> CheckResult:
    results = {rank: node.results[check.id] for rank, node in enumerate(roster.nodes) if check.id in node.results}
    merged = _worst(check, roster, results)
    if check.span == "pairs":
        return links.judge(roster, results, merged, floor if check.backend == "nccl" else 0)
    return merged


def _worst(check: Check, roster: Roster, results: Mapping[int, Result]) -> CheckResult:
    """It passes only if it passed on every node."""
    by_status = grouped(results, lambda rank: results[rank].status)
    seconds = max((result.seconds for result in results.values()), default=0)
    if troubled := by_status.get("fail") or by_status.get("warn"):
        return _trouble(check, roster, results, troubled).model_copy(update={"seconds": seconds})
    missing = [rank for rank in roster.ranks if rank not in results]
    skipped, passed = by_status.get("skip", []), by_status.get("pass", [])
    if skipped:
        # A node's own reason is shorter than the one that it handed to the others.
        detail = min((results[rank].detail for rank in skipped), key=len)
        if len({results[rank].detail for rank in results}) > 1:
            detail = f"on {roster.listed([rank for rank in skipped if results[rank].detail == detail])}: {detail}"
    elif missing:
        detail = f"no result from {roster.listed(missing)}" if passed else "the job did not get this far"
    else:
        details = grouped(passed, lambda rank: results[rank].detail)
        detail, ranks = next(iter(details.items()))
        if len(details) > 1:
            detail += f" (on {roster.names[ranks[0]]}; it passed on all)"
    return explained(check.id, "skip" if skipped or missing else "pass", detail, seconds=seconds)


def _trouble(check: Check, roster: Roster, results: Mapping[int, Result], ranks: list[int]) -> CheckResult:
    # Where ranks work together, one that was killed is the cause of the others' errors.
    killed = [rank for rank in ranks if check.span != "node" and "killed by SIG" in results[rank].detail]
    ranks = killed or ranks
    (_, most), *others = grouped(ranks, lambda rank: results[rank].cause).items()
    result = explained_result(results[most[0]])
    also = some([f"{cause or 'another error'} on {roster.listed(group)}" for cause, group in others], 3)
    detail = f"on {roster.listed(most)}: {result.detail}" + (f"; also {also}" if also else "")
    return roster.naming(result.with_detail(detail), ranks)
