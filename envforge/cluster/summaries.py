"""Each node's own line of a cluster's report."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

from envforge.cluster import links
from envforge.cluster.roster import Roster
from envforge.cluster.transcript import Node
from envforge.validate.report import NODE_RESULTS, CheckResult, NodeSummary, Report


def summaries(
    report: Report, roster: Roster, absent: Mapping[int, str], ran_on_each: Collection[str]
) -> Iterator[NodeSummary]:
    """`absent` says what became of the nodes that dropped out."""
    blamed = [set(check.nodes) for check in report.checks]
    for rank, (name, node) in enumerate(zip(roster.names, roster.nodes, strict=True)):
        results = {kind: node.results.get(f"{kind}.pairs") for kind in ("gloo", "nccl")}
        pairs = {kind: result for kind, result in results.items() if result and result.links}
        yield NodeSummary(
            name=name,
            state=absent.get(rank) or ("finished" if node.got_to("finished") else "stopped"),
            driver=node.known.driver,
            gpus=len(node.known.gpus),
            busbw={kind: best for kind, result in pairs.items() if (best := links.best_of(result))},
            pairs={kind: links.pairs_of(result) for kind, result in pairs.items()},
            results="".join(
                NODE_RESULTS[check.status if name in named else _status_on(node, check, check.id in ran_on_each)]
                for check, named in zip(report.checks, blamed, strict=True)
            ),
        )


def _status_on(node: Node, check: CheckResult, ran_on_each: bool) -> str:
    """Of a node that the check does not name."""
    if ran_on_each:
        own = node.results.get(check.id)
        # A pair fails for both of its nodes, and the report names the one at fault.
        return "none" if own is None else "warn" if own.links and own.status == "fail" else own.status
    # The image's packages and the config are judged once, and not on each node.
    if node.facts is None or not check.id.startswith("cluster."):
        return "none"
    return "pass" if check.nodes else check.status
